"""The forest's featurizer: a row of similarity measures for each pair."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from clinsim.data.pairs import Pair
from clinsim.errors import ClinsimError
from clinsim.runtime.entities import TermFinder
from clinsim.runtime.featurizer import Encoded, Feeds, Token
from clinsim.runtime.word_table import TABLE_FILES, WordTable


class PairFeatureSettings(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Literal["pair-features"] = "pair-features"
    lowercase: Literal[True] = True
    max_length: int  # words of each sentence
    features: tuple[str, ...]
    lexicon: tuple[str, ...] = ()  # the user's own terms

    @property
    def files(self) -> tuple[str, ...]:
        return TABLE_FILES

    def load(self, folder: Path) -> "PairFeaturizer":
        return PairFeaturizer(WordTable(folder), self)


class PairFeaturizer:
    def __init__(self, table: WordTable, settings: PairFeatureSettings) -> None:
        # Imported here, so that no other bundle needs RapidFuzz.
        try:
            from clinsim.runtime.similarities import FEATURES, Sentence
        except ModuleNotFoundError:
            raise ClinsimError("The forest's features need RapidFuzz. Run: pip install rapidfuzz") from None

        if unknown := sorted(set(settings.features) - FEATURES.keys()):
            raise ClinsimError(f"This clinsim has no feature {unknown[0]!r}. Upgrade to a newer clinsim.")
        terms = TermFinder(settings.lexicon)
        self.table, self.settings = table, settings
        self.table_bytes = table.nbytes
        self._read = lambda text: Sentence(text, settings.max_length, table, terms)
        self._features = [FEATURES[name] for name in settings.features]

    def encode(self, texts: Sequence[Pair]) -> list[Encoded]:
        rows = []
        for pair in texts:
            left, right = map(self._read, pair)
            values = [feature(left, right) for feature in self._features]
            rows.append(Encoded(values, 1, left.truncated or right.truncated))
        return rows

    def tokens(self, text: str) -> list[Token]:
        return self.table.tokens(text)

    def collate(self, rows: Sequence[Encoded], pad_to: int | None = None) -> Feeds:
        # Rounded, since a last bit that differs between CPUs could send a pair down another branch.
        return {"features": np.array([row.values for row in rows], np.float64).round(4).astype(np.float32)}

    def save(self, folder: Path) -> None:
        self.table.save(folder)
