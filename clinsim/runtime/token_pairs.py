"""The featurizer of a model that reads both sentences' tokens side by side, each sentence tokenized alone."""

from collections.abc import Callable, Sequence
from copy import copy
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from clinsim.data.pairs import Pair
from clinsim.runtime.featurizer import Encoded, Feeds, Token
from clinsim.runtime.tokens import TOKENIZER_FILE, TokenFeaturizer, TokenSettings, padded


class TokenPairSettings(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Literal["token-pairs"] = "token-pairs"
    lowercase: bool
    max_length: int  # of each sentence
    pad_id: int

    @property
    def files(self) -> tuple[str, ...]:
        return (TOKENIZER_FILE,)

    def load(self, folder: Path) -> "TokenPairFeaturizer":
        single = TokenSettings(**self.model_dump(exclude={"kind"}), token_types=False)
        return TokenPairFeaturizer(single.load(folder))


class TokenPairFeaturizer:
    table_bytes = 0

    def __init__(self, single: TokenFeaturizer) -> None:
        self.single = single
        self._sentence_ids = single.sentence_ids
        self.settings = TokenPairSettings(**single.settings.model_dump(exclude={"kind", "token_types"}))

    def reusing(self, known: Callable[[str], list[int] | None]) -> "TokenPairFeaturizer":
        """A copy that takes a text's tokens, without the special ones, from `known` where that has them."""
        if not self.single.splits_at_spaces:
            return self
        opening, closing = self.single.sentence_ids("")[0]

        def sentence_ids(text: str) -> tuple[list[int], bool]:
            ids = known(text)
            if ids is None or len(ids) + 2 > self.settings.max_length:
                return self.single.sentence_ids(text)
            return [opening, *ids, closing], False

        other = copy(self)
        other._sentence_ids = sentence_ids
        return other

    def encode(self, texts: Sequence[Pair]) -> list[Encoded]:
        sentence_ids, rows = self._sentence_ids, []
        query = None
        for first, second in texts:
            if first is not query:  # a rerank tokenizes its query once
                query, tokenized = first, sentence_ids(first)
            (left, left_cut), (right, right_cut) = tokenized, sentence_ids(second)
            # The closing token adds nothing here. The opening one stays, so that no sentence is empty.
            left, right = left[:-1] or left, right[:-1] or right
            rows.append(Encoded((left, right), max(len(left), len(right)), left_cut or right_cut))
        return rows

    def tokens(self, text: str) -> list[Token]:
        return self.single.tokens(text)

    def collate(self, rows: Sequence[Encoded], pad_to: int | None = None) -> Feeds:
        length, pad_id = max(pad_to or 0, *(row.length for row in rows)), self.settings.pad_id
        return {
            name: padded([row.values[side] for row in rows], length, pad_id)[0]
            for side, name in enumerate(("left_ids", "right_ids"))
        }

    def save(self, folder: Path) -> None:
        self.single.save(folder)
