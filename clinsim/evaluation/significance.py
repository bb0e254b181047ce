"""The statistics of Tables 2 and 3 in Chen et al. (2021): spread over seeds, and rank-sum tests between models."""

import math
import statistics
from collections.abc import Sequence

from scipy.stats import mannwhitneyu

from clinsim.evaluation.metrics import Metrics
from clinsim.records import Record

LEVEL = 0.05
_EXACT_BELOW = 50


class Summary(Record):
    mean: float
    sd: float | None  # of the sample; null for one value
    max: float
    values: list[float]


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
