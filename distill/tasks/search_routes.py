"""The ways to spend a search study's budget, what each ranks, and the cheapest depth at which it is good enough."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from clinsim.evaluation.ranking import reranked
from clinsim.runtime.cascade import with_first_stage
from clinsim.timing.machine import host_key
from distill.results import AS_GOOD
from distill.study.measuring.points import TrainedStudy
from distill.study.steps.depths import Route
from distill.study.steps.hits import ScoreHits
from distill.study.steps.model import ModelStep
from distill.tasks.search import LEAST_DEPTH, Query

Cell = tuple[int, int]  # a query's number, and a place among its hits
Quality = Callable[[Route], float]  # nDCG@10 on dev

_SHARD, _CHEAP_SHARD, _CHEAP_MS = 4000, 40_000, 1.0  # pairs; and the time for one below which shards are larger
_SHARES = (0.5, 0.75, 0.25)  # of the budget, for a cascade's fast model; the first wins a tie
_FIRST_STAGE_WEIGHTS = (0.5, 1.0, 2.0, 4.0)
_SLOWER = 2  # times the fast model's latency, or the slow one may as well read everything
DEPTHS = (1, 2, 3, 5, 7, 10, 12, 15, 20, 25, 30, 40, 50, 70, 100, 200, 300, 500)
_ROUNDS = (30, 50, 100, 300)  # depths at which a route that has stopped gaining is read no further


class HitScores:
    """A model is asked only for the candidates that a route gives it, and for each of them once."""

    def __init__(
        self,
        study: TrainedStudy,
        queries: Sequence[Query],
        texts: Sequence[str],
        models: Mapping[str, ModelStep],
        latencies: Sequence[float],
    ) -> None:
        self._study, self._queries, self._texts, self._latencies = study, queries, texts, latencies
        self._names, self._models = list(models), list(models.values())
        self._scores = [[np.full(len(query.hits), np.nan) for query in queries] for _ in models]
        self._selected: set[tuple[int, int, int]] = set()  # a model, and a cell that it did not read whole
        self._spent = np.zeros((len(models), 2))  # seconds, and characters

    def fill(self, routes: Iterable[Route], numbers: Sequence[int]) -> None:
        """Scores what the routes read for these queries, a stage at a time."""
        routes = list(routes)
        for stage in (0, 1):
            missing: list[set[Cell]] = [set() for _ in self._models]
            for route in (one for one in routes if stage < len(one.models)):
                model = route.models[stage]
                for number in numbers:
                    read = self.order(number, route, stage)[: route.depths[stage]]
                    missing[model].update((number, at) for at in read if np.isnan(self._scores[model][number][at]))
            shards = [shard for model, cells in enumerate(missing) for shard in self._shards(model, sorted(cells))]
            self._run(shards)

    def read_whole(self, model: int, twin: int | None, cells: Iterable[Cell], windows: bool | None) -> None:
        """Scores these cells with a model that no route has, unless its `twin` has read them in the same way."""
        missing = []
        for number, place in cells:
            own = self._scores[model][number]
            if twin is not None and np.isnan(own[place]) and not (windows and (twin, number, place) in self._selected):
                own[place] = self._scores[twin][number][place]
            if np.isnan(own[place]):
                missing.append((number, place))
        self._run(list(self._shards(model, missing, windows)))

    def seconds_per_character(self, model: int) -> float | None:
        """Over all that the model has read on this machine, if it has read anything."""
        seconds, characters = self._spent[model]
        return seconds / characters if characters else None

    def _run(self, shards: Sequence[tuple[int, list[Cell], ScoreHits]]) -> None:
        self._study.run([step for *_, step in shards])
        for model, cells, step in shards:
            folder = self._study.store.folder(step.key)
            for (number, place), score in zip(cells, np.load(folder / "scores.npy"), strict=True):
                self._scores[model][number][place] = score
            if read := step.read(folder):
                self._selected.update((model, *cells[at]) for at in read.selected)
                if read.host == host_key():
                    self._spent[model] += read.seconds, sum(len(query) + len(text) for query, text in step.pairs)

    def _shards(
        self, model: int, cells: list[Cell], windows: bool | None = None
    ) -> Iterator[tuple[int, list[Cell], ScoreHits]]:
        size = _CHEAP_SHARD if self._latencies[model] < _CHEAP_MS else _SHARD
        for start in range(0, len(cells), size):
            part = cells[start : start + size]
            title = f"Score {len(part):,} held-out hits with {self._names[model]}"
            yield model, part, ScoreHits(self._models[model], self._pairs(part), windows, title=title)

    def _pairs(self, cells: Sequence[Cell]) -> tuple[tuple[str, str], ...]:
        return tuple((self._queries[n].text, self._texts[self._queries[n].hits[place]]) for n, place in cells)

    def order(self, number: int, route: Route, stages: int | None = None) -> list[int]:
        """Places among a query's hits, best first, once each model has reranked the top of the order before it."""
        order = list(range(len(self._queries[number].hits)))
        for stage, (model, depth) in enumerate(zip(route.models[:stages], route.depths, strict=False)):
            scores = self._scores[model][number][order[:depth]]
            assert not np.isnan(scores).any()
            if route.first_stage_weight and not stage:
                scores = with_first_stage(scores, route.first_stage_weight)
            order = reranked(order, np.argsort(-scores, kind="stable").tolist())
        return order

    def partial_ranking(self, number: int, model: int) -> list[int]:
        """As places in the corpus: the hits that the model has read, best first, and then the others."""
        order = np.argsort(-self._scores[model][number], kind="stable")  # NaN sorts last
        return [self._queries[number].hits[place] for place in order]

    def ranking(self, number: int, route: Route) -> list[int]:
        """The same, as places in the corpus."""
        return [self._queries[number].hits[place] for place in self.order(number, route)]


def plan_routes(
    latencies: Sequence[float], roles: Sequence[str], budget_ms: float, candidates: int
) -> tuple[list[Route], list[Route]]:
    """Each model alone; and each student followed by each slower model. All are as deep as the budget allows."""

    def affordable(model: int, milliseconds: float) -> int:
        return max(1, min(candidates, int(milliseconds / latencies[model])))

    models = range(len(latencies))
    alone = [Route(models=(model,), depths=(affordable(model, budget_ms),)) for model in models]
    cascades = []
    for fast, slow in ((fast, slow) for fast in models for slow in models if roles[fast] == "student"):
        splits = []
        for share in _SHARES if latencies[slow] > _SLOWER * latencies[fast] else ():
            reach = affordable(fast, share * budget_ms)
            depth = min(reach, affordable(slow, budget_ms - reach * latencies[fast]))
            if depth > 1 and (reach == candidates or alone[slow].depths[0] < reach):
                splits.append(Route(models=(fast, slow), depths=(reach, depth), share=share))
        # With no deadline the fast model reads every candidate, so the split that lets it do so is the one measured.
        cascades += [route for route in splits if route.depths[0] == candidates][:1] or splits
    return alone, cascades


def heeding_first_stage(cascade: Route, quality: Quality) -> Route:
    """A fast model that ranks dev no better than the first stage must not simply replace that order. It joins it."""
    fast = Route(models=cascade.models[:1], depths=cascade.depths[:1])
    if quality(fast) > quality(Route(models=(), depths=())):
        return cascade
    weight = max(_FIRST_STAGE_WEIGHTS, key=lambda one: quality(fast.updated(first_stage_weight=one)))
    return cascade.updated(first_stage_weight=weight)


def curve_of(route: Route) -> list[Route]:
    """The route at each of `DEPTHS` below its own, and then itself."""
    return [route.at(depth) for depth in (*(one for one in DEPTHS if one < route.depths[-1]), route.depths[-1])]


def explored(routes: Sequence[Route], fill: Callable[[list[Route]], None], quality: Quality) -> list[Route]:
    """Each route as deep as it was read: to its own depth, or to one at which it is no better than at half of that."""
    found, going = list(routes), list(range(len(routes)))
    for most in (*_ROUNDS, max((route.depths[-1] for route in routes), default=0)):
        trials = {at: routes[at].at(min(most, routes[at].depths[-1])) for at in going}
        fill(list(trials.values()))
        for at, trial in trials.items():
            found[at] = trial
            if trial == routes[at]:
                going.remove(at)
            elif quality(trial) <= quality(trial.at(most // 2)):
                found[at] = trial.updated(enough=True)
                going.remove(at)
    return found


def cheapest_depths(
    routes: Sequence[Route], quality: Quality, rivals: Sequence[float] = ()
) -> tuple[list[Route], float]:
    """Each route at the least depth that is as good as the best of all, or failing that as its own best.

    It gives the figure that counts as good too. No depth is under the ten hits that are judged, unless the budget is.
    """
    curves = [
        [(one, quality(one)) for one in curve_of(route) if one.depths[-1] >= min(LEAST_DEPTH, route.depths[-1])]
        for route in routes
    ]
    good = max([*rivals, *(figure for curve in curves for _, figure in curve)]) - AS_GOOD
    chosen = []
    for route, curve in zip(routes, curves, strict=True):
        own = max(figure for _, figure in curve)
        cheapest = next(one for one, figure in curve if figure >= (good if own >= good else own - AS_GOOD))
        chosen.append(cheapest.updated(enough=route.enough or cheapest.depths != route.depths))
    return chosen, good
