"""Finds the header among a table's first rows, or finds that there is none."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from clinsim.data.names import is_known_header, is_missing, is_score_name, plain, sentence_columns, to_number
from clinsim.data.table import Cell, Row, Table, filled
from clinsim.errors import ClinsimError

SEARCHED_ROWS = 30
_TWO_WORDS = re.compile(r"[^\W\d_]\S*\s+\S|\s[^\W\d_]")
_CODE = re.compile(r"[^\s\d]*\d\S*")
_ENDS = (".", "?", "!", "。")
_HEADING = re.compile(
    r"(?i)\b(sentence|text|note|question|query|phrase|statement|wording|version|description|summary|snippet|passage"
    r"|document|candidate|reference|original|paraphrase|answer|response|term|string|column|excerpt|input|output)s?\b"
)


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...] = ()  # empty where there is no header
    start: int = 0  # the index of the first row of data
    certain: bool = False  # only then may names be printed: a guessed header could be patient text
    doubt: str | None = None  # why the first row, which was taken as a pair, may be a header
    blocking: bool = False  # whether that doubt stops the reading, where no score is there to be found bad


def is_prose(cell: Cell) -> bool:
    return cell is not None and _TWO_WORDS.search(cell[:200].strip()) is not None


def is_prose_column(cells: Sequence[Cell]) -> bool:
    return sum(map(is_prose, cells)) > len(cells) / 3


def is_code(cell: Cell) -> bool:
    """One word with a digit in it, such as "P0001"."""
    return cell is not None and _CODE.fullmatch(cell.strip()) is not None


def usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(widths, key=lambda width: (widths[width], -width), default=1)


def find_header(table: Table, sample: Sequence[Row], wanted: Sequence[str]) -> Header:
    """`wanted` holds the entries of --columns."""
    asked = {plain(name) for name in wanted[:2] if not name.isdecimal()}

    def is_certain(cells: Sequence[Cell]) -> bool:
        return is_known_header(cells) or (bool(asked) and asked <= set(map(plain, cells)))

    if table.keys is not None:
        return Header(tuple(table.keys), certain=is_certain(table.keys) or bool(sentence_columns(table.keys)))
    width = usual_width(sample)
    for index, row in enumerate(sample[:SEARCHED_ROWS]):
        if is_certain(row.cells):
            return Header(column_names(row, sample[index + 1 :]), start=index + 1, certain=True)
        if filled(row.cells) >= width and sum(len((cell or "").split()) > 2 for cell in row.cells) > 1:
            break  # this is data: titles and export notes are narrower than the table, or are not two sentences
    needed = max(2, Counter(filled(row.cells) for row in sample).most_common(1)[0][0] - 1)
    index = next((index for index, row in enumerate(sample[:SEARCHED_ROWS]) if filled(row.cells) >= needed), 0)
    row, below = sample[index], sample[index + 1 :]
    if _heads_numbers(row, below) or list(row.cells) == [str(column) for column in range(width)]:  # pandas' names
        return Header(column_names(row, below), start=index + 1, certain=_has_numbered_names(row))
    if not below or any(to_number(cell) is not None for cell in row.cells):
        return Header()
    doubt = f"{table.place(row)}: cannot tell whether this is a header or a pair. "
    doubt += "Give --columns with the two sentences' column names if it is a header, "
    if _has_word_above_numbers(row, below):
        return Header(doubt=doubt + "or empty its cell above the column of numbers if not", blocking=True)
    short = _may_be_header(row, below)
    if not short and not _may_be_long_header(row, below):
        return Header()
    if not wanted and not short:
        return Header(doubt=doubt + "or their positions if not", blocking=True)
    if not wanted:
        raise ClinsimError(doubt + "or their positions if not")
    return Header(doubt=doubt + "as positions take it for a pair.")


def column_names(row: Row, below: Sequence[Row]) -> tuple[str, ...]:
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
        if not is_missing(cell) and sum(to_number(other.cell(column)) is not None for other in below) > len(below) / 2
    ]


def _has_word_above_numbers(row: Row, below: Sequence[Row]) -> bool:
    """Either a header with names of several words, or a pair with a bad score. Two full stops mean a pair."""
    stops = sum(str(cell).rstrip().endswith((".", "?", "!")) for cell in row.cells)
    return stops < 2 and bool(_above_numbers(row, below))


def _has_numbered_names(row: Row) -> bool:
    """Names such as "Term1" and "Term2" are no patient's text."""
    names = set(map(plain, row.cells))
    return any(name[:-1].isalpha() and name[-1] == "1" and f"{name[:-1]}2" in names for name in names)


def _may_be_header(row: Row, below: Sequence[Row]) -> bool:
    """Short labels above columns of long sentences, with no numbers to tell by."""
    labels = 0
    for column, cell in enumerate(row.cells):
        words = len((cell or "").split())
        if not is_missing(cell) and words <= 2 and not str(cell).rstrip().endswith((".", "?", "!")):
            labels += sum(len(other.text(column).split()) > words for other in below) >= 0.8 * len(below)
    return labels > 1


def _may_be_long_header(row: Row, below: Sequence[Row]) -> bool:
    """Names of several words: they speak of the text, or are shaped unlike what stands under them."""
    columns = ([other.text(at) for other in below if at < len(other.cells)] for at in range(len(row.cells)))
    return sum(_signs_of_a_name(row.text(at), under) for at, under in enumerate(columns)) > 1


def _signs_of_a_name(cell: str, under: Sequence[str]) -> int:
    def mostly(test: Callable[[str], object]) -> bool:
        return sum(bool(test(text)) for text in under) >= 0.8 * len(under) > 0

    words = len(cell.split())
    if is_missing(cell) or words > 10 or cell.endswith(_ENDS):
        return 0
    if len(under) > 2 and not re.search(r"\d", cell) and mostly(lambda text: is_code(text) and to_number(text) is None):
        return 2  # a word above ids or dates is enough alone
    return int(
        (_HEADING.search(cell) is not None and not mostly(_HEADING.search))
        or mostly(lambda text: text.rstrip("\"')").endswith(_ENDS))
        or mostly(lambda text: len(text.split()) >= 2 * words)
    )
