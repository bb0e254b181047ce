"""The steps that find how many of a real query's hits each model can rerank within the budget."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from clinsim.progress import notice
from clinsim.records import Record
from clinsim.runtime import Scorer
from clinsim.runtime.cascade import Cascade
from clinsim.runtime.cascade_manifest import Split
from clinsim.runtime.model import Model
from clinsim.timing.capacity import Search, Trials, search_largest, search_together
from clinsim.timing.machine import Machine
from distill.study.steps.model import ModelStep
from distill.study.steps.step import Context, Step
from distill.study.store import Store

Requests = tuple[tuple[str, tuple[str, ...]], ...]  # each a query, and its candidates' texts

_FILE = "depths.json"
_TIMED = 20  # queries
_FIRST_TRIAL = 4  # candidates
_USABLE_SHARE = 0.95  # of the budget, since no timing repeats exactly


def timed_requests(requests: Requests) -> Requests:
    """Queries spread evenly from the cheapest to nearly the dearest, so that their 95th percentile is the whole's."""
    by_cost = sorted(requests, key=lambda one: sum(len(one[0]) + len(text) for text in one[1][:_TIMED]))
    return tuple(by_cost[round(share * (len(by_cost) - 1))] for share in np.linspace(0.04, 0.99, _TIMED))


@dataclass(frozen=True, eq=False)
class MeasureLatency(Step):
    """Each model's milliseconds for a candidate. In CPU time, since what is scored afterwards depends on it."""

    kind = "rerank-pace"
    alone = True

    models: tuple[ModelStep, ...]
    requests: Requests
    budget_ms: float
    machine: Machine
    host: str

    def run(self, context: Context) -> None:
        latencies = [self._latency(Model(context.folder(model))) for model in self.models]
        (context.out / _FILE).write_bytes(TypeAdapter(list[float]).dump_json(latencies))

    def _latency(self, scorer: Scorer) -> float:
        depth = _FIRST_TRIAL
        for _ in range(2):  # the second time at about half of what it can afford, where its batches are full
            [(took, _)] = _p95_ms([(scorer, depth)], self.requests, Trials(math.inf))
            latency = max(took, 1e-3) / min(depth, max(len(texts) for _, texts in self.requests))
            depth = max(_FIRST_TRIAL, int(self.budget_ms / latency / 2))
        return latency

    def latencies(self, store: Store) -> list[float]:
        return TypeAdapter(list[float]).validate_json((store.folder(self.key) / _FILE).read_bytes())


class Route(Record):
    """A way to spend the budget: one model, or a fast one and then a slow one."""

    models: tuple[int, ...]  # places among the step's models
    depths: tuple[int, ...]
    share: float | None = None  # of a deadline, for a cascade's fast model
    p95_ms: float | None = None
    first_stage_weight: float | None = None  # beside that model's order
    enough: bool = False  # whether a greater depth gained nothing, so that it is not to be sought

    def split(self, candidate_ms: float) -> Split:
        assert self.share
        return Split(
            share=self.share,
            depth=self.depths[1],
            candidate_ms=candidate_ms,
            enough=self.enough,
            first_stage_weight=self.first_stage_weight or 0,
        )

    def at(self, depth: int) -> "Route":
        """With another depth for its last model."""
        return self.updated(depths=(*self.depths[:-1], depth))


class Timed(Record):
    routes: list[Route]
    core_shared: bool


@dataclass(frozen=True, eq=False)
class FitDepths(Step):
    """Runs each route against the clock, for the greatest last depth that it needs and whose p95 fits the budget.

    The routes take turns, so that a slow spell of the machine cannot decide between them.
    """

    kind = "fit-depths"
    version = 3
    alone = True

    latency: MeasureLatency = field(metadata={"stored_as": "pace"})
    routes: tuple[Route, ...]
    candidates: int

    def run(self, context: Context) -> None:
        scorers, wall = [Model(context.folder(model)) for model in self.latency.models], Trials(math.inf)
        took: dict[tuple[int, int], float] = {}  # by a route's place and its last depth

        def trial(depths: Mapping[int, int]) -> dict[int, float]:
            routes = [self.routes[at].at(depth) for at, depth in depths.items()]
            times = _p95_ms([(_scorer(one, scorers), one.depths[0]) for one in routes], self.latency.requests, wall)
            for tried, (cpu, clocked) in zip(depths.items(), times, strict=True):
                # Time that another process took is no fault of the model's. The report says that the core was shared.
                took[tried] = cpu if wall.core_shared else clocked
            return {at: took[at, depth] for at, depth in depths.items()}

        found, fitted = search_together(dict(enumerate(map(self._search, self.routes))), trial), []
        for at, route in enumerate(self.routes):
            depth = max(1, found[at])
            enough = route.enough and depth == route.depths[-1]
            fitted.append(route.at(depth).updated(p95_ms=took[at, depth], enough=enough))
            notice(f"  {' then '.join(map(str, fitted[at].depths))} candidates: {took[at, depth]:.0f} ms")
        (context.out / _FILE).write_text(Timed(routes=fitted, core_shared=wall.core_shared).model_dump_json())

    def _search(self, route: Route) -> Search:
        *before, depth = route.depths
        most = depth if route.enough else (*before, self.candidates)[0]
        return search_largest(_USABLE_SHARE * self.latency.budget_ms, depth, most=most)

    def stands(self, folder: Path) -> bool:
        return not Timed.model_validate_json((folder / _FILE).read_bytes()).core_shared

    def timed(self, store: Store) -> Timed:
        return Timed.model_validate_json((store.folder(self.key) / _FILE).read_bytes())


def _scorer(route: Route, models: Sequence[Model]) -> Scorer:
    first, last = models[route.models[0]], models[route.models[-1]]
    return Cascade(first, last, route.split(candidate_ms=1)) if route.share else last


def _p95_ms(calls: Sequence[tuple[Scorer, int]], requests: Requests, trials: Trials) -> list[tuple[float, float]]:
    """For each scorer at its depth: in CPU time, and by the clock. They take each query in turns."""
    cpu: dict[str, list[float]] = {str(at): [] for at in range(len(calls))}

    def query(name: str, number: int) -> None:
        (scorer, depth), (text, candidates) = calls[int(name)], requests[number]
        started = time.thread_time()
        scorer.rerank(text, candidates[:depth])
        cpu[name].append((time.thread_time() - started) * 1000)

    clocked = trials.times_ms({name: partial(query, name) for name in cpu})
    return [(float(np.percentile(cpu[name], 95)), float(np.percentile(clocked[name], 95))) for name in cpu]
