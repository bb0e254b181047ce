"""Passage selection: a cheap pass over all of a long text's sentences picks those that the model reads.

A query token's match in a sentence is its best cosine there, in the model's own token table. Sentences are taken by
what they add to the matches so far, for their length.
"""

import re
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clinsim.runtime.sentences import Span, sentence_spans
from clinsim.runtime.tokens import TokenFeaturizer

TABLE_FILE = "token_vectors.npy"  # int8 [vocabulary, width]; a bundle without it matches tokens exactly
TABLE_UNIT = 127  # the length of its rows

Spans = tuple[Span, ...]

_MOST_QUERY_TOKENS = 64  # the rarest are kept
_REPEATED_SHARE = 0.3  # of a match that an earlier sentence has made already
_SENTENCE_OVERHEAD = 20  # tokens, or the shortest sentences would win
_OPENING_BONUS = 1.3  # the first sentence is often a title, and says what the others are about
_LONGEST_IN_ORDER = 1000  # tokens
_MOST_KEPT_TOKENS = 2_000_000  # of one request's candidates
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|\w+|[^\w\s]")
_SPACED = re.compile(r"\S{1,24}")


class Sentences(NamedTuple):
    spans: list[Span]
    ids: list[list[int]]  # of each


class Documents:
    """What one call has found out about its candidates. A cascade's models share it, and so split each text once."""

    def __init__(self) -> None:
        self.read: dict[str, Spans | None] = {}  # by text, what the last model to reach it read; None is all of it
        self._sentences: dict[tuple[str, str], Sentences] = {}  # by vocabulary and text
        self._room = _MOST_KEPT_TOKENS

    def sentences(self, text: str, selector: "Selector") -> Sentences:
        if known := self._sentences.get((selector.vocabulary, text)):
            return known
        found = selector.sentences(text)
        self._room -= sum(map(len, found.ids))
        if self._room >= 0:
            self._sentences[selector.vocabulary, text] = found
        return found

    def ids(self, selector: "Selector", text: str) -> list[int] | None:
        """The tokens of a text that has been split already."""
        known = self._sentences.get((selector.vocabulary, text))
        return list(chain.from_iterable(known.ids)) if known else None


class Selector:
    """With no featurizer, its tokens are words."""

    def __init__(self, featurizer: TokenFeaturizer | None = None, table: np.ndarray | None = None) -> None:
        self._featurizer, self._table = featurizer, table
        self.ids: Callable[[str], list[int]] = featurizer.bare_ids if featurizer else _word_ids
        self.vocabulary = ""  # the same for two selectors only if they give the same ids
        self._rarity: np.ndarray | None = None
        if featurizer:
            tokens = featurizer.tokenizer.get_vocab()
            self._rarity, self.vocabulary = _rarity(tokens), featurizer.digest(tokens)

    @classmethod
    def load(cls, folder: Path, featurizer: TokenFeaturizer | None, has_table: bool) -> "Selector":
        return cls(featurizer, np.load(folder / TABLE_FILE) if has_table else None)

    def sentences(self, text: str) -> Sentences:
        spans = sentence_spans(text)
        return Sentences(spans, [self.ids(text[start:stop]) for start, stop in spans])

    def best(self, query: "QueryTokens", text: str, sentences: Sentences, budget: int) -> Spans | None:
        """The spans of at most `budget` tokens that bear most on the query, or None if the text has no more.

        They are in the order in which to read them. That is the text's own, unless it is so long that they are
        unrelated: a reranker heeds an opening most, and misses an answer that follows five near misses.
        """
        lengths = np.fromiter(map(len, sentences.ids), np.int64, len(sentences.ids))
        if lengths.sum() <= budget:
            return None
        matches = query.matches(sentences.ids, lengths)
        # A token that is in most of a text's sentences cannot tell them apart.
        matches *= query.weights * np.log1p((len(lengths) + 1) / (matches.sum(axis=0) + 1), dtype=np.float32)
        worth = (lengths > 0) / np.sqrt(lengths + _SENTENCE_OVERHEAD)
        worth[0] *= _OPENING_BONUS
        # With no match at all, the opening is read.
        floor = _REPEATED_SHARE * matches.sum(axis=1) + 1e-6 / np.arange(1, len(lengths) + 1)
        taken: list[int] = []
        while True:
            gains = (matches.sum(axis=1) + floor) * worth
            place = int((gains * (lengths <= budget) if taken else gains).argmax())
            if lengths[place] > budget and not taken:
                return (self._best_words(query, text, sentences.spans[place], budget),)
            if lengths[place] > budget or not worth[place]:
                return _joined(taken if lengths.sum() > _LONGEST_IN_ORDER else sorted(taken), sentences.spans)
            taken.append(place)
            budget -= int(lengths[place])
            worth[place] = 0
            matches = np.maximum(matches - matches[place], 0)

    def _best_words(self, query: "QueryTokens", text: str, span: Span, budget: int) -> Span:
        """The best run of words in a sentence that is itself over the budget. It has at least one."""
        words = list(_SPACED.finditer(text, *span))
        ids = [self.ids(word[0]) for word in words]
        lengths = np.fromiter(map(len, ids), np.int64, len(ids))
        ends = np.cumsum(lengths)
        stops = np.maximum(np.searchsorted(ends, ends - lengths + budget, side="right"), np.arange(len(ids)) + 1)
        gained = np.concatenate([[0], np.cumsum(query.matches(ids, lengths) @ query.weights)])
        first = int((gained[stops] - gained[:-1]).argmax())
        return words[first].start(), words[stops[first] - 1].end()

    def query(self, text: str) -> "QueryTokens":
        return QueryTokens(self.ids(text), self._rarity, self._table)

    def excerpt(self, query: str, text: str, budget: int) -> str:
        return passage_text(text, self.best(self.query(query), text, self.sentences(text), budget))


class QueryTokens:
    """A query's distinct tokens, made ready once for all of its candidates."""

    def __init__(self, ids: Sequence[int], rarity: np.ndarray | None, table: np.ndarray | None) -> None:
        self.length, self._table = len(ids), table
        distinct = np.unique(np.array(ids, np.int64))
        weights = np.ones(len(distinct), np.float32) if rarity is None else rarity[distinct]
        kept = np.argsort(-weights, kind="stable")[:_MOST_QUERY_TOKENS]
        self._ids, self.weights = distinct[kept], weights[kept]

    @cached_property
    def _vectors(self) -> np.ndarray:
        assert self._table is not None
        return self._table[self._ids].T / np.float32(TABLE_UNIT**2)

    def matches(self, ids: Sequence[Sequence[int]], lengths: np.ndarray) -> np.ndarray:
        """[pieces, query tokens], from 0 to 1."""
        distinct, places = np.unique(np.fromiter(chain.from_iterable(ids), np.int64), return_inverse=True)
        if self._table is None:
            close = (distinct[:, None] == self._ids).astype(np.float32)
        else:
            close = np.maximum(self._table[distinct].astype(np.float32) @ self._vectors, 0)
            close *= close * close
        matches, filled = np.zeros((len(ids), len(self._ids)), np.float32), lengths > 0
        matches[filled] = np.maximum.reduceat(close[places], (np.cumsum(lengths) - lengths)[filled])
        return matches


def passage_text(text: str, spans: Spans | None) -> str:
    return text if spans is None else " ".join(text[start:stop] for start, stop in spans)


def _joined(places: Sequence[int], spans: Sequence[Span]) -> Spans:
    """Neighbours become one span."""
    joined: list[Span] = []
    for before, place in zip([-2, *places], places, strict=False):
        start = joined.pop()[0] if place == before + 1 else spans[place][0]
        joined.append((start, spans[place][1]))
    return tuple(joined)


def _word_ids(text: str) -> list[int]:
    return [zlib.crc32(word.encode(errors="replace")) for word in _WORD.findall(text.lower())]


def _rarity(vocabulary: dict[str, int]) -> np.ndarray:
    """From 0 to 1, by Zipf's law: a vocabulary lists its words from the commonest down, so no corpus is needed."""
    is_word, rarity = np.zeros(max(vocabulary.values()) + 1, bool), np.zeros(max(vocabulary.values()) + 1, np.float32)
    is_word[[at for token, at in vocabulary.items() if len(token) > 1 and token[0] not in "[<"]] = True
    rarity[[at for token, at in vocabulary.items() if len(token) == 1 and token.isalnum()]] = 0.5
    ranks = np.log1p(np.arange(1, is_word.sum() + 1) / 10)
    rarity[is_word] = ranks / ranks.max(initial=1)
    return rarity
