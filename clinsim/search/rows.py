"""A file of texts with every cell kept, for a command that writes its rows out again."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from clinsim.data import limits
from clinsim.data.decoding import find_encoding
from clinsim.data.delimited import read_column
from clinsim.data.formats import open_table
from clinsim.data.header import SEARCHED_ROWS, is_code, is_prose_column
from clinsim.data.names import plain, to_number
from clinsim.data.reader import SURROGATE
from clinsim.data.table import Cell, Row, Table, TableKind, filled
from clinsim.errors import ClinsimError
from clinsim.search import texts
from clinsim.search.tables import Body, find_body

_FIX = "Give --columns TEXT or TEXT,ID, as names or as positions from 1"


@dataclass(frozen=True)
class TextRows:
    header: Sequence[str]
    cells: list[Sequence[str]]
    numbers: list[int]  # where the user finds each row
    unit: str  # what those count
    ids: list[str]
    texts: list[str]
    parts: list[str]  # each row's cell in the column `within`, or else ""
    notices: list[str]


def read_rows(path: Path, encoding: str | None, columns: str | None = None, within: str | None = None) -> TextRows:
    """`columns` is "text" or "text,id", each a name or a position from 1, as `within` is."""
    wanted = [entry.strip() for entry in columns.split(",")] if columns is not None else []
    if len(wanted) > 2 or not all(wanted):
        raise ClinsimError(f"--columns takes the column of the texts, and may add that of their ids. {_FIX}.")
    notices: list[str] = []
    body = _body(path, encoding, wanted, notices)
    rows = list(islice(body.checked_rows(), limits.ROWS + 1))
    if not rows:
        raise ClinsimError(f"{path.name} has no texts. Put one on each line, or in a column named text.")
    if len(rows) > limits.ROWS:
        raise ClinsimError(f"{path.name} has more than the limit of {limits.ROWS:,} rows; use a part of it.")
    key, parts = _columns(body, wanted)
    part = None if within is None else _locate(body, within, "--within")
    cells: list[Sequence[str]] = [[row.cell(column) or "" for column in range(body.width)] for row in rows]
    for row, own in zip(rows, cells, strict=True):
        if all(row.cell(column) is None for column in parts):
            raise body.refusal(row, "has no text. Give it one, or quote the cell above if that has a line break.")
        if SURROGATE.search("".join(own)):
            raise body.refusal(row, "holds half of a Unicode surrogate pair. Correct it.")
        if part is not None and not own[part].strip():
            raise body.refusal(row, f"has nothing in column {part + 1}, which --within names. Fill it.")
    if body.width > 1:
        notices.append(f"{path.name}: the texts are in column {' and '.join(str(column + 1) for column in parts)}.")
    unnamed = ["text" if at in parts else "id" if at == key else f"column {at + 1}" for at in range(body.width)]
    return TextRows(
        header=body.header or unnamed,
        cells=cells,
        numbers=[row.number for row in rows],
        unit=body.table.unit,
        ids=[str(row.number) if key is None else row.text(key) for row in rows],
        texts=[" ".join(own[column] for column in parts).strip() for own in cells],
        parts=["" if part is None else row.text(part) for row in rows],
        notices=notices,
    )


def _body(path: Path, encoding: str | None, wanted: Sequence[str], notices: list[str]) -> Body:
    asked = {plain(entry) for entry in wanted if not entry.isdecimal()}

    def is_header(cells: Sequence[Cell]) -> bool:
        names = [plain(cell) for cell in cells if cell is not None and len(cell) < 40 and not cell.endswith((".", ":"))]
        if asked:
            return asked <= set(names)
        labels = len(names) == len(cells) and all(to_number(cell) is None and not is_code(cell) for cell in cells[:1])
        return texts.KIND.is_header(cells) or (labels and not texts.TEXT_NAMES.isdisjoint(names))

    kind = TableKind(is_header=is_header, flatten=_flatten, records_of=texts.KIND.records_of)
    table = open_table(path, encoding, kind)
    if not asked and wanted in ([], ["1"]) and texts.holds_lines(path, table, encoding):
        lines = (Row(number, [line]) for number, line in texts.filled_lines(path, encoding))
        return Body(table, names=(), width=1, sample=(), rows=lines)
    if "-separated" in table.format and _has_one_column(table, kind, positions=len(wanted) > len(asked)):
        table = replace(table, rows=read_column(path, find_encoding(path, encoding)))
    else:
        table = open_table(path, encoding, kind)
    return find_body(table, kind, texts.is_above, notices)


def _has_one_column(table: Table, kind: TableKind, *, positions: bool) -> bool:
    """Its commas are then punctuation, whether or not its writer quoted them."""
    top = list(islice((row for row in table.rows if not row.blank), 10 * SEARCHED_ROWS))
    header = next((row for row in top[:SEARCHED_ROWS] if kind.is_header(row.cells)), None)
    if header and (len(header.cells) > 1 or header is top[0]):
        return len(header.cells) == 1
    return not positions and sum(filled(row.cells) > 1 for row in top) <= len(top) / 2


def _flatten(record: object) -> object:
    """A text may be a list of its sentences. Other nested values are kept as JSON."""

    def cell(value: object) -> object:
        if isinstance(value, list) and all(isinstance(part, str) for part in value):
            return " ".join(value)
        return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else value

    if isinstance(record, dict):
        return {key: cell(value) for key, value in record.items()}
    return {"text": record} if isinstance(record, str) else record


def _columns(body: Body, wanted: Sequence[str]) -> tuple[int | None, list[int]]:
    """Of the ids, and of the texts."""
    if wanted:
        text, *key = (_locate(body, entry, "--columns") for entry in wanted)
        found = key[0] if key else texts.id_column(body, queries=False)
        return None if found == text else found, [text]
    if body.width == 1:
        return None, [0]
    if body.names:
        try:
            found, titles, parts = texts.columns_by_name(body, queries=False)
        except ClinsimError:
            if len(named := body.named(sorted(texts.TEXT_NAMES))) == 1:
                return texts.id_column(body, queries=False), named
        else:
            return found, [*titles, *parts]
    else:
        codes = [column for column in range(body.width) if all(map(is_code, body.cells(column)))]
        others = [column for column in range(body.width) if column not in codes]
        if len(others) == 1 and (body.width == 2 or is_prose_column(body.cells(others[0]))):
            return codes[0], others
    raise ClinsimError(
        f"{body.table.name}: cannot tell which of its {body.width} columns holds the texts. {_FIX}, "
        "or save it as .txt if each line is one text."
    )


def _locate(body: Body, entry: str, flag: str) -> int:
    found = [int(entry) - 1] if entry.isdecimal() else body.named([plain(entry)])
    if len(found) != 1 or not 0 <= found[0] < body.width:
        cause = "more than one column" if len(found) > 1 else "no column"
        raise ClinsimError(
            f"{body.table.name} has {cause} {entry!r}. Give {flag} a name from its header, "
            f"or a position from 1 to {body.width}."
        )
    return found[0]
