"""The forest's candidate features, in the five families of Chen et al. (2021).

The paper does not list its features, so these are a reconstruction. Each is the same if the sentences swap places.
"""

import math
from collections import Counter
from collections.abc import Callable, Set
from functools import cached_property

import numpy as np
from rapidfuzz.distance import JaroWinkler, Levenshtein
from rapidfuzz.process import extractOne

from clinsim.runtime.entities import TermFinder, quantities
from clinsim.runtime.word_table import WordTable, unit_rows
from clinsim.runtime.words import NEGATIONS, clipped, content_words, split_words

_NEARLY_THE_SAME = 0.88  # Jaro-Winkler similarity
_NEITHER_HAS_ANY = -1.0  # apart from both agreement and disagreement, so that a tree can split it off


class Sentence:
    """Each view is made on first use, so that a feature which was not selected costs nothing."""

    def __init__(self, text: str, max_words: int, table: WordTable, terms: TermFinder) -> None:
        self._text, cut = clipped(text, max_words)
        self._table, self._terms = table, terms
        words = split_words(self._text)
        self.words, self.truncated = words[:max_words], cut or len(words) > max_words
        self.joined = " ".join(self.words)
        self.content = set(content_words(self.words) or self.words)

    def grams(self, size: int) -> set[str]:
        padded = f" {self.joined} "
        return {padded[at : at + size] for at in range(len(padded) - size + 1)}

    @cached_property
    def ids(self) -> list[int]:
        return self._table.cut(self.joined).ids

    @cached_property
    def weights(self) -> np.ndarray:
        """In place of inverse document frequencies, which would record the user's words."""
        return self._table.rarity[self.ids]

    @cached_property
    def weighted_counts(self) -> dict[int, float]:
        counts: dict[int, float] = {}
        for token, weight in zip(self.ids, self.weights.tolist(), strict=True):
            counts[token] = counts.get(token, 0) + weight
        return counts

    @cached_property
    def vectors(self) -> np.ndarray:
        return self._table.vectors(self.ids)

    @cached_property
    def directions(self) -> np.ndarray:
        return unit_rows(self.vectors)

    @cached_property
    def quantities(self) -> set[tuple[float, str | None]]:
        return quantities(self._text)

    @cached_property
    def terms(self) -> set[tuple[str, ...]]:
        return self._terms.find(self.words)


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def _jaccard(left: Set[object], right: Set[object]) -> float:
    return _share(len(left & right), len(left | right))


def _agreement(left: Set[object], right: Set[object]) -> float:
    return _jaccard(left, right) if left or right else _NEITHER_HAS_ANY


def _soft_jaccard(a: Sentence, b: Sentence) -> float:
    matched = sum(
        extractOne(word, others, scorer=JaroWinkler.similarity, score_cutoff=_NEARLY_THE_SAME) is not None
        for words, others in ((a.content, list(b.content)), (b.content, list(a.content)))
        for word in words
    )
    return _share(matched / 2, len(a.content) + len(b.content) - matched / 2)


def _tf_idf_cosine(a: Sentence, b: Sentence) -> float:
    left, right = a.weighted_counts, b.weighted_counts
    product = math.fsum(weight * right.get(token, 0) for token, weight in left.items())
    return _share(product, math.hypot(*left.values()) * math.hypot(*right.values()))


def _bag_similarity(a: Sentence, b: Sentence) -> float:
    return _share((Counter(a.joined) & Counter(b.joined)).total(), max(len(a.joined), len(b.joined)))


def _alignment(left: list[str], right: list[str], local: bool) -> int:
    """Needleman-Wunsch, or Smith-Waterman if `local`: 2 for a match, and -1 for a mismatch or a gap."""
    floor = 0 if local else -len(left) - len(right)
    above, best = [max(-place, floor) for place in range(len(right) + 1)], 0
    for depth, word in enumerate(left, start=1):
        row = [max(-depth, floor)]
        for other, diagonal, upper in zip(right, above, above[1:], strict=False):
            row.append(max(diagonal + (2 if word == other else -1), upper - 1, row[-1] - 1, floor))
        above, best = row, max(best, *row)
    return best if local else above[-1]


def _vector_cosine(a: Sentence, b: Sentence) -> float:
    left, right = (unit_rows((one.vectors * one.weights[:, None]).sum(axis=0)) for one in (a, b))
    return float((left * right).sum())


def _coverage(a: Sentence, b: Sentence) -> tuple[float, float]:
    """For each sentence, how near its words come to their closest in the other."""
    if not a.ids or not b.ids:
        return 0.0, 0.0
    # einsum, since a matrix product would start the BLAS thread pool.
    cosines = np.einsum("id,jd->ij", a.directions, b.directions)
    left, right = (
        _share(float((cosines.max(axis=axis) * one.weights).sum()), float(one.weights.sum()))
        for axis, one in ((1, a), (0, b))
    )
    return left, right


def _lengths(a: Sentence, b: Sentence) -> list[int]:
    return sorted((len(a.words), len(b.words)))


# Bundles name these, so a feature whose meaning changes needs a new name.
FEATURES: dict[str, Callable[[Sentence, Sentence], float]] = {
    "token.jaccard": lambda a, b: _jaccard(set(a.words), set(b.words)),
    "token.soft_jaccard": _soft_jaccard,
    "token.dice": lambda a, b: _share(2 * len(a.content & b.content), len(a.content) + len(b.content)),
    "token.ochiai": lambda a, b: _share(len(a.content & b.content), math.sqrt(len(a.content) * len(b.content))),
    "token.tf_idf_cosine": _tf_idf_cosine,
    "token.length": lambda a, b: sum(_lengths(a, b)),
    "token.length_ratio": lambda a, b: _share(*_lengths(a, b)),
    "character.3_grams": lambda a, b: _jaccard(a.grams(3), b.grams(3)),
    "character.4_grams": lambda a, b: _jaccard(a.grams(4), b.grams(4)),
    "sequence.bag": _bag_similarity,
    "sequence.levenshtein": lambda a, b: Levenshtein.normalized_similarity(a.joined, b.joined),
    "sequence.needleman_wunsch": lambda a, b: _share(_alignment(a.words, b.words, False), 2 * _lengths(a, b)[1]),
    "sequence.smith_waterman": lambda a, b: _share(_alignment(a.words, b.words, True), 2 * _lengths(a, b)[0]),
    "semantic.cosine": _vector_cosine,
    "semantic.least_covered": lambda a, b: min(_coverage(a, b)),
    "semantic.most_covered": lambda a, b: max(_coverage(a, b)),
    "entity.numbers": lambda a, b: _agreement(*({value for value, _ in one.quantities} for one in (a, b))),
    "entity.quantities": lambda a, b: _agreement(*({each for each in one.quantities if each[1]} for one in (a, b))),
    "entity.terms": lambda a, b: _agreement(a.terms, b.terms),
    "entity.negation": lambda a, b: NEGATIONS.isdisjoint(a.words) != NEGATIONS.isdisjoint(b.words),
}
