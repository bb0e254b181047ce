"""Opens a file as text, gzipped or not. Unicode names itself, and any other encoding must be given."""

import gzip
import io
import json
import logging
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, cast

from clinsim.data import limits
from clinsim.errors import ClinsimError

log = logging.getLogger("clinsim.data")


def suffix_of(path: Path) -> str:
    """In lower case, and without any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The one place that explains why a file cannot be opened."""
    try:
        if path.is_dir():
            raise ClinsimError(f"{path} is a folder; name a file in it")
        if path.exists() and not path.is_file():
            raise ClinsimError(f"{path} is a pipe or a device, which cannot be read twice; save it to a file first")
        with path.open("rb") as file:
            yield cast("IO[bytes]", gzip.GzipFile(fileobj=file)) if file.peek(2).startswith(b"\x1f\x8b") else file
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise ClinsimError(f"{path.name} is a damaged gzip file; save or download it again") from None
    except OSError as error:
        raise ClinsimError(f"cannot read {path}: {error.strerror}") from None


def first_bytes(path: Path) -> bytes:
    with open_bytes(path) as file:
        return file.read(1024)


def find_encoding(path: Path, chosen: str | None) -> str:
    """The user's, or else the form of Unicode that the first bytes spell out. No code page is ever guessed."""
    return chosen or json.detect_encoding(first_bytes(path))


def numbered_pieces(path: Path, encoding: str, size: int) -> Iterator[tuple[int, str]]:
    """The text by line number, in pieces that end at a line's end or after `size` characters."""
    number = 1
    try:
        with open_bytes(path) as raw, io.TextIOWrapper(raw, encoding) as file:
            for piece in iter(partial(file.readline, size), ""):
                if number == 1 and piece.count("\0") > len(piece) / 4:
                    raise ClinsimError(f"{path.name} is not a text file, or needs its encoding named with --encoding")
                yield number, piece.removeprefix("\ufeff")  # files that were joined keep a mark each
                number += piece[-1] == "\n"
    except LookupError:
        raise ClinsimError(f"--encoding {encoding} is unknown; try utf-8, utf-16, cp1252 or latin-1") from None
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):  # text is decoded a block ahead of the line being read
            number += len((error.object[: error.start] + b".").splitlines()) - 1
        raise ClinsimError(
            f"{path.name}, line {number}: is not valid {encoding}. If the rest of the file is, correct that line. "
            "If not, save it as UTF-8, or name its encoding with --encoding (cp1252 for Western Windows)"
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
    sentences = []
    for number, line in numbered_lines(path, find_encoding(path, encoding)):
        if number > limits.SENTENCES:
            raise ClinsimError(f"{path.name} has more than the limit of {limits.SENTENCES:,} lines; use a part of it")
        if (sentence := line.strip()) or keep_blank:
            sentences.append(sentence)
    return sentences
