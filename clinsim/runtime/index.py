"""Candidates encoded beforehand by a two-tower model."""

import os
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clinsim.errors import ClinsimError
from clinsim.files import replacing

INDEX_FORMAT = 1

# zipfile raises RuntimeError for a damaged flag or method, which it takes for encryption or a newer format.
_DAMAGE = (OSError, ValueError, KeyError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True, eq=False, repr=False)
class Index:
    """Made by `Scorer.index`. It holds vectors and no text, so a hit's `.index` is a place in the caller's list."""

    _vectors: np.ndarray
    _truncated: np.ndarray
    _model: str

    def __len__(self) -> int:
        return len(self._vectors)

    def __repr__(self) -> str:
        return f"<Index of {len(self):,} candidates>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, whole or not at all, that only its owner can read."""
        try:
            with replacing(Path(path)) as draft:
                draft.touch(0o600)  # vectors of patient text can be partly inverted
                with draft.open("wb") as file:
                    np.savez(
                        file, format=INDEX_FORMAT, model=self._model, vectors=self._vectors, truncated=self._truncated
                    )
        except OSError as error:
            raise ClinsimError(f"Cannot save the index as {path}: {error.strerror}. Name another file.") from None


def read_index(path: Path) -> Index:
    try:
        return _read(path)
    except FileNotFoundError:
        raise ClinsimError(f"There is no index at {path}. Make one with model.index(candidates).save(path).") from None
    except PermissionError:
        raise ClinsimError(f"Cannot read {path}. An index is saved for its owner only: change its owner.") from None
    except _DAMAGE:
        raise ClinsimError(f"{path} is damaged, or is not a clinsim index. Encode the candidates again.") from None


def _read(path: Path) -> Index:
    # NumPy trusts an array's header, and would reach the checksum behind it too late or never.
    with zipfile.ZipFile(path) as archive:
        if archive.testzip() is not None:
            raise zipfile.BadZipFile
    with np.load(path, allow_pickle=False) as saved:
        if saved["format"] > INDEX_FORMAT:
            raise ClinsimError(f"{path} has index format {saved['format']}. Upgrade to a newer clinsim to read it.")
        vectors, truncated, model = saved["vectors"], saved["truncated"], str(saved["model"])
    well_formed = vectors.ndim == 2 and truncated.shape == vectors.shape[:1] and truncated.dtype == bool
    if not (well_formed and np.isfinite(vectors).all()):
        raise ValueError
    return Index(vectors, truncated, model)
