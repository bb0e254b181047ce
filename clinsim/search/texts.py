"""Finds the ids and texts in a file of documents or of queries: a table in any format, or one text a line."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from clinsim.data.decoding import find_encoding, numbered_lines, suffix_of
from clinsim.data.formats import open_table
from clinsim.data.header import SEARCHED_ROWS, is_code, is_prose_column
from clinsim.data.names import plain, to_number
from clinsim.data.reader import SURROGATE
from clinsim.data.table import SAMPLE_ROWS, Cell, Row, Table, TableKind, filled
from clinsim.errors import ClinsimError
from clinsim.search.tables import Body, find_body

DOCUMENT_IDS = ("corpusid", "docid", "docno", "documentid", "pid", "passageid", "chunkid", "noteid", "corduid", "pmid")
QUERY_IDS = ("queryid", "qid", "topicid", "questionid")
_SERIALS = ("uid", "rowid", "number", "num", "no", "nr", "key")
_INDEXES = ("", "unnamed0", "index", "indexlevel0")  # as pandas writes its own
_WHOLE_TEXTS = ("text", "contents")
_DOCUMENT_PARTS = (
    "abstract",
    "abstracttext",
    "passage",
    "segment",
    "body",
    "bodytext",
    "content",
    "pagecontent",
    "fulltext",
    "notetext",
)
_QUERY_TEXTS = ("query", "querytext", "question", "claim")
TEXT_NAMES = {*_WHOLE_TEXTS, *_DOCUMENT_PARTS, *_QUERY_TEXTS, "title", "document", "doc", "note", "sentence"}
_LEADING_ID = re.compile(r"\s*([A-Za-z_#-]*)(\d+)(?:[,;|:]|[.)]?\s(?!(?i:y/?o|yrs?|years?|[mf])\b))")  # not an age
_ID_CELL = re.compile(r"[A-Za-z_#-]*\d\w*[,;|]")
_PART_OF_A_RECORD = re.compile(r"\s*(<(\w+)[^<>]*>.*</\2>|([A-Za-z#]+:? *)?\d+)\s*")  # markup, or an id alone


class Text(NamedTuple):
    place: str  # with `number`, where it is: "corpus.tsv, line"
    number: int
    id: str
    title: str
    body: str

    @property
    def whole(self) -> str:
        """A title comes before its text, as in BEIR."""
        return f"{self.title} {self.body}".strip() if self.title else self.body


def _is_id_name(name: str) -> bool:
    return name in ("docno", *_SERIALS) or (name.endswith("id") and len(name) < 20)


def _is_header(cells: Sequence[Cell]) -> bool:
    names = [plain(cell) for cell in cells if cell is not None and len(cell) < 40]
    has_id = any(map(_is_id_name, names)) or (len(cells) > 1 and names[:1] == [""])
    return has_id and not TEXT_NAMES.isdisjoint(names) and all(to_number(cell) is None for cell in cells)


def _flatten(record: object) -> object:
    """A text may be a list of its sentences, and a title may first occur far into the file."""
    if isinstance(record, str):
        return {"text": record}
    if isinstance(record, dict):
        record.setdefault("title", "")
        for key, value in record.items():
            if isinstance(value, list) and all(isinstance(part, str) for part in value):
                record[key] = " ".join(value)
    return record


def _records_of(document: Any) -> list[Any]:
    """[text], {id: text}, or BEIR's {id: {"title": …, "text": …}}."""
    if isinstance(document, list):
        return document
    if not TEXT_NAMES.isdisjoint(map(plain, document)):
        return []
    if all(isinstance(value, str) for value in document.values()):
        return [{"id": key, "text": value} for key, value in document.items()]
    if all(isinstance(value, dict) and not TEXT_NAMES.isdisjoint(map(plain, value)) for value in document.values()):
        return [{"id": key, **value} for key, value in document.items()]
    return []


KIND = TableKind(is_header=_is_header, flatten=_flatten, records_of=_records_of)


def read_texts(path: Path, encoding: str | None, warnings: list[str], *, queries: bool, cited: bool) -> Iterator[Text]:
    """In the file's order. `cited` says that another file refers to its ids, which must then be certain."""
    table = open_table(path, encoding, KIND)
    if not holds_lines(path, table, encoding):
        return _table_texts(table, warnings, queries=queries, cited=cited)
    if cited:
        _check_no_ids(path, _first_lines(path, encoding))
    place = f"{path.name}, line"
    return (Text(place, number, id=str(number), title="", body=line) for number, line in filled_lines(path, encoding))


def holds_lines(path: Path, table: Table, encoding: str | None) -> bool:
    """Whether each line is one text."""
    may_be = "-separated" in table.format and suffix_of(path) not in (".csv", ".tsv", ".tab")
    return may_be and not _is_table(_first_lines(path, encoding))


def filled_lines(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    lines = numbered_lines(path, find_encoding(path, encoding))
    return ((number, text) for number, line in lines if (text := line.strip()))


def _first_lines(path: Path, encoding: str | None) -> list[str]:
    lines = numbered_lines(path, find_encoding(path, encoding))
    return list(islice((line for _, line in lines if line.strip()), SAMPLE_ROWS))


def _is_table(lines: Sequence[str]) -> bool:
    """Commas in a .txt file are punctuation, unless a header or the ids before them say otherwise."""
    headed = any(_is_header(re.split("[\t,;|]", line)) for line in lines[:SEARCHED_ROWS] if len(line) < 500)
    keyed = sum(bool(_ID_CELL.match(line)) for line in lines) >= max(2, 0.7 * len(lines))
    return headed or keyed or sum("\t" in line.strip() for line in lines) >= len(lines) / 2


def _check_no_ids(path: Path, lines: Sequence[str]) -> None:
    """Lines are known by their numbers, which would silently replace ids that start them."""
    found = [match for line in lines if (match := _LEADING_ID.match(line))]
    distinct = len({match[0] for match in found}) == len(found)
    if len(found) >= max(2, 0.6 * len(lines)) and distinct and len({match[1] for match in found}) == 1:
        raise ClinsimError(f"The lines of {path.name} seem to start with ids. Put a tab between each id and text.")
    if sum(bool(_PART_OF_A_RECORD.fullmatch(line[:2000])) for line in lines) >= max(2, 0.15 * len(lines)):
        raise ClinsimError(
            f"{path.name} seems to hold markup or records of several lines. Give an id and a text a line."
        )
    if lines and plain(lines[0]) in TEXT_NAMES:
        raise ClinsimError(f"{path.name} has a header but no ids. Put an id and a tab before each text.")


def is_above(row: Row, below: Sequence[Row]) -> bool:
    cells = [(cell or "").strip() for cell in row.cells]
    if cells == ["0", "1"]:  # pandas' names
        return True
    if filled(cells) == 1:
        narrower = sum(filled(other.cells) > 1 for other in below) > len(below) / 2
        return narrower and bool(cells[0]) and not is_code(cells[0])
    if any(map(is_code, cells)) and not cells[0].endswith(":"):
        return False
    short = all(len(cell.split()) <= 3 and not cell.endswith((".", "?")) for cell in cells)
    named = any(plain(cell) in ("id", *DOCUMENT_IDS, *QUERY_IDS) for cell in cells)
    return cells[0].endswith(":") or (
        short and (named or all(is_code(other.cells[0]) for other in below[-20:] if other.cells))
    )


def _table_texts(table: Table, warnings: list[str], *, queries: bool, cited: bool) -> Iterator[Text]:
    body = find_body(table, KIND, is_above, warnings)
    if not body.sample:
        return
    if all(row.fault for row in body.sample):
        raise body.refusal(body.sample[0], f"{body.sample[0].fault}. Correct it.")
    key, titles, parts = columns_by_name(body, queries=queries) if body.names else _by_content(body)
    if key is None and cited:
        raise ClinsimError(f"{table.name} has no column that is clearly its ids. Name one id, in a header.")
    place = f"{table.name}, {table.unit}"
    rows = body.checked_rows()
    if body.width == 1 and plain(body.sample[0].cells[0]) in TEXT_NAMES:
        next(rows)
    for row in rows:
        name = str(row.number) if key is None else row.text(key)
        if not name:
            raise body.refusal(row, "has no id. Give it a string or a whole number.")
        title = " ".join([row.cell(column) or "" for column in titles]).strip()
        found = [cell for column in parts if (cell := row.cell(column)) is not None]
        if not found and not title:
            raise body.refusal(row, "has no text. Give it one, or quote the cell above if that has a line break.")
        text = Text(place, row.number, id=name, title=title, body=" ".join(found).strip())
        if not (title.isascii() and text.body.isascii()) and SURROGATE.search(text.whole):
            raise body.refusal(row, "holds half of a Unicode surrogate pair. Correct it.")
        yield text


def columns_by_name(body: Body, *, queries: bool) -> tuple[int | None, list[int], list[int]]:
    """The columns of the id, of the title and of the text."""
    titles = body.named(["title"])
    known = body.named(_WHOLE_TEXTS + _QUERY_TEXTS if queries else _WHOLE_TEXTS)[:1]
    parts = known or sorted(body.named(_DOCUMENT_PARTS))
    key = id_column(body, queries=queries)
    if not parts:
        others = [column for column in range(body.width) if column not in (key, *titles)]
        parts = others if len(others) == 1 and key is not None else _prose(body, others)
        parts = [column for column in parts if not all(map(is_code, body.cells(column)))]
        if any(map(body.cells, titles)) and (queries or not parts):  # a TREC topic's query is its title
            return key, [], titles
        # Beside a title, a shorter column is more likely its authors or its journal.
        parts = [column for column in parts if all(_words(body, column) > _words(body, title) for title in titles)]
    if not parts or (len(parts) > 1 and not body.named(_DOCUMENT_PARTS)):
        raise ClinsimError(f"{body.table.name}: cannot tell which column holds the texts. Name it text.")
    if all(row.cell(column) is None for row in body.sample for column in parts):
        raise body.refusal(body.sample[0], "has no text. Give it as a string.")
    if key is None and body.width == 2 and not titles and not _prose(body, [1 - parts[0]]):
        key = 1 - parts[0]
    return key, titles, parts


def id_column(body: Body, *, queries: bool) -> int | None:
    if own := body.named(["id"]):  # BEIR's "_id" is spelled the same, and pandas' index is never it
        return next((column for column in own if (body.table.keys or body.names)[column] == "_id"), own[0])

    def distinct(column: int) -> bool:
        return len(set(body.cells(column))) == len(body.sample)

    # Passages share their document's id, and notes their patient's.
    if known := body.named(QUERY_IDS + DOCUMENT_IDS if queries else DOCUMENT_IDS + QUERY_IDS):
        return next(filter(distinct, known), known[0])
    others = [column for column, name in enumerate(body.names) if _is_id_name(name) or name == "topic"]
    found = list(filter(distinct, others)) if others else list(filter(body.cells, body.named(_INDEXES)))
    found = [column for column in found if body.names[column] == "rowid"] or found  # MIMIC's
    return found[0] if len(found) == 1 else None


def _prose(body: Body, columns: Sequence[int]) -> list[int]:
    return [column for column in columns if is_prose_column(body.cells(column))]


def _words(body: Body, column: int) -> float:
    return median([len(cell.split()) for cell in body.cells(column)] or [0])


def _by_content(body: Body) -> tuple[int | None, list[int], list[int]]:
    if body.width == 1:
        return None, [], [0]
    if body.width == 2:
        if _prose(body, [0, 1]) == [0] and all(map(is_code, body.cells(1))):
            return 1, [], [0]
        if _words(body, 0) <= 3:
            return 0, [], [1]
    raise ClinsimError(
        f"{body.table.name} has {body.width} columns, which are not just an id and a text. "
        "Name them in a header, with id and text among them, or save it as .txt if each line is one text."
    )
