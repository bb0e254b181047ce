"""A table that knows no format: raw values, and how each column shows them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Generic, Literal, TypeVar

from clinsim.report.formatting import MISSING, one_line
from clinsim.results import Interval, Point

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
PAIRED_VARIANT = Column[tuple[Point, Any]]("Variant", lambda pair: pair[0].variant, kind="word")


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
        return [list(rows) for _, rows in groupby(self.rows, key=lambda row: row.point.series)]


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
