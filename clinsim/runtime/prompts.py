"""The words that some checkpoints were trained to find before each text, such as "query: "."""

from pydantic import BaseModel, ConfigDict


class Prompts(BaseModel):
    """A pair is a query and then a document."""

    model_config = ConfigDict(frozen=True)

    query: str = ""
    document: str = ""
    default: str = ""  # for a text that `encode` is given with neither role
