"""The featurizer of every model that reads subword tokens."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict
from tokenizers import Tokenizer

from clinsim.data.pairs import Pair
from clinsim.runtime.featurizer import Encoded, Feeds, Token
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
        self.splits_at_spaces = self._plain is not None  # so that a text's tokens are its sentences' in a row

    def readable(self, text: str) -> tuple[str, bool]:
        """The text as the tokenizer gets it, and whether any was cut."""
        if len(text) > self._character_limit:
            text = " ".join(text.split(maxsplit=self._character_limit))
        cut = len(text) > self._character_limit
        text = text[: self._character_limit]
        return _without_surrogates(text), cut

    def tokens(self, text: str) -> list[Token]:
        return tokens_of(self.tokenizer, text)

    def sentence_ids(self, text: str) -> tuple[list[int], bool]:
        """With the special tokens, and whether any text was cut."""
        ids = self._plain_ids(text)
        if ids is not None and len(ids) <= self.settings.max_length:
            return ids, False
        row = self._by_library(text)
        return row.values[0], row.truncated

    def bare_ids(self, text: str) -> list[int]:
        """All of a sentence's tokens, however many, without the special ones."""
        if self._plain and (ids := self._plain.ids(text)):
            return ids[1:-1]
        # The space gives a vocabulary that marks the starts of words the ids that it would give within a text.
        encoding = self.tokenizer.encode(" " + _without_surrogates(text), add_special_tokens=False)
        return [token for piece in (encoding, *encoding.overflowing) for token in piece.ids]

    def digest(self, vocabulary: dict[str, int]) -> str:
        """The same, within one process, for two tokenizers that give the same `bare_ids`."""
        steps = (self.tokenizer.normalizer, self.tokenizer.pre_tokenizer)
        return f"{hash(frozenset(vocabulary.items()))} {[step and step.__getstate__() for step in steps]}"

    def encode(self, texts: Sequence[str | Pair]) -> list[Encoded]:
        if self._plain is None:
            return list(map(self._by_library, texts))
        rows, first_ids = [], lru_cache(maxsize=1)(self._plain_ids)  # a query comes with each of its candidates
        for text in texts:
            if isinstance(text, str):
                ids, cut = self.sentence_ids(text)
                rows.append(Encoded((ids, None), len(ids), cut))
            elif (
                self._plain.joins_pairs
                and (first := first_ids(text[0]))
                and (second := self._plain_ids(text[1]))
                and len(ids := first + second[1:]) <= self.settings.max_length
            ):
                rows.append(Encoded((ids, [0] * len(first) + [1] * (len(second) - 1)), len(ids), truncated=False))
            else:
                rows.append(self._by_library(text))
        return rows

    def _plain_ids(self, text: str) -> list[int] | None:
        return self._plain.ids(text) if self._plain and len(text) <= self._character_limit else None

    def _by_library(self, text: str | Pair) -> Encoded:
        first, cut = self.readable(text if isinstance(text, str) else text[0])
        second, second_cut = (None, False) if isinstance(text, str) else self.readable(text[1])
        if second is not None and min(len(first), len(second)) > 4 * self.settings.max_length:
            # The library pairs every piece that it cuts off one text with every piece of the other.
            (first, cut), (second, second_cut) = self._opening(first, cut), self._opening(second, second_cut)
        # One text at a time: the batch call starts a thread pool as large as the host.
        encoding = self.tokenizer.encode(first, second)
        ids = encoding.ids or [self.settings.pad_id]  # a decoder adds no special tokens, and a network needs one
        truncated = cut or second_cut or (len(ids) >= self.settings.max_length and bool(encoding.overflowing))
        return Encoded((ids, encoding.type_ids or [0]), len(ids), truncated)

    def _opening(self, text: str, cut: bool) -> tuple[str, bool]:
        """At most twice the tokens that the model can read."""
        pieces = self.tokenizer.encode(text, add_special_tokens=False).overflowing
        return (text[: pieces[1].offsets[0][0]], True) if len(pieces) > 1 else (text, cut)

    def collate(self, rows: Sequence[Encoded], pad_to: int | None = None) -> Feeds:
        length = max(pad_to or 0, *(row.length for row in rows))
        ids, mask = padded([row.values[0] for row in rows], length, self.settings.pad_id)
        feeds = {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
        if self.settings.token_types:
            feeds["token_type_ids"] = padded([row.values[1] or () for row in rows], length, 0)[0]
        return feeds

    def save(self, folder: Path) -> None:
        self.tokenizer.save(str(folder / TOKENIZER_FILE), pretty=False)


def tokens_of(tokenizer: Tokenizer, text: str) -> list[Token]:
    # A Unigram model does not say which token it uses, but every published one has this name.
    unknown = tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", None) or "<unk>")
    encoding = tokenizer.encode(_without_surrogates(text), add_special_tokens=False)
    return [
        Token(start, stop, known=token != unknown)
        for piece in (encoding, *encoding.overflowing)
        for token, (start, stop) in zip(piece.ids, piece.offsets, strict=True)
    ]


def _without_surrogates(text: str) -> str:
    """The tokenizer refuses lone ones, which JSON and broken files can deliver."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def padded(rows: Sequence[Sequence[int]], length: int, filler: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows as one array, and where it holds their values."""
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    mask = np.arange(length) < lengths[:, None]
    array = np.full(mask.shape, filler, np.int64)
    array[mask] = np.fromiter(chain.from_iterable(rows), np.int64)
    return array, mask
