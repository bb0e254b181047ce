"""The statistics of Tables 2 and 3 in Chen et al. (2021): spread over seeds, and rank-sum tests between models."""

import math
import statistics
from collections.abc import Collection, Sequence

from scipy.stats import mannwhitneyu

from clinsim.results import Comparison, Metrics, Point, Standing, Summary, Variant
from clinsim.rungs import RUNGS, height

LEVEL = 0.05
_EXACT_BELOW = 50


def summarize(values: Sequence[float]) -> Summary:
    sd = statistics.stdev(values) if len(values) > 1 else None
    return Summary(mean=statistics.fmean(values), sd=sd, max=max(values), values=list(values))


def summarize_metrics(runs: Sequence[Metrics]) -> dict[str, Summary]:
    """Of each metric that every run has."""
    columns = {name: [getattr(run, name) for run in runs] for name in Metrics.model_fields}
    return {name: summarize(values) for name, values in columns.items() if None not in values}


def rank_sum_p(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Wilcoxon's two-sided rank-sum P value. None where so few runs could not reach 0.05 however they fell."""
    size = len(first) + len(second)
    if 2 / math.comb(size, len(first)) > LEVEL:
        return None
    distinct = len({*first, *second})
    if distinct == 1:
        return 1.0
    exact = distinct == size and max(len(first), len(second)) < _EXACT_BELOW
    return float(mannwhitneyu(first, second, method="exact" if exact else "asymptotic").pvalue)


def nearest_variant(own: Collection[Variant], wanted: Variant) -> Variant:
    return min(own, key=lambda variant: abs(height(variant) - height(wanted)))


def compare_models(points: Sequence[Point]) -> list[Comparison]:
    """One for each variant. A model without that rung takes part at its nearest."""
    ladders: dict[str, dict[Variant, Point]] = {}
    for point in points:
        if "pearson" in point.over_seeds and point.role != "clinical":  # rules are no model of the paper's kind
            ladders.setdefault(point.series, {})[point.variant] = point
    return [
        _compare(variant, [ladder[nearest_variant(ladder, variant)] for ladder in ladders.values()])
        for variant in RUNGS
        if any(variant in ladder for ladder in ladders.values())
    ]


def _compare(variant: Variant, points: list[Point]) -> Comparison:
    ranked = sorted(points, key=lambda point: -point.over_seeds["pearson"].mean)
    singles = [point for point in ranked if point.role != "ensemble"] or ranked  # as in the paper
    best, fastest = singles[0], min(singles, key=lambda point: point.test_seconds.mean)
    standings = [
        Standing(
            point=point.id,
            pearson_p=None
            if point is best
            else rank_sum_p(point.over_seeds["pearson"].values, best.over_seeds["pearson"].values),
            seconds_p=None if point is fastest else rank_sum_p(point.test_seconds.values, fastest.test_seconds.values),
        )
        for point in ranked
    ]
    return Comparison(variant=variant, best=best.id, fastest=fastest.id, standings=standings)
