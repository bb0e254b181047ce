"""Tells a file's format by its content, since names mislead (STS-B's .csv files hold tabs), and opens it as a table."""

import json
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from clinsim.data import limits
from clinsim.data.decoding import find_encoding, first_bytes, numbered_lines, numbered_pieces, open_bytes, suffix_of
from clinsim.data.delimited import read_delimited
from clinsim.data.names import flatten_task, is_known_header, json_cell
from clinsim.data.table import SAMPLE_ROWS, Cell, Row, Table, TableKind, filled, require, to_cell
from clinsim.errors import ClinsimError

PAIRS = TableKind(is_header=is_known_header, flatten=flatten_task)

_UNREAD_BYTES = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Office file; save it as xlsx or CSV",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "compressed, and not with gzip; unpack it first",
    rb"(?s).{257}ustar[\0 ]": "a tar archive; unpack it first",
    rb"%PDF-": "a PDF; save its table as xlsx or CSV",
}
# Records of several lines, which would pass for rows. Narrow, because de-identified notes start with "<NAME>".
_UNREAD_TEXT = {
    r"(?im)^\s*<(top|doc)>\s*<(num|docno|head)\b": "TREC's SGML markup",
    r"(?i)\A\s*(<\?xml|<!doctype|<html|<\w[^<>]*>\s*\n\s*<\w)": "XML or HTML",
    r"(?m)^PMID- *\d+ *$": "PubMed's MEDLINE export",
    r"(?ms)\A\s*1[.:] .*\bPMID: \d+": "PubMed's text export",
    r"\A\s*\d+\|t\|": "a PubTator file",
    r"(?m)^TY  - [A-Z]+ *$": "an RIS export",
    r"\A\s*%0 \w": "an EndNote export",
    r"\AFN .*\nVR ": "a Web of Science export",
    r"(?m)^@[A-Za-z]+\{[^\s,]+,": "BibTeX",
    r"(?m)^\.I +\d+ *\n\.[A-Z]": "in SMART's format",
    r"\A\{\\rtf": "an RTF document",
}
_EXCEL_ESCAPE = re.compile("_x(00[01][0-9A-F]|005F)_")
# A damaged workbook surfaces as whatever the zip, XML or openpyxl layer happens to raise.
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_WORKBOOK_FAULTS = (*_ZIP_FAULTS, LookupError, SyntaxError, TypeError, ValueError)

Records = Iterator[tuple[int, object]]

_LINE_SUFFIXES = (".jsonl", ".ndjson")
_ARRAY = re.compile(r"\s*\[\s*[\[{\]]")
# Narrow, because de-identified notes start with "[**Name**]" or "{NAME}".
_JSON_START = re.compile(r'\s*(\[\s*)?(\{\s*"[^"\n]*"\s*:|\[\s*"[^\t\n]*"\s*,)')
_PIECE = 1 << 14
_INVALID = object()
_LAST_COMMA = ((0, ","), (0, "]"))  # as json-stream's tokens; people leave one when they delete a record
# Numbers stay as they were written, as in every other text format.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)


def open_table(path: Path, encoding: str | None, kind: TableKind = PAIRS) -> Table:
    sample = first_bytes(path)
    if sample.startswith(b"PAR1\x15"):
        return _read_parquet(path)
    if sample.startswith(b"PK\x03\x04"):
        return _read_workbook(path, kind)
    for mark, what in _UNREAD_BYTES.items():
        if re.match(mark, sample):
            raise ClinsimError(f"{path.name} is {what}")
    encoding = find_encoding(path, encoding)
    start = "".join(piece for _, piece in islice(numbered_pieces(path, encoding, _PIECE), 100))
    table = _read_json(path, encoding, start, kind)
    if table is None:
        dialect, rows = read_delimited(path, encoding, kind)
        table = Table(path.name, f"{dialect}, {encoding}", "line", rows)
        _check_foreign(path, start, kind)
    if table.unit != "line":
        return table
    with open_bytes(path) as file:
        return replace(table, extent=sum(block.count(b"\n") for block in iter(partial(file.read, 1 << 20), b"")))


def _check_foreign(path: Path, start: str, kind: TableKind) -> None:
    if kind.is_header(re.split("[\t,;|]", start.partition("\n")[0])):  # then any markup is a cell's own text
        return
    found = [what for mark, what in _UNREAD_TEXT.items() if re.search(mark, start)]
    if suffix_of(path) == ".xml" and start.lstrip().startswith("<"):
        found.append("XML or HTML")
    if found:
        raise ClinsimError(
            f"{path.name} is {found[0]}, which is not read; save it as CSV, JSON Lines or xlsx, with one record a row"
        )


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


def _read_workbook(path: Path, kind: TableKind) -> Table:
    with _damage(path, "an xlsx workbook", _WORKBOOK_FAULTS), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    # zipfile never yields more than a member declares, so the declared sizes can be trusted.
    if sum(member.file_size for member in members) > limits.UNPACKED_BYTES:
        raise ClinsimError(f"{path.name} unpacks to more than the limit of {limits.UNPACKED_BYTES:,} bytes; use CSV")
    if not any(member.filename.startswith("xl/") for member in members):
        raise ClinsimError(f"{path.name} is a zip archive but not an xlsx workbook; unpack it, or save it as xlsx")
    with _open_workbook(path) as book:
        chosen = _choose_sheet(path, book.worksheets, kind)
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


def _choose_sheet(path: Path, sheets: list[Any], kind: TableKind) -> int:
    samples = {
        index: [row.cells for row in islice(_sheet_rows(sheet), 30)]
        for index, sheet in enumerate(sheets)
        if sheet.sheet_state == "visible"
    }
    tables = [index for index, sample in samples.items() if any(filled(cells) > 1 for cells in sample)]
    tables = [index for index in tables if any(map(kind.is_header, samples[index]))] or tables
    if len(tables) > 1:
        numbers = ", ".join(str(index + 1) for index in tables)
        raise ClinsimError(f"{path.name}: sheets {numbers} could each hold the pairs; save each in a file of its own")
    return tables[0] if tables else 0


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some writers declare a size that is too small, which would drop rows
    width = last = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_sheet_cell(cell) for cell in row]
        if filled(cells) or None in cells:
            yield from (Row(gap, [""] * width) for gap in range(last + 1, number) if last)
            width, last = max(width, len(cells)), number
            yield Row(number, cells + [""] * (width - len(cells)))  # a workbook leaves out empty cells at the end


def _sheet_cell(cell: Any) -> Cell:
    text = None if cell.data_type == "e" else to_cell(cell.value)
    return text and _EXCEL_ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)


def _read_json(path: Path, encoding: str, sample: str, kind: TableKind) -> Table | None:
    """None if the file, whose text starts with `sample`, is not JSON."""
    suffix = suffix_of(path)
    if suffix not in (".json", *_LINE_SUFFIXES) and not _JSON_START.match(sample):
        return None
    if _ARRAY.match(sample):
        return _table(path, f"JSON, {encoding}", "record", _array_records(path, encoding), kind)
    first, _, rest = sample.strip().partition("\n")
    if suffix in _LINE_SUFFIXES or (rest and _parse(first) is not _INVALID):
        lines = numbered_lines(path, encoding)
        records = ((number, _parse(line)) for number, line in lines if line.strip())
        return _table(path, f"JSON Lines, {encoding}", "line", records, kind)
    return _table(path, f"JSON, {encoding}", "record", enumerate(_object_records(path, encoding, kind), 1), kind)


def _parse(text: str) -> object:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        return _INVALID


def _table(path: Path, form: str, unit: str, records: Records, kind: TableKind) -> Table:
    records = ((number, kind.flatten(record)) for number, record in records)
    sample = list(islice(records, SAMPLE_ROWS))
    keys = list(dict.fromkeys(key for _, record in sample if isinstance(record, dict) for key in record))
    rows = (_row(number, record, keys) for number, record in chain(sample, records))
    return Table(path.name, form, unit, rows, keys or None)


def _row(number: int, record: object, keys: list[str]) -> Row:
    if keys and isinstance(record, dict):
        return Row(number, [json_cell(record[key]) if key in record else None for key in keys])
    if not keys and isinstance(record, list):
        return Row(number, [json_cell(value) for value in record])
    return Row(number, (), "is not valid JSON" if record is _INVALID else "is not a record like the others")


def _array_records(path: Path, encoding: str) -> Records:
    """One record at a time, so that a long array takes no more memory than a short one."""
    library = require("json_stream", "Reading a JSON list")
    number = size = 0
    unreadable: list[ClinsimError] = []  # kept aside, as the library wraps whatever a read raises

    def pieces() -> Iterator[str]:
        nonlocal size
        try:
            for _, piece in numbered_pieces(path, encoding, _PIECE):
                size += len(piece)
                if size > limits.LINE_CHARACTERS + _PIECE:
                    raise ValueError
                yield piece
        except ClinsimError as error:
            unreadable.append(error)
            raise

    def tokens(file: object) -> Iterator[object]:
        stream = chain(library.select_tokenizer.default_tokenizer(file), [None])
        return (token for token, after in pairwise(stream) if (token, after) != _LAST_COMMA)

    try:
        documents = library.load_many(pieces(), tokenizer=tokens)
        for record in next(documents):
            yield number + 1, library.to_standard_types(record)
            number, size = number + 1, 0
        if list(islice(documents, 1)):
            raise ValueError
    except (ValueError, OSError, RuntimeError) as error:
        if isinstance(error, OSError) and "KeyboardInterrupt" in str(error):
            raise KeyboardInterrupt from None
        if unreadable:
            raise unreadable[0] from None
        raise ClinsimError(
            f"{path.name}: not valid JSON after record {number}. The file may be cut short, "
            f"or the next record is longer than the limit of {limits.LINE_CHARACTERS:,} characters"
        ) from None


def _object_records(path: Path, encoding: str, kind: TableKind) -> list[Any]:
    pieces, size = [], 0
    for _, piece in numbered_pieces(path, encoding, _PIECE):
        pieces.append(piece)
        if (size := size + len(piece)) > limits.UNPACKED_BYTES:
            raise ClinsimError(
                f"{path.name} is one JSON object past the limit of {limits.UNPACKED_BYTES:,} bytes; use JSON Lines"
            )
    text = "".join(pieces)
    try:
        document = _DECODER.decode(text if text.strip() else "{}")
    except json.JSONDecodeError as error:
        raise ClinsimError(f"{path.name}, line {error.lineno}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise ClinsimError(f"{path.name}: its JSON is nested too deeply to be a table") from None
    if isinstance(document, dict | list) and (records := kind.records_of(document)):
        return records
    if not isinstance(document, dict):
        return [document]
    values = list(document.values())
    lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict | list)]
    if len(lists) > 1:
        raise ClinsimError(f"{path.name} holds {len(lists)} lists of records; put each split in a file of its own")
    if lists:  # {"pairs": [...]}, or pandas' "split" orientation
        names = document.get("columns")
        return [names, *lists[0]] if isinstance(names, list) and isinstance(lists[0][0], list) else lists[0]
    if all(isinstance(value, list) for value in values):  # a list for each column
        if len({len(value) for value in values}) > 1:
            raise ClinsimError(f"{path.name}: its columns differ in length, so the rows cannot be lined up")
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    if all(isinstance(value, dict) for value in values):
        indexes = dict.fromkeys(index for value in values for index in value)
        if not all(index.isdigit() for index in indexes):  # records by id
            return values
        return [{key: column.get(index) for key, column in document.items()} for index in indexes]  # pandas' default
    return [document]
