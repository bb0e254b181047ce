"""From predictions and timings to the points of `results.json`. This is where test labels are first read."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clinsim.data import Dataset, Pairs
from clinsim.evaluation.criteria import Criterion
from clinsim.evaluation.error_analysis import band_errors, worst_pairs
from clinsim.evaluation.frontier import on_frontier
from clinsim.evaluation.metrics import mean_metrics, pearson_difference, pearson_interval
from clinsim.evaluation.probes import Probe, probe_drops
from clinsim.evaluation.resamples import Resamples
from clinsim.evaluation.significance import summarize, summarize_metrics
from clinsim.evaluation.verdict import Contender, decide
from clinsim.files import megabytes
from clinsim.results import Change, Point, Results, Speedup, Verdict
from clinsim.rungs import FAIR_RUNG
from clinsim.runtime.cascade_manifest import Split
from clinsim.runtime.manifest import Origin, read_manifest
from clinsim.store import Store
from clinsim.timing.throughput import Throughput
from distill.config import StudyConfig
from distill.study.measuring.timed_rungs import Finished
from distill.study.measuring.timing_process import Speed, Speeds
from distill.study.planning.inputs import Inputs
from distill.study.planning.side_tests import PROBES


@dataclass(frozen=True)
class Scores:
    """Each array has a row for each seed."""

    dev: np.ndarray
    test: np.ndarray
    sides: dict[str, np.ndarray] = field(default_factory=dict)

    def fields(self, kept: int, inputs: Inputs, show_text: bool) -> dict[str, Any]:
        """The fields of a `Point` that its scores decide. Row `kept` is the bundle's."""
        data = inputs.dataset
        assert data.dev.scores is not None and data.test.scores is not None
        dev_runs = [inputs.task.metrics(data.dev, row) for row in self.dev]
        test_runs = [inputs.task.metrics(data.test, row) for row in self.test]
        return {
            "dev": mean_metrics(dev_runs),
            "test": mean_metrics(test_runs),
            "test_interval": pearson_interval(data.test.scores, self.test, data.test.groups),
            "over_seeds": summarize_metrics(test_runs),
            "bundle_dev": dev_runs[kept],
            "bundle_test": test_runs[kept],
            "bands": band_errors(data.test.scores, self.test, data.scale),
            "misses": worst_pairs(data.test, self.test[kept], data.scale, show_text),
            **inputs.side_tests.fields(self.sides, kept, data.scale),
        }


@dataclass(frozen=True)
class Measured:
    """A point with the scores and the timing behind it."""

    point: Point
    scores: Scores
    throughput: Throughput
    truncated: int = 0  # test pairs
    bundle_source: Path | None = None
    origin: Origin | None = None  # for the run's copy of a bundle from the store
    split: Split | None = None  # a cascade's, whose bundle is made of its members'

    @property
    def dev_scores(self) -> np.ndarray:
        """Of the seed that is shipped."""
        return self.scores.dev[self.point.seeds.index(self.point.bundle_seed)]


def scores_on_test(measured: Sequence[Measured]) -> dict[str, np.ndarray]:
    return {one.point.id: one.scores.test for one in measured}


class Conclusion(NamedTuple):
    """All that a run folder is written from."""

    results: Results
    measured: list[Measured]
    resamples: Resamples

    @classmethod
    def of_pairs(cls, results: Results, measured: list[Measured], test: Pairs) -> "Conclusion":
        return cls(results, measured, Resamples.of_pairs(test, scores_on_test(measured)))


def speed_fields(speed: Speed, budget_ms: float, test_pairs: int) -> dict[str, Any]:
    """The fields of a `Point` that timing decides."""
    throughput = speed.throughput
    return {
        "pairs_in_budget": throughput.in_budget(budget_ms),
        "pairs_spread": throughput.spread(budget_ms),
        "pairs_interval": throughput.interval(budget_ms),
        "test_seconds": summarize([test_pairs / rate for rate in throughput.rates]),
        "cpu_share": throughput.cpu_share,
        "fits": speed.fits,
        "rerank_in_budget": speed.rerank.candidates if speed.rerank else None,
        "rerank_interval": speed.rerank.interval if speed.rerank else None,
        "indexed_in_budget": speed.indexed.candidates if speed.indexed else None,
    }


def with_speeds(measured: Sequence[Measured], speeds: Speeds, budget_ms: float, test_pairs: int) -> list[Measured]:
    return [
        replace(
            one, point=one.point.model_copy(update=speed_fields(speeds.points[one.point.id], budget_ms, test_pairs))
        )
        for one in measured
    ]


def measure_rung(rung: Finished, speed: Speed, inputs: Inputs, config: StudyConfig, store: Store) -> Measured:
    saved = [dict(np.load(store.folder(step.key) / "predictions.npz")) for step in rung.predictions.values()]
    dev, test = (np.stack([seed[split] for seed in saved]) for split in ("dev", "test"))
    sides = {
        name: np.stack([np.load(store.folder(step.key) / "scores.npy") for step in steps])
        for name, steps in rung.side_scores.items()
    }
    scores = Scores(dev, test, sides)
    series, seeds, folder = rung.series, list(rung.predictions), store.folder(rung.model.key)
    kept = seeds.index(rung.kept.seed)
    point = Point(
        id=rung.id,
        series=series.name,
        model=series.model,
        label=series.label,
        role=series.role,
        variant=rung.variant,
        parent=rung.parent,
        teacher=series.teacher,
        stand_in=series.stand_in,
        seeds=seeds,
        bundle_seed=rung.kept.seed,
        size_mb=megabytes(folder) if speed.size_mb is None else speed.size_mb,
        on_frontier=False,
        bundle=f"bundles/{rung.id}" if rung.model.is_bundle else None,
        trained_key=rung.kept.key,
        control=series.control,
        assistant_control=series.assistant_control,
        plain=series.plain,
        strictness=clinical.strictness if series.plain and (clinical := read_manifest(folder).clinical) else None,
        **scores.fields(kept, inputs, config.show_text),
        **speed_fields(speed, config.budget_ms, len(inputs.dataset.test)),
    )
    origin = series.origin.model_copy(update={"seed": rung.kept.seed})
    return Measured(point, scores, speed.throughput, int(saved[kept]["truncated"]), folder, origin)


def compared_points(
    measured: Sequence[Measured], dataset: Dataset, criterion: Criterion, probes: Sequence[Probe] = ()
) -> list[Point]:
    """Each point with its place on the frontier and its changes from its parent, its teacher and its control."""
    by_id = {one.point.id: one for one in measured}

    def change(after: Measured, against: str | None) -> Change | None:
        before = by_id.get(against or "")
        if before is None:
            return None
        assert dataset.test.scores is not None
        difference, interval = pearson_difference(
            dataset.test.scores, after.scores.test, before.scores.test, dataset.test.groups
        )
        return Change(
            against=before.point.id,
            pearson=difference,
            interval=interval,
            speed=after.point.pairs_in_budget / before.point.pairs_in_budget,
            speed_interval=after.throughput.ratio_interval(before.throughput),
            size=after.point.size_mb / before.point.size_mb,
        )

    frontier = on_frontier(
        [(one.point.pairs_in_budget, getattr(one.point.dev, criterion.name) or -1.0) for one in measured]
    )
    points = []
    for one, kept in zip(measured, frontier, strict=True):
        point = one.point
        # A clinical point is held only against its student, or its rules would be credited to distillation.
        teacher = None if point.plain else point.first_teacher and f"{point.first_teacher}-{point.variant}"
        if teacher and teacher not in by_id:  # a teacher that was given as a bundle has one rung
            teacher = next((name for name, other in by_id.items() if other.point.series == point.first_teacher), None)
        update: dict[str, object] = {
            "on_frontier": kept,
            "speedup": _speedup(one, measured),
            "from_parent": change(one, point.parent),
            "from_teacher": change(one, teacher),
            "from_control": change(one, f"{point.control}-{point.variant}"),
            "from_assistant_control": change(one, f"{point.assistant_control}-{point.variant}"),
            "from_plain": change(one, point.plain and f"{point.plain}-{point.variant}"),
        }
        # Distillation is the step that makes a student's first rung.
        source = by_id.get(point.parent or teacher or "")
        if source and PROBES in one.scores.sides and PROBES in source.scores.sides:
            after, before = one.scores.sides[PROBES], source.scores.sides[PROBES]
            update["probe_drops"] = probe_drops(probes, after, before, source.point.id)
        points.append(point.model_copy(update=update))
    return points


def _speedup(one: Measured, measured: Sequence[Measured]) -> Speedup | None:
    """Against its first teacher, or the study's for a point that has none."""
    teachers = [other for other in measured if other.point.role == "teacher"]
    own = one.point.series if one.point.role == "teacher" else one.point.first_teacher
    rungs = [other for other in teachers if own in (None, other.point.series)]
    base = min(rungs, key=lambda other: other.point.variant != FAIR_RUNG, default=one)
    if base is one:
        return None
    interval = one.throughput.ratio_interval(base.throughput)
    return Speedup(against=base.point.id, ratio=one.throughput.rate / base.throughput.rate, interval=interval)


def choose_bundle(measured: Sequence[Measured], dev: Pairs, criterion: Criterion, by_probes: bool) -> Verdict | None:
    scores = {one.point.id: one.dev_scores for one in measured if one.point.fits}
    contenders = [
        Contender(
            *(point.id, point.series, quality, point.pairs_in_budget, point.size_mb),
            probes=point.dev_probes_right if by_probes else None,
            plain=point.plain,
        )
        for point in (one.point for one in measured)
        if point.fits and (quality := criterion.quality(dev, scores[point.id])) is not None
    ]
    return decide(contenders, lambda one, other: criterion.difference(dev, scores[one.id], scores[other.id]))


def capacities_wanted(measured: Sequence[Measured], verdict: Verdict | None, every_bundle: bool) -> list[str]:
    """The bundles whose `rerank_in_budget` a report gives: all, or the one to deploy, or the nearest to fitting."""
    bundles = [one.point for one in measured if one.point.bundle]
    if every_bundle or not bundles:
        return [point.id for point in bundles]
    return [verdict.recommended if verdict else max(bundles, key=lambda point: point.pairs_in_budget).id]


def verdict_fields(verdict: Verdict | None, speeds: Speeds | None) -> dict[str, Any]:
    """The fields of `Results` that the verdict decides."""
    chosen, best = (verdict.recommended, verdict.best) if verdict else (None, None)
    if verdict and verdict.from_passed_over:
        best = verdict.from_passed_over.against
    shared = bool(speeds and speeds.core_shared)
    return {"recommended": chosen, "best_fitting": best, "verdict": verdict, "core_shared": shared}
