"""Ends a search study: finds what each model and cascade can afford, ranks dev and test, and chooses on dev."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from clinsim.errors import ClinsimError
from clinsim.evaluation.frontier import on_frontier
from clinsim.evaluation.metrics import mean_interval
from clinsim.evaluation.ranking import query_metrics
from clinsim.evaluation.resamples import Resamples
from clinsim.evaluation.verdict import Contender, decide
from clinsim.results import AtDepth, FirstStageResult, FirstStageSplit, Gain, Point, Verdict
from clinsim.runtime.cascade_manifest import Split
from clinsim.search.collection import Collection, Grades
from clinsim.search.first_stage import FirstStage
from clinsim.store import Store
from clinsim.timing.machine import describe_machine, host_key
from distill.config import StudyConfig
from distill.study.measuring.hit_scores import HitScores
from distill.study.measuring.points import Conclusion, Measured
from distill.study.steps.depths import FitDepths, MeasurePace, Route, timed_requests
from distill.study.steps.step import Step
from distill.study.steps.training import ModelStep
from distill.tasks.search_queries import SPLITS, Query

_SHARES = (0.5, 0.25, 0.75)  # of the budget, for a cascade's fast model; the first wins a tie
_CURVE = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 200, 300, 500)
_REPORTED = ("ndcg10", "mrr", "recall10")


@dataclass(frozen=True)
class Workbench:
    """What a task may use to measure more than its pairs."""

    config: StudyConfig
    store: Store
    models: Mapping[str, ModelStep]  # by point id
    run: Callable[[Sequence[Step]], None]


class _Judge:
    """Measures a route on a split: by judgments or, where there are none, by the teacher's own top ten."""

    def __init__(self, scores: HitScores, numbers: Mapping[str, range], grades: Sequence[Grades]) -> None:
        self._scores, self._numbers, self._grades = scores, numbers, grades

    def metrics(self, route: Route, split: str) -> dict[str, np.ndarray]:
        numbers = self._numbers[split]
        rankings = [self._scores.ranking(number, route.models, route.depths) for number in numbers]
        return query_metrics(rankings, [self._grades[number] for number in numbers])

    def ndcg(self, route: Route, split: str) -> np.ndarray:
        return self.metrics(route, split)["ndcg10"]

    def means(self, route: Route, split: str) -> dict[str, float]:
        return {name: float(each.mean()) for name, each in self.metrics(route, split).items() if name in _REPORTED}


_NO_RERANK = Route(models=(), depths=())


def measure_search(
    of_pairs: Conclusion, bench: Workbench, corpus: Collection, splits: Mapping[str, list[Query]]
) -> Conclusion:
    results, measured, _ = of_pairs
    if not measured:
        return of_pairs
    config, queries = bench.config, [query for split in SPLITS for query in splits[split]]
    numbers = {"dev": range(len(splits["dev"])), "test": range(len(splits["dev"]), len(queries))}
    models = {one.point.id: bench.models[one.point.id] for one in measured}
    requests = tuple(
        (one.text, tuple(corpus.texts[at] for at in one.hits[: config.candidates])) for one in splits["dev"]
    )
    pace = MeasurePace(
        *(tuple(models.values()), timed_requests(requests), config.budget_ms, describe_machine(), host_key()),
        title="Time each model on real hits",
    )
    bench.run([pace])
    paces = pace.paces(bench.store)
    alone, cascades = plan_routes(paces, [one.point.role for one in measured], config.budget_ms, config.candidates)

    scores, every = HitScores(queries, corpus.texts, models, paces), range(len(queries))
    unjudged = [number for number in every if queries[number].grades is None]
    if unjudged and measured[0].point.role != "teacher":
        raise ClinsimError("The teacher failed, and there are no judgments to take its place. Its error is above.")
    reference = ((0,), (config.candidates,))
    scores.fill([(*reference, unjudged), *((one.models, one.depths, every) for one in alone)], bench.run, bench.store)
    scores.fill([(one.models, one.depths, every) for one in cascades], bench.run, bench.store)
    grades = [
        one.grades or {place: 10 - rank for rank, place in enumerate(scores.ranking(number, *reference)[:10])}
        for number, one in enumerate(queries)
    ]
    judge = _Judge(scores, numbers, grades)

    fitting = FitDepths(pace, (*alone, *cascades), config.candidates, title="Fit each model's depth to the budget")
    bench.run([fitting])
    timed = fitting.timed(bench.store)
    # The depths above came from CPU time, so a rerun keeps their scores. The clock may have allowed a few more.
    scores.fill([(one.models, one.depths, every) for one in timed.routes], bench.run, bench.store)
    best: dict[tuple[int, ...], Route] = {}  # the split of each cascade is chosen on dev
    for route in timed.routes:
        if len(route.models) == 1 or route.depths[-1] > 1:
            rivals = (best.get(route.models, route), route)
            best[route.models] = max(rivals, key=lambda one: judge.ndcg(one, "dev").mean())
    routes = list(best.values())
    bases = [replace(one, point=results.point(one.point.id)) for one in measured]
    ranked = [_ranked(route, bases, paces, judge, config.budget_ms) for route in routes]
    frontier = on_frontier([(-(one.point.p95_ms or 0), one.point.dev.ndcg10 or 0) for one in ranked])
    points = [one.point.model_copy(update={"on_frontier": kept}) for one, kept in zip(ranked, frontier, strict=True)]
    verdict = choose_reranker(
        points, {one.id: judge.ndcg(route, "dev") for one, route in zip(points, routes, strict=True)}
    )
    dev, test = (
        FirstStageSplit(queries=len(own), judged=bool(own[0].grades), **judge.means(_NO_RERANK, split))
        for split, own in splits.items()
    )
    concluded = {
        "points": points,
        "first_stage": FirstStageResult(name=FirstStage(corpus).label, documents=len(corpus.ids), dev=dev, test=test),
        "criterion": "ndcg10",
        "recommended": verdict and verdict.recommended,
        "best_fitting": verdict and verdict.best,
        "verdict": verdict,
        "core_shared": results.core_shared or timed.core_shared,
        "comparisons": [],
    }
    judged = [
        (queries[n].text, sorted((corpus.ids[at], grade) for at, grade in grades[n].items())) for n in numbers["test"]
    ]
    on_test = {one.id: judge.ndcg(route, "test") for one, route in zip(points, routes, strict=True)}
    return Conclusion(results.model_copy(update=concluded), ranked, Resamples.of_queries(judged, on_test))


def plan_routes(
    paces: Sequence[float], roles: Sequence[str], budget_ms: float, candidates: int
) -> tuple[list[Route], list[Route]]:
    """Each model alone; and each student followed by each model that cannot afford what that student can."""

    def affordable(model: int, milliseconds: float) -> int:
        return max(1, min(candidates, int(milliseconds / paces[model])))

    models = range(len(paces))
    alone = [Route(models=(model,), depths=(affordable(model, budget_ms),)) for model in models]
    cascades: dict[tuple[tuple[int, int], int], Route] = {}
    for fast, slow, share in ((f, s, share) for f in models for s in models for share in _SHARES):
        reach = affordable(fast, share * budget_ms)
        depth = affordable(slow, budget_ms - reach * paces[fast])
        if roles[fast] == "student" and alone[slow].depths[0] < reach and depth > 1:
            cascades.setdefault(((fast, slow), reach), Route(models=(fast, slow), depths=(reach, depth), share=share))
    return alone, list(cascades.values())


def choose_reranker(points: Sequence[Point], dev: Mapping[str, np.ndarray]) -> Verdict | None:
    """Among those that fit and clearly beat the first stage on dev. `dev` has each one's nDCG@10 by query."""
    contenders = [
        Contender(point.id, point.series, float(dev[point.id].mean()), 1 / point.p95_ms, point.size_mb)
        for point in points
        if point.fits and point.p95_ms and point.from_first_stage and point.from_first_stage["dev"].interval[0] > 0
    ]
    return decide(contenders, lambda one, other: mean_interval(dev[one.id] - dev[other.id]))


def _ranked(
    route: Route, bases: Sequence[Measured], paces: Sequence[float], judge: _Judge, budget_ms: float
) -> Measured:
    """A route's point."""
    one = _cascade(route, bases, paces) if route.share else bases[route.models[0]]
    point, (*before, deepest) = one.point, route.depths
    shallower = [depth for depth in _CURVE if depth < deepest]
    curve = {depth: route.model_copy(update={"depths": (*before, depth)}) for depth in (*shallower, deepest)}
    gains = {split: judge.ndcg(route, split) - judge.ndcg(_NO_RERANK, split) for split in SPLITS}
    update = {
        **{
            field: getattr(point, field).model_copy(update=judge.means(route, split))
            for split in SPLITS
            for field in (split, f"bundle_{split}")
        },
        "depths": list(route.depths),
        "p95_ms": route.p95_ms,
        "fits": (route.p95_ms or 0) <= budget_ms,
        "from_first_stage": {
            split: Gain(ndcg10=gain.mean(), interval=mean_interval(gain)) for split, gain in gains.items()
        },
        "by_depth": [
            AtDepth(depth=depth, **{split: judge.ndcg(at, split).mean() for split in SPLITS})
            for depth, at in curve.items()
        ],
    }
    return replace(one, point=point.model_copy(update=update))


def _cascade(route: Route, bases: Sequence[Measured], paces: Sequence[float]) -> Measured:
    """It scores single pairs as its slow model does, so those figures are that model's."""
    fast, slow = (bases[model] for model in route.models)
    assert fast.origin and slow.origin and route.share
    others = sum(one.point.role == "teacher" for one in bases) > 1 or slow.point.role != "teacher"
    name = f"{fast.point.series}-{slow.point.series}-cascade" if others else f"{fast.point.series}-cascade"
    label = f"{fast.point.label}, then {slow.point.label}"
    point = slow.point.model_copy(
        update={
            "id": name,
            "series": name,
            "model": "cascade",
            "label": label,
            "role": "cascade",
            "teacher": fast.point.teacher,
            "members": [fast.point.id, slow.point.id],
            "bundle": f"bundles/{name}",
            "size_mb": fast.point.size_mb + slow.point.size_mb,
            "rerank_in_budget": route.depths[0],
            "rerank_interval": None,
            "indexed_in_budget": None,
        }
    )
    stand_ins = tuple(dict.fromkeys(fast.origin.stand_ins + slow.origin.stand_ins))
    origin = fast.origin.model_copy(update={"label": label, "family": "cascade", "stand_ins": stand_ins})
    split = Split(share=route.share, depth=route.depths[1], candidate_ms=paces[route.models[1]])
    return replace(slow, point=point, bundle_source=None, origin=origin, split=split)
