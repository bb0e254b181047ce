"""Opens a file as text. chardet names the encoding, and Python decodes it as a stream."""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from clinsim.data import limits
from clinsim.data.table import require
from clinsim.errors import ClinsimError

log = logging.getLogger("clinsim.data")

_READ = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# Offered so that other scripts are not taken for Windows-1252, but too easily confused to be read unasked.
_NOT_READ = ("cp1251", "cp1253", "cp1255", "cp1256", "cp932", "cp949", "gb18030")


def first_bytes(path: Path) -> bytes:
    """The start of a file, and the one place that explains why it cannot be opened."""
    try:
        if path.is_dir():
            raise ClinsimError(f"{path} is a folder; name a file in it")
        if path.exists() and not path.is_file():
            raise ClinsimError(f"{path} is a pipe or a device, which cannot be read twice; save it to a file first")
        with path.open("rb") as file:
            return file.read(1024)
    except OSError as error:
        raise ClinsimError(f"cannot read {path}: {error.strerror}") from None


def find_encoding(path: Path, chosen: str | None) -> tuple[str, tuple[str, ...]]:
    """The user's encoding or else chardet's, with a warning where that is a guess."""
    first_bytes(path)
    if chosen:
        return chosen, ()
    with path.open("rb") as file:  # a file's only accent may be on its last line
        blocks = iter(partial(file.read, 1024), b"")
        sample = next(blocks, b"") + b"".join(islice((block for block in blocks if not block.isascii()), 64))
    found = require("chardet", "Reading text").detect(
        sample, max_bytes=1 << 16, include_encodings=_READ + _NOT_READ, no_match_encoding="utf-8", compat_names=False
    )["encoding"]
    if found not in _READ:
        cause = f"is not UTF-8 or Windows-1252, and may be {found}" if found else "is not a text file"
        raise ClinsimError(f"{path.name} {cause}. Save it as UTF-8, or name its encoding with --encoding")
    guess = f"{path.name} is not UTF-8 and was read as Windows-1252; --encoding names another encoding."
    return "utf-8" if found == "ascii" else found, (guess,) * (found == "cp1252")


def numbered_pieces(path: Path, encoding: str, size: int) -> Iterator[tuple[int, str]]:
    """The text by line number, in pieces that end at a line's end or after `size` characters."""
    number = 1
    try:
        with path.open(encoding=encoding) as file:
            for piece in iter(partial(file.readline, size), ""):
                yield number, piece.removeprefix("\ufeff") if number == 1 else piece
                number += piece[-1] == "\n"
    except LookupError:
        raise ClinsimError(f"--encoding {encoding} is unknown; try utf-8, utf-16, cp1252 or latin-1") from None
    except UnicodeError as error:
        number += error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
        raise ClinsimError(
            f"{path.name}, line {number}: is not valid {encoding}. "
            "Save it as UTF-8, or name its encoding with --encoding"
        ) from None


def numbered_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    for number, line in numbered_pieces(path, encoding, limits.LINE_CHARACTERS + 2):
        if len(line) > limits.LINE_CHARACTERS:
            raise ClinsimError(
                f"{path.name}, line {number}: longer than the limit of {limits.LINE_CHARACTERS:,} characters"
            )
        yield number, line.removesuffix("\n")


def read_sentences(path: Path, encoding: str | None = None, *, keep_blank: bool = False) -> list[str]:
    """One sentence a line, stripped. With `keep_blank`, index i is line i + 1."""
    encoding, warnings = find_encoding(path, encoding)
    for warning in warnings:
        log.warning(warning)
    sentences = []
    for number, line in numbered_lines(path, encoding):
        if number > limits.SENTENCES:
            raise ClinsimError(f"{path.name} has more than the limit of {limits.SENTENCES:,} lines; use a part of it")
        if (sentence := line.strip()) or keep_blank:
            sentences.append(sentence)
    return sentences
