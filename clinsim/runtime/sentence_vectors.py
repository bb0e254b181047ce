"""The BioSentVec model's featurizer: a frozen vector for each sentence, from sent2vec or from a word table."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from clinsim.data.pairs import Pair
from clinsim.runtime.featurizer import Encoded, Feeds, Token
from clinsim.runtime.linked_file import LinkedFile
from clinsim.runtime.sent2vec import Sent2Vec
from clinsim.runtime.word_table import TABLE_FILES, WordTable, unit_rows
from clinsim.runtime.words import clipped, content_words, split_words


class SentenceVectorSettings(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Literal["sentence-vectors"] = "sentence-vectors"
    lowercase: Literal[True] = True
    max_length: int  # words of each sentence
    sent2vec: LinkedFile | None  # null where the folder holds a word table

    @property
    def files(self) -> tuple[str, ...]:
        return () if self.sent2vec else TABLE_FILES

    def load(self, folder: Path) -> "SentenceVectorFeaturizer":
        if self.sent2vec is None:
            return SentenceVectorFeaturizer(WordTable(folder), self)
        path = self.sent2vec.find()
        return SentenceVectorFeaturizer(_opened(path, self.sent2vec.digest, path.stat().st_mtime_ns), self)


@lru_cache(maxsize=1)
def _opened(path: Path, digest: str, modified: int) -> Sent2Vec:
    """BioSentVec's dictionary takes seconds and hundreds of megabytes, and every seed and rung reads the same one."""
    return Sent2Vec(path)


class SentenceVectorFeaturizer:
    def __init__(self, source: Sent2Vec | WordTable, settings: SentenceVectorSettings) -> None:
        self.source, self.settings = source, settings
        self.table_bytes = source.nbytes if isinstance(source, WordTable) else 0  # a linked file is not held

    def encode(self, texts: Sequence[Pair]) -> list[Encoded]:
        rows = []
        for pair in texts:
            (left, left_cut), (right, right_cut) = map(self._embed, pair)
            rows.append(Encoded((left, right), 1, left_cut or right_cut))
        return rows

    def _embed(self, text: str) -> tuple[np.ndarray, bool]:
        limit = self.settings.max_length
        text, cut = clipped(text, limit)
        words = split_words(text)
        kept = content_words(words[:limit]) or words[:limit]
        return self.source.embed(" ".join(kept)), cut or len(words) > limit

    def tokens(self, text: str) -> list[Token]:
        return self.source.tokens(text)

    def collate(self, rows: Sequence[Encoded], pad_to: int | None = None) -> Feeds:
        vectors = unit_rows(np.array([row.values for row in rows], np.float32))
        return {"left": np.ascontiguousarray(vectors[:, 0]), "right": np.ascontiguousarray(vectors[:, 1])}

    def save(self, folder: Path) -> None:
        if isinstance(self.source, WordTable):
            self.source.save(folder)
