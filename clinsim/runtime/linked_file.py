"""A vector file that is too large to copy, so that a bundle holds only its place and a way to recognise it."""

import hashlib
import os
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from clinsim.errors import ClinsimError

VECTORS_VARIABLE = "CLINSIM_VECTORS"

_SAMPLES, _SAMPLE_BYTES = 256, 16_384


def sampled_digest(path: Path) -> str:
    """Of the size and of 4 MB spread evenly from the first byte to the last. A smaller file is read whole."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for sample in range(_SAMPLES):
            file.seek(max(size - _SAMPLE_BYTES, 0) * sample // (_SAMPLES - 1))
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


class LinkedFile(BaseModel):
    model_config = ConfigDict(frozen=True)

    path: str  # as the user named it, made absolute
    digest: str

    @classmethod
    def to(cls, path: Path) -> "LinkedFile":
        return cls(path=str(path.absolute()), digest=sampled_digest(path))

    def find(self) -> Path:
        """The user's setting wins, and no file but the one that the model was trained on is accepted."""
        named = os.environ.get(VECTORS_VARIABLE)
        places = [Path(place).expanduser() for place in (named, self.path) if place]
        present = [place for place in places if place.is_file()]
        for place in present:
            if sampled_digest(place) == self.digest:
                return place
        cause = f"{present[0]} is not the file that it was trained on" if present else f"{places[0]} is not there"
        raise ClinsimError(
            f"This model reads its vectors from {Path(self.path).name}, and {cause}. "
            f"Set {VECTORS_VARIABLE} to the path of that file."
        )
