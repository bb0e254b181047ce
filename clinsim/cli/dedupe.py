"""What `distill dedupe` writes: each row with its group, and the near pairs that were kept apart."""

import csv
import io
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

from clinsim.cli.scoring import until_pipe_closes
from clinsim.data.names import plain
from clinsim.display import inert, one_line
from clinsim.errors import ClinsimError
from clinsim.files import replacing
from clinsim.progress import notice, track
from clinsim.runtime import Duplicates, KeptApart, Scorer
from clinsim.runtime.duplicates import conflicts_first
from clinsim.search.rows import TextRows

_GROUP_COLUMNS = ("group", "duplicate")
_PAIR_COLUMNS = ("first_id", "second_id", "score", "reason", "first_words", "second_words", "first_text", "second_text")
_MOST_LISTED = 5

Line = Sequence[str | int | float]


def check_outputs(source: Path, out: Path | None, apart: Path | None) -> None:
    """Before any work. Only a file that this command wrote is replaced."""
    paths = [path.resolve() for path in (source, out, apart) if path]
    if len(set(paths)) < len(paths):
        raise ClinsimError("FILE, --out and --apart must be different files.")
    for flag, path, last in (("--out", out, _GROUP_COLUMNS[-1]), ("--apart", apart, _PAIR_COLUMNS[-1])):
        if path is None:
            continue
        if path.suffix.lower() != ".csv":
            raise ClinsimError(f"{flag} writes CSV, so give it a name that ends in .csv.")
        if path.exists() and not (path.is_file() and _header_ends_in(path, last)):
            raise ClinsimError(f"{flag} {path} holds something else, so it is left alone. Name a new file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(path.parent, os.W_OK):
            raise ClinsimError(f"{flag} {path} is in a folder that you cannot write to. Name another.")


def _header_ends_in(path: Path, name: str) -> bool:
    with path.open("rb") as file:
        header = file.readline(1 << 20)
    return not header or header.endswith(f'{name}"\n'.encode())


def dedupe_rows(model: Scorer, rows: TextRows, threshold: float | None, out: Path | None, apart: Path | None) -> None:
    for line in rows.notices:
        notice(line)
    found = _find(model, rows, threshold)
    if out:
        _save(out, _grouped(rows, found))
    if apart:
        _save(apart, [_PAIR_COLUMNS, *(_pair_line(rows, pair) for pair in found.kept_apart)])
    if not out:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        with until_pipe_closes():
            _write(sys.stdout, _grouped(rows, found))
    for line in (*_summary(rows, found, apart), *_cautions(model, found, threshold)):
        notice(line)


def _find(model: Scorer, rows: TextRows, threshold: float | None) -> Duplicates:
    parts: dict[str, list[int]] = {}
    for place, name in enumerate(rows.parts):
        parts.setdefault(name, []).append(place)
    if len(parts) == 1:
        return model.find_duplicates(rows.texts, threshold, progress=True)
    groups, pairs, unreadable = list[list[int]](), list[KeptApart](), 0
    for places in track(list(parts.values()), "Comparing each part's texts"):
        found = model.find_duplicates([rows.texts[place] for place in places], threshold)
        groups += ([places[at] for at in group] for group in found.groups)
        pairs += (replace(pair, first=places[pair.first], second=places[pair.second]) for pair in found.kept_apart)
        unreadable += found.unreadable
    return Duplicates(sorted(groups), conflicts_first(pairs), found.threshold, unreadable)


def _grouped(rows: TextRows, found: Duplicates) -> Iterator[Line]:
    prefix, taken = "", set(map(plain, rows.header))
    while not taken.isdisjoint(plain(prefix + name) for name in _GROUP_COLUMNS):
        prefix += "dedupe_"
    numbered = len(rows.header) == 1  # nothing else would name a row
    yield [*([rows.unit] if numbered else []), *rows.header, *(prefix + name for name in _GROUP_COLUMNS)]
    firsts = {place: group[0] for group in found.groups for place in group[1:]}
    groups: dict[int, int] = {}
    for place, cells in enumerate(rows.cells):
        group = groups.setdefault(firsts.get(place, place), len(groups) + 1)
        yield [*([rows.numbers[place]] if numbered else []), *cells, group, int(place in firsts)]


def _pair_line(rows: TextRows, pair: KeptApart) -> Line:
    first, second = rows.texts[pair.first], rows.texts[pair.second]
    words = [
        "; ".join(first[slice(*one.first)] for one in pair.conflicts),
        "; ".join(second[slice(*one.second)] for one in pair.conflicts),
    ]
    return [rows.ids[pair.first], rows.ids[pair.second], round(pair.score, 3), pair.reason, *words, first, second]


def _save(path: Path, lines: Iterable[Line]) -> None:
    """For its owner only. The byte-order mark tells Excel that this is UTF-8."""
    with replacing(path) as draft:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), 0o600)
        with os.fdopen(descriptor, "w", encoding="utf-8-sig", newline="") as file:
            _write(file, lines)


def _write(file: IO[str], lines: Iterable[Line]) -> None:
    shown = one_line if file.isatty() else inert
    # Quoting all text keeps a sentence in one cell where the locale splits at semicolons.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([shown(cell) if isinstance(cell, str) else cell for cell in line] for line in lines)
    file.flush()


def _summary(rows: TextRows, found: Duplicates, apart: Path | None) -> Iterator[str]:
    """It names rows by their place, since an id may be a patient's."""
    repeats = sum(len(group) - 1 for group in found.groups)
    yield f"Duplicates of an earlier row: {repeats:,} of {len(rows.texts):,}. Their groups: {len(found.groups):,}."
    if not found.kept_apart:
        return
    reasons = Counter(pair.reason.partition(",")[0] for pair in found.kept_apart)
    counts = ", ".join(f"{reason} {count:,}" for reason, count in reasons.most_common())
    yield f"Pairs that score {found.threshold:.2f} or more and were kept apart: {len(found.kept_apart):,} ({counts})."
    for pair in found.kept_apart[:_MOST_LISTED]:
        yield f"  {rows.unit}s {rows.numbers[pair.first]} and {rows.numbers[pair.second]}: {pair.reason}"
    yield f"All are in {apart}." if apart else "--apart FILE.csv saves them all, with the words that differ."


def _cautions(model: Scorer, found: Duplicates, threshold: float | None) -> Iterator[str]:
    if found.unreadable:
        yield f"Texts in a script that the model cannot read, which only their copies join: {found.unreadable:,}."
    if not model.verifies:
        effect = (
            "only texts with the same terms were merged"
            if threshold is None
            else "near texts were merged unless a rule parted them, and rules miss many changes"
        )
        yield f"This bundle has no verifier, so {effect}. `distill compress MODEL --verify` makes one that has."
