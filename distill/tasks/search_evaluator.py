"""Evaluates a search study: finds what each model and cascade needs, ranks dev and test, and chooses on dev."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from clinsim.evaluation.metrics import mean_interval
from clinsim.evaluation.ranking import ndcg10, query_metrics
from clinsim.search.collection import FirstStage
from clinsim.timing.machine import describe_machine, host_key
from distill.analysis.statistics import Resamples
from distill.analysis.verdict import Contender, cheapest_as_good, clearly_gains
from distill.points import AtDepth, CombinedPoint, Gain, Point, cascade_speed
from distill.results import FirstStageResult, FirstStageSplit, FullDepth, Verdict
from distill.study.measuring.points import (
    Evaluation,
    Measured,
    TrainedStudy,
    verdict_fields,
    with_changes,
    with_frontier,
)
from distill.study.steps.depths import FitDepths, MeasureLatency, Route, timed_requests
from distill.tasks.agreement import Agreement
from distill.tasks.search import LEAST_DEPTH, SPLITS, Search
from distill.tasks.search_routes import (
    Cell,
    HitScores,
    cheapest_depths,
    curve_of,
    explored,
    heeding_first_stage,
    plan_routes,
)

_REPORTED = ("ndcg10", "mrr", "recall10")
_POOLS = (10, 20, 30, 50, 100, 300)
_NO_RERANK = Route(models=(), depths=())


class _Judge:
    """Measures a route on a split: by judgments or, where there are none, by the teacher's own top ten."""

    def __init__(self, study: TrainedStudy, task: Search, timing: MeasureLatency, names: Sequence[str]) -> None:
        self._study, self._task, splits = study, task, task.queries.held_out
        self._queries = queries = [query for split in SPLITS for query in splits[split]]
        self.numbers = {"dev": range(len(splits["dev"])), "test": range(len(splits["dev"]), len(queries))}
        # The teacher comes again last, to read candidates whole. With no bundle, it does so in PyTorch.
        self._teacher = teacher = next(series for series in study.plan.series if series.role == "teacher").last
        models = dict(zip(names, timing.models, strict=True))
        self._twin, self._whole = names.index(teacher.id) if teacher.id in models else None, len(names)
        models["the teacher"] = models.get(teacher.id, teacher.models[0].training)
        latencies = [*timing.latencies(study.store), math.inf]
        self.scores = HitScores(study, queries, task.collection.texts, models, latencies)
        self._candidates = [range(len(one.hits))[: study.plan.config.candidates] for one in queries]
        self._read_whole((n, at) for n, one in enumerate(queries) if one.grades is None for at in self._candidates[n])
        self._grades = [
            one.grades or {hit: 10 - rank for rank, hit in enumerate(self.scores.partial_ranking(n, self._whole)[:10])}
            for n, one in enumerate(queries)
        ]

    def _read_whole(self, cells: Iterable[Cell]) -> None:
        self.scores.read_whole(self._whole, self._twin, cells, windows=self._task.reads_whole or None)

    def grades(self, split: str) -> list[Mapping[int, int]]:
        return [self._grades[number] for number in self.numbers[split]]

    def ndcg(self, route: Route, split: str) -> np.ndarray:
        return np.array([ndcg10(self.scores.ranking(n, route), self._grades[n]) for n in self.numbers[split]])

    def on_dev(self, route: Route) -> float:
        return float(self.ndcg(route, "dev").mean())

    def means(self, route: Route, split: str) -> dict[str, float]:
        metrics = query_metrics([self.scores.ranking(n, route) for n in self.numbers[split]], self.grades(split))
        return {name: float(metrics[name].mean()) for name in _REPORTED}

    def full_depth(self, beside: Route) -> FullDepth | None:
        """The teacher on every test candidate or, where that is too dear, on the relevant ones and the top of `beside`.

        Any other candidate could only push a relevant one down, so that gives an upper bound.
        """
        test, queries, candidates = self.numbers["test"], self._queries, self._study.plan.config.candidates
        if self._twin is None or not queries[test[0]].grades:
            return None
        orders = {}
        for n in test:
            if relevant := [at for at in self._candidates[n] if self._grades[n].get(queries[n].hits[at], 0) > 0]:
                orders[n] = relevant, self.scores.order(n, beside)
        affordable = max(LEAST_DEPTH, self._task.whole_pairs / max(len(orders), 1))
        # In rounds, so that a run that can afford more keeps what a smaller one read.
        depths = [one for one in (*(at for at in _POOLS if at < candidates), candidates) if one <= affordable]
        for depth in depths:
            self._read_whole(sorted({(n, at) for n, (own, order) in orders.items() for at in own + order[:depth]}))
        each = np.array([ndcg10(self.scores.partial_ranking(n, self._whole), self._grades[n]) for n in test])
        lead, texts = each - self.ndcg(beside, "test"), self._task.collection.texts
        sizes = [sum(len(queries[n].text) + len(texts[at]) for at in queries[n].hits[:candidates]) for n in test]
        pace = self.scores.seconds_per_character(self._whole) or self.scores.seconds_per_character(self._twin)
        return FullDepth(
            point=self._teacher.id,
            whole=self._task.reads_whole,
            depth=depths[-1],
            ndcg10=each.mean(),
            lead=Gain(ndcg10=lead.mean(), interval=mean_interval(lead)),
            p95_ms=pace and 1000 * pace * float(np.percentile(sizes, 95)),
        )

    def fields(self, route: Route, deepest: int, scorer: Point, before_ms: float = 0) -> dict[str, Any]:
        """Those of a route's point that its rankings decide.

        `scorer` is the point of its last model, `deepest` how far that has read, and `before_ms` the time before it.
        """
        assert route.p95_ms is not None
        each_ms = max(route.p95_ms - before_ms, 0) / route.depths[-1]
        curve = {one.depths[-1]: one for one in (*curve_of(route.at(max(deepest, route.depths[-1]))), route)}
        gains = {split: self.ndcg(route, split) - self.ndcg(_NO_RERANK, split) for split in SPLITS}
        return {
            **{
                field: getattr(scorer, field).updated(**self.means(route, split))
                for split in SPLITS
                for field in (split, f"bundle_{split}")
            },
            "depths": route.depths,
            "enough": route.enough,
            "p95_ms": route.p95_ms,
            "fits": route.p95_ms <= self._study.plan.config.budget_ms,
            "from_first_stage": {
                at: Gain(ndcg10=gain.mean(), interval=mean_interval(gain)) for at, gain in gains.items()
            },
            "by_depth": [
                AtDepth(
                    depth=depth,
                    p95_ms=route.p95_ms + (depth - route.depths[-1]) * each_ms,
                    **{split: self.ndcg(at, split).mean() for split in SPLITS},
                )
                for depth, at in sorted(curve.items())
            ],
        }


def evaluate_search(study: TrainedStudy) -> Evaluation:
    task, measured = study.plan.task, study.measure()
    assert isinstance(task, Search)
    if not measured:  # with nothing ranked, there are only failures to report
        results = study.results([], presenter=Agreement.presenter, **verdict_fields(None))
        return Evaluation.of_pairs(results, [], study.plan.data.test)
    corpus, splits, timing = task.collection, task.queries.held_out, _timed_on_hits(study, task, measured)
    judge, latencies = _Judge(study, task, timing, [one.point.id for one in measured]), timing.latencies(study.store)
    routes, good = _chosen_routes(study, timing, [one.point.role for one in measured], judge)
    # Only the cheapest of the good routes is worth following, on test, past the depth that it needs.
    leader = min(routes, key=lambda one: (judge.on_dev(one) < good, one.p95_ms))
    deepest = {route: depth if route is leader else route.depths[-1] for route, depth in routes.items()}
    judge.scores.fill((route.at(depth) for route, depth in deepest.items()), judge.numbers["test"])

    measured = with_changes(measured, study.plan.data.test, study.plan.inputs.side_tests.probes)
    # Each model's own route comes first, in the order of `measured`.
    alone = [
        one.updated(**judge.fields(route, deepest[route], one.point))
        for one, route in zip(measured, routes, strict=False)
    ]
    cascades = [_cascade(route, deepest[route], alone, latencies, judge) for route in list(routes)[len(alone) :]]
    route_of = {one.point.id: route for one, route in zip(alone + cascades, routes, strict=True)}
    dev, test = (
        FirstStageSplit(queries=len(own), judged=bool(own[0].grades), **judge.means(_NO_RERANK, split))
        for split, own in splits.items()
    )
    on_dev, on_test = ({name: judge.ndcg(route, split) for name, route in route_of.items()} for split in SPLITS)
    verdict = choose_reranker([one.point for one in alone + cascades], on_dev, dev, good)
    named = route_of[verdict.recommended].models if verdict else (latencies.index(min(latencies)),)
    alone = study.with_capacities(alone, named=[alone[model].point.id for model in named])
    ranked = with_frontier(alone + cascades, lambda point: (-(point.p95_ms or 0), point.dev.ndcg10 or 0))
    results = study.results(
        ranked,
        first_stage=FirstStageResult(name=FirstStage(corpus).label, documents=corpus.size, dev=dev, test=test),
        full_depth=judge.full_depth(route_of[verdict.recommended] if verdict else _NO_RERANK),
        criterion="ndcg10",
        **verdict_fields(verdict),
    )
    judged = [
        (query.text, sorted((corpus.ids[at], grade) for at, grade in grades.items()))
        for query, grades in zip(splits["test"], judge.grades("test"), strict=True)
    ]
    return Evaluation(results, ranked, Resamples.of_queries(judged, on_test))


def _timed_on_hits(study: TrainedStudy, task: Search, measured: Sequence[Measured]) -> MeasureLatency:
    config, texts, dev = study.plan.config, task.collection.texts, task.queries.held_out["dev"]
    requests = tuple((one.text, tuple(texts[at] for at in one.hits[: config.candidates])) for one in dev)
    timing = MeasureLatency(
        models=tuple(one.model for one in measured if one.model),
        requests=timed_requests(requests),
        budget_ms=config.budget_ms,
        machine=describe_machine(),
        host=host_key(),
        title="Time each model on real hits",
    )
    study.run([timing])
    return timing


def _chosen_routes(
    study: TrainedStudy, timing: MeasureLatency, roles: Sequence[str], judge: _Judge
) -> tuple[dict[Route, int], float]:
    """Each model alone and then each cascade, timed at its depth and with how far it read dev; and a good nDCG@10."""
    config, dev = study.plan.config, judge.numbers["dev"]
    alone, cascades = plan_routes(timing.latencies(study.store), roles, config.budget_ms, config.candidates)
    # A student costs too little to be stopped early.
    students = [route for route in alone if roles[route.models[0]] == "student"]
    judge.scores.fill(students, dev)
    cascades = [heeding_first_stage(route, judge.on_dev) for route in cascades]
    others = [route for route in (*alone, *cascades) if route not in students]
    read = explored(others, lambda routes: judge.scores.fill(routes, dev), judge.on_dev)
    cheapest, good = cheapest_depths(read, judge.on_dev, rivals=[judge.on_dev(route) for route in students])

    best: dict[tuple[int, ...], tuple[Route, int]] = {route.models: (route, route.depths[0]) for route in alone}
    # The split of each cascade is chosen on dev too. Of equals, the first planned wins.
    ordered = sorted(zip(cheapest, read, strict=True), key=lambda pair: -judge.on_dev(pair[0]))
    best |= {route.models: (route, far.depths[-1]) for route, far in reversed(ordered)}
    kept = [best[models] for models in dict.fromkeys(route.models for route in (*alone, *cascades))]
    fitting = FitDepths(timing, tuple(route for route, _ in kept), config.candidates, title="Time each at its depth")
    study.run([fitting])
    timed = fitting.timed(study.store)
    study.core_shared |= timed.core_shared
    # The depths above came from CPU time, so a rerun keeps their scores. The clock may have allowed a few more.
    judge.scores.fill(timed.routes, dev)
    found = zip(timed.routes, kept, strict=True)
    return {
        route: far if route.enough else route.depths[-1]
        for route, (_, far) in found
        if len(route.models) == 1 or route.depths[-1] > 1
    }, good


def choose_reranker(
    points: Sequence[Point], dev: Mapping[str, np.ndarray], split: FirstStageSplit, good: float = math.inf
) -> Verdict | None:
    """Among those that fit and clearly beat the first stage on dev. `dev` has each one's nDCG@10 by query."""
    contenders = [
        Contender(point.id, point.series, float(dev[point.id].mean()), 1 / point.p95_ms, point.size_mb)
        for point in points
        if point.fits
        and point.p95_ms
        and point.from_first_stage
        and clearly_gains(point.from_first_stage["dev"], split)
    ]
    return cheapest_as_good(contenders, lambda one, other: mean_interval(dev[one.id] - dev[other.id]), good)


def _cascade(
    route: Route, deepest: int, alone: Sequence[Measured], latencies: Sequence[float], judge: _Judge
) -> Measured:
    """It scores single pairs as its slow model does, so its figures on pairs are that model's."""
    fast, slow = (alone[model] for model in route.models)
    assert fast.origin and slow.origin and route.share and route.p95_ms
    teachers = [one.point.series for one in alone if one.point.role == "teacher"]
    ending = f"-{slow.point.series}".removeprefix(f"-{teachers[0]}" if len(teachers) == 1 else "")
    name = f"{fast.point.series}{ending}-cascade"
    assert fast.point.p95_ms and fast.point.depths
    before_ms = fast.point.p95_ms * route.depths[0] / fast.point.depths[0]
    label = f"{fast.point.label}, then {slow.point.label}"
    own = {"id", "series", "model", "label", "role", "teachers", "bundle", "size_mb", "rerank_in_budget"}
    point = CombinedPoint(
        id=name,
        series=name,
        model="cascade",
        label=label,
        role="cascade",
        teachers=fast.point.teachers,
        members=[fast.point.id, slow.point.id],
        bundle=f"bundles/{name}",
        size_mb=fast.point.size_mb + slow.point.size_mb,
        rerank_in_budget=route.depths[0],
        **{
            field: getattr(slow.point, field)
            for field in Point.model_fields.keys() - own - {"made_from", "step", "quantization"}
        }
        | judge.fields(route, deepest, slow.point, before_ms)
        | cascade_speed(fast.point, route.p95_ms, route.depths[0]),
    )
    stand_ins = tuple(dict.fromkeys(fast.origin.stand_ins + slow.origin.stand_ins))
    origin = fast.origin.model_copy(update={"label": label, "family": "cascade", "stand_ins": stand_ins})
    split = route.split(candidate_ms=latencies[route.models[1]])
    return Measured(point, slow.scores, slow.throughput, origin=origin, split=split)
