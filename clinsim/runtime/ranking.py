"""Scoring as many candidates as a deadline allows."""

import math
import string
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, overload

import numpy as np

# The work stops at this share of the budget. The rest covers sorting and the jitter of the last chunk.
_USABLE_SHARE = 0.96
_CHUNK_SHARE = 0.25  # of the time left, so that a chunk ends in time even at a quarter of the expected pace
_STEP_MARGIN = 1.5  # the same room for a lone candidate would waste much of a slow model's budget
_GROWTH = 8  # a chunk is at most this many times the work so far, in case a short start gave a wrong pace
_LARGEST_CHUNK = 4096

_SECONDS_PER_SCORE = 3e-8  # to gather and partition it
_SECONDS_PER_HIT = 2e-6  # to sort one score and wrap it in a Hit

_CHARACTERS_READ_PER_TOKEN = 20  # the featurizer reads no further
_ENGLISH = (string.ascii_letters + " ").encode()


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
    cut: tuple[int, ...] = field(default=(), compare=False)  # the places of the `truncated` candidates
    depths: tuple[int, ...] = field(
        default=(), compare=False
    )  # the candidates that each model reached; a cascade has two

    @overload
    def __getitem__(self, place: int) -> Hit: ...
    @overload
    def __getitem__(self, place: slice) -> Sequence[Hit]: ...
    def __getitem__(self, place: int | slice) -> Hit | Sequence[Hit]:
        return self.hits[place]

    def __len__(self) -> int:
        return len(self.hits)


class Request(NamedTuple):
    """A checked call to `rerank`."""

    query: str
    top_k: int | None
    started: float  # on the clock of time.perf_counter
    budget_seconds: float = math.inf


class Reached(NamedTuple):
    """A run of candidates, in the order given."""

    scores: np.ndarray
    cut: np.ndarray  # whether each lost text to the length limit

    @classmethod
    def of(cls, chunks: Sequence["Reached"]) -> "Reached":
        if not chunks:
            return cls(np.empty(0), np.empty(0, bool))
        return cls(*map(np.concatenate, zip(*chunks, strict=True)))


def rank(reached: Reached, offered: int, top_k: int | None, later_depths: tuple[int, ...] = ()) -> Ranking:
    """`reached` holds the first of the candidates offered."""
    scores, cut = reached.scores, tuple(np.flatnonzero(reached.cut).tolist())
    contenders = np.arange(len(scores))
    if top_k is not None and 0 < top_k < len(scores):
        contenders = np.flatnonzero(scores >= np.partition(scores, -top_k)[-top_k])
    # Stable, so that ties keep the first stage's order.
    order = contenders[np.argsort(-scores[contenders], kind="stable")][:top_k]
    hits = tuple(map(Hit, order.tolist(), scores[order].tolist()))
    return Ranking(hits, len(scores), offered, len(cut), cut, (len(scores), *later_depths))


def ranking_seconds(count: int, top_k: int | None) -> float:
    """A generous guess at what `rank` takes for this many scores."""
    return _SECONDS_PER_SCORE * count + _SECONDS_PER_HIT * (count if top_k is None else min(count, top_k))


def text_cost(text: str, max_length: int, other_tokens: float = 0) -> float:
    """Roughly the tokens that a text costs, beside `other_tokens`. Tokenizing it to find out would spend the budget."""
    raw = text[: _CHARACTERS_READ_PER_TOKEN * max_length].encode(errors="replace")
    # English letters run several to a token. Digits, punctuation and other scripts break into about one each.
    tokens = len(raw) / 5 + len(raw.translate(None, _ENGLISH)) / 2 + other_tokens + 3
    kept = min(tokens, max_length)
    # Attention grows with the square of the length. What is truncated is only tokenized.
    return kept * (1 + kept / 512) + (tokens - kept) / 3


def score_until(
    score_range: Callable[[int, int], Reached],
    cost_of: Callable[[int], float],
    count: int,
    started: float,
    budget_seconds: float,
    top_k: int | None = None,
    step: int = 1,
    clock: Callable[[], float] = time.perf_counter,
) -> list[Reached]:
    """Scores candidates in order, in chunks sized by the pace of this very call, and leaves time to rank them.

    Candidates are taken `step` at a time, and `cost_of(n)` is the relative cost of the step that starts at n.
    The first step has no pace to go by, so it is taken whenever any time is left.
    """
    deadline = started + budget_seconds * _USABLE_SHARE
    chunks: list[Reached] = []
    done, cost_done, pace = 0, 0.0, 0.0  # the pace is in seconds for a unit of cost
    began = now = clock()
    while done < count:
        stop, cost = min(done + step, count), cost_of(done)
        kept_back = ranking_seconds(stop, top_k)
        left = deadline - now - kept_back
        if cost * pace * _STEP_MARGIN >= left:
            break
        for place in range(stop, min(count, done + _LARGEST_CHUNK), step):
            more = cost + cost_of(place)
            seconds = more * pace + ranking_seconds(place + step, top_k) - kept_back
            if more > _GROWTH * cost_done or seconds > _CHUNK_SHARE * left:
                break
            stop, cost = min(place + step, count), more
        chunks.append(score_range(done, stop))
        before, now = now, clock()
        done, cost_done = stop, cost_done + cost
        # The slower of the two: the text may have changed, and a small chunk gains less from batches and threads.
        pace = max((now - began) / cost_done, (now - before) / cost)
    return chunks
