"""Candidates encoded beforehand by a two-tower model, and the file that holds them."""

import os
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from clinsim.errors import ClinsimError
from clinsim.files import replacing

INDEX_FORMAT = 2

# zipfile raises RuntimeError for a damaged flag or method, which it takes for encryption or a newer format.
_DAMAGE = (OSError, ValueError, KeyError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True, eq=False, repr=False)
class Index:
    """Made by `Scorer.index`. A hit's `.index` is a place in the list that it was made from."""

    _vectors: np.ndarray  # [windows, width]
    _truncated: np.ndarray  # [candidates]
    _model: str
    _lengths: np.ndarray | None = None  # [candidates], in characters; format 1 has none
    _windows: np.ndarray | None = None  # [candidates], each one's count of rows; None where that is 1 for all
    _texts: Sequence[str] | None = None  # kept only where vectors alone cannot give the model's scores

    def __len__(self) -> int:
        return len(self._truncated)

    def __repr__(self) -> str:
        return f"<Index of {len(self):,} candidates>"

    @property
    def holds_text(self) -> bool:
        return self._texts is not None

    @cached_property
    def _edges(self) -> np.ndarray:
        """[candidates + 1]: where each one's rows start."""
        return np.arange(len(self) + 1) if self._windows is None else np.append(0, np.cumsum(self._windows))

    def _repeated(self, count: int) -> "Index":
        """Its candidates over and over, so that a large index can be timed without encoding one."""
        places, rounds = np.arange(count) % len(self), count // len(self) + 1
        windows = None if self._windows is None else self._windows[places]
        rows = np.arange(count if windows is None else windows.sum()) % len(self._vectors)
        texts = None if self._texts is None else (list(self._texts) * rounds)[:count]
        lengths = None if self._lengths is None else self._lengths[places]
        return Index(self._vectors[rows], self._truncated[places], self._model, lengths, windows, texts)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, whole or not at all, that only its owner can read."""
        optional = {"lengths": self._lengths, "windows": self._windows}
        if self._texts is not None:
            optional["texts"] = np.frombuffer("".join(self._texts).encode(errors="surrogatepass"), np.uint8)
        parts: dict[str, Any] = {name: array for name, array in optional.items() if array is not None}
        always: dict[str, Any] = {"model": self._model, "vectors": self._vectors, "truncated": self._truncated}
        try:
            _check_replaceable(Path(path))
            with replacing(Path(path)) as draft:
                draft.touch(0o600)  # it may hold patient text, and even vectors can be partly inverted
                with draft.open("wb") as file:
                    np.savez(file, format=INDEX_FORMAT, parts=" ".join(parts), **parts, **always)
        except OSError as error:
            raise ClinsimError(f"Cannot save the index as {path}: {error.strerror}. Name another file.") from None


def _check_replaceable(path: Path) -> None:
    if not path.is_file() or not path.stat().st_size:
        return
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if {"model.npy", "vectors.npy", "truncated.npy"} <= set(archive.namelist()):
                return
    raise ClinsimError(f"{path} is not a whole clinsim index, so it is left alone. Remove it, or name another file.")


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
        # The parts are listed, or damage to the archive's directory could drop an optional one unnoticed.
        parts = str(saved["parts"]).split() if saved["format"] > 1 else []
        vectors, truncated, model = saved["vectors"], saved["truncated"], str(saved["model"])
        lengths, windows = (saved[name] if name in parts else None for name in ("lengths", "windows"))
        texts = _split_texts(saved["texts"], saved["lengths"]) if "texts" in parts else None
    counts = np.ones(len(vectors), int) if windows is None else windows
    well_formed = (
        vectors.ndim == 2
        and truncated.dtype == bool
        and truncated.shape == counts.shape
        and counts.min() > 0
        and counts.sum() == len(vectors)
        and (lengths is None or lengths.shape == counts.shape)
    )
    if not (well_formed and np.isfinite(vectors).all()):
        raise ValueError
    return Index(vectors, truncated, model, lengths, windows, texts)


def _split_texts(encoded: np.ndarray, lengths: np.ndarray) -> list[str]:
    joined = encoded.tobytes().decode(errors="surrogatepass")
    return [joined[start:stop] for start, stop in pairwise([0, *np.cumsum(lengths).tolist()])]
