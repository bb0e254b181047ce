"""Reads a file of documents or of queries: JSON lines, a table of ids and texts, or one text a line."""

import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from clinsim.data import read_sentences
from clinsim.errors import ClinsimError

_ID_FIELDS = ("_id", "id", "docid", "doc_id", "docno", "pid", "qid", "query_id", "query-id")
_TEXT_FIELDS = ("text", "contents", "query")

_Row = tuple[int, Mapping[str, object]]  # a line's number, and its fields by name


def read_texts(path: Path, encoding: str | None = None) -> dict[str, str]:
    """Texts by id, in the file's order. In plain text, an id is a line's number, counted from 1."""
    lines = read_sentences(path, encoding, keep_blank=True)
    read = _READERS.get(path.suffix.lower())
    if read is None:
        return {str(number): line for number, line in enumerate(lines, 1) if line}
    texts: dict[str, str] = {}
    for number, fields in read(path, lines):
        name, text = _id_and_text(fields, f"{path.name}, line {number}")
        if name in texts:
            raise ClinsimError(f"{path.name}, line {number}: an earlier line has the same id. Give each its own.")
        texts[name] = text
    return texts


def _id_and_text(fields: Mapping[str, object], where: str) -> tuple[str, str]:
    """A title is put before its text, as BEIR does."""
    name, text = (next((fields[key] for key in keys if key in fields), None) for keys in (_ID_FIELDS, _TEXT_FIELDS))
    if not isinstance(name, (str, int)) or not str(name).strip():
        raise ClinsimError(f'{where}: has no id. Give it a field "_id" with a string or a whole number.')
    title = fields.get("title") or ""
    if not (isinstance(text, str) and isinstance(title, str)):
        raise ClinsimError(f'{where}: has no text. Give it a field "text", and any "title", as strings.')
    return str(name).strip(), f"{title} {text}".strip()


def _json_rows(path: Path, lines: Sequence[str]) -> Iterator[_Row]:
    for number, line in enumerate(lines, 1):
        if not line:
            continue
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise ClinsimError(
                f'{path.name}, line {number}: is not a JSON object. Put one {{"_id": …, "text": …}} on each line.'
            )
        yield number, fields


def _tab_rows(path: Path, lines: Sequence[str]) -> Iterator[_Row]:
    """With no quoting, as in MS MARCO: a stray quote must not swallow the next documents."""
    if not any("\t" in line for line in lines) and any(lines):
        raise ClinsimError(f"{path.name} has no tabs. Put an id, a tab and a text on each line, or rename it to .txt.")
    return _named(path, ((number, line.split("\t")) for number, line in enumerate(lines, 1) if line))


def _comma_rows(path: Path, lines: Sequence[str]) -> Iterator[_Row]:
    reader = csv.reader((line + "\n" for line in lines), strict=True)
    try:
        yield from _named(path, ((reader.line_num, cells) for cells in reader if cells))
    except csv.Error as error:
        raise ClinsimError(f"{path.name}, line {reader.line_num}: is not CSV ({error}). Save it as .jsonl.") from None


def _named(path: Path, rows: Iterator[tuple[int, list[str]]]) -> Iterator[_Row]:
    """Columns take a header's names. With no header they are an id and a text."""
    names = ["id", "text"]
    for turn, (number, cells) in enumerate(rows):
        header = [cell.strip().lower() for cell in cells] if turn == 0 else []
        if set(header) & {*_ID_FIELDS, *_TEXT_FIELDS}:
            if not (set(header) & set(_ID_FIELDS) and set(header) & set(_TEXT_FIELDS)):
                raise ClinsimError(f"{path.name}: its header needs a column named id and one named text. Rename them.")
            names = header
        elif len(cells) > len(names):
            raise ClinsimError(
                f"{path.name}, line {number}: has {len(cells)} columns, not {len(names)}. "
                "Name every column in a header, with id and text among them, or save it as .jsonl."
            )
        else:
            yield number, dict.fromkeys(names, "") | dict(zip(names, cells, strict=False))


_READERS = {".jsonl": _json_rows, ".json": _json_rows, ".tsv": _tab_rows, ".csv": _comma_rows}
SUFFIXES = (*_READERS, ".txt")
