"""Finds a place for each name beside its point, where it covers no other name and no marker. All in points."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_ANGLES = np.radians(np.arange(0, 360, 15))
_GAPS = np.array([0, 0.5, 1, 2, 3, 4.5, 6, 8, 11, 15])  # in lines of text
_FARTHEST_UNLED = 0.75
# Costs, in the same unit.
_CROSSING = 1.2  # a stroke under a name
_LEADER_CROSSING = 6.0  # a leader over a marker or a name
_MISTAKABLE, _OFF_AXIS = 1.5, 0.3
_ORDERS = (lambda one: -one.width, lambda one: -one.anchor[1], lambda one: one.anchor[0])


@dataclass(frozen=True)
class Wanted:
    anchor: tuple[float, float]
    radius: float  # of its marker
    width: float
    height: float


@dataclass(frozen=True)
class Placed:
    box: np.ndarray  # left, bottom, right, top
    leader: np.ndarray | None  # [2, 2], from its marker's edge to the box, if that is needed
    cost: float


def place_labels(
    wanted: Sequence[Wanted], blocked: np.ndarray, strokes: np.ndarray, frame: tuple[float, float], line: float
) -> list[Placed] | None:
    """`blocked` is [boxes, 4], and `strokes` is [points, 2] along what is better left uncovered. None if one fails."""
    places = range(len(wanted))
    orders = (places, *(sorted(places, key=lambda at: key(wanted[at])) for key in _ORDERS))
    tries = [placed for order in orders if (placed := _in_order(wanted, order, blocked, strokes, frame, line))]
    return min(tries, key=lambda placed: sum(one.cost for one in placed), default=None) if wanted else []


def _in_order(
    wanted: Sequence[Wanted],
    order: Sequence[int],
    blocked: np.ndarray,
    strokes: np.ndarray,
    frame: tuple[float, float],
    line: float,
) -> list[Placed] | None:
    """Gives each name in turn the cheapest place that is left."""
    placed, anchors = {}, np.array([one.anchor for one in wanted])
    for at in order:
        boxes, gaps, leaders = _candidates(wanted[at], line)
        inside = (boxes[:, :2] >= 1).all(axis=1) & (boxes[:, 2:] <= np.array(frame) - 1).all(axis=1)
        free = inside & ~_overlaps(boxes, blocked).any(axis=1)
        if not free.any():
            return None
        boxes, gaps, leaders = boxes[free], gaps[free], leaders[free]
        distances = np.linalg.norm(anchors.clip(boxes[:, None, :2], boxes[:, None, 2:]) - anchors, axis=2)
        mistakable = distances.argmin(axis=1) != at  # it lies nearer to another name's point
        led = mistakable | (gaps > _FARTHEST_UNLED)
        along = leaders[:, :1] + np.linspace(0.2, 1, 12)[None, :, None] * (leaders[:, 1:] - leaders[:, :1])
        crossed = _overlaps(np.tile(along.reshape(-1, 2), 2), blocked).any(axis=1).reshape(len(boxes), -1).mean(axis=1)
        covered = _overlaps(boxes, np.tile(strokes, 2)).sum(axis=1)
        cost = (
            gaps + _CROSSING * np.log1p(covered) + _LEADER_CROSSING * np.sqrt(crossed) * led + _MISTAKABLE * mistakable
        )
        best = int(cost.argmin())
        placed[at] = Placed(boxes[best], leaders[best] if led[best] else None, cost[best])
        blocked = np.vstack([blocked, boxes[best]])
        if led[best]:
            strokes = np.vstack([strokes, along[best]])
    return [placed[at] for at in range(len(wanted))]


def _candidates(one: Wanted, line: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Boxes all round the anchor: [n, 4]; what each one's distance costs: [n]; and its leader: [n, 2, 2]."""
    gaps, angles = (grid.ravel() for grid in np.meshgrid(_GAPS, _ANGLES))
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    outward = directions / np.abs(directions).max(axis=1, keepdims=True)  # on a square, as markers block squares
    near = one.anchor + outward * (one.radius + 0.5 + gaps * line)[:, None]
    half = np.array([one.width, one.height]) / 2
    centres = near + outward * half
    leaders = np.stack([one.anchor + directions * one.radius, near], axis=1)
    return np.hstack([centres - half, centres + half]), gaps + _OFF_AXIS * np.abs(outward).min(axis=1), leaders


def _overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[boxes, others]"""
    meet = (boxes[:, None, :2] < others[None, :, 2:]) & (others[None, :, :2] < boxes[:, None, 2:])
    return meet[..., 0] & meet[..., 1]
