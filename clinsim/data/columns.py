"""Decides which columns hold the two sentences, the score and the group: by flag, by name, then by content."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

from clinsim.data import names
from clinsim.data.folders import splits_named
from clinsim.data.header import Header, find_header, is_code, is_prose_column, usual_width
from clinsim.data.pairs import Scale
from clinsim.data.table import Row, Table, column_texts
from clinsim.errors import ClinsimError

# "optional" lets --columns name a score that this file lacks, as a published test split often does.
ScoreMode = Literal["read", "optional", "ignore"]

NO_GROUPS = "none"  # as --group-by
PLAIN_TEXT = "If it holds unlabelled sentences, one a line, `distill run` takes it as --text"
_FIX = "Give --columns FIRST,SECOND,SCORE as names or as positions from 1"


@dataclass(frozen=True)
class ReadOptions:
    """What the user can say to settle a file that is ambiguous. Each field is a command-line flag."""

    columns: str | None = None  # "first,second[,score...]": names or positions from 1; several scores are averaged
    scale: Scale | None = None
    encoding: str | None = None
    group_by: str | None = None  # a name or a position
    skip_bad_rows: bool = False


DEFAULTS = ReadOptions()


@dataclass(frozen=True)
class Layout:
    header: Header
    sentences: tuple[int, int]
    scores: tuple[int, ...]  # several are raters, and are averaged
    groups: tuple[int, ...]  # two hold the ids of the two sentences
    split: int | None  # says whether a pair is for train, dev or test
    width: int | None  # a row with more cells has been shifted by a separator; None allows any
    warnings: tuple[str, ...] = ()

    def label(self, column: int) -> str:
        known = self.header.certain and column < len(self.header.names) and self.header.names[column]
        return f"column {column + 1}" + (f" ({self.header.names[column]})" if known else "")


@dataclass(frozen=True)
class _Column:
    index: int
    name: str | None  # None where the file has no header
    cells: list[str]  # without the empty ones

    @cached_property
    def numbers(self) -> list[float]:
        found = (names.to_number(names.score_text(cell) if cell[0] == "[" else cell) for cell in self.cells)
        return [number for number in found if number is not None]

    @property
    def numeric(self) -> bool:
        return len(self.numbers) > sum(not names.is_missing(cell) for cell in self.cells) / 2

    @property
    def blank(self) -> bool:
        return all(map(names.is_missing, self.cells))

    @property
    def prose(self) -> bool:
        return is_prose_column(self.cells)

    @property
    def verdicts(self) -> bool:
        return bool(self.cells) and all(cell.lower() in names.VERDICTS for cell in self.cells)

    @property
    def splits(self) -> bool:
        named = names.plain(self.name) in ("split", "set", "subset", "partition", "fold", "dataset")
        return named and bool(self.cells) and all(len(splits_named(cell)) == 1 for cell in self.cells)

    @property
    def codes(self) -> bool:
        """Whether it holds codes such as "P0001", under what may be a header that was not recognised."""
        return not self.prose and all(map(is_code, self.cells[self.name is None and len(self.cells) > 2 :]))

    @property
    def serial(self) -> bool:
        """Codes that are named as ids or differ only in their digits, unlike terms such as "B12" and "HbA1c"."""
        if self.name and not self.prose and names.is_identifier_name(self.name):
            return True
        return self.codes and len(self.cells) > 3 and len({re.sub(r"\d", "", cell) for cell in self.cells[1:]}) == 1

    @property
    def whole(self) -> bool:
        return all(number.is_integer() for number in self.numbers)

    @property
    def identifier(self) -> bool:
        if self.name is not None and names.is_identifier_name(self.name):
            return True
        counts_up = len(self.numbers) > 6 and all(after - before == 1 for before, after in pairwise(self.numbers))
        return self.whole and (counts_up or sorted(self.numbers)[len(self.numbers) // 2] > 100)


def find_layout(table: Table, sample: Sequence[Row], options: ReadOptions, scores: ScoreMode) -> Layout:
    wanted = [entry.strip() for entry in options.columns.split(",")] if options.columns is not None else []
    if len(wanted) == 1 or not all(wanted):
        raise ClinsimError(f"--columns needs at least the two sentences. {_FIX}")
    header = find_header(table, sample, wanted)
    rows = [row for row in sample[header.start :] if row.fault is None]
    width = len(header.names) or usual_width(rows)
    columns = [_Column(at, header.names[at] if header.names else None, column_texts(rows, at)) for at in range(width)]
    if width < 2 or (not header.certain and _is_plain_text(table, rows, columns)):
        raise ClinsimError(
            f"{table.name} has only one column; a pair needs two, separated by tabs, commas or semicolons. {PLAIN_TEXT}"
        )
    # STS-B as first published: genre, file, year, id, score, two sentences, and on some rows their two sources.
    benchmark = not header.names and width >= 7 and all(cell.startswith("main-") for cell in columns[0].cells)

    def locate(entry: str, flag: str) -> int:
        found = _matches(header, width, entry)
        if len(found) == 1:
            return found[0]
        cause = "more than one column" if found else "no column"
        choices = f"one of {', '.join(filter(None, header.names))}, or " if header.certain else ""
        raise ClinsimError(f"{table.name} has {cause} {entry!r}. Give {flag} {choices}a position from 1 to {width}")

    if wanted:
        sentences = (locate(wanted[0], "--columns"), locate(wanted[1], "--columns"))
    else:
        sentences = (5, 6) if benchmark else _sentences(table, header, columns)
    if scores == "ignore" or options.group_by == NO_GROUPS:
        groups = []
    elif options.group_by:
        groups = [locate(options.group_by, "--group-by")]
    else:
        groups = [column for column in names.group_columns(header.names) if column not in sentences]
    warnings = []
    absent = not any(_matches(header, width, entry) for entry in wanted[2:])
    if scores == "ignore" or (scores == "optional" and wanted[2:] and absent):
        chosen = []
    elif wanted[2:]:
        chosen = [locate(entry, "--columns") for entry in wanted[2:]]
    elif benchmark:
        chosen = [4]
    else:
        others = [column for column in columns if column.index not in (*sentences, *groups)]
        chosen = _scores_by_name(table, header, others)
        if not chosen:
            candidates = [column for column in others if column.numeric and not column.identifier]
            chosen = _scores_by_content(table, header, candidates, min(sentences))
            if chosen and header.names and not names.may_be_score_name(header.names[chosen[0]]):
                if not wanted and scores == "read":
                    raise ClinsimError(
                        f"{table.name}: column {chosen[0] + 1}{_names(header, [columns[chosen[0]]])} holds numbers, "
                        f"but is not named as a score. {_FIX}, and leave out SCORE if there is none"
                    )
                chosen = []
            if chosen and (header.names or len(candidates) > 1):
                warnings.append(
                    f"{table.name}: no column is named as a score, so column {chosen[0] + 1} was taken; "
                    "--columns names another."
                )
        if unused := [column for column in others if column.verdicts and column.index not in chosen]:
            warnings.append(f"{table.name}: the verdicts in column {_positions(unused)} were not taken as the score.")
    if header.doubt and header.blocking and not chosen:
        raise ClinsimError(header.doubt)
    if header.doubt and not header.blocking:
        warnings.append(header.doubt)
    if len({*sentences, *chosen}) < 2 + len(chosen):
        raise ClinsimError(f"--columns names one column of {table.name} twice. {_FIX}")
    if header.start and not header.certain:
        warnings.append(f"{table.name}: {table.unit} {sample[header.start - 1].number} was taken as the header.")
    if header.start > 1:
        warnings.append(
            f"{table.name}: what is above {table.unit} {sample[header.start - 1].number} was taken as a title."
        )
    return Layout(
        header=header,
        sentences=sentences,
        scores=tuple(chosen),
        groups=tuple(groups),
        split=None if scores == "ignore" else next((column.index for column in columns if column.splits), None),
        width=None if benchmark else width,
        warnings=tuple(warnings),
    )


def _is_plain_text(table: Table, rows: Sequence[Row], columns: Sequence[_Column]) -> bool:
    """Whether the separators are only punctuation, which gives no steady number of cells."""
    steady = sum(len(row.cells) == len(columns) for row in rows)
    ragged = table.format.startswith(("comma", "semicolon")) and len(rows) > 2 and steady <= len(rows) / 2
    return ragged and not any(column.numeric for column in columns)


def _matches(header: Header, width: int, entry: str) -> list[int]:
    if entry.isdecimal():
        return [int(entry) - 1] if 1 <= int(entry) <= width else []
    exact = [index for index, name in enumerate(header.names) if name == entry]
    return exact or [index for index, name in enumerate(header.names) if names.plain(name) == names.plain(entry)]


def _positions(columns: Sequence[_Column]) -> str:
    return ", ".join(str(column.index + 1) for column in columns)


def _names(header: Header, columns: Sequence[_Column]) -> str:
    return f" ({', '.join(column.name or 'no name' for column in columns)})" if header.certain else ""


def _sentences(table: Table, header: Header, columns: Sequence[_Column]) -> tuple[int, int]:
    named = names.sentence_columns(header.names)
    text = [column for column in columns if column.cells and not column.numeric]
    if len(text) > 1:  # "A, B" may be raters
        named = [pair for pair in named if not all(columns[index].numeric for index in pair)]
    if len(named) > 1:  # "q1, q2" may be the ids of "question1, question2"
        named = [pair for pair in named if all(columns[index].prose for index in pair)] or named
    if len(named) == 1:
        return named[0]
    prose = [column for column in text if column.prose]
    # Short of two columns of prose, the pairs may be of single terms.
    terms = [column for column in text if not column.serial and (not column.codes or (len(text) == 2 and not prose))]
    found = prose if len(prose) > 1 else terms
    if len(found) == 2 and not named:
        return found[0].index, found[1].index
    cause = f"columns {_positions(found)} all hold text" if len(found) > 2 else "two columns of text were not found"
    if len(found) == 1 and (ids := [column for column in text if column not in found]):
        raise ClinsimError(
            f"{table.name}: column {_positions(ids)} holds ids, which are no sentences, and only column "
            f"{_positions(found)} holds text. Give each sentence a column of its own, or overrule this with --columns"
        )
    raise ClinsimError(f"{table.name}: cannot tell which are the two sentences, as {cause}. {_FIX}")


def _scores_by_name(table: Table, header: Header, columns: Sequence[_Column]) -> list[int]:
    named = [column for column in columns if names.is_score_name(column.name or "")]
    numeric = [column for column in named if column.numeric]
    if len(numeric) > 1:
        raise ClinsimError(
            f"{table.name}: columns {_positions(numeric)} are each named as a score{_names(header, numeric)}. {_FIX}"
        )
    # A rater who is blank in the first rows may have scored later ones.
    raters = [
        column for column in columns if names.is_rater_name(column.name or "") and (column.numeric or column.blank)
    ]
    verdicts = [column for column in columns if column.verdicts and names.plain(column.name) == "answer"]
    # A named column of words is still taken, so that its rows are reported instead of another column being used.
    return [column.index for column in numeric or raters or verdicts or named[:1]]


def _scores_by_content(table: Table, header: Header, found: Sequence[_Column], first_sentence: int) -> list[int]:
    if len(found) == 2 and found[0].name is None and found[0].index < first_sentence < found[1].index:
        # MQP starts with its doctors' ids: whole numbers from 1 that come in order, or outgrow any usual scale.
        ids = found[0].numbers
        if found[0].whole and min(ids) >= 1 and (ids == sorted(ids) or max(ids) > 10) and max(found[1].numbers) <= 5:
            found = found[1:]
    if len(found) > 1:
        raise ClinsimError(
            f"{table.name}: cannot tell which is the score, as columns {_positions(found)} all hold numbers"
            f"{_names(header, found)}. {_FIX}; list several score columns to average raters"
        )
    return [column.index for column in found]
