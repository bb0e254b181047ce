"""Checks on measured labels, shared by the Matplotlib and the browser tests."""

from itertools import combinations
from typing import NamedTuple


class Box(NamedTuple):
    text: str
    x0: float
    y0: float
    x1: float
    y1: float


def overlapping(boxes: list[Box]) -> list[tuple[str, str]]:
    return [
        (a.text, b.text)
        for a, b in combinations(boxes, 2)
        if min(a.x1, b.x1) - max(a.x0, b.x0) > 0.5 and min(a.y1, b.y1) - max(a.y0, b.y0) > 0.5
    ]


def clipped(boxes: list[Box], frame: Box) -> list[str]:
    return [
        box.text for box in boxes if box.x0 < frame.x0 or box.y0 < frame.y0 or box.x1 > frame.x1 or box.y1 > frame.y1
    ]


def covering(labels: list[Box], markers: list[Box]) -> list[str]:
    return [label.text for label in labels if any(overlapping([label, marker]) for marker in markers)]
