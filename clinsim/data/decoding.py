"""Bytes to lines of text. An encoding is guessed only where the guess is safe."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from clinsim.data import limits
from clinsim.errors import ClinsimError

GUESSED = "cp1252"
_CHUNK = 1 << 20
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
# Western text has its accents one or two at a time. UTF-8 sequences mean a mixed file; long runs, another script.
_NOT_WESTERN = re.compile(rb"[\xc2\xc3\xce][\x80-\xbf]|\xe2[\x80-\xbf]{2}|[\x80-\xff]{4}|[\x81\x8d\x8f\x90\x9d]")


def first_bytes(path: Path) -> bytes:
    """The start of a file, and the one place that explains why it cannot be opened."""
    try:
        if path.is_dir():
            raise ClinsimError(f"{path} is a folder; name a file in it")
        if path.exists() and not path.is_file():
            raise ClinsimError(f"{path} is a pipe or a device, which cannot be read twice; save it to a file first")
        with path.open("rb") as file:
            return file.read(4096)
    except OSError as error:
        raise ClinsimError(f"cannot read {path}: {error.strerror}") from None


def detect_encoding(path: Path, chosen: str | None) -> str:
    """An encoding that decodes the whole file, so that a stream never fails on it half way."""
    head = first_bytes(path)
    encoding = chosen or _declared(head)
    if encoding is None and head.count(0) > len(head) // 20 + 1:
        raise ClinsimError(f"{path.name} is not a text file; if it is, name its encoding with --encoding")
    line = _undecodable_line(path, encoding or "utf-8")
    if line is None:
        return encoding or "utf-8"
    if encoding is None and not any(_NOT_WESTERN.search(chunk) for chunk in _chunks(path)):
        return GUESSED
    cause = f"is not valid {encoding}" if encoding else "is not UTF-8, and the file is not plain Windows-1252 either"
    raise ClinsimError(f"{path.name}, line {line}: {cause}. Save it as UTF-8, or name its encoding with --encoding")


def _declared(head: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) <= len(head) / 50:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def count_lines(path: Path) -> int:
    return sum(chunk.count(b"\n") for chunk in _chunks(path))


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, _CHUNK), b"")


def _undecodable_line(path: Path, encoding: str) -> int | None:
    try:
        "".encode(encoding)  # unlike a look-up, this also refuses codecs such as base64
    except (LookupError, ValueError):
        raise ClinsimError(f"--encoding {encoding} is unknown; try utf-8, utf-16, cp1252 or latin-1") from None
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    try:
        for chunk in _chunks(path):
            line += decoder.decode(chunk).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].decode(encoding, "replace").count("\n")
    except UnicodeError:  # UTF-16 without its mark
        return line
    return None


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """The file after its byte-order mark, with every kind of line end read as a line feed."""
    with path.open(encoding=encoding) as file:
        if file.read(1) != "\ufeff":
            file.seek(0)
        yield file


def numbered_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    with open_text(path, encoding) as file:
        for number, line in enumerate(iter(partial(file.readline, limits.LINE_CHARACTERS + 1), ""), 1):
            if len(line) > limits.LINE_CHARACTERS:
                raise ClinsimError(
                    f"{path.name}, line {number}: longer than the limit of {limits.LINE_CHARACTERS:,} characters"
                )
            yield number, line.removesuffix("\n")


def read_sentences(path: Path, encoding: str | None = None, *, keep_blank: bool = False) -> list[str]:
    """One sentence a line, stripped. With `keep_blank`, index i is line i + 1."""
    sentences = []
    for number, line in numbered_lines(path, detect_encoding(path, encoding)):
        if number > limits.SENTENCES:
            raise ClinsimError(f"{path.name} has more than the limit of {limits.SENTENCES:,} lines; use a part of it")
        if (sentence := line.strip()) or keep_blank:
            sentences.append(sentence)
    return sentences
