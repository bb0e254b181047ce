"""Judgments (qrels) and runs: TREC's, BEIR's and MS MARCO's forms, and any table that names its columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clinsim.data.formats import open_table
from clinsim.data.header import is_code
from clinsim.data.names import is_score_name, may_be_score_name, plain, to_number
from clinsim.data.table import Cell, Row, TableKind
from clinsim.errors import ClinsimError
from clinsim.files import write_text
from clinsim.search.tables import Body, find_body
from clinsim.search.texts import DOCUMENT_IDS, QUERY_IDS

_QUERIES = (*QUERY_IDS, "topic", "query", "question")
_DOCUMENTS = (*DOCUMENT_IDS, "doc", "document", "passage", "id")
_GRADES = ("rel", "grade", "judgment", "judgement", "relevant")
_UNUSED = ("", "unnamed0", "index", "indexlevel0", "iter", "iteration", "q0")


class Entry(NamedTuple):
    place: str  # with `number`, where it is: "qrels.tsv, line"
    number: int
    query: str
    document: str
    value: float  # a grade, or an engine's score


def _is_header(cells: Sequence[Cell]) -> bool:
    names = set(map(plain, cells))
    return not names.isdisjoint(_QUERIES) and not names.isdisjoint(_DOCUMENTS)


def _records_of(document: Any) -> list[Any]:
    """pytrec_eval's {query: {document: value}}."""
    if not isinstance(document, dict) or _is_header(list(document)):
        return []
    if not all(isinstance(own, dict) and not _is_header(list(own)) for own in document.values()):
        return []
    return [
        {"qid": query, "docid": name, "score": value} for query, own in document.items() for name, value in own.items()
    ]


_KIND = TableKind(is_header=_is_header, records_of=_records_of, spaced=True)


def _is_above(row: Row, _: Sequence[Row]) -> bool:
    if str(row.cells[0]).startswith("#") and not is_code(row.cells[0]):
        return True
    return not is_code(row.cells[0]) and all(to_number(cell) is None for cell in row.cells)


def _id_columns(body: Body) -> list[int]:
    """Of the query and the document, where the header names both."""
    found = body.named(_QUERIES)[:1] + body.named(_DOCUMENTS)[:1]
    if len(found) == 1 and found[0] != (0 if body.named(_QUERIES) else {3: 1, 4: 2, 6: 2}.get(body.width)):
        raise ClinsimError(f"{body.table.name}: cannot tell its columns. Name them query-id, corpus-id and score.")
    return found if len(found) == 2 else []


def _entries(body: Body, columns: Sequence[int], form: str, *, whole: bool = False) -> Iterator[Entry]:
    place = f"{body.table.name}, {body.table.unit}"
    for row in body.checked_rows():
        query, document, cell = map(row.text, columns)
        value = to_number(cell)
        if not query or not document or value is None or (whole and not value.is_integer()):
            raise body.refusal(row, form)
        yield Entry(place, row.number, query, document, value)


def read_qrels(path: Path, encoding: str | None, warnings: list[str]) -> Iterator[Entry]:
    """By the header's names, or else `query document grade`, or TREC's `query iteration document grade`."""
    body = find_body(open_table(path, encoding, _KIND), _KIND, _is_above, warnings)
    if not body.sample:
        return iter(())
    form = "is not a judgment. Give a query's id, a document's id and a whole-number grade, or TREC's four columns."
    if ids := _id_columns(body):
        others = [at for at, name in enumerate(body.names) if at not in ids and name not in _UNUSED]
        grades = [at for at in others if _is_grade(body.names[at])]
        grades = grades or [at for at in others if may_be_score_name(body.names[at]) and "rater" not in body.names[at]]
        if len(grades) != 1:
            raise ClinsimError(
                f"{path.name}: cannot tell which column holds the grades. Name one, and only one, score."
            )
        return _entries(body, [*ids, *grades], form, whole=True)
    if body.width not in (3, 4):
        raise body.refusal(body.sample[0], form)
    if any(map(_is_grade, body.names[:-1])) or (body.width == 4 and not _is_trecs(body)):
        raise ClinsimError(
            f"{path.name} has columns that are not BEIR's or TREC's. Name query-id, corpus-id and score in a header."
        )
    return _entries(body, [0, body.width - 2, body.width - 1], form, whole=True)


def _is_grade(name: str) -> bool:
    return name in _GRADES or is_score_name(name)


def _is_trecs(body: Body) -> bool:
    """TREC's second column is 0, or else one of a few rounds or subtopics of a query that has many rows."""
    queries, rounds, documents = (set(body.cells(column)) for column in range(3))
    if rounds <= {"0", "Q0"}:
        return True
    return len(queries) < len(body.sample) and len(rounds) <= len(documents) and not documents <= set("01234")


def read_run(path: Path, encoding: str | None, warnings: list[str]) -> list[Entry]:
    """Best first, as trec_eval orders them: by score in single precision, then by falling document id."""
    body = find_body(open_table(path, encoding, _KIND), _KIND, _is_above, warnings)
    if not body.sample:
        return []
    form = "is not a line of a run. Give TREC's query Q0 document rank score tag, or query document rank."
    scores = [at for at, name in enumerate(body.names) if is_score_name(name)]
    values = body.named(["score"]) or body.named(["rank", "position", "distance"]) or scores
    if (ids := _id_columns(body)) and values:
        entries = list(_entries(body, [*ids, values[0]], form))
        ranks = not is_score_name(body.names[values[0]])
    elif body.width == 3:
        entries = list(_entries(body, [*ids, *(at for at in range(3) if at not in ids)], form))
        ranks = _are_ranks(path, entries)
    elif body.width == 6 and not ids:
        entries, ranks = list(_entries(body, [0, 2, 4], form)), False
    else:
        raise body.refusal(body.sample[0], form)
    worth = np.array([-entry.value if ranks else entry.value for entry in entries], dtype=np.float32).tolist()
    return [entries[at] for at in sorted(range(len(entries)), key=lambda at: (worth[at], entries[at].document))][::-1]


def _are_ranks(path: Path, entries: Sequence[Entry]) -> bool:
    """MS MARCO's runs end in a rank, where less is better. Others end in a score."""
    if not all(entry.value.is_integer() for entry in entries):
        return False
    by_query = sorted(entries, key=lambda entry: entry.query)
    if all(one.value < after.value for one, after in pairwise(by_query) if one.query == after.query):
        return True
    raise ClinsimError(
        f"{path.name}: cannot tell whether its third column holds ranks or scores. "
        "Add the header query-id, corpus-id and either rank or score."
    )


def check_writable(ids: Iterable[str]) -> None:
    if any(len(name.split()) != 1 for name in ids):
        raise ClinsimError("A TREC run cannot hold ids with spaces. Rename them, or leave out --write-run.")


def write_run(path: Path, rankings: Mapping[str, Sequence[str]], tag: str) -> None:
    """Scores count down to 1, so that trec_eval keeps the order of ties and of candidates that no model reached."""
    lines = (
        f"{query} Q0 {document} {rank} {len(documents) + 1 - rank} {tag}\n"
        for query, documents in rankings.items()
        for rank, document in enumerate(documents, 1)
    )
    write_text(path, "".join(lines))
