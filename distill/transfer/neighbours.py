"""Finding the sentences that share the most words with a sentence."""

from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from clinsim.data import Pair

_BLOCK = 256


class Neighbours:
    def __init__(self, sentences: Sequence[str]) -> None:
        self._tfidf = TfidfVectorizer(token_pattern=r"\w+|\S", sublinear_tf=True, dtype=np.float32)
        self._weights = self._tfidf.fit_transform(sentences)  # [sentences, words]
        self._place = {sentence: at for at, sentence in enumerate(sentences)}

    def of(self, anchors: Sequence[str], count: int) -> np.ndarray:
        """For each of these of its sentences, the places of its nearest others, nearest first: [anchors, count]."""
        count, by_word = min(count, self._weights.shape[0] - 1), self._weights.T.tocsr()
        found = np.empty((len(anchors), count), np.int64)
        for start in range(0, len(anchors), _BLOCK):
            rows = [self._place[anchor] for anchor in anchors[start : start + _BLOCK]]
            distances = -(self._weights[rows] @ by_word).toarray()
            distances[np.arange(len(rows)), rows] = 1
            near = np.sort(np.argpartition(distances, count - 1, axis=1)[:, :count], axis=1)
            order = np.argsort(np.take_along_axis(distances, near, axis=1), axis=1, kind="stable")
            found[start : start + _BLOCK] = np.take_along_axis(near, order, axis=1)
        return found

    def overlaps(self, pairs: Sequence[Pair]) -> np.ndarray:
        """For any pairs, [pairs, 3]: the cosine of their weighted words, and how much of each side the other has."""
        left, right = (self._tfidf.transform([pair[side] for pair in pairs]) for side in (0, 1))
        products = (left.multiply(right), left.power(2).multiply(right > 0), right.power(2).multiply(left > 0))
        return np.hstack([np.asarray(product.sum(axis=1)) for product in products])


def log_ranks(count: int, top_k: int, generator: np.random.Generator) -> np.ndarray:
    """Ranks below `top_k`, drawn on a log scale, so that pairs run from near copies to a shared topic."""
    return np.minimum((top_k + 1) ** generator.random(count) - 1, top_k - 1).astype(int)
