"""Accuracy and its uncertainty, in NumPy alone so that clinsim-runtime can evaluate a bundle."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from clinsim.records import Interval, Record

_RESAMPLES = 1000
_BLOCK = 50  # resamples held in memory at once


class Metrics(Record):
    """Correlations are null where the scores are constant."""

    pearson: float | None
    spearman: float | None
    r2: float | None
    mse: float
    auc: float | None = None  # only for labels of two values
    # Only where pairs are grouped by query: means over the queries.
    query_spearman: float | None = None
    top_hit: float | None = None  # the share whose best candidate is the reference's best
    # Only in a search study: of the whole ranking, within the budget.
    ndcg10: float | None = None
    mrr: float | None = None
    recall10: float | None = None


def pearson(gold: ArrayLike, predicted: ArrayLike) -> float | None:
    """None where it is undefined: either side is constant, or not finite."""
    left, right = np.asarray(gold, np.float64), np.asarray(predicted, np.float64)
    if len(left) < 2 or not np.isfinite(right).all() or np.ptp(left) == 0 or np.ptp(right) == 0:
        return None
    return float(_correlations(left, right[None])[0])


def measure(gold: ArrayLike, predicted: ArrayLike) -> Metrics:
    truth, scores = np.asarray(gold, np.float64), np.asarray(predicted, np.float64)
    mse = float(np.mean((truth - scores) ** 2))
    return Metrics(
        pearson=pearson(truth, scores),
        spearman=pearson(_ranks(truth), _ranks(scores)),
        r2=1 - mse / float(truth.var()) if np.ptp(truth) else None,
        mse=mse,
        auc=_auc(truth == truth.max(), scores) if len(np.unique(truth)) == 2 else None,
    )


def query_rows(queries: Sequence[str]) -> list[np.ndarray]:
    """The rows of each query."""
    _, places, counts = np.unique(queries, return_inverse=True, return_counts=True)
    return np.split(np.argsort(places, kind="stable"), np.cumsum(counts)[:-1])


def query_spearmans(gold: ArrayLike, predicted: ArrayLike, queries: Sequence[str]) -> np.ndarray:
    """Spearman within each query that the reference does not tie throughout. A model that does so gets 0."""
    truth, scores = np.asarray(gold), np.asarray(predicted)
    ranked = [rows for rows in query_rows(queries) if np.ptp(truth[rows])]
    return np.array([pearson(_ranks(truth[rows]), _ranks(scores[rows])) or 0.0 for rows in ranked])


def top_hit_share(gold: ArrayLike, predicted: ArrayLike, queries: Sequence[str]) -> float:
    """How often the best candidate is the reference's best. A tie for first place shares the credit."""
    truth, scores = np.asarray(gold), np.asarray(predicted)
    firsts = ((truth[rows], scores[rows] == scores[rows].max()) for rows in query_rows(queries))
    return float(np.mean([(own[first] == own.max()).mean() for own, first in firsts]))


def mean_interval(values: np.ndarray) -> Interval:
    """Of the mean of one figure for each query. Given differences, it is a paired interval."""
    return interval_of(resampled_mean(values))


def resampled_mean(values: np.ndarray) -> np.ndarray:
    """Every call with as many queries draws the same ones."""
    return np.random.default_rng(0).choice(values, (_RESAMPLES, len(values))).mean(axis=1)


def mean_metrics(runs: Sequence[Metrics]) -> Metrics:
    columns = {name: [getattr(run, name) for run in runs] for name in Metrics.model_fields}
    return Metrics.model_validate({name: None if None in seen else np.mean(seen) for name, seen in columns.items()})


def pearson_interval(gold: ArrayLike, predicted: np.ndarray, groups: Sequence[str] | None = None) -> Interval:
    """For the mean Pearson of `predicted`, which has a row for each seed."""
    return interval_of(resampled_pearson(gold, predicted, groups))


def pearson_difference(
    gold: ArrayLike, after: np.ndarray, before: np.ndarray, groups: Sequence[str] | None = None
) -> tuple[float, Interval]:
    """The change in mean Pearson, with a paired interval: both sides are scored on the same resampled pairs."""
    truth = np.asarray(gold, np.float64)
    change = _correlations(truth, after).mean() - _correlations(truth, before).mean()
    return float(change), interval_of(np.subtract(*_bootstrap(gold, [after, before], groups)))


def resampled_pearson(gold: ArrayLike, predicted: np.ndarray, groups: Sequence[str] | None = None) -> np.ndarray:
    """Its mean Pearson in each resample. Every call on one test set draws the same pairs, so two can be subtracted."""
    return _bootstrap(gold, [predicted], groups)[0]


def _bootstrap(gold: ArrayLike, sides: Sequence[np.ndarray], groups: Sequence[str] | None) -> np.ndarray:
    """Each side's mean Pearson in each resample: [sides, resamples]."""
    truth = np.asarray(gold, np.float64)
    units = np.arange(len(truth)) if groups is None else np.unique(groups, return_inverse=True)[1]
    unit_count, blocks = int(units.max()) + 1, []
    of_units, of_seeds = np.random.default_rng(0), np.random.default_rng(1)
    for _ in range(_RESAMPLES // _BLOCK):
        drawn = of_units.integers(unit_count, size=(_BLOCK, unit_count))
        counts = np.array([np.bincount(row, minlength=unit_count) for row in drawn], np.float64)[:, units]
        # Sides with as many seeds share one draw of them: an int8 model is paired with the seed that it came from.
        seeds = {n: of_seeds.integers(n, size=(_BLOCK, n)) for n in sorted({len(side) for side in sides})}
        each = (np.take_along_axis(_weighted(truth, side, counts), seeds[len(side)], axis=1) for side in sides)
        blocks.append([values.mean(axis=1) for values in each])
    return np.concatenate(blocks, axis=1)


def _weighted(gold: np.ndarray, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Pearson when each pair counts so many times: [resamples, seeds]. Zero for a constant resample."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    left, right = (gold - gold.mean())[:, None], (rows - rows.mean(axis=1, keepdims=True, dtype=np.float64)).T

    def covariance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return shares @ (first * second) - (shares @ first) * (shares @ second)

    spread = np.sqrt((covariance(left, left) * covariance(right, right)).clip(min=0))
    varied = spread > 1e-6 * left.std() * right.std(axis=0)
    return np.divide(covariance(left, right), spread, out=np.zeros(spread.shape), where=varied).clip(-1, 1)


def interval_of(draws: np.ndarray) -> Interval:
    low, high = np.percentile(draws, [2.5, 97.5])
    return float(low), float(high)


def _correlations(gold: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Pearson of each row. Zero for a constant one, which shows no relation."""
    left = gold - gold.mean()
    right = rows - rows.mean(axis=1, keepdims=True, dtype=np.float64)
    spread = np.sqrt((left**2).sum() * (right**2).sum(axis=1))
    return np.divide((right * left).sum(axis=1), spread, out=np.zeros(len(rows)), where=spread > 0).clip(-1, 1)


def _ranks(values: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[places]


def _auc(positive: np.ndarray, scores: np.ndarray) -> float:
    count = int(positive.sum())
    return float((_ranks(scores)[positive].sum() - count * (count + 1) / 2) / (count * (len(scores) - count)))
