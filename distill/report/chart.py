"""What a plot shows, apart from how it is drawn. The page and the print files are all drawn from one `Chart`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from clinsim.display import one_line
from clinsim.records import Interval
from distill.points import Point
from distill.report.formatting import MODEL_LABELLED
from distill.results import Results

INK, MUTED, GRID, WARNING, HALO = "#1a202c", "#566070", "#e9ecf0", "#9a3412", "#ffe98a"

Place = tuple[float, float]


@dataclass(frozen=True)
class Look:
    name: str  # in the key
    colour: str
    marker: str  # each role has its own, so that grey print loses nothing


# Okabe and Ito's colours, which stay apart under colour blindness.
LOOKS: dict[str, Look] = {
    "teacher": Look("teacher", "#d55e00", "s"),
    "student": Look("student", "#0072b2", "o"),
    "clinical": Look("with a conflict head", "#009e73", "p"),
    "verified": Look("verified", "#009e73", "*"),
    "pruned": Look("pruned", "#e69f00", "P"),
    "passages": Look("best sentences", "#a8508a", "<"),
    "cascade": Look("cascade", "#009e73", "D"),
    "control": Look("control", "#56b4e9", "v"),
    "baseline": Look("baseline", "#6b7280", "^"),
    "ensemble": Look("ensemble of two", "#0072b2", "h"),
    "peer": Look("another tool", "#a8508a", "X"),
}


@dataclass(frozen=True)
class Mark:
    point: Point
    at: Place
    tip: str  # shown on hovering
    label: str | None = None
    hollow: bool = False  # where a model started
    x_interval: Interval | None = None
    y_interval: Interval | None = None
    own_look: Look | None = None  # in place of its role's

    @property
    def look(self) -> Look:
        return self.own_look or look_of(self.point)


@dataclass(frozen=True)
class Line:
    places: list[Place]
    colour: str
    arrow: bool = False
    taught: bool = False  # from a teacher to its student


@dataclass(frozen=True)
class Rule:
    """A line across the whole plot."""

    at: float
    label: str


@dataclass(frozen=True)
class Chart:
    name: str  # of its files
    title: str
    caption: str
    x_title: str  # its axis is logarithmic
    y_title: str
    source: str
    marks: list[Mark]
    lines: list[Line]
    upright: Rule | None = None
    level: Rule | None = None
    goal: Rule | None = None  # a second level
    recommended: str | None = None
    # Only the page has these, and shows them on a click.
    detail_marks: list[Mark] = field(default_factory=list)
    detail_lines: list[Line] = field(default_factory=list)
    notice: str | None = None

    @property
    def levels(self) -> list[Rule]:
        return [rule for rule in (self.level, self.goal) if rule]


def look_of(point: Point) -> Look:
    if point.role == "ensemble" and not point.bundle:  # the paper's
        return LOOKS["baseline"]
    return LOOKS.get(point.role) or Look(point.role, INK, "*")


def source_line(results: Results) -> str:
    return one_line(f"Data: {results.data.name}. Timed on one core of {results.machine.cpu}.")


def notice_of(results: Results) -> str | None:
    return MODEL_LABELLED if results.data.model_labelled else None


def starred(point: Point, name: str) -> str:
    """A short name. The star leads to `stand_in_note`."""
    return one_line(name) + ("*" if point.stand_in else "")


def stand_in_note(points: Iterable[Point]) -> str | None:
    users: dict[str, dict[str, None]] = {}
    for point in points:
        for stand_in in point.stand_in.split("+") if point.stand_in else ():  # an ensemble has its members'
            users.setdefault(stand_in.rpartition("/")[2], {})[point.series] = None
    uses = "; ".join(f"{stand_in} in {', '.join(series)}" for stand_in, series in users.items())
    return one_line(f"* With a stand-in for the real weights: {uses}.") if uses else None


_NARROWEST = 0.04  # of the quality axis, or noise would look like a difference


@dataclass(frozen=True)
class Frame:
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    width: float  # in points
    height: float

    @classmethod
    def around(cls, chart: Chart, width: float, height: float) -> "Frame":
        marks = chart.marks + chart.detail_marks
        places = [*(mark.at for mark in marks), *(place for line in chart.lines for place in line.places)]
        xs = [x for x, _ in places] + ([chart.upright.at] if chart.upright else []) or [1]
        ys = [y for _, y in places] + [end for mark in marks for end in mark.y_interval or ()]
        ys = ys + [level.at for level in chart.levels] or [0.1, 0.9]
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
