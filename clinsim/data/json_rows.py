"""JSON Lines, and the shapes of JSON that people and pandas write."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from clinsim.data import limits
from clinsim.data.decoding import numbered_lines, numbered_pieces
from clinsim.data.exports import flatten_task, json_cell
from clinsim.data.table import SAMPLE_ROWS, Row, Table, require
from clinsim.errors import ClinsimError

Records = Iterator[tuple[int, object]]

_LINE_SUFFIXES = (".jsonl", ".ndjson")
_ARRAY = re.compile(r"\s*\[\s*[\[{\]]")
# Narrow, because de-identified notes start with "[**Name**]" or "{NAME}".
_JSON_START = re.compile(r'\s*(\[\s*)?(\{\s*"[^"\n]*"\s*:|\[\s*"[^\t\n]*"\s*,)')
PIECE = 1 << 14
_INVALID = object()
_LAST_COMMA = ((0, ","), (0, "]"))  # as json-stream's tokens; people leave one when they delete a record
# Numbers stay as they were written, as in every other text format.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)


def read_json(path: Path, encoding: str, head: str) -> Table | None:
    """None if the file, whose text starts with `head`, is not JSON."""
    suffix = path.suffix.lower()
    if suffix not in (".json", *_LINE_SUFFIXES) and not _JSON_START.match(head):
        return None
    if _ARRAY.match(head):
        return _table(path, f"JSON, {encoding}", "record", _array_records(path, encoding))
    first, _, rest = head.strip().partition("\n")
    if suffix in _LINE_SUFFIXES or (rest and _parse(first) is not _INVALID):
        lines = numbered_lines(path, encoding)
        records = ((number, _parse(line)) for number, line in lines if line.strip())
        return _table(path, f"JSON Lines, {encoding}", "line", records)
    return _table(path, f"JSON, {encoding}", "record", enumerate(_object_records(path, encoding), 1))


def _parse(text: str) -> object:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        return _INVALID


def _table(path: Path, form: str, unit: str, records: Records) -> Table:
    records = ((number, flatten_task(record)) for number, record in records)
    head = list(islice(records, SAMPLE_ROWS))
    keys = list(dict.fromkeys(key for _, record in head if isinstance(record, dict) for key in record))
    rows = (_row(number, record, keys) for number, record in chain(head, records))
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

    def pieces() -> Iterator[str]:
        nonlocal size
        for _, piece in numbered_pieces(path, encoding, PIECE):
            size += len(piece)
            if size > limits.LINE_CHARACTERS + PIECE:
                raise ValueError
            yield piece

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
        if isinstance(error, OSError) and "KeyboardInterrupt" in str(error):  # it wraps whatever a read raises
            raise KeyboardInterrupt from None
        raise ClinsimError(
            f"{path.name}: not valid JSON after record {number}. The file may be cut short or not all {encoding}, "
            f"or the next record is longer than the limit of {limits.LINE_CHARACTERS:,} characters"
        ) from None


def _object_records(path: Path, encoding: str) -> list[Any]:
    if path.stat().st_size > limits.UNPACKED_BYTES:
        raise ClinsimError(
            f"{path.name} is one JSON object past the limit of {limits.UNPACKED_BYTES:,} bytes; use JSON Lines"
        )
    text = "".join(piece for _, piece in numbered_pieces(path, encoding, PIECE))
    try:
        document = _DECODER.decode(text if text.strip() else "{}")
    except json.JSONDecodeError as error:
        raise ClinsimError(f"{path.name}, line {error.lineno}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise ClinsimError(f"{path.name}: its JSON is nested too deeply to be a list of pairs") from None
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
            raise ClinsimError(f"{path.name}: its columns differ in length, so the pairs cannot be lined up")
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    if all(isinstance(value, dict) for value in values):
        indexes = dict.fromkeys(index for value in values for index in value)
        if not all(index.isdigit() for index in indexes):  # records by id
            return values
        return [{key: column.get(index) for key, column in document.items()} for index in indexes]  # pandas' default
    return [document]
