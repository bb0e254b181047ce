"""From predictions and timings to the points of `results.json`. This is where test labels are first read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clinsim.data import Dataset
from clinsim.error_analysis import band_errors, worst_pairs
from clinsim.files import megabytes
from clinsim.frontier import Contender, on_frontier, recommend
from clinsim.metrics import mean_metrics, measure, pearson_difference, pearson_interval
from clinsim.results import Change, Point
from clinsim.store import Store
from distill.config import StudyConfig
from distill.study.timer import Speed, Speeds
from distill.study.timing import Rung


@dataclass(frozen=True)
class Measured:
    """A point with the scores behind it, a row for each seed."""

    point: Point
    dev: np.ndarray
    test: np.ndarray
    truncated: int  # test pairs
    bundle_source: Path | None

    @property
    def kept_row(self) -> int:
        return self.point.seeds.index(self.point.bundle_seed)


def measure_rungs(
    rungs: Sequence[Rung], speeds: Speeds, dataset: Dataset, config: StudyConfig, store: Store
) -> list[Measured]:
    measured: list[Measured] = []
    for rung in rungs:
        below = measured[-1].point if measured and measured[-1].point.series == rung.series.name else None
        measured.append(_measure(rung, below and below.id, speeds.points[rung.id], dataset, config, store))
    return measured


def _measure(
    rung: Rung, parent: str | None, speed: Speed, dataset: Dataset, config: StudyConfig, store: Store
) -> Measured:
    assert dataset.dev.scores is not None and dataset.test.scores is not None
    saved = [dict(np.load(store.folder(step.key) / "predictions.npz")) for step in rung.predictions.values()]
    dev, test = (np.stack([seed[split] for seed in saved]) for split in ("dev", "test"))
    dev_runs = [measure(dataset.dev.scores, row) for row in dev]
    test_runs = [measure(dataset.test.scores, row) for row in test]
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
        dev=mean_metrics(dev_runs),
        test=mean_metrics(test_runs),
        test_interval=pearson_interval(dataset.test.scores, test, dataset.test.groups),
        bundle_dev=dev_runs[kept],
        bundle_test=test_runs[kept],
        size_mb=megabytes(folder) if speed.size_mb is None else speed.size_mb,
        on_frontier=False,
        bundle=f"bundles/{rung.id}" if rung.is_bundle else None,
        trained_key=rung.kept.key,
        bands=band_errors(dataset.test.scores, test, dataset.scale),
        misses=worst_pairs(dataset.test, test[kept], dataset.scale, config.show_text),
        **speed.fields(config.budget_ms),
    )
    return Measured(point, dev, test, int(saved[kept]["truncated"]), folder if rung.is_bundle else None)


def compared_points(measured: Sequence[Measured], dataset: Dataset) -> list[Point]:
    """Each point with its place on the frontier and its changes from its parent, its teacher and its control."""
    by_id = {one.point.id: one for one in measured}

    def change(after: Measured, against: str | None) -> Change | None:
        before = by_id.get(against or "")
        if before is None:
            return None
        assert dataset.test.scores is not None
        difference, interval = pearson_difference(dataset.test.scores, after.test, before.test, dataset.test.groups)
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
        update: dict[str, object] = {"on_frontier": kept, "from_parent": change(one, point.parent)}
        if point.teacher:
            update["from_teacher"] = change(one, f"{point.teacher.partition('+')[0]}-{point.variant}")
            update["from_control"] = change(one, f"{point.series}-control-{point.variant}")
        points.append(point.model_copy(update=update))
    return points


def choose_bundle(measured: Sequence[Measured], dataset: Dataset, candidates: int) -> tuple[str | None, str | None]:
    """The recommended point, and the best on dev that fits."""
    assert dataset.dev.scores is not None
    bundles = [one for one in measured if one.point.bundle]
    reach = {one.point.id: one.point.rerank_in_budget or 0 for one in bundles}
    contenders = [Contender(one.point.id, one.dev[one.kept_row], one.point.pairs_in_budget) for one in bundles]
    return recommend(contenders, dataset.dev.scores, dataset.dev.groups, lambda name: reach[name] >= candidates) or (
        None,
        None,
    )
