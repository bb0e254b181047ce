"""A table of points: raw values, and how each column shows them. Its CSV keeps the figures unrounded."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Generic, Literal, TypeVar

from clinsim.display import inert, one_line
from clinsim.records import Interval
from distill.points import Point, by_series
from distill.report.formatting import MISSING
from distill.results import Results

Value = str | int | float | Interval | None
Source = TypeVar("Source")


@dataclass(frozen=True)
class Column(Generic[Source]):
    header: str  # a newline marks where a narrow column should break it
    read: Callable[[Source], Value]
    show: Callable[[Any], str] = one_line
    kind: Literal["word", "prose", "number", "range"] = "number"  # prose wraps; a range is two columns of a CSV
    optional: bool = False  # left out when no row has a value

    @property
    def numeric(self) -> bool:
        return self.kind in ("number", "range")


VARIANT = Column[Point]("Variant", lambda point: point.variant, kind="word")
PAIRED_VARIANT = Column[tuple[Any, Any]]("Variant", lambda pair: pair[0].variant, kind="word")


@dataclass(frozen=True)
class Row:
    point: Point
    model: str
    values: list[Value]
    texts: list[str]


@dataclass(frozen=True)
class Table:
    """Every row is about one point, so each format puts the model's name first in its own way."""

    name: str  # of its files, and its anchor on the page
    title: str
    caption: str
    columns: list[Column[Any]]
    rows: list[Row]
    folded: bool = False

    @property
    def groups(self) -> list[list[Row]]:
        """Runs of rows about one series, whose long label need be shown only once."""
        return [list(rows) for _, rows in groupby(self.rows, key=lambda row: (row.point.series, row.model))]


def tabulate(
    columns: Sequence[Column[Source]], sources: Iterable[tuple[Point, str, Source]]
) -> tuple[list[Column[Any]], list[Row]]:
    entries = list(sources)
    kept = [
        column
        for column in columns
        if not column.optional or any(column.read(source) is not None for _, _, source in entries)
    ]
    rows = []
    for point, model, source in entries:
        values = [column.read(source) for column in kept]
        texts = [MISSING if value is None else column.show(value) for column, value in zip(kept, values, strict=True)]
        rows.append(Row(point, model, values, texts))
    return kept, rows


def each_point(results: Results) -> Iterator[tuple[Point, str, Point]]:
    """What a table of points is made from: the point, its model's name, and the point again as the row's source."""
    for points in by_series(results.points).values():
        model = full_label(results, points[0])
        yield from ((point, model, point) for point in points)


def full_label(results: Results, point: Point) -> str:
    """A student's label names its teacher where that is a stand-in, or where the study has several."""
    teachers = {one.series: one for one in results.points if one.series in point.teachers}
    several = len({tuple(one.teachers) for one in results.points if one.role == "student"}) != 1
    if (
        point.role not in ("student", "clinical", "verified")
        or not point.teachers
        or any(one.model == point.model for one in teachers.values())  # the teacher itself, with rules
        or not (several or any(one.stand_in for one in teachers.values()))
    ):
        return one_line(point.label)
    taught_by = " + ".join(teachers[name].label if name in teachers else name for name in point.teachers)
    return one_line(f"{point.label}, taught by {taught_by}")


def to_csv(table: Table) -> str:
    header: list[Value] = ["Point", "Model"]
    for column in table.columns:
        name = one_line(column.header)
        header += [f"{name}, low", f"{name}, high"] if column.kind == "range" else [name]
    lines = [header]
    for row in table.rows:
        line: list[Value] = [row.point.id, row.model]
        for column, value in zip(table.columns, row.values, strict=True):
            if isinstance(value, tuple):
                line += value
            else:
                line += [None, None] if column.kind == "range" else [value]
        lines.append(line)
    text = io.StringIO()
    # Quoting all text keeps a sentence in one cell where the locale splits at semicolons.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([_inert(value) for value in line] for line in lines)
    return text.getvalue()


def _inert(value: Value) -> Value:
    return inert(value) if isinstance(value, str) else value
