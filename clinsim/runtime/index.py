"""Candidates encoded beforehand by a two-tower model."""

import os
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clinsim.errors import ClinsimError
from clinsim.files import replacing

INDEX_FORMAT = 1


@dataclass(frozen=True, eq=False, repr=False)
class Index:
    """Made by `Scorer.index`. It holds vectors and no text, so a hit's `.index` is a place in the caller's list."""

    _vectors: np.ndarray
    _truncated: np.ndarray
    _model: str

    def __len__(self) -> int:
        return len(self._vectors)

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(Path(path)) as draft, draft.open("wb") as file:
            draft.chmod(0o600)  # vectors of patient text can be partly inverted
            np.savez(file, format=INDEX_FORMAT, model=self._model, vectors=self._vectors, truncated=self._truncated)


def read_index(path: Path) -> Index:
    try:
        with np.load(path, allow_pickle=False) as saved:
            if saved["format"] > INDEX_FORMAT:
                raise ClinsimError(f"{path} has index format {saved['format']}. Upgrade to a newer clinsim to read it.")
            return Index(saved["vectors"], saved["truncated"], str(saved["model"]))
    except FileNotFoundError:
        raise ClinsimError(f"There is no index at {path}. Make one with model.index(candidates).save(path).") from None
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        raise ClinsimError(f"{path} is damaged, or is not a clinsim index. Encode the candidates again.") from None
