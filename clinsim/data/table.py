"""What every file format is reduced to, so that one piece of code finds the columns and checks the rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from clinsim.errors import ClinsimError

SAMPLE_ROWS = 1000  # how many leading rows decide what the columns are

Cell = str | None  # None holds nothing that can be read as text: a missing key, a list, a spreadsheet error


class Row(NamedTuple):
    number: int  # where the user finds it in the file, from 1
    cells: Sequence[Cell]
    fault: str | None = None  # why it could not be parsed


@dataclass(frozen=True)
class Table:
    name: str  # never a full path, since it ends up in reports
    format: str
    unit: str  # what `Row.number` counts
    rows: Iterator[Row]  # without the blank ones
    keys: Sequence[str] | None = None  # column names, where the format keeps them apart from the rows
    warnings: tuple[str, ...] = ()
    extent: int = 0  # its lines or rows, where they can be counted without parsing


def to_cell(value: object) -> Cell:
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return None if isinstance(value, list | tuple | dict | bytes) else str(value)


def filled(cells: Sequence[Cell]) -> int:
    return sum(1 for cell in cells if cell and not cell.isspace())


def require(module: str, purpose: str) -> ModuleType:
    """Imports a library that the light, scoring-only install leaves out."""
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise ClinsimError(f"{purpose} needs the {package} package: pip install {package}") from None
