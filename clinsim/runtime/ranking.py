"""Scoring as many candidates as a deadline allows."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np

from clinsim.runtime.pipeline import Scored

# The work stops at this share of the budget. The rest covers sorting and the jitter of the last chunk.
_USABLE_SHARE = 0.96
_LARGEST_CHUNK = 4096


@dataclass(frozen=True)
class Hit:
    index: int  # the candidate's place in the input
    score: float


@dataclass(frozen=True)
class Ranking(Sequence[Hit]):
    """Hits, best first. Only the first `scored` of the `offered` candidates were reached, and only they appear."""

    hits: tuple[Hit, ...]
    scored: int
    offered: int
    truncated: int

    @overload
    def __getitem__(self, place: int) -> Hit: ...
    @overload
    def __getitem__(self, place: slice) -> Sequence[Hit]: ...
    def __getitem__(self, place: int | slice) -> Hit | Sequence[Hit]:
        return self.hits[place]

    def __len__(self) -> int:
        return len(self.hits)


def rank(chunks: Sequence[Scored], offered: int, top_k: int | None) -> Ranking:
    scores = np.concatenate([chunk.scores for chunk in chunks]) if chunks else np.empty(0)
    contenders = np.arange(len(scores))
    if top_k is not None and 0 < top_k < len(scores):
        contenders = np.flatnonzero(scores >= np.partition(scores, -top_k)[-top_k])
    # Stable, so that ties keep the first stage's order.
    order = contenders[np.argsort(-scores[contenders], kind="stable")][:top_k]
    hits = tuple(map(Hit, order.tolist(), scores[order].tolist()))
    return Ranking(hits, len(scores), offered, sum(chunk.truncated for chunk in chunks))


def score_until(
    score_range: Callable[[int, int], Scored],
    cost_of: Callable[[int], float],
    count: int,
    started: float,
    budget_seconds: float,
    ranking_seconds: Callable[[int], float],
    clock: Callable[[], float] = time.perf_counter,
) -> list[Scored]:
    """Scores candidates in order, in chunks sized by the pace of this very call.

    A chunk is planned to take at most half of the time left, so it still ends in time if it runs at half the pace.
    `ranking_seconds(n)` is the time kept back to build the ranking of n candidates.
    """
    deadline = started + budget_seconds * _USABLE_SHARE
    chunks: list[Scored] = []
    done, cost_done = 0, 0.0
    began = clock()
    while done < count:
        now = clock()
        left = deadline - now - ranking_seconds(done)
        # The first candidate sets the pace. Later chunks grow at most eightfold, in case it misled.
        affordable = left * cost_done / max(now - began, 1e-9) if done else cost_of(0)
        stop, cost = done + 1, cost_of(done)
        if left <= 0 or cost > affordable:
            break
        allowance = min(affordable / 2, 8 * cost_done)
        while stop < min(count, done + _LARGEST_CHUNK) and cost + (more := cost_of(stop)) <= allowance:
            stop, cost = stop + 1, cost + more
        chunks.append(score_range(done, stop))
        done, cost_done = stop, cost_done + cost
    return chunks
