"""Reading a text that is longer than a model's limit as overlapping windows, and making one score of theirs."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from clinsim.data.pairs import Pair

_CHARACTERS_PER_TOKEN = 5  # the first guess, which shrinks until a window fits
OVERLAP = 0.25  # of a window, so that a phrase at its edge is whole in the next
_QUERY_RATIO = 3  # a text this many times shorter than the other is a query, which one window can answer
_WORD = re.compile(r"\w+")
_WORD_BUCKETS = 2039  # a prime, since the low bits of a CRC repeat for words that are alike


def split(text: str, fits: Callable[[str], bool], max_length: int) -> Iterator[str]:
    """Windows that cover the text. A text that fits is its own one window."""
    if fits(text):
        yield text
        return
    start, size = 0, max_length * _CHARACTERS_PER_TOKEN
    while True:
        stop = _word_edge(text, start, start + size)
        if size > max(4, max_length // 16) and not fits(text[start:stop]):
            size = min(size, stop - start) * 3 // 4
            continue
        yield text[start:stop]
        if stop == len(text):
            return
        start = _word_edge(text, start, stop - int(OVERLAP * (stop - start)))
        size += size // 16 + 1  # a dense passage must not leave every later window small


def _word_edge(text: str, start: int, stop: int) -> int:
    """Just after the last space or line end before `stop`, unless that would lose half of the span."""
    if stop >= len(text):
        return len(text)
    return max(text.rfind(space, (start + stop) // 2, stop) for space in " \n") + 1 or stop


def is_query(length: int | np.ndarray, other_length: int | np.ndarray) -> bool | np.ndarray:
    """Whether a text of one window takes the other's best window, whatever the rest hold. Lengths are in characters."""
    return _QUERY_RATIO * length < other_length


class WindowedPair(NamedTuple):
    """Each text's windows, and the pairs of them that are read."""

    sides: tuple[list[str], list[str]]
    cells: np.ndarray  # [reads, 2], a place among each side's windows
    lengths: tuple[int, int]  # of the whole texts

    @classmethod
    def of(cls, pair: Pair, left: list[str], right: list[str]) -> "WindowedPair":
        return cls((left, right), _counterparts(left, right), (len(pair[0]), len(pair[1])))

    @classmethod
    def read_together(cls, pair: Pair, fits: Callable[[Pair], bool], max_length: int) -> "WindowedPair":
        """For a network that reads pairs. A short text is kept whole, and leaves the other all the room that it can."""
        first, second = pair
        shorter = min(pair, key=len)
        if not fits((shorter, shorter)):
            left, right = (list(split(text, lambda part: fits((part, part)), max_length)) for text in pair)
        elif shorter is first:
            left, right = [first], list(split(second, lambda part: fits((first, part)), max_length))
        else:
            left, right = list(split(first, lambda part: fits((part, second)), max_length)), [second]
        return cls.of(pair, left, right)

    @property
    def pairs(self) -> list[Pair]:
        return [(self.sides[0][row], self.sides[1][column]) for row, column in self.cells.tolist()]

    def combine(self, scores: np.ndarray) -> float:
        """From a score for each cell: how well each text's windows are matched in the other, on average.

        The shorter text counts for more. A query alone counts, so that it gets its best window's score.
        """
        for side in (0, 1):
            if len(self.sides[side]) == 1 and is_query(self.lengths[side], self.lengths[1 - side]):
                return float(scores.max())
        matched = []
        for windows, places in zip(self.sides, self.cells.T, strict=True):
            best = np.full(len(windows), -np.inf)
            np.maximum.at(best, places, scores)
            matched.append(np.average(best, weights=[len(window) + 1 for window in windows]))
        return float(np.average(matched, weights=[length + 1 for length in self.lengths[::-1]]))


def against_one_window(
    scores: np.ndarray, window_lengths: np.ndarray, length: int, other_lengths: np.ndarray
) -> np.ndarray:
    """`WindowedPair.combine` for one long text against many of one window. `scores` is [its windows, others]."""
    best, mean = scores.max(axis=0), np.average(scores, axis=0, weights=window_lengths + 1)
    mixed = ((length + 1) * best + (other_lengths + 1) * mean) / (length + other_lengths + 2)
    return np.where(is_query(other_lengths, length), best, mixed).astype(np.float32)


def _counterparts(left: Sequence[str], right: Sequence[str]) -> np.ndarray:
    """Each window with the other side's that shares most words with it. Reading all pairs would be quadratic."""
    if len(left) == 1 or len(right) == 1:
        return np.indices((len(left), len(right))).reshape(2, -1).T
    ours, theirs = _word_vectors(left), _word_vectors(right)
    forth = np.stack([np.arange(len(left)), _nearest(ours, theirs)], axis=1)
    back = np.stack([_nearest(theirs, ours), np.arange(len(right))], axis=1)
    return np.unique(np.concatenate([forth, back]), axis=0)


def _nearest(rows: np.ndarray, others: np.ndarray) -> list[int]:
    """Of windows that tie, as in a text that repeats itself, the one at the same place wins."""
    by_word, places = np.ascontiguousarray(others.T), np.linspace(0, 1, len(others))
    return [
        int((by_word[row > 0].sum(axis=0) - 1e-3 * np.abs(places - place)).argmax())
        for row, place in zip(rows, np.linspace(0, 1, len(rows)), strict=True)
    ]


def _word_vectors(windows: Sequence[str]) -> np.ndarray:
    """Unit rows that mark each window's words."""
    rows = np.zeros((len(windows), _WORD_BUCKETS), np.float32)
    for row, window in zip(rows, windows, strict=True):
        row[[zlib.crc32(word.encode()) % _WORD_BUCKETS for word in _WORD.findall(window.lower())]] = 1
    return rows / np.sqrt(np.maximum(rows.sum(axis=1, keepdims=True), 1))


class Embedded(NamedTuple):
    """Texts as the vectors of their windows."""

    vectors: np.ndarray  # [windows, width]
    counts: np.ndarray  # [texts], of windows
    lengths: np.ndarray  # [windows], in characters
    cut: np.ndarray  # [texts], whether some of it went unread

    def pooled(self) -> np.ndarray:
        """One vector for each text: its windows' mean, made as long as theirs are on average."""
        if len(self.vectors) == len(self.counts):
            return self.vectors
        starts, weights = np.cumsum(self.counts) - self.counts, self.lengths[:, None] + 1.0
        total = np.add.reduceat(weights * self.vectors, starts)
        norms = np.add.reduceat(weights * np.linalg.norm(self.vectors, axis=1, keepdims=True), starts)
        pooled = total / np.maximum(np.linalg.norm(total, axis=1, keepdims=True), 1e-12)
        pooled *= norms / np.add.reduceat(weights, starts)
        return np.where(self.counts[:, None] == 1, self.vectors[starts], pooled).astype(np.float32)
