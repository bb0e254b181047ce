"""Reads word vectors as they are published: GloVe text or zip, and word2vec text or binary."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np

from clinsim.errors import ClinsimError
from clinsim.runtime.sent2vec import MAGIC

_COUNT_AND_WIDTH = re.compile(rb"(\d+) ([1-9]\d{0,4})\s*")
_WIDTH_IN_NAME = re.compile(r"(\d+)d\.txt$")
_LONGEST_LINE = 1 << 20  # bytes; a file of another kind may have no line feeds at all
_LONGEST_WORD = 4096

Rows = Iterator[tuple[bytes, np.ndarray]]


def read_word_vectors(path: Path, limit: int) -> tuple[list[str], np.ndarray]:
    """The words among the first `limit` rows, which in every published file are the commonest, and their vectors."""
    found: dict[str, np.ndarray] = {}
    try:
        with _opened(path) as file:
            for word, vector in islice(_rows(file), limit):
                if not np.isfinite(vector).all():
                    raise ValueError("it holds values that are not finite")
                found.setdefault(word.decode(errors="replace"), vector)
        if not found:
            raise ValueError("it holds no vectors")
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ClinsimError(
            f"{path.name} cannot be read as word vectors: {getattr(error, 'strerror', None) or error}. "
            "Give a whole GloVe text or zip file, or a word2vec text or binary file."
        ) from None
    return list(found), np.stack(list(found.values()))


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        opening = file.read(4)
        file.seek(0)
        if opening == MAGIC:
            raise ValueError("it is a sent2vec or fastText model")
        if opening != b"PK\3\4":
            yield file
            return
        with zipfile.ZipFile(file) as archive:
            if not archive.infolist():
                raise ValueError("the zip is empty")
            with archive.open(max(archive.infolist(), key=_preference)) as member:
                yield member


def _preference(member: zipfile.ZipInfo) -> tuple[int, int]:
    """glove.6B.zip holds four widths, and the widest is the one meant."""
    width = _WIDTH_IN_NAME.search(member.filename)
    return int(width[1]) if width else 0, member.file_size


def _rows(file: IO[bytes]) -> Rows:
    lines = iter(lambda: file.readline(_LONGEST_LINE), b"")
    first = next(lines, b"").removeprefix(b"\xef\xbb\xbf")
    header = _COUNT_AND_WIDTH.fullmatch(first)
    if header is None:
        yield from _text_rows(chain([first], lines), max(first.rstrip().count(b" "), 1), first_line=1)
        return
    count, width = map(int, header.groups())
    start = file.tell()
    is_text = _text_row(next(lines, b""), width) is not None
    file.seek(start)
    read = 0
    for row in _text_rows(lines, width, first_line=2) if is_text else _binary_rows(file, width):
        read += 1
        yield row
    if read < count:
        raise ValueError(f"it is cut short, with {read:,} of {count:,} words")


def _text_row(line: bytes, width: int) -> tuple[bytes, np.ndarray] | None:
    # From the right, and on ASCII spaces only: some of GloVe's tokens hold spaces of other kinds.
    word, *numbers = line.rstrip().rsplit(b" ", width)
    try:
        return (word, np.array(list(map(float, numbers)), np.float32)) if len(numbers) == width else None
    except ValueError:
        return None


def _text_rows(lines: Iterator[bytes], width: int, first_line: int) -> Rows:
    for number, line in enumerate(lines, start=first_line):
        if line.strip():
            row = _text_row(line, width)
            if row is None:
                raise ValueError(f"line {number:,} is not a word and {width} numbers")
            yield row


def _binary_rows(file: IO[bytes], width: int) -> Rows:
    while True:
        word = bytearray()
        while (byte := file.read(1)) not in (b" ", b""):
            word += byte
            if len(word) > _LONGEST_WORD:
                raise ValueError("it is not in word2vec's binary format")
        values = file.read(4 * width)
        if len(values) < 4 * width:
            return
        yield bytes(word).lstrip(b"\n"), np.frombuffer(values, "<f4")
