"""What every file format is reduced to, so that one piece of code finds the columns and checks the rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from clinsim.errors import ClinsimError

SAMPLE_ROWS = 1000  # how many leading rows decide what the columns are

Cell = str | None  # None holds nothing that can be read as text: a missing key, a list, a spreadsheet error


class Row(NamedTuple):
    number: int  # where the user finds it in the file, from 1
    cells: Sequence[Cell]
    fault: str | None = None  # why it could not be parsed

    def cell(self, column: int) -> Cell:
        return self.cells[column] if column < len(self.cells) else None

    def text(self, column: int) -> str:
        return (self.cell(column) or "").strip()

    @property
    def blank(self) -> bool:
        for cell in self.cells:
            if cell is None or cell.strip():
                return False
        return self.fault is None


@dataclass(frozen=True)
class TableKind:
    """What a file is expected to hold, which settles what its format leaves open."""

    is_header: Callable[[Sequence[Cell]], bool]  # picks the separator, and a workbook's sheet
    flatten: Callable[[object], object] = lambda record: record  # a JSON record, before its values become cells
    records_of: Callable[[Any], list[Any]] = lambda _: []  # of a JSON object or list in a shape of this kind's own
    spaced: bool = False  # no cell holds prose, so white space may separate them, as in TREC's files


@dataclass(frozen=True)
class Table:
    name: str  # never a full path, since it ends up in reports
    format: str
    unit: str  # what `Row.number` counts
    rows: Iterator[Row]  # an empty line is no row, but a row of empty cells is one
    keys: Sequence[str] | None = None  # column names, where the format keeps them apart from the rows
    warnings: tuple[str, ...] = ()
    extent: int = 0  # its lines or rows, where they can be counted without parsing

    def place(self, row: Row) -> str:
        return f"{self.name}, {self.unit} {row.number}"


def to_cell(value: object) -> Cell:
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return None if isinstance(value, list | tuple | dict | bytes) else str(value)


def column_texts(rows: Sequence[Row], column: int) -> list[str]:
    """Without the empty ones."""
    return [text for row in rows if (text := row.text(column))]


def filled(cells: Sequence[Cell]) -> int:
    return sum(1 for cell in cells if cell and not cell.isspace())


def require(module: str, purpose: str) -> ModuleType:
    """Imports a library that `clinsim-runtime` leaves out."""
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise ClinsimError(f"{purpose} needs the {package} package: pip install {package}") from None
