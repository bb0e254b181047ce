"""Makes the word table that the CNN and the forest read, from published word vectors or from their stand-in.

Vectors are read as they are published: GloVe text or zip, and word2vec text or binary.
"""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from clinsim.errors import ClinsimError
from clinsim.runtime.sent2vec import MAGIC
from clinsim.runtime.tokens import TOKENIZER_FILE
from clinsim.runtime.word_table import RARITY_FILE, VECTORS_FILE
from clinsim_torch.token_table import read_token_table

_MOST_WORDS = 400_000  # all of glove.6B; every seed and bundle holds a copy of the table
_STAND_IN_WIDTH = 300  # GloVe's, so that the CNN's speed carries over
_UNKNOWN = "[UNK]"
_HALF_WEIGHT_RANK = 100

_COUNT_AND_WIDTH = re.compile(rb"(\d+) ([1-9]\d{0,4})\s*")
_WIDTH_IN_NAME = re.compile(r"(\d+)d\.txt$")
_LONGEST_LINE = 1 << 20  # bytes; a file of another kind may have no line feeds at all
_LONGEST_WORD = 4096

Rows = Iterator[tuple[bytes, np.ndarray]]


def table_from_vectors(path: Path, folder: Path) -> None:
    words, vectors = read_word_vectors(path, _MOST_WORDS)
    if _UNKNOWN not in words:
        words, vectors = [*words, _UNKNOWN], np.vstack([vectors, np.zeros_like(vectors[:1])])
    tokenizer = Tokenizer(models.WordLevel({word: place for place, word in enumerate(words)}, _UNKNOWN))
    # A share, since an uncased vocabulary may still hold a few marks such as "<UNK>".
    cased = sum(word.istitle() for word in words) > len(words) / 100
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=not cased, strip_accents=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    _write(tokenizer, vectors, np.arange(1, len(words) + 1), folder)


def table_from_tokens(token_table: Path, folder: Path) -> None:
    table = read_token_table(token_table)
    tokenizer = table.featurizer(max_length=128).tokenizer
    tokenizer.no_truncation()
    tokens = [tokenizer.id_to_token(place) or "" for place in range(len(table.vectors))]
    # A WordPiece vocabulary lists single characters first, whatever their frequency, and then the commonest words.
    ranks = np.cumsum([len(token) > 1 and token.isalpha() for token in tokens]) + 1
    ranks[[len(token) == 1 and token not in "ai" for token in tokens]] = _HALF_WEIGHT_RANK
    _write(tokenizer, table.vectors[:, :_STAND_IN_WIDTH], ranks, folder)


def _write(tokenizer: Tokenizer, vectors: np.ndarray, ranks: np.ndarray, folder: Path) -> None:
    tokenizer.save(str(folder / TOKENIZER_FILE), pretty=False)
    length = np.sqrt(np.einsum("ij,ij->i", vectors, vectors).mean())
    np.save(folder / VECTORS_FILE, (vectors / max(length, 1e-9)).astype(np.float16))
    # Smooth inverse frequency, with Zipf's law giving the frequency from the public rank.
    np.save(folder / RARITY_FILE, (ranks / (ranks + _HALF_WEIGHT_RANK)).astype(np.float32))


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
