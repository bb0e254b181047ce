"""Queries made from a corpus, and the first-stage hits of each that a teacher is asked to score."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

_ALWAYS_TAKEN = 3  # of the top hits
_LONGEST_WHOLE = 18  # words
_PASSES = 8  # over a small corpus, each time with other spans


class MadeQuery(NamedTuple):
    text: str
    trivial_hit: int | None  # the document that the query repeats whole, which would teach nothing


def made_queries(texts: Sequence[str], generator: np.random.Generator) -> Iterator[MadeQuery]:
    """From documents in random order, in three kinds: a short sentence, a span, and a span that is thinned and turned.

    The first is worded as a person would word it, the second has an answer for certain, and the third has one that
    does not repeat it.
    """
    for _ in range(_PASSES):
        for place in generator.permutation(len(texts)):
            words = texts[place].split()
            if not words:
                continue
            if len(words) <= _LONGEST_WHOLE and generator.random() < 0.7:
                yield MadeQuery(" ".join(words), int(place))
            else:
                kept = _span(words, 6, 14, generator) if generator.random() < 0.5 else _thinned(words, generator)
                yield MadeQuery(" ".join(kept), int(place) if kept == words else None)


def sampled_hits(hits: Sequence[int], count: int, generator: np.random.Generator) -> list[int]:
    """The top few and then ranks drawn on a log scale, since the order near the top matters most."""
    if len(hits) <= count or count <= _ALWAYS_TAKEN:
        return list(hits[:count])
    ranks = np.arange(_ALWAYS_TAKEN, len(hits))
    drawn = generator.choice(ranks, count - _ALWAYS_TAKEN, replace=False, p=1 / ranks / (1 / ranks).sum())
    return [*hits[:_ALWAYS_TAKEN], *(hits[rank] for rank in sorted(drawn))]


def _span(words: list[str], shortest: int, longest: int, generator: np.random.Generator) -> list[str]:
    length = min(len(words), int(generator.integers(shortest, longest + 1)))
    start = generator.integers(len(words) - length + 1)
    return words[start : start + length]


def _thinned(words: list[str], generator: np.random.Generator) -> list[str]:
    span = _span(words, 8, 21, generator)
    turn = generator.integers(len(span))
    return [word for word in span[turn:] + span[:turn] if generator.random() > 0.3] or span
