"""The CNN's featurizer: each word's vector, its first characters, and whether the other sentence has it too."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from clinsim.data.pairs import Pair
from clinsim.runtime.featurizer import Encoded, Feeds, Token
from clinsim.runtime.word_table import TABLE_FILES, WordTable
from clinsim.runtime.words import clipped

CHARACTERS = 12  # UTF-8 bytes of each word, so there is no alphabet to learn from the user's text


class WordGridSettings(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Literal["word-grid"] = "word-grid"
    lowercase: bool
    max_length: int  # of each sentence

    @property
    def files(self) -> tuple[str, ...]:
        return TABLE_FILES

    def load(self, folder: Path) -> "WordGridFeaturizer":
        return WordGridFeaturizer(WordTable(folder), self)


class WordGridFeaturizer:
    def __init__(self, table: WordTable, settings: WordGridSettings) -> None:
        self.table, self.settings = table, settings
        self.table_bytes = table.nbytes

    def encode(self, texts: Sequence[Pair]) -> list[Encoded]:
        rows = []
        for pair in texts:
            (left_ids, left, left_cut), (right_ids, right, right_cut) = map(self._read, pair)
            sides = (_side(left_ids, left, set(right)), _side(right_ids, right, set(left)))
            rows.append(Encoded(sides, max(len(left), len(right)), left_cut or right_cut))
        return rows

    def _read(self, text: str) -> tuple[list[int], list[str], bool]:
        limit = self.settings.max_length
        text, cut = clipped(text, limit)
        encoding = self.table.cut(text)
        if not encoding.ids:
            text, encoding = ".", self.table.cut(".")  # pooling needs a word
        words = [text[start:end].lower() for start, end in encoding.offsets[:limit]]
        return encoding.ids[:limit], words, cut or len(encoding) > limit

    def tokens(self, text: str) -> list[Token]:
        return self.table.tokens(text)

    def collate(self, rows: Sequence[Encoded], pad_to: int | None = None) -> Feeds:
        """Arrays shaped [batch, tokens, side, ...]. Padding repeats the last word, which max pooling cannot see."""
        places = np.arange(pad_to or max(row.length for row in rows))
        grid = np.array([[side.take(places, axis=0, mode="clip") for side in row.values] for row in rows], np.int64)
        grid = grid.transpose(0, 2, 1, 3)
        return {
            "vectors": np.ascontiguousarray(self.table.vectors(grid[..., 0])),
            "shared": np.ascontiguousarray(grid[..., 1:2], np.float32),
            "characters": np.ascontiguousarray(grid[..., 2:]),
        }

    def save(self, folder: Path) -> None:
        self.table.save(folder)


def _side(ids: list[int], words: list[str], others: set[str]) -> np.ndarray:
    """A row for each word: its id, whether it is shared, and its bytes."""
    spelt = b"".join(word.encode()[:CHARACTERS].ljust(CHARACTERS, b"\0") for word in words)
    side = np.empty((len(ids), 2 + CHARACTERS), np.int32)
    side[:, 0], side[:, 1] = ids, [word in others for word in words]
    side[:, 2:] = np.frombuffer(spelt, np.uint8).reshape(-1, CHARACTERS)
    return side
