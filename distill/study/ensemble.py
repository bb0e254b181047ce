"""The paper's ensemble: the mean of the four best models on dev, at the sum of their costs. It trains nothing."""

from collections.abc import Sequence
from typing import get_args

import numpy as np

from clinsim.data import Dataset
from clinsim.error_analysis import band_errors, worst_pairs
from clinsim.metrics import mean_metrics, measure, pearson_interval
from clinsim.results import Point, Variant
from distill.study.records import Measured

_MEMBERS = 4
_VARIANTS: tuple[Variant, ...] = get_args(Variant)

Ladder = dict[Variant, Measured]


def measure_ensemble(
    measured: Sequence[Measured], dataset: Dataset, show_text: bool
) -> tuple[list[Measured], list[str]]:
    """Its points and the notes that explain them. Members come from the baselines and teachers, never the students."""
    ladders: dict[str, Ladder] = {}
    for one in measured:
        if one.point.role in ("baseline", "teacher"):
            ladders.setdefault(one.point.series, {})[one.point.variant] = one
    members = sorted(ladders.values(), key=lambda ladder: -(_at(ladder, "torch").point.dev.pearson or -1.0))[:_MEMBERS]
    if len(members) < 2:
        return [], ["There is no ensemble, since fewer than two of its models finished."]
    rungs: list[Measured] = []
    for variant in _VARIANTS:
        if any(variant in ladder for ladder in members):
            parent = rungs[-1].point.id if rungs else None
            rungs.append(_combine([_at(ladder, variant) for ladder in members], variant, parent, dataset, show_text))
    labels = "; ".join(_at(ladder, "torch").point.label for ladder in members)
    return rungs, [
        f"The ensemble is the mean of: {labels}. Its time and size are the sums of theirs, each at the same rung or "
        "its nearest. It has no bundle, so it is never recommended."
    ]


def _at(ladder: Ladder, variant: Variant) -> Measured:
    return ladder[min(ladder, key=lambda own: abs(_VARIANTS.index(own) - _VARIANTS.index(variant)))]


def _in_turn(rates: Sequence[float]) -> float:
    return 1 / sum(1 / rate for rate in rates)


def _combine(
    members: list[Measured], variant: Variant, parent: str | None, dataset: Dataset, show_text: bool
) -> Measured:
    assert dataset.dev.scores is not None and dataset.test.scores is not None
    points = [one.point for one in members]
    # No run of a member is used twice, or the ensemble's seeds would look more alike than they are.
    runs = min(len(point.seeds) for point in points)
    dev = np.mean([one.dev[:runs] for one in members], axis=0)
    test = np.mean([one.test[:runs] for one in members], axis=0)
    dev_runs = [measure(dataset.dev.scores, row) for row in dev]
    test_runs = [measure(dataset.test.scores, row) for row in test]
    kept = max(range(runs), key=lambda run: dev_runs[run].pearson or -1.0)
    stand_ins = "+".join(dict.fromkeys(point.stand_in for point in points if point.stand_in))
    slowest, fastest = (_in_turn([point.pairs_spread[end] for point in points]) for end in (0, 1))
    point = Point(
        id=f"ensemble-{variant}",
        series="ensemble",
        model="ensemble",
        label=f"Ensemble of the {len(points)} best" + (" (includes stand-ins)" if stand_ins else ""),
        role="ensemble",
        variant=variant,
        parent=parent,
        teacher=None,
        stand_in=stand_ins or None,
        seeds=list(range(runs)),
        bundle_seed=kept,
        dev=mean_metrics(dev_runs),
        test=mean_metrics(test_runs),
        test_interval=pearson_interval(dataset.test.scores, test, dataset.test.groups),
        bundle_dev=dev_runs[kept],
        bundle_test=test_runs[kept],
        pairs_in_budget=_in_turn([point.pairs_in_budget for point in points]),
        pairs_spread=(slowest, fastest),
        cpu_share=max(point.cpu_share for point in points),
        rerank_in_budget=None,
        indexed_in_budget=None,
        size_mb=sum(point.size_mb for point in points),
        on_frontier=False,
        bundle=None,
        trained_key="",
        members=[point.id for point in points],
        bands=band_errors(dataset.test.scores, test, dataset.scale),
        misses=worst_pairs(dataset.test, test[kept], dataset.scale, show_text),
    )
    return Measured(point, dev, test, truncated=0, bundle_source=None)  # each member reports its own truncation
