"""Reads EPFL's sent2vec format, in which BioSentVec is published. Only the rows that a sentence needs are touched."""

import mmap
import re
import struct
from pathlib import Path

import numpy as np

from clinsim.errors import ClinsimError
from clinsim.runtime.featurizer import Token

MAGIC = struct.pack("<i", 793712314)

_HEADER = struct.Struct("<2i12id3i2q")
_MATRIX_HEADER = struct.Struct("<?2q")  # whether it is quantised, rows, columns
_ENTRY_TAIL = 10  # a zero byte, the word's count and its kind
_VERSION, _SENT2VEC_MODEL = 11, 4
_HASH_FACTOR = 116049371
_TOKEN = re.compile(rb"[^ \t\n\v\f\r\0]+")


class Sent2Vec:
    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                raise self._refusal("is not in the sent2vec format")
            self._bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        try:
            self._read_layout()
        except struct.error:
            raise self._refusal("is cut short") from None
        if hasattr(mmap, "MADV_RANDOM"):
            self._bytes.madvise(mmap.MADV_RANDOM)  # else each row would pull in its neighbours

    def _read_layout(self) -> None:
        _, version, self.width, _, _, _, _, self._ngrams, _, model, self._buckets, *rest = _HEADER.unpack_from(
            self._bytes
        )
        entries, self._words, _, _, pruned = rest[-5:]
        if version != _VERSION or model != _SENT2VEC_MODEL:
            raise self._refusal("is a fastText model or of another version, not a sent2vec model of version 11")
        self._ids: dict[bytes, int] = {}
        at = _HEADER.size
        for place in range(entries):
            end = self._bytes.find(b"\0", at)
            if end < 0:
                raise self._refusal("is cut short")
            if place < self._words:
                self._ids[self._bytes[at:end]] = place
            at = end + _ENTRY_TAIL
        quantised, rows, columns = _MATRIX_HEADER.unpack_from(self._bytes, at)
        if quantised or pruned > 0:
            raise self._refusal("is quantised or pruned, which is not supported")
        if self.width < 1 or columns != self.width or rows < self._words + self._buckets:
            raise self._refusal("is damaged: its headers disagree")
        start, size = at + _MATRIX_HEADER.size, 4 * rows * columns
        _, output_rows, output_columns = _MATRIX_HEADER.unpack_from(self._bytes, start + size)
        if len(self._bytes) < start + size + _MATRIX_HEADER.size + 4 * output_rows * output_columns:
            raise self._refusal("is cut short")
        # As bytes: the matrix is unaligned, and NumPy may copy the whole of an unaligned array to index it.
        self._rows = np.frombuffer(self._bytes, np.uint8, size, start).reshape(rows, 4 * columns)

    def _refusal(self, cause: str) -> ClinsimError:
        return ClinsimError(f"{self._path.name} {cause}. Download the sent2vec .bin file again, or name another.")

    def tokens(self, text: str) -> list[Token]:
        return [Token(*word.span(), known=word[0].lower().encode() in self._ids) for word in re.finditer(r"\w+", text)]

    def embed(self, text: str) -> np.ndarray:
        """The mean of the rows of the known words and their n-grams, or zeros if there are none."""
        tokens = _TOKEN.findall(text.encode(errors="replace"))
        ids = [self._ids[token] for token in tokens if token in self._ids]
        if not ids:
            return np.zeros(self.width, np.float32)
        rows = list(ids)
        for place, code in enumerate(ids if self._buckets else ()):
            for following in ids[place + 1 : place + self._ngrams]:
                code = (code * _HASH_FACTOR + following) % 2**64
                rows.append(self._words + code % self._buckets)
        return self._rows[rows].view("<f4").mean(axis=0)
