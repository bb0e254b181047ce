"""Judgments (qrels) in BEIR's or TREC's form, and TREC run files."""

import csv
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from clinsim.data import read_sentences
from clinsim.errors import ClinsimError
from clinsim.files import write_text


class Entry(NamedTuple):
    line: int
    query: str
    document: str
    value: float  # a grade, or an engine's score


def read_qrels(path: Path, encoding: str | None = None) -> Iterator[Entry]:
    """Rows of `query document grade`, or TREC's `query 0 document grade`, under an optional header."""
    for turn, (number, cells) in enumerate(_rows(path, encoding)):
        grade = _number(cells[-1])
        if turn == 0 and grade is None and not any(map(str.isdigit, "".join(cells))):
            continue
        if len(cells) not in (3, 4) or grade is None or not grade.is_integer():
            raise ClinsimError(
                f"{path.name}, line {number}: is not a judgment. Give a query's id, a document's id and a whole-number "
                "grade, or TREC's four columns."
            )
        yield Entry(number, cells[0], cells[-2], grade)


def read_run(path: Path, encoding: str | None = None) -> list[Entry]:
    """Best first. Scores set the order, as in trec_eval, and equal ones keep the engine's ranks."""
    ranked = []
    for number, cells in _rows(path, encoding):
        rank, score = map(_number, cells[3:5]) if len(cells) == 6 else (None, None)
        if rank is None or score is None:
            raise ClinsimError(
                f"{path.name}, line {number}: is not a line of a TREC run. Give: query Q0 document rank score tag."
            )
        ranked.append((-score, rank, Entry(number, cells[0], cells[2], score)))
    return [entry for *_, entry in sorted(ranked)]


def check_writable(ids: Iterable[str]) -> None:
    if any(len(name.split()) != 1 for name in ids):
        raise ClinsimError("A TREC run cannot hold ids with spaces. Rename them, or leave out --write-run.")


def write_run(path: Path, rankings: Mapping[str, Sequence[str]], tag: str = "clinsim") -> None:
    """Scores count down to 1, so that trec_eval keeps the order of ties and of candidates that no model reached."""
    lines = (
        f"{query} Q0 {document} {rank} {len(documents) + 1 - rank} {tag}\n"
        for query, documents in rankings.items()
        for rank, document in enumerate(documents, 1)
    )
    write_text(path, "".join(lines))


def _rows(path: Path, encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(read_sentences(path, encoding, keep_blank=True), 1):
        if not line:
            continue
        if path.suffix.lower() == ".csv":
            cells = next(csv.reader([line]))
        else:  # BEIR's ids may hold spaces, while TREC's files mix spaces and tabs
            cells = line.split("\t") if line.count("\t") == 2 and line.split()[1] not in ("0", "Q0") else line.split()
        yield number, [cell.strip() for cell in cells]


def _number(cell: str) -> float | None:
    try:
        value = float(cell)
    except ValueError:
        return None
    return value if math.isfinite(value) else None
