"""The figure on dev that chooses: between epochs, between seeds, and between bundles."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from clinsim.data.pairs import Pairs
from clinsim.evaluation.metrics import pearson, pearson_difference
from clinsim.results import Interval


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

CRITERIA = {one.name: one for one in (PEARSON,)}
