"""The featurizer of every model that reads subword tokens."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict
from tokenizers import Tokenizer

from clinsim.data.pairs import Pair
from clinsim.runtime.featurizer import Encoded, Feeds
from clinsim.runtime.plain_text import PlainText

TOKENIZER_FILE = "tokenizer.json"

# Text is cut before tokenizing, so that a huge input costs no more than a long one. Few tokens are half this long.
_CHARACTERS_PER_TOKEN = 20


class TokenSettings(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Literal["tokens"] = "tokens"
    lowercase: bool
    max_length: int
    pad_id: int
    token_types: bool

    @property
    def files(self) -> tuple[str, ...]:
        return (TOKENIZER_FILE,)

    def load(self, folder: Path) -> "TokenFeaturizer":
        return TokenFeaturizer(Tokenizer.from_file(str(folder / TOKENIZER_FILE)), self)


class TokenFeaturizer:
    table_bytes = 0

    def __init__(self, tokenizer: Tokenizer, settings: TokenSettings) -> None:
        # A checkpoint's tokenizer may carry its own padding and length limit, or none at all.
        tokenizer.no_padding()
        tokenizer.enable_truncation(settings.max_length)
        self.tokenizer = tokenizer
        self.settings = settings
        self._character_limit = settings.max_length * _CHARACTERS_PER_TOKEN
        self._plain = PlainText.of(tokenizer)

    def readable(self, text: str) -> tuple[str, bool]:
        """The text as the tokenizer gets it, and whether any was cut."""
        if len(text) > self._character_limit:
            text = " ".join(text.split(maxsplit=self._character_limit))
        cut = len(text) > self._character_limit
        text = text[: self._character_limit]
        # The tokenizer refuses lone surrogates, which JSON and broken files can deliver.
        return text if text.isascii() else text.encode(errors="replace").decode(), cut

    def sentence_ids(self, text: str) -> tuple[list[int], bool]:
        """With the special tokens, and whether any text was cut."""
        ids = self._plain.ids(text) if self._plain and len(text) <= self._character_limit else None
        if ids is not None and len(ids) <= self.settings.max_length:
            return ids, False
        row = self._by_library(text)
        return row.values[0], row.truncated

    def encode(self, texts: Sequence[str | Pair]) -> list[Encoded]:
        rows = []
        for text in texts:
            if isinstance(text, str) and self._plain:
                ids, cut = self.sentence_ids(text)
                rows.append(Encoded((ids, None), len(ids), cut))
            else:
                rows.append(self._by_library(text))
        return rows

    def _by_library(self, text: str | Pair) -> Encoded:
        first, cut = self.readable(text if isinstance(text, str) else text[0])
        second, second_cut = (None, False) if isinstance(text, str) else self.readable(text[1])
        # One text at a time: the batch call starts a thread pool as large as the host.
        encoding = self.tokenizer.encode(first, second)
        ids = encoding.ids
        truncated = cut or second_cut or (len(ids) >= self.settings.max_length and bool(encoding.overflowing))
        return Encoded((ids, encoding.type_ids), len(ids), truncated)

    def collate(self, rows: Sequence[Encoded], pad_to: int | None = None) -> Feeds:
        length = pad_to or max(row.length for row in rows)
        ids, mask = padded([row.values[0] for row in rows], length, self.settings.pad_id)
        feeds = {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
        if self.settings.token_types:
            feeds["token_type_ids"] = padded([row.values[1] or () for row in rows], length, 0)[0]
        return feeds

    def save(self, folder: Path) -> None:
        self.tokenizer.save(str(folder / TOKENIZER_FILE), pretty=False)


def padded(rows: Sequence[Sequence[int]], length: int, filler: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows as one array, and where it holds their values."""
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    mask = np.arange(length) < lengths[:, None]
    array = np.full(mask.shape, filler, np.int64)
    array[mask] = np.fromiter(chain.from_iterable(rows), np.int64)
    return array, mask
