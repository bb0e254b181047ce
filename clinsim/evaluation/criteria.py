"""The figure on dev that chooses: between epochs, between seeds, and between bundles."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from clinsim.data.pairs import Pairs
from clinsim.evaluation.metrics import mean_interval, pearson, pearson_difference, query_spearmans
from clinsim.records import Interval


@dataclass(frozen=True)
class Criterion:
    name: str  # the field of `Metrics` that holds it
    title: str
    quality: Callable[[Pairs, np.ndarray], float | None]  # None where it is undefined
    difference: Callable[[Pairs, np.ndarray, np.ndarray], Interval]  # paired, of the first scores' less the second's


PEARSON = Criterion(
    "pearson",
    "Pearson",
    lambda gold, scores: pearson(gold.scores or (), scores),
    lambda gold, first, second: pearson_difference(gold.scores or (), first[None], second[None], gold.groups)[1],
)


def _by_query(gold: Pairs, scores: np.ndarray) -> np.ndarray:
    return query_spearmans(gold.scores or (), scores, gold.groups or ())


def _mean_spearman(gold: Pairs, scores: np.ndarray) -> float | None:
    each = _by_query(gold, scores)
    return float(each.mean()) if len(each) and PEARSON.quality(gold, scores) is not None else None


QUERY_SPEARMAN = Criterion(
    "query_spearman",
    "Spearman within a query",
    _mean_spearman,
    lambda gold, first, second: mean_interval(_by_query(gold, first) - _by_query(gold, second)),
)

CRITERIA = {one.name: one for one in (PEARSON, QUERY_SPEARMAN)}
