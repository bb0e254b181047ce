"""Tells a file's format by its content, since names mislead (STS-B's .csv files hold tabs), and opens it."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from clinsim.data import limits
from clinsim.data.decoding import find_encoding, first_bytes, numbered_pieces
from clinsim.data.delimited import read_delimited
from clinsim.data.json_rows import PIECE, read_json
from clinsim.data.names import is_known_header
from clinsim.data.table import Cell, Row, Table, filled, require, to_cell
from clinsim.errors import ClinsimError

_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file; save it as xlsx or CSV",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"%PDF-": "a PDF; save the pairs as xlsx or CSV",
}
# Narrow, because de-identified notes start with "<NAME>".
_MARKUP = re.compile(r"\s*(<\?xml|<!doctype|<html|<\w[^<>]*>\s*\n\s*<\w)", re.IGNORECASE)
_EXCEL_ESCAPE = re.compile("_x(00[01][0-9A-F]|005F)_")
# A damaged workbook surfaces as whatever the zip, XML or openpyxl layer happens to raise.
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_WORKBOOK_FAULTS = (*_ZIP_FAULTS, LookupError, SyntaxError, TypeError, ValueError)


def open_table(path: Path, encoding: str | None) -> Table:
    head = first_bytes(path)
    if head.startswith(b"PAR1\x15"):
        return _read_parquet(path)
    if head.startswith(b"PK\x03\x04"):
        return _read_workbook(path)
    for mark, what in _UNSUPPORTED.items():
        if head.startswith(mark):
            raise ClinsimError(f"{path.name} is {what}")
    encoding, guess = find_encoding(path, encoding)
    start = "".join(piece for _, piece in islice(numbered_pieces(path, encoding, PIECE), 100))
    if _MARKUP.match(start) or (path.suffix.lower() == ".xml" and start.lstrip().startswith("<")):
        raise ClinsimError(f"{path.name} is XML or HTML, which is not read; save the pairs as CSV, JSON Lines or xlsx")
    table = read_json(path, encoding, start)
    if table is None:
        dialect, rows = read_delimited(path, encoding)
        table = Table(path.name, f"{dialect}, {encoding}", "line", rows)
    return replace(table, warnings=guess, extent=_count_lines(path) if table.unit == "line" else 0)


def _count_lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(partial(file.read, 1 << 20), b""))


@contextmanager
def _damage(path: Path, form: str, faults: tuple[type[Exception], ...]) -> Iterator[None]:
    try:
        yield
    except faults:  # the library's own message may quote a cell
        raise ClinsimError(f"{path.name} is damaged or is not {form}; save or download it again") from None


def _read_parquet(path: Path) -> Table:
    faults = (require("pyarrow", "Reading Parquet").ArrowException, OSError, ValueError)
    with _damage(path, "Parquet", faults):
        file = require("pyarrow.parquet", "Reading Parquet").ParquetFile(path)

    def rows() -> Iterator[Row]:
        with _damage(path, "Parquet", faults), file:
            batches = file.iter_batches(batch_size=4096, use_threads=False)
            records = (cells for batch in batches for cells in zip(*(c.to_pylist() for c in batch), strict=True))
            for number, values in enumerate(records, 1):
                yield Row(number, [to_cell(value) for value in values])

    return Table(path.name, "Parquet", "row", rows(), file.schema_arrow.names, extent=file.metadata.num_rows)


def _read_workbook(path: Path) -> Table:
    with _damage(path, "an xlsx workbook", _WORKBOOK_FAULTS), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    # zipfile never yields more than a member declares, so the declared sizes can be trusted.
    if sum(member.file_size for member in members) > limits.UNPACKED_BYTES:
        raise ClinsimError(f"{path.name} unpacks to more than the limit of {limits.UNPACKED_BYTES:,} bytes; use CSV")
    if not any(member.filename.startswith("xl/") for member in members):
        raise ClinsimError(f"{path.name} is a zip archive but not an xlsx workbook; unpack it, or save it as xlsx")
    with _open_workbook(path) as book:
        chosen = _choose_sheet(path, book.worksheets)
        count = len(book.worksheets)

    def rows() -> Iterator[Row]:
        with _open_workbook(path) as book:
            yield from _sheet_rows(book.worksheets[chosen])

    notes = (f"{path.name}: only sheet {chosen + 1} of {count} was read.",) if count > 1 else ()
    return Table(path.name, "xlsx", "row", rows(), warnings=notes)


@contextmanager
def _open_workbook(path: Path) -> Iterator[Any]:
    openpyxl = require("openpyxl", "Reading xlsx")
    # An open file, because openpyxl refuses a path by its suffix.
    with _damage(path, "an xlsx workbook", _WORKBOOK_FAULTS), path.open("rb") as file:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no pairs
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with closing(book):
            yield book


def _choose_sheet(path: Path, sheets: list[Any]) -> int:
    heads = {
        index: [row.cells for row in islice(_sheet_rows(sheet), 30)]
        for index, sheet in enumerate(sheets)
        if sheet.sheet_state == "visible"
    }
    tables = [index for index, head in heads.items() if any(filled(cells) > 1 for cells in head)]
    tables = [index for index in tables if any(map(is_known_header, heads[index]))] or tables
    if len(tables) > 1:
        numbers = ", ".join(str(index + 1) for index in tables)
        raise ClinsimError(f"{path.name}: sheets {numbers} could each hold the pairs; save each in a file of its own")
    return tables[0] if tables else 0


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some writers declare a size that is too small, which would drop rows
    width = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_sheet_cell(cell) for cell in row]
        if filled(cells) or None in cells:
            width = max(width, len(cells))
            yield Row(number, cells + [""] * (width - len(cells)))  # a workbook leaves out empty cells at the end


def _sheet_cell(cell: Any) -> Cell:
    text = None if cell.data_type == "e" else to_cell(cell.value)
    return text and _EXCEL_ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
