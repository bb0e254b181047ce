"""Which points are worth having."""

from collections.abc import Sequence

import numpy as np


def on_frontier(points: Sequence[tuple[float, float]]) -> list[bool]:
    """For (speed, accuracy) points: whether no other is at least as good on both and better on one."""
    kept, best = set(), -np.inf
    for speed, accuracy in sorted(set(points), reverse=True):
        if accuracy > best:
            kept.add((speed, accuracy))
            best = accuracy
    return [point in kept for point in points]
