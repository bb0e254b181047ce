"""From predictions and timings to the points of `results.json`. This is where test labels are first read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from clinsim.data import Dataset
from clinsim.evaluation.error_analysis import band_errors, worst_pairs
from clinsim.evaluation.frontier import Contender, on_frontier, recommend
from clinsim.evaluation.metrics import mean_metrics, measure, pearson_difference, pearson_interval
from clinsim.evaluation.probes import Probe, probe_drops
from clinsim.evaluation.significance import summarize_metrics
from clinsim.files import megabytes
from clinsim.results import Change, Point
from clinsim.store import Store
from distill.config import StudyConfig
from distill.study.measuring.timed_rungs import Rung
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
        dev_runs = [measure(data.dev.scores, row) for row in self.dev]
        test_runs = [measure(data.test.scores, row) for row in self.test]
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
    """A point with the scores behind it."""

    point: Point
    scores: Scores
    truncated: int  # test pairs
    bundle_source: Path | None

    @property
    def kept_row(self) -> int:
        return self.point.seeds.index(self.point.bundle_seed)


def measure_rungs(
    rungs: Sequence[Rung], speeds: Speeds, inputs: Inputs, config: StudyConfig, store: Store
) -> list[Measured]:
    measured: list[Measured] = []
    for rung in rungs:
        below = measured[-1].point if measured and measured[-1].point.series == rung.series.name else None
        measured.append(_measure(rung, below.id if below else None, speeds.points[rung.id], inputs, config, store))
    return measured


def _measure(
    rung: Rung, parent: str | None, speed: Speed, inputs: Inputs, config: StudyConfig, store: Store
) -> Measured:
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
        parent=parent,
        teacher=series.teacher,
        stand_in=series.stand_in,
        seeds=seeds,
        bundle_seed=rung.kept.seed,
        size_mb=megabytes(folder) if speed.size_mb is None else speed.size_mb,
        on_frontier=False,
        bundle=f"bundles/{rung.id}" if rung.is_bundle else None,
        trained_key=rung.kept.key,
        control=series.control,
        assistant_control=series.assistant_control,
        **scores.fields(kept, inputs, config.show_text),
        **speed.fields(config.budget_ms, len(inputs.dataset.test)),
    )
    return Measured(point, scores, int(saved[kept]["truncated"]), folder if rung.is_bundle else None)


def compared_points(measured: Sequence[Measured], dataset: Dataset, probes: Sequence[Probe] = ()) -> list[Point]:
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
            size=after.point.size_mb / before.point.size_mb,
        )

    frontier = on_frontier([(one.point.pairs_in_budget, one.point.dev.pearson or -1.0) for one in measured])
    points = []
    for one, kept in zip(measured, frontier, strict=True):
        point = one.point
        teacher = point.teacher and f"{point.teacher.partition('+')[0]}-{point.variant}"
        control = point.control or f"{point.series}-control"
        update: dict[str, object] = {
            "on_frontier": kept,
            "from_parent": change(one, point.parent),
            "from_teacher": change(one, teacher),
            "from_control": change(one, point.teacher and f"{control}-{point.variant}"),
            "from_assistant_control": change(one, f"{point.assistant_control}-{point.variant}"),
        }
        # Distillation is the step that makes a student's first rung.
        source = by_id.get(point.parent or teacher or "")
        if source and PROBES in one.scores.sides and PROBES in source.scores.sides:
            after, before = one.scores.sides[PROBES], source.scores.sides[PROBES]
            update["probe_drops"] = probe_drops(probes, after, before, source.point.id)
        points.append(point.model_copy(update=update))
    return points


def choose_bundle(measured: Sequence[Measured], dataset: Dataset, candidates: int) -> tuple[str | None, str | None]:
    """The recommended point, and the best on dev that fits."""
    assert dataset.dev.scores is not None
    bundles = [one for one in measured if one.point.bundle]
    reach = {one.point.id: one.point.rerank_in_budget or 0 for one in bundles}
    contenders = [Contender(one.point.id, one.scores.dev[one.kept_row], one.point.pairs_in_budget) for one in bundles]
    return recommend(contenders, dataset.dev.scores, dataset.dev.groups, lambda name: reach[name] >= candidates) or (
        None,
        None,
    )
