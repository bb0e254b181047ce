"""Separates a search file's header and titles from its rows. `clinsim.data` does the parsing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from clinsim.data.header import SEARCHED_ROWS, column_names, usual_width
from clinsim.data.names import plain
from clinsim.data.table import SAMPLE_ROWS, Row, Table, TableKind, column_texts, filled
from clinsim.errors import ClinsimError


@dataclass(frozen=True)
class Body:
    table: Table
    names: Sequence[str]  # as `plain` spells them; empty where there is no header
    width: int
    sample: Sequence[Row]  # the first of `rows`, to tell columns by
    rows: Iterator[Row]
    header: Sequence[str] = ()  # the names as written

    def cells(self, column: int) -> list[str]:
        """Those of the sample that are filled."""
        return column_texts(self.sample, column)

    def named(self, wanted: Sequence[str]) -> list[int]:
        """In the order of `wanted`."""
        return [column for name in wanted for column, own in enumerate(self.names) if own == name]

    def refusal(self, row: Row, cause: str) -> ClinsimError:
        return ClinsimError(f"{self.table.place(row)}: {cause}")

    def checked_rows(self) -> Iterator[Row]:
        for row in self.rows:
            if row.fault:
                raise self.refusal(row, f"{row.fault}. Correct it.")
            if len(row.cells) > self.width and filled(row.cells[self.width :]):
                raise self.refusal(
                    row, f"has {len(row.cells)} cells, not {self.width}. Quote any cell with a separator in it."
                )
            yield row


def find_body(
    table: Table, kind: TableKind, is_above: Callable[[Row, Sequence[Row]], bool], warnings: list[str]
) -> Body:
    """With no header that `kind` knows, `is_above` says whether a row is a title or header of the rows below it."""
    rows: Iterator[Row] = (row for row in table.rows if not row.blank)
    sample = list(islice(rows, SAMPLE_ROWS))
    names, start = table.keys or (), 0
    warnings += table.warnings
    if table.keys is None:
        top = sample[:SEARCHED_ROWS]
        start = next((at for at, row in enumerate(top, 1) if kind.is_header(row.cells)), 0)
        known = start > 0
        while (
            not known
            and start < len(top) - 1
            and not sample[start].fault
            and is_above(sample[start], sample[start + 1 :])
        ):
            start += 1
        last = sample[start - 1] if start else None
        if last and (known or filled(last.cells) >= max(2, _width(sample[start:]) - 1)):
            names = column_names(last, sample[start:])
            rows = (row for row in rows if row.cells != last.cells)  # joined files repeat their header
        if start > known:
            warnings.append(f"{table.name}: the data was taken to start below {table.unit} {sample[start - 1].number}.")
        sample = [row for row in sample[start:] if not (last and names and row.cells == last.cells)]
    width = len(names) or _width(sample)
    return Body(
        table, names=list(map(plain, names)), width=width, sample=sample, rows=chain(sample, rows), header=names
    )


def _width(rows: Sequence[Row]) -> int:
    """Without the empty columns that trailing separators make."""
    width = usual_width(rows)
    while width > 1 and not any(filled(row.cells[width - 1 : width]) for row in rows):
        width -= 1
    return width
