"""Rows to pairs. A row is either read, or reported by its place in the file; its text is never quoted."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, tee
from pathlib import Path

from clinsim.data import limits
from clinsim.data.columns import DEFAULTS, NO_GROUPS, Layout, ReadOptions, ScoreMode, find_layout
from clinsim.data.decoding import find_encoding, log, numbered_lines
from clinsim.data.folders import splits_named
from clinsim.data.formats import open_table
from clinsim.data.header import usual_width
from clinsim.data.names import is_ignored, is_missing, is_score_name, score_text, to_number
from clinsim.data.pairs import Pair, Pairs, Scale, words_key
from clinsim.data.scale import Marks, find_marks, format_scale
from clinsim.data.splitting import linked
from clinsim.data.table import SAMPLE_ROWS, Cell, Row, Table, filled
from clinsim.errors import ClinsimError

SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class ParsedFile:
    """One file's pairs, and how they were understood."""

    name: str
    format: str
    columns: str
    pairs: Pairs
    score_place: str  # with a pair's entry in `numbers`, where its score is: "pairs.csv, line"
    numbers: Sequence[int]
    warnings: tuple[str, ...]
    splits: Sequence[str]  # each pair's, where a column gives them


@dataclass(frozen=True)
class Gold:
    """Scores kept in a file of their own, one for each row of another."""

    name: str
    lines: list[tuple[int, str]]

    def aligned(self, table: str, count: int) -> list[tuple[int, str]]:
        """A line for each of `count` pairs. Blank ones count only where they must, as SemEval's unscored pairs."""
        scores = [item for item in self.lines if item[1].strip()]
        if len(scores) != count != len(self.lines):
            raise ClinsimError(
                f"{self.name} has {len(scores):,} scores but {table} has {count:,} pairs; "
                "it needs one score for each pair, in the same order"
            )
        return scores if len(scores) == count else self.lines


class _BadRowError(Exception):
    pass


def stream_pairs(path: Path, options: ReadOptions = DEFAULTS) -> Iterator[Pair | None]:
    """One item for each row of data, in constant memory; None is a bad row under `skip_bad_rows`."""
    table = open_table(path, options.encoding)
    started = _start(table, options, "ignore")
    if started is None:
        return
    layout, rows = started
    log.info("%s: %s", table.name, _describe(layout))
    for warning in (*table.warnings, *layout.warnings):
        log.warning(warning)
    for row in rows:
        try:
            yield ("", "") if row.blank else _pair(row, layout)
        except _BadRowError as fault:
            if not options.skip_bad_rows:
                raise _refusal([f"{table.place(row)}: {fault}"]) from None
            yield None


def read_gold(path: Path, encoding: str | None) -> Gold:
    lines = list(numbered_lines(path, find_encoding(path, encoding)))
    first = next((index for index, (_, line) in enumerate(lines) if line.strip()), 0)
    return Gold(path.name, lines[first + 1 :] if lines and is_score_name(lines[first][1]) else lines)


def read_table(table: Table, options: ReadOptions, scores: ScoreMode = "read", gold: Gold | None = None) -> ParsedFile:
    _check_length(table, table.extent)
    started = _start(table, options, "optional" if gold else scores)
    if started is None:
        raise ClinsimError(f"{table.name} is empty")
    layout, stream = started
    rows = list(islice((row for row in stream if not row.blank), limits.ROWS + 1))
    _check_length(table, len(rows))
    if not rows:
        raise ClinsimError(f"{table.name} has a header but no pairs")
    gold_lines = gold.aligned(table.name, len(rows)) if gold else []
    scored = gold is not None or _has_scores(rows, layout)
    marks = find_marks((line for _, line in gold_lines) if gold else _score_cells(rows, layout), options.scale)
    texts, values, groups, splits, numbers, faults = [], [], [], [], [], []
    ignored = 0
    for index, row in enumerate(rows):
        cells = [row.cell(column) for column in layout.scores]
        if any(map(is_ignored, cells)) and all(is_missing(score_text(cell)) for cell in cells):
            ignored += 1
            continue
        name, unit, number = table.name, table.unit, row.number
        try:
            pair = _pair(row, layout)
            if not all(pair):
                raise _BadRowError(f"the sentence in {layout.label(layout.sentences[pair.index('')])} is empty")
            group = _group_ids(row, layout, required=bool(options.group_by))
            split = [] if layout.split is None else splits_named(row.text(layout.split))
            if layout.split is not None and len(split) != 1:
                raise _BadRowError(f"the split in {layout.label(layout.split)} is not train, dev or test")
            if gold:
                name, unit, (number, line) = gold.name, "line", gold_lines[index]
                values.append(_score([line], options.scale, marks))
            elif scored:
                values.append(_score(cells, options.scale, marks))
        except _BadRowError as fault:
            faults.append(f"{name}, {unit} {number}: {fault}")
            continue
        texts.append(pair)
        groups.append(group)
        splits += split
        numbers.append(number)
    if faults and not (options.skip_bad_rows and texts):
        raise _refusal(faults, every_row=not texts)
    skipped = [f"Skipped {len(faults):,} of {len(rows):,} rows as bad. The first is {faults[0]}."] if faults else []
    if not texts:
        raise ClinsimError(f"{table.name}: every row is marked ignore, so there are no scored pairs")
    if ignored:
        skipped.append(f"{table.name}: left out {ignored:,} of {len(rows):,} rows, which are marked ignore.")
    scores_from = gold.name if gold else ", ".join(map(layout.label, layout.scores))
    if not gold and len(layout.scores) > 1:
        scores_from = f"mean of {scores_from}"
    return ParsedFile(
        name=table.name,
        format=table.format,
        columns=_describe(layout, f"score: {scores_from}" if scored else "no scores"),
        pairs=Pairs(tuple(texts), scores=tuple(values) if scored else None, groups=_groups(texts, groups, options)),
        score_place=f"{gold.name}, line" if gold else f"{table.name}, {table.unit}",
        numbers=numbers,
        warnings=(*table.warnings, *layout.warnings, *skipped),
        splits=splits,
    )


def _check_length(table: Table, length: int) -> None:
    if length > limits.ROWS:
        raise ClinsimError(f"{table.name} has more than the limit of {limits.ROWS:,} {table.unit}s; use a part of it")


def _start(table: Table, options: ReadOptions, scores: ScoreMode) -> tuple[Layout, Iterator[Row]] | None:
    ahead, rows = tee(table.rows)
    sample = list(islice((row for row in ahead if not row.blank), SAMPLE_ROWS))
    if not sample:
        return None
    if all(row.fault for row in sample):
        raise _refusal([f"{table.place(sample[0])}: {sample[0].fault}"], every_row=True)
    if usual_width(sample) > limits.COLUMNS:
        raise ClinsimError(f"{table.name} has more than the limit of {limits.COLUMNS:,} columns")
    layout = find_layout(table, sample, options, scores)
    header_at = sample[layout.header.start - 1].number if layout.header.start else 0
    return layout, (row for row in rows if row.number > header_at)


def _refusal(faults: list[str], *, every_row: bool = False) -> ClinsimError:
    shown = "\n".join(faults[:5]) + (f"\nand {len(faults) - 5:,} more bad rows" if len(faults) > 5 else "")
    if every_row:
        return ClinsimError(f"{shown}\nNo row could be read. If the wrong columns were taken, give --columns")
    return ClinsimError(f"{shown}\nCorrect the file, or leave out bad rows with --skip-bad-rows")


def _pair(row: Row, layout: Layout) -> Pair:
    if row.fault:
        raise _BadRowError(row.fault)
    if layout.width is not None and len(row.cells) > layout.width and filled(row.cells[layout.width :]):
        raise _BadRowError(
            f"has {len(row.cells)} cells where {layout.width} are expected; quote any cell with a separator in it"
        )
    return _sentence(row, layout, layout.sentences[0]), _sentence(row, layout, layout.sentences[1])


def _sentence(row: Row, layout: Layout, column: int) -> str:
    cell = row.cell(column)
    if cell is None:
        raise _BadRowError(f"{layout.label(column)} is missing or does not hold text")
    if len(cell) > limits.CELL_CHARACTERS:
        raise _BadRowError(f"{layout.label(column)} is longer than the limit of {limits.CELL_CHARACTERS:,} characters")
    if not cell.isascii() and SURROGATE.search(cell):  # JSON can spell these, and tokenizers crash on them
        raise _BadRowError(f"{layout.label(column)} holds half of a Unicode surrogate pair")
    return cell.strip()


def _group_ids(row: Row, layout: Layout, *, required: bool) -> list[str]:
    ids = [row.text(column) for column in layout.groups]
    if len(ids) > 1:  # pandas writes 7 as 7.0 in a column that has a gap, and as 7 in the other
        ids = [name.removesuffix(".0") for name in ids]
    if required and not all(ids):
        raise _BadRowError(f"the group in {layout.label(layout.groups[0])} is empty")
    return ids if required else [name for name in ids if not is_missing(name)]


def _groups(texts: list[Pair], ids: list[list[str]], options: ReadOptions) -> tuple[str, ...] | None:
    """A pair with no id goes with its copies. One with two, such as two patients, joins their groups."""
    if not any(ids) and options.group_by != NO_GROUPS:
        return None
    return tuple(linked([own or [words_key(*pair)] for pair, own in zip(texts, ids, strict=True)]))


def _has_scores(rows: list[Row], layout: Layout) -> bool:
    """Withheld scores are published as an empty column or, on the hub, as -1 throughout."""
    return any(not is_missing(cell) and to_number(cell) != -1 for cell in _score_cells(rows, layout))


def _score_cells(rows: list[Row], layout: Layout) -> Iterator[Cell]:
    return (row.cell(column) for row in rows for column in layout.scores)


def _score(cells: list[Cell], scale: Scale | None, marks: Marks) -> float:
    """The mean of the raters who gave one."""
    values = []
    for cell in map(score_text, cells):
        if is_missing(cell):
            continue
        value = to_number(cell, marks.thousands)
        if value is None:
            raise _BadRowError("the score is not a number")
        if marks.doubtful and to_number(cell, marks.thousands + marks.doubtful) != value:
            raise _BadRowError("the score's comma or point could mark thousands or decimals (--scale may settle it)")
        if scale and not scale[0] <= value <= scale[1]:
            raise _BadRowError(f"the score is off the scale {format_scale(scale)} (--scale sets another)")
        values.append(value)
    if not values:
        raise _BadRowError("the score is missing")
    # Rounding can carry a mean just past its raters, and so off the scale.
    return min(max(math.fsum(values) / len(values), min(values)), max(values))


def _describe(layout: Layout, *scores: str) -> str:
    parts = ["sentences: " + " and ".join(map(layout.label, layout.sentences)), *scores]
    if layout.groups:
        parts.append("group: " + " and ".join(map(layout.label, layout.groups)))
    if layout.split is not None:
        parts.append(f"split: {layout.label(layout.split)}")
    return "; ".join(parts if layout.header.names else [*parts, "no header"])
