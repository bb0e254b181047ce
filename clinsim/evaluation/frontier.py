"""Which points are worth having, and which one to deploy. Both are decided on dev."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from clinsim.evaluation.metrics import pearson, pearson_difference

# A student and its control run the same graph, so a smaller gap in speed than this is only noise.
_SAME_SPEED = 0.9


def on_frontier(points: Sequence[tuple[float, float]]) -> list[bool]:
    """For (speed, accuracy) points: whether no other is at least as good on both and better on one."""
    kept, best = set(), -np.inf
    for speed, accuracy in sorted(set(points), reverse=True):
        if accuracy > best:
            kept.add((speed, accuracy))
            best = accuracy
    return [point in kept for point in points]


@dataclass(frozen=True, eq=False)
class Contender:
    id: str
    dev_scores: np.ndarray  # of the bundle that would be deployed
    speed: float


def recommend(
    contenders: Sequence[Contender], gold: Sequence[float], groups: Sequence[str] | None, fits: Callable[[str], bool]
) -> tuple[str, str] | None:
    """The bundle to deploy and the best one that fits, or None if nothing fits.

    `fits` is asked only about bundles that could still win, because answering it may mean timing them.
    """
    quality = {one: value for one in contenders if (value := pearson(gold, one.dev_scores)) is not None}
    ranked = sorted(quality, key=lambda one: (-quality[one], one.id))
    leader = next((one for one in ranked if fits(one.id)), None)
    if leader is None:
        return None

    def as_good(one: Contender) -> bool:
        _, (low, _) = pearson_difference(gold, leader.dev_scores[None], one.dev_scores[None], groups)
        return low <= 0

    tied = [leader, *(one for one in ranked[ranked.index(leader) + 1 :] if one.speed > leader.speed and as_good(one))]
    while True:
        fastest = max(one.speed for one in tied)
        choice = next(one for one in tied if one.speed >= _SAME_SPEED * fastest)
        if fits(choice.id):
            return choice.id, leader.id
        tied.remove(choice)
