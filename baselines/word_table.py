"""Makes the word table that the CNN and the forest read, from published word vectors or from their stand-in."""

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from baselines.checkpoints.word_vectors import read_word_vectors
from baselines.token_table import read_token_table
from clinsim.runtime.tokens import TOKENIZER_FILE
from clinsim.runtime.word_table import RARITY_FILE, VECTORS_FILE

_MOST_WORDS = 400_000  # all of glove.6B; every seed and bundle holds a copy of the table
_STAND_IN_WIDTH = 300  # GloVe's, so that the CNN's speed carries over
_UNKNOWN = "[UNK]"
_HALF_WEIGHT_RANK = 100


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
