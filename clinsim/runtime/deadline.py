"""Scoring as many candidates as a deadline allows."""

import string
import time
from collections.abc import Callable
from typing import NamedTuple

from clinsim.runtime.pipeline import BLOCK, Reached
from clinsim.runtime.ranking import Request
from clinsim.runtime.windows import OVERLAP

# The work stops at this share of the budget. The rest covers sorting and the jitter of the last chunk.
_USABLE_SHARE = 0.96
_CHUNK_SHARE = 0.25  # of the time left, so that a chunk ends in time even at a quarter of the expected pace
_STEP_MARGIN = 1.5  # the same room for a lone candidate would waste much of a slow model's budget
_GROWTH = 8  # a chunk is at most this many times the work so far, in case a short start gave a wrong pace
_CANDIDATE_SHARE = 0.5  # of the budget, or one huge candidate would leave no time for the rest
_UNPACED_WINDOWS = 3  # a first candidate of more is not begun until one of its windows has been timed

_SECONDS_PER_SCORE = 3e-8  # to gather and partition it
_SECONDS_PER_HIT = 2e-6  # to sort one score and wrap it in a Hit

_CHARACTERS_READ_PER_TOKEN = 20  # the featurizer reads no further
_ENGLISH = (string.ascii_letters + " ").encode()


class Openings(NamedTuple):
    """The way to score only the start of a candidate that is too long for the deadline."""

    score: Callable[[int, float], Reached]  # from a candidate's place, and the share of it to read
    window_cost: float
    least_cost: float | None = None  # where less than a window is still worth reading


class Reading(NamedTuple):
    """How a model reads one query's candidates, as `score_until` needs it."""

    score_range: Callable[[int, int], Reached]
    cost_of: Callable[[int], float]
    openings: Openings | None

    def until(self, request: Request, offered: int) -> Reached:
        count = min(offered, request.depth_or(offered))
        return score_until(self.score_range, self.cost_of, count, request, openings=self.openings)


def ranking_seconds(count: int, top_k: int | None) -> float:
    """A generous guess at what `rank` takes for this many scores."""
    return _SECONDS_PER_SCORE * count + _SECONDS_PER_HIT * (count if top_k is None else min(count, top_k))


def text_tokens(text: str, max_length: int) -> float:
    """A guess from the text's opening. Tokenizing it to find out would spend the budget."""
    opening = text[: _CHARACTERS_READ_PER_TOKEN * max_length]
    raw = opening.encode(errors="replace")
    # English letters run several to a token. Digits, punctuation and other scripts break into about one each.
    return (len(raw) / 5 + len(raw.translate(None, _ENGLISH)) / 2) * len(text) / (len(opening) or 1)


def token_cost(tokens: float, max_length: int, *, windows: bool) -> float:
    """The relative cost of an input of so many tokens."""
    tokens += 3
    if tokens <= max_length:
        return tokens * (1 + tokens / 512)  # attention grows with the square of the length
    if windows:
        return tokens * (1 + max_length / 512) / (1 - OVERLAP)
    return max_length * (1 + max_length / 512) + min(tokens - max_length, 4 * max_length) / 3  # only tokenized


def score_until(
    score_range: Callable[[int, int], Reached],
    cost_of: Callable[[int], float],
    count: int,
    request: Request,
    *,
    step: int = 1,
    openings: Openings | None = None,
) -> Reached:
    """Scores candidates in order, in chunks sized by the pace of this very call, and leaves time to rank them.

    Candidates are taken `step` at a time, and `cost_of(n)` is the relative cost of the step that starts at n.
    The first step has no pace to go by, so it is taken whenever any time is left.
    """
    if not request.timed:
        return Reached.of([score_range(start, min(start + BLOCK, count)) for start in range(0, count, BLOCK)])
    budget, top_k = request.budget_seconds * _USABLE_SHARE, request.top_k
    chunks: list[Reached] = []
    done, pace = 0, _Pace()
    while done < count:
        stop, cost = min(done + step, count), cost_of(done)
        kept_back = ranking_seconds(stop, top_k)
        deadline = request.started + budget - kept_back
        if openings and cost > openings.window_cost and deadline > pace.now:
            share = 1.0 if stop == count else _CANDIDATE_SHARE
            if opening := _opening(openings, done, cost, pace, deadline, most_seconds=share * budget):
                chunks.append(opening)
                done = stop
                continue
        left = deadline - pace.now
        if pace.seconds(cost) * _STEP_MARGIN >= left:
            break
        for place in range(stop, min(count, done + BLOCK), step):
            more = cost + cost_of(place)
            seconds = pace.seconds(more) + ranking_seconds(place + step, top_k) - kept_back
            if more > _GROWTH * pace.cost or seconds > _CHUNK_SHARE * left:
                break
            stop, cost = min(place + step, count), more
        chunks.append(score_range(done, stop))
        pace.record(cost)
        done = stop
    return Reached.of(chunks)


class _Pace:
    def __init__(self) -> None:
        self._began = self.now = time.perf_counter()
        self._seconds_per_cost = self.cost = 0.0

    def seconds(self, cost: float) -> float:
        return cost * self._seconds_per_cost

    def record(self, cost: float) -> None:
        """Of the work done since the last record."""
        before, self.now = self.now, time.perf_counter()
        self.cost += cost
        # The slower of the two: the text may have changed, and a small chunk gains less from batches and threads.
        self._seconds_per_cost = max((self.now - self._began) / self.cost, (self.now - before) / cost)


def _opening(
    openings: Openings, place: int, cost: float, pace: _Pace, deadline: float, most_seconds: float
) -> Reached | None:
    """As much of a long candidate as can be afforded. None if it is to be read whole, or not at all."""
    read = None
    if not pace.cost and cost > _UNPACED_WINDOWS * openings.window_cost:
        read = openings.score(place, openings.window_cost / cost)
        pace.record(openings.window_cost)
    needed, left = pace.seconds(cost) * _STEP_MARGIN, deadline - pace.now
    if needed < most_seconds and (needed < left or read is None):
        return None
    affordable = cost * min(left, most_seconds) / needed
    if affordable >= (openings.least_cost or openings.window_cost):
        read = openings.score(place, affordable / cost)
        pace.record(affordable)
    return read
