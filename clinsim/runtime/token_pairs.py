"""The featurizer of a model that reads both sentences' tokens side by side, each sentence tokenized alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from clinsim.data.pairs import Pair
from clinsim.runtime.featurizer import Encoded, Feeds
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
        self._single = single
        self.settings = TokenPairSettings(**single.settings.model_dump(exclude={"kind", "token_types"}))

    def encode(self, texts: Sequence[Pair]) -> list[Encoded]:
        sentence_ids, rows = self._single.sentence_ids, []
        query = None
        for first, second in texts:
            if first is not query:  # a rerank tokenizes its query once
                query, tokenized = first, sentence_ids(first)
            (left, left_cut), (right, right_cut) = tokenized, sentence_ids(second)
            # The closing token adds nothing here. The opening one stays, so that no sentence is empty.
            left, right = left[:-1] or left, right[:-1] or right
            rows.append(Encoded((left, right), max(len(left), len(right)), left_cut or right_cut))
        return rows

    def collate(self, rows: Sequence[Encoded], pad_to: int | None = None) -> Feeds:
        length, pad_id = pad_to or max(row.length for row in rows), self.settings.pad_id
        return {
            name: padded([row.values[side] for row in rows], length, pad_id)[0]
            for side, name in enumerate(("left_ids", "right_ids"))
        }

    def save(self, folder: Path) -> None:
        self._single.save(folder)
