"""Reading a long candidate as overlapping windows, of which it takes the best score."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from clinsim.runtime.pipeline import Pipeline
from clinsim.runtime.ranking import Reached, Request, score_until

_CHARACTERS_PER_TOKEN = 5  # the first guess, which shrinks until a window fits
_OVERLAP = 0.25  # of a window, so that a phrase at its edge is whole in the next
_MOST_WITHIN_DEADLINE = 64  # windows of one candidate, or a huge one would leave no time for the rest


class _Window(NamedTuple):
    candidate: int
    text: str
    last: bool  # whether it ends its candidate


def fit_test(pipeline: Pipeline, query: str) -> Callable[[str], bool]:
    """Tells whether a text would be read whole beside this query."""

    def whole(item: object) -> bool:
        return not pipeline.featurizer.encode([item])[0].truncated

    if pipeline.encodes_apart:
        return whole
    if whole((query, query)):
        return lambda text: whole((query, text))
    return lambda text: whole((text, text))  # beside so long a query, a candidate is sure of only half the room


def split(text: str, fits: Callable[[str], bool], max_length: int) -> Iterator[tuple[str, bool]]:
    """Windows that cover the text, each with whether it is the last. A text that fits is its own one window."""
    if fits(text):
        yield text, True
        return
    start, size = 0, max_length * _CHARACTERS_PER_TOKEN
    while True:
        stop = _word_edge(text, start, start + size)
        if size > max(4, max_length // 4) and not fits(text[start:stop]):
            size = size * 3 // 4
            continue
        yield text[start:stop], stop == len(text)
        if stop == len(text):
            return
        start = _word_edge(text, start, stop - int(_OVERLAP * (stop - start)))
        size += size // 16 + 1  # a dense passage must not leave every later window small


def _word_edge(text: str, start: int, stop: int) -> int:
    """Just after the last space or line end before `stop`, unless that would lose half of the span."""
    if stop >= len(text):
        return len(text)
    return max(text.rfind(space, (start + stop) // 2, stop) for space in " \n") + 1 or stop


def best_windows(
    candidates: Iterable[Iterable[tuple[str, bool]]],
    read: Callable[[list[str]], Reached],
    cost_of: Callable[[str], float],
    request: Request,
) -> Reached:
    """Reads candidates in order, each as `split` gives it. One whose end the deadline kept unread counts as cut."""
    most = None if request.budget_seconds == math.inf else _MOST_WITHIN_DEADLINE
    coming = (_Window(place, *window) for place, parts in enumerate(candidates) for window in islice(parts, most))
    made: list[_Window] = []

    def window_cost(place: int) -> float:
        # Windows are made only as they are reached, so their count is unknown. Past the last, none is affordable.
        made.extend(islice(coming, max(0, place + 1 - len(made))))
        return cost_of(made[place].text) if place < len(made) else math.inf

    if window_cost(0) == math.inf:
        return Reached.of([])
    chunks = score_until(
        lambda start, stop: read([window.text for window in made[start:stop]]),
        window_cost,
        sys.maxsize,
        request.started,
        request.budget_seconds,
        request.top_k,
    )
    scores, cut = Reached.of(chunks)
    if not len(scores):
        return Reached(scores, cut)
    owners, _, ends = zip(*made[: len(scores)], strict=True)
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    cut = np.logical_or.reduceat(cut, firsts) | ~np.logical_or.reduceat(ends, firsts)
    return Reached(np.maximum.reduceat(scores, firsts), cut)
