"""Which cross-encoder and which two towers make the best ensemble, and at what weight. It reads dev alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from clinsim.data import Pairs, Scale
from clinsim.evaluation.criteria import Criterion
from clinsim.runtime.ensemble import blend

_WEIGHT_STEP = 0.05  # dev cannot fix it more finely


@dataclass(frozen=True)
class Member:
    """A bundle of one model."""

    id: str
    scores: np.ndarray  # on dev
    speed: float
    two_towers: bool
    scale: Scale | None


@dataclass(frozen=True)
class Blend:
    cross: Member
    towers: Member
    weight: float  # of the towers
    quality: float  # on dev

    @property
    def speed(self) -> float:
        return 1 / (1 / self.cross.speed + 1 / self.towers.speed)

    @property
    def rerank_speed(self) -> float:
        """Two towers encode a query once."""
        return 1 / (1 / self.cross.speed + 0.5 / self.towers.speed)


def fitted_weight(gold: Sequence[float], cross: np.ndarray, towers: np.ndarray) -> float | None:
    """The towers' share in the mean that has the highest Pearson, or None where either adds nothing."""
    columns = np.column_stack([cross, towers]).astype(np.float64)
    slopes = np.linalg.lstsq(columns - columns.mean(axis=0), np.asarray(gold), rcond=None)[0]
    if slopes.min() <= 0:
        return None
    weight = round(round(slopes[1] / slopes.sum() / _WEIGHT_STEP) * _WEIGHT_STEP, 2)
    return weight if 0 < weight < 1 else None


def worthwhile_blends(members: Sequence[Member], dev: Pairs, criterion: Criterion) -> Iterator[Blend]:
    """Those that are clearly better than both their models, and better than any that is as fast. The best is first."""
    qualities = {one.id: criterion.quality(dev, one.scores) or -1.0 for one in members}
    found = []
    for cross in (one for one in members if one.scale and not one.two_towers):
        for towers in (one for one in members if one.two_towers and one.scale == cross.scale):
            if weight := fitted_weight(dev.scores or (), cross.scores, towers.scores):
                quality = criterion.quality(dev, blend(cross.scores, towers.scores, weight))
                found.append(Blend(cross, towers, weight, quality or -1.0))
    for one in sorted(found, key=lambda one: -one.quality):
        if all(one.quality > qualities[other.id] for other in members if other.speed >= one.speed):
            better = max((one.cross, one.towers), key=lambda member: qualities[member.id])
            if criterion.difference(dev, blend(one.cross.scores, one.towers.scores, one.weight), better.scores)[0] > 0:
                yield one
