"""What `rerank` is asked, and what it returns."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Literal, NamedTuple, overload

import numpy as np

from clinsim.errors import ClinsimError
from clinsim.runtime.passages import Documents, Spans
from clinsim.runtime.pipeline import Reached

ScoredBy = Literal["model", "fast", "slow", "index", "verifier"]


@dataclass(frozen=True)
class Hit:
    index: int  # the candidate's place in the input
    score: float
    scored_by: ScoredBy | None = "model"  # None where no model reached it, and its score is the lowest there is
    spans: Spans | None = None  # where only its best sentences were read: `text[start:stop]` for each, in order

    @property
    def scored(self) -> bool:
        return self.scored_by is not None


@dataclass(frozen=True)
class Ranking(Sequence[Hit]):
    """Hits, best first. The first `scored` of the `offered` candidates were reached; the rest follow as given."""

    ranked: tuple[Hit, ...]
    scored: int
    offered: int
    truncated: int
    cut: tuple[int, ...] = field(default=(), compare=False)  # the places of the `truncated` candidates
    depths: tuple[int, ...] = field(default=(), compare=False)  # the candidates that each model reached
    unscored: range = range(0)  # their hits are made only when read, or a long list would overrun the deadline
    lowest: float = field(default=0.0, compare=False, repr=False)

    @property
    def hits(self) -> tuple[Hit, ...]:
        return tuple(self)

    @overload
    def __getitem__(self, place: int) -> Hit: ...
    @overload
    def __getitem__(self, place: slice) -> Sequence[Hit]: ...
    def __getitem__(self, place: int | slice) -> Hit | Sequence[Hit]:
        if isinstance(place, slice):
            return tuple(map(self.__getitem__, range(len(self))[place]))
        place = range(len(self))[place]
        if place < len(self.ranked):
            return self.ranked[place]
        return Hit(self.unscored[place - len(self.ranked)], self.lowest, scored_by=None)

    def __iter__(self) -> Iterator[Hit]:
        yield from self.ranked
        yield from (Hit(place, self.lowest, scored_by=None) for place in self.unscored)

    def __len__(self) -> int:
        return len(self.ranked) + len(self.unscored)


class Request(NamedTuple):
    """A checked call to `rerank`."""

    query: str
    top_k: int | None
    started: float  # on the clock of time.perf_counter
    budget_seconds: float = math.inf
    depth: int | None = None
    max_tokens: int | None = None  # of each candidate
    documents: Documents | None = None

    @classmethod
    def of(
        cls, query: str, top_k: int | None, budget_ms: float | None, depth: int | None, max_tokens: int | None = None
    ) -> "Request":
        started = time.perf_counter()
        if not isinstance(query, str):
            raise ClinsimError(f"The query must be a string, not {type(query).__name__}.")
        if top_k is not None and not (isinstance(top_k, Integral) and top_k >= 0):
            raise ClinsimError(f"top_k must be a whole number from 0, not {top_k!r}. Pass None for every candidate.")
        if budget_ms is not None and not (isinstance(budget_ms, Real) and budget_ms > 0):
            raise ClinsimError(f"budget_ms must be a number above 0, not {budget_ms!r}. Pass None for no deadline.")
        if depth is not None and not (isinstance(depth, Integral) and depth > 0):
            raise ClinsimError(f"depth must be a whole number from 1, not {depth!r}. Leave it out for the bundle's.")
        if max_tokens is not None and not (isinstance(max_tokens, Integral) and max_tokens > 0):
            raise ClinsimError(f"max_tokens_per_doc must be a whole number from 1, not {max_tokens!r}.")
        budget_seconds = math.inf if budget_ms is None else budget_ms / 1000
        return cls(query, top_k, started, budget_seconds, depth, max_tokens, Documents())

    @property
    def timed(self) -> bool:
        return self.budget_seconds < math.inf

    def depth_or(self, default: int) -> int:
        """How many candidates the last model may read. With no deadline, that is every hit asked for."""
        depth = default if self.depth is None else self.depth
        return depth if self.timed else max(depth, self.top_k or 0)


def rank(
    reached: Reached,
    offered: int,
    top_k: int | None,
    *,
    lowest: float,
    scored_by: Callable[[int], ScoredBy] = lambda place: "model",
    later_depths: tuple[int, ...] = (),
) -> Ranking:
    """`reached` holds the first of the candidates offered."""
    scores, cut = reached.scores, tuple(np.flatnonzero(reached.cut).tolist())
    order = best_first(scores, top_k)
    places = order.tolist()
    ranked = tuple(map(Hit, places, scores[order].tolist(), map(scored_by, places)))
    return Ranking(
        ranked,
        scored=len(scores),
        offered=offered,
        truncated=len(cut),
        cut=cut,
        depths=(len(scores), *later_depths),
        unscored=range(len(scores), offered if top_k is None else min(top_k, offered)),
        lowest=min(lowest, ranked[-1].score) if ranked else lowest,
    )


def best_first(scores: np.ndarray, count: int | None) -> np.ndarray:
    """The places of the `count` highest. Ties keep the order given, which is the first stage's."""
    contenders = np.arange(len(scores))
    if count is not None and 0 < count < len(scores):
        contenders = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return contenders[np.argsort(-scores[contenders], kind="stable")][:count]
