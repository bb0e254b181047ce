"""The featurizer of every model that reads subword tokens."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict
from tokenizers import Tokenizer

from clinsim.data.pairs import Pair
from clinsim.runtime.featurizer import Encoded, Feeds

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

    def readable(self, text: str) -> tuple[str, bool]:
        """The text as the tokenizer gets it, and whether any was cut."""
        if len(text) > self._character_limit:
            text = " ".join(text.split(maxsplit=self._character_limit))
        cut = len(text) > self._character_limit
        text = text[: self._character_limit]
        # The tokenizer refuses lone surrogates, which JSON and broken files can deliver.
        return text if text.isascii() else text.encode(errors="replace").decode(), cut

    def encode(self, texts: Sequence[str | Pair]) -> list[Encoded]:
        rows = []
        for text in texts:
            first, cut = self.readable(text if isinstance(text, str) else text[0])
            second, second_cut = (None, False) if isinstance(text, str) else self.readable(text[1])
            # One text at a time: the batch call starts a thread pool as large as the host.
            encoding = self.tokenizer.encode(first, second)
            ids = encoding.ids
            truncated = cut or second_cut or (len(ids) >= self.settings.max_length and bool(encoding.overflowing))
            rows.append(Encoded((ids, encoding.type_ids if self.settings.token_types else None), len(ids), truncated))
        return rows

    def collate(self, rows: Sequence[Encoded], pad_to: int | None = None) -> Feeds:
        shape = (len(rows), pad_to or max(row.length for row in rows))
        feeds = {
            "input_ids": np.full(shape, self.settings.pad_id, np.int64),
            "attention_mask": np.zeros(shape, np.int64),
        }
        if self.settings.token_types:
            feeds["token_type_ids"] = np.zeros(shape, np.int64)
        for place, ((ids, types), length, _) in enumerate(rows):
            feeds["input_ids"][place, :length] = ids
            feeds["attention_mask"][place, :length] = 1
            if types is not None:
                feeds["token_type_ids"][place, :length] = types
        return feeds

    def save(self, folder: Path) -> None:
        self.tokenizer.save(str(folder / TOKENIZER_FILE), pretty=False)
