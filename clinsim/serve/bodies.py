"""The JSON that the routes take. A refusal names a field and never quotes its value."""

import json
from typing import Annotated, Any, ClassVar, Literal, Self

from fastapi import HTTPException
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

_FAULTS_SHOWN = 3
_MOST_EMBEDDINGS = 2048  # OpenAI's own limit. A reply is far larger than its request.

Budget = Annotated[
    PositiveFloat | None, Field(description="A deadline in ms. It can shorten the server's, but not lengthen it.")
]


class Body(BaseModel):
    # Unknown fields are ignored: clients send `model`, and may come to send others.
    model_config = ConfigDict(strict=True, allow_inf_nan=False, hide_input_in_errors=True)

    counted: ClassVar[str]  # the list that the limit on candidates applies to

    @classmethod
    def parse(cls, body: bytes | bytearray, most: int) -> Self:
        try:
            content = json.loads(body)
        except (ValueError, RecursionError):
            content = None
        if not isinstance(content, dict):
            raise HTTPException(422, "The body is not a JSON object.")
        items = content.get(cls.counted)
        if isinstance(items, list) and len(items) > most:
            raise HTTPException(422, f"{cls.counted}: {len(items):,} is over the limit of {most:,}. Send fewer.")
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            faults = error.errors(include_input=False, include_url=False)[:_FAULTS_SHOWN]
            messages = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ") for fault in faults)
            raise HTTPException(422, "; ".join(messages)) from None


class ScoreBody(Body):
    """Sentence pairs to score."""

    counted = "pairs"

    pairs: list[Annotated[list[str], Field(min_length=2, max_length=2)]]
    explain: bool | None = Field(None, description="Also name each pair's conflicts, such as a negation or a dose.")


class RerankBody(Body):
    """Cohere's rerank request. Give documents in the first stage's order: a deadline reaches the first of them."""

    counted = "documents"

    query: str
    documents: list[Annotated[Any, Field(json_schema_extra={"type": ["string", "object"]})]]
    top_n: PositiveInt | None = None
    rank_fields: list[str] | None = Field(None, description='The fields read from an object. By default, "text".')
    return_documents: bool | None = None
    max_tokens_per_doc: PositiveInt | None = None
    budget_ms: Budget = None  # ours, not Cohere's

    @property
    def texts(self) -> list[str]:
        fields = self._fields
        return [item if isinstance(item, str) else "\n".join(map(item.get, fields)) for item in self.documents]

    @property
    def _fields(self) -> list[str]:
        return list(dict.fromkeys(self.rank_fields or ["text"]))

    @model_validator(mode="after")
    def _documents_have_text(self) -> Self:
        fields = self._fields
        for place, item in enumerate(self.documents):
            if isinstance(item, str):
                continue
            if not (isinstance(item, dict) and all(isinstance(item.get(field), str) for field in fields)):
                wanted = "each of rank_fields" if self.rank_fields else '"text"'
                message = "documents.{place}: Give a string, or an object with a string under {wanted}"
                raise PydanticCustomError("document", message, {"place": place, "wanted": wanted})
        return self


class TeiBody(Body):
    """The rerank request of Text Embeddings Inference."""

    counted = "texts"

    query: str
    texts: list[str]
    raw_scores: bool | None = Field(None, description="Give scores on the data's scale, not on 0 to 1.")
    return_text: bool | None = None
    budget_ms: Budget = None  # ours, not TEI's


class EmbeddingsBody(Body):
    """OpenAI's embeddings request."""

    counted = "input"

    input: str | list[str]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: PositiveInt | None = Field(None, description="If given, it must be the model's own width.")

    @classmethod
    def parse(cls, body: bytes | bytearray, most: int) -> Self:
        return super().parse(body, min(most, _MOST_EMBEDDINGS))

    @field_validator("input", mode="before")
    @classmethod
    def _is_text(cls, value: Any) -> Any:
        if not all(isinstance(item, str) for item in (value if isinstance(value, list) else [value])):
            raise PydanticCustomError(
                "text",
                "Give a string or a list of strings. Token ids belong to another model's tokenizer: "
                "in LangChain, set check_embedding_ctx_length=False",
            )
        return value
