"""What a plot shows, apart from how it is drawn. The page and the print files are all drawn from one `Chart`."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from clinsim.report.advice import MODEL_LABELLED
from clinsim.report.formatting import one_line
from clinsim.results import Interval, Point, Results, Role

INK, MUTED, GRID, WARNING, HALO = "#1a202c", "#566070", "#e9ecf0", "#9a3412", "#ffe98a"

Place = tuple[float, float]


@dataclass(frozen=True)
class Look:
    name: str  # in the key
    colour: str
    marker: str  # each role has its own, so that grey print loses nothing


# Okabe and Ito's colours, which stay apart under colour blindness.
LOOKS: dict[Role, Look] = {
    "teacher": Look("teacher", "#d55e00", "s"),
    "student": Look("student", "#0072b2", "o"),
    "clinical": Look("student with a conflict head", "#009e73", "p"),
    "cascade": Look("cascade", "#009e73", "D"),
    "control": Look("control", "#56b4e9", "v"),
    "baseline": Look("baseline", "#6b7280", "^"),
    "ensemble": Look("ensemble", "#6b7280", "h"),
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

    @property
    def look(self) -> Look:
        return LOOKS[self.point.role]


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
    recommended: str | None = None
    # Only the page has these, and shows them on a click.
    detail_marks: list[Mark] = field(default_factory=list)
    detail_lines: list[Line] = field(default_factory=list)
    notice: str | None = None


def source_line(results: Results) -> str:
    return one_line(f"Data: {results.data.name}. Timed on one core of {results.machine.cpu}.")


def notice_of(results: Results) -> str | None:
    return MODEL_LABELLED if results.data.model_labelled else None


def starred(point: Point, name: str) -> str:
    """A short name. The star leads to `stand_in_note`."""
    return one_line(name) + "*" * bool(point.stand_in)


def stand_in_note(points: Iterable[Point]) -> str | None:
    users: dict[str, dict[str, None]] = {}
    for point in points:
        if point.stand_in:
            users.setdefault(point.stand_in.rpartition("/")[2], {})[point.series] = None
    uses = "; ".join(f"{stand_in} in {', '.join(series)}" for stand_in, series in users.items())
    return one_line(f"* With a stand-in for the real weights: {uses}.") if uses else None
