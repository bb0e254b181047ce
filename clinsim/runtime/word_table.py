"""Frozen vectors for a public vocabulary: GloVe's words, or the tokens of its stand-in. No user's text shapes it."""

import shutil
from pathlib import Path

import numpy as np
from tokenizers import Encoding, Tokenizer

from clinsim.runtime.featurizer import Token
from clinsim.runtime.tokens import TOKENIZER_FILE, tokens_of

VECTORS_FILE = "vectors.npy"  # float16, [tokens, width], with a mean squared length of 1
RARITY_FILE = "rarity.npy"  # from 0 for "the" to 1 for a rare token
TABLE_FILES = (TOKENIZER_FILE, VECTORS_FILE, RARITY_FILE)


class WordTable:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self._vectors = np.asarray(np.load(folder / VECTORS_FILE, mmap_mode="r", allow_pickle=False))
        self.rarity: np.ndarray = np.load(folder / RARITY_FILE, allow_pickle=False)
        self.width: int = self._vectors.shape[1]
        self.nbytes: int = self._vectors.nbytes + self.rarity.nbytes

    @property
    def lowercase(self) -> bool:
        normalizer = self._tokenizer.normalizer
        return normalizer is not None and normalizer.normalize_str("A") == "a"

    def cut(self, text: str) -> Encoding:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def tokens(self, text: str) -> list[Token]:
        return tokens_of(self._tokenizer, text)

    def vectors(self, ids: list[int] | np.ndarray) -> np.ndarray:
        return self._vectors[ids].astype(np.float32)

    def embed(self, text: str) -> np.ndarray:
        """The mean of the text's vectors, or zeros if it has no tokens."""
        ids = self.cut(text).ids
        return self.vectors(ids).sum(axis=0) / max(len(ids), 1)

    def save(self, folder: Path) -> None:
        for name in TABLE_FILES:
            shutil.copyfile(self._folder / name, folder / name)


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """A row of zeros stays zeros."""
    return vectors / np.maximum(np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True)), 1e-9)
