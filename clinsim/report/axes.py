"""The ranges and ticks of a plot, and where a value lies in it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clinsim.report.chart import Chart, Place

_NARROWEST = 0.04  # of the quality axis, or noise would look like a difference


@dataclass(frozen=True)
class Frame:
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    width: float  # in points
    height: float

    @classmethod
    def around(cls, chart: Chart, width: float, height: float, details: bool) -> "Frame":
        marks = [*chart.marks, *chart.detail_marks * details]
        places = [*(mark.at for mark in marks), *(place for line in chart.lines for place in line.places)]
        xs = [x for x, _ in places] + ([chart.upright.at] if chart.upright else []) or [1]
        ys = [y for _, y in places] + [end for mark in marks for end in mark.y_interval or ()]
        ys = ys + ([chart.level.at] if chart.level else []) or [0.1, 0.9]
        low, high = math.log10(min(xs)), math.log10(max(xs))
        pad = max(0.08 * (high - low), (1.2 - (high - low)) / 2)  # 1.2 decades hold at least three ticks
        middle, span = (min(ys) + max(ys)) / 2, max(max(ys) - min(ys), _NARROWEST)
        # The best models crowd the top, and their names need the room.
        return cls((10 ** (low - pad), 10 ** (high + pad)), (middle - 0.56 * span, middle + 0.66 * span), width, height)

    def points(self, places: Sequence[Place]) -> np.ndarray:
        """From the lower left corner: [places, 2]."""
        (left, right), (bottom, top) = self.x_range, self.y_range
        x, y = np.array(places, float).reshape(-1, 2).T
        across, up = np.log(x.clip(min=left) / left) / math.log(right / left), (y - bottom) / (top - bottom)
        return np.stack([across * self.width, up * self.height], axis=1)

    def x_ticks(self, font: float) -> dict[float, str]:
        low, high = (math.log10(x) for x in self.x_range)
        decade = self.width / (high - low) / font  # in ems; a tick's figure needs about four
        steps = (1, 2, 5) if decade > 14 else (1, 3) if decade > 9 else (1,)
        powers = range(math.floor(low), math.ceil(high), 1 if decade > 3.6 else 2)
        ticks = [step * 10.0**power for power in powers for step in steps]
        room = 1.5 / decade
        return {x: f"{x:,.0f}" if x >= 1 else f"{x:g}" for x in ticks if low + room / 3 < math.log10(x) < high - room}

    @property
    def y_ticks(self) -> dict[float, str]:
        low, high = self.y_range
        step = next(step for step in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5) if (high - low) / step <= 8)
        ticks = [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return {y: f"{y:.2f}" for y in ticks if abs(y) < 1.001}
