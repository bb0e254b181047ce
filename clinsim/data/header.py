"""Finds the header among a table's first rows, or finds that there is none."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from clinsim.data.names import is_known_header, is_missing, is_score_name, plain, sentence_columns, to_number
from clinsim.data.table import Cell, Row, Table, filled
from clinsim.errors import ClinsimError

_SEARCHED_ROWS = 30
_TWO_WORDS = re.compile(r"[^\W\d_]\S*\s+\S|\s[^\W\d_]")


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...] = ()  # empty where there is no header
    start: int = 0  # the index of the first row of data
    certain: bool = False  # only then may names be printed: a guessed header could be patient text
    doubt: str | None = None  # why the first row, which was taken as a pair, may be a header
    blocking: bool = False  # whether that doubt stops the reading, where no score is there to be found bad


def is_prose(cell: Cell) -> bool:
    return cell is not None and _TWO_WORDS.search(cell[:200].strip()) is not None


def usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(widths, key=lambda width: (widths[width], -width), default=1)


def find_header(table: Table, head: Sequence[Row], wanted: Sequence[str]) -> Header:
    """`wanted` holds the entries of --columns."""
    asked = {plain(name) for name in wanted[:2] if not name.isdecimal()}

    def is_certain(cells: Sequence[Cell]) -> bool:
        return is_known_header(cells) or (bool(asked) and asked <= set(map(plain, cells)))

    if table.keys is not None:
        return Header(tuple(table.keys), 0, is_certain(table.keys) or bool(sentence_columns(table.keys)))
    for index, row in enumerate(head[:_SEARCHED_ROWS]):
        if is_certain(row.cells):
            return Header(_names(row, head[index + 1 :]), index + 1, True)
        if _is_data(row, head):
            break
    width = usual_width(head)
    needed = max(2, Counter(filled(row.cells) for row in head).most_common(1)[0][0] - 1)
    index = next((index for index, row in enumerate(head[:_SEARCHED_ROWS]) if filled(row.cells) >= needed), 0)
    row, below = head[index], head[index + 1 :]
    if _heads_numbers(row, below) or list(row.cells) == [str(column) for column in range(width)]:  # pandas' names
        return Header(_names(row, below), index + 1, _has_numbered_names(row))
    doubt = f"{table.name}, {table.unit} {row.number}: cannot tell whether this is a header or a pair. "
    doubt += "Give --columns with the two sentences' column names if it is a header, "
    if _has_word_above_numbers(row, below):
        return Header(doubt=doubt + "or empty its cell above the column of numbers if not", blocking=True)
    if not _may_be_header(row, below):
        return Header()
    if not wanted:
        raise ClinsimError(doubt + "or their positions if not")
    return Header(doubt=doubt + "as positions take it for a pair.")


def _is_data(row: Row, head: Sequence[Row]) -> bool:
    """Titles and export notes are narrower than the table, or are not two sentences."""
    return filled(row.cells) >= usual_width(head) and sum(len((cell or "").split()) > 2 for cell in row.cells) > 1


def _names(row: Row, below: Sequence[Row]) -> tuple[str, ...]:
    names = [(cell or "").strip() for cell in row.cells]
    # R writes row numbers with no name above them.
    if below and all(len(r.cells) == len(names) + 1 and r.cells[-1] and str(r.cells[0]).isdigit() for r in below):
        return ("", *names)
    # A trailing separator is no column: counting it would hide a row that an unquoted comma has shifted.
    while names and not names[-1] and sum(filled(r.cells[len(names) - 1 :]) > 0 for r in below) <= len(below) // 2:
        names.pop()
    return tuple(names)


def _heads_numbers(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row is made of labels, and one of them stands above a column of numbers."""
    cells = [(cell or "").strip() for cell in row.cells]
    if any(to_number(cell) is not None or len(cell.split()) > 4 or cell.endswith((".", "?")) for cell in cells):
        return False
    # Where the other cells could be sentences, this may be a pair with a bad score: only a score's name settles it.
    wordy = sum(map(is_prose, cells)) > 1
    return any(cell[0].isalpha() and (not wordy or is_score_name(cell)) for cell in _above_numbers(row, below))


def _above_numbers(row: Row, below: Sequence[Row]) -> list[str]:
    return [
        str(cell).strip()
        for column, cell in enumerate(row.cells)
        if not is_missing(cell)
        and sum(to_number(r.cells[column]) is not None for r in below if column < len(r.cells)) > len(below) / 2
    ]


def _has_word_above_numbers(row: Row, below: Sequence[Row]) -> bool:
    """Either a header with names of several words, or a pair with a bad score. Two full stops mean a pair."""
    if any(to_number(cell) is not None for cell in row.cells):
        return False
    return sum(str(cell).rstrip().endswith((".", "?", "!")) for cell in row.cells) < 2 and bool(
        _above_numbers(row, below)
    )


def _has_numbered_names(row: Row) -> bool:
    """Names such as "Term1" and "Term2" are no patient's text."""
    names = set(map(plain, row.cells))
    return any(name[:-1].isalpha() and name[-1] == "1" and f"{name[:-1]}2" in names for name in names)


def _may_be_header(row: Row, below: Sequence[Row]) -> bool:
    """Short labels above columns of long sentences, with no numbers to tell by."""
    if not below or any(to_number(cell) is not None for cell in row.cells):
        return False
    labels = 0
    for column, cell in enumerate(row.cells):
        words = len((cell or "").split())
        if not is_missing(cell) and words <= 2 and not str(cell).rstrip().endswith((".", "?", "!")):
            longer = sum(len((r.cells[column] or "").split()) > words for r in below if column < len(r.cells))
            labels += longer >= 0.8 * len(below)
    return labels > 1
