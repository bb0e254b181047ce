"""Triples that ask whether a model notices a changed negation, word order, dose, side, drug or context.

Two model-written sets are built in: plain sentences, and harder ones worded as notes are. Users may add their own.
"""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from clinsim.data.formats import open_table
from clinsim.data.header import SEARCHED_ROWS
from clinsim.data.names import plain
from clinsim.data.pairs import Pair, Scale, sentence_key
from clinsim.data.table import Cell, TableKind, filled
from clinsim.errors import ClinsimError
from clinsim.records import Record

ALL_KINDS = "all"
PLAIN, NOTES = "plain", "notes"  # the built-in sets of probes


_FOLDER = Path(__file__).parents[1] / "data"
_COLUMNS = ("kind", "sentence", "same", "changed")


@dataclass(frozen=True)
class Probe:
    kind: str
    split: str  # "dev" or "test"
    sentence: str
    same: str  # keeps the meaning
    changed: str

    @property
    def keys(self) -> set[str]:
        return set(map(sentence_key, (self.sentence, self.same, self.changed)))


class ProbeFailure(Record):
    sentences: tuple[str, str, str]  # built in, never the user's: the sentence, the same meaning, the changed one
    same: float
    changed: float


class ProbeResult(Record):
    """Means over the seeds, for one kind of probe or ALL_KINDS."""

    kind: str
    split: str
    count: int
    right: float  # the share where the same meaning outscores the changed one
    same_gap: float  # how far below the top of the scale the same meaning is scored
    swap_shift: float | None  # how far that score moves when the two sentences swap places
    bundle_wrong: int  # of `bundle_seed` alone, as is `worst`
    worst: ProbeFailure | None = None


def load_probes(seen: Collection[str] = (), name: str = PLAIN) -> tuple[Probe, ...]:
    """A built-in set, less each probe with a sentence whose key is in `seen`, since a model may have learned it."""
    if name == NOTES:
        halves = (read_probes(_FOLDER / f"probes-notes-{split}.tsv", split) for split in ("dev", "test"))
        return unseen([probe for half in halves for probe in half], seen)
    lines = (_FOLDER / "probes.tsv").read_text(encoding="utf-8").splitlines()[1:]
    return unseen([Probe(*line.split("\t")) for line in lines], seen)


def named_probes(
    sources: Iterable[str | os.PathLike[str]], encoding: str | None = None
) -> dict[str, tuple[Probe, ...]]:
    """Each of a user's files by its name, which is never that of another set."""
    sets: dict[str, tuple[Probe, ...]] = {}
    for source in sources:
        name = Path(source).name
        while name in (*sets, PLAIN, NOTES):
            name += "'"
        sets[name] = read_probes(source, encoding=encoding)
    return sets


def thinned(probes: Sequence[Probe], most: int | None) -> tuple[Probe, ...]:
    """At most so many of each kind in each half, evenly spaced."""
    groups: dict[tuple[str, str], list[Probe]] = {}
    for probe in probes:
        groups.setdefault((probe.kind, probe.split), []).append(probe)
    kept = {group[n * len(group) // most] for group in groups.values() for n in range(most)} if most else set(probes)
    return tuple(probe for probe in probes if probe in kept)


def unseen(probes: Sequence[Probe], seen: Collection[str]) -> tuple[Probe, ...]:
    return tuple(probe for probe in probes if not (seen and any(key in seen for key in probe.keys)))


def read_probes(path: str | os.PathLike[str], split: str = "test", encoding: str | None = None) -> tuple[Probe, ...]:
    """Reads a table in any format. A user's probes are all test probes, so they choose nothing."""
    table = open_table(Path(path), encoding, TableKind(is_header=_is_header))
    rows = (row for row in table.rows if not row.blank)
    header = table.keys or next((row.cells for row in islice(rows, SEARCHED_ROWS) if _is_header(row.cells)), ())
    if not _is_header(header):
        raise ClinsimError(f"The probes {path} need a header that names, once each: {', '.join(_COLUMNS)}.")
    columns = [list(map(plain, header)).index(column) for column in _COLUMNS]
    probes = []
    for row in rows:
        place = f"{table.name}, {table.unit} {row.number}"
        if row.fault or len(row.cells) <= max(columns) or filled(row.cells[len(header) :]):
            cause = row.fault or f"has {len(row.cells)} cells, and its header {len(header)}"
            raise ClinsimError(f"{place}: {cause}. Correct it.")
        kind, *sentences = ((row.cells[column] or "").strip() for column in columns)
        if not (kind and all(sentences)):
            raise ClinsimError(f"{place}: has an empty cell. Fill it, or remove the row.")
        if kind == ALL_KINDS:
            raise ClinsimError(f"{place}: has the kind '{ALL_KINDS}', which names the total. Rename it.")
        probes.append(Probe(kind, split, *sentences))
    if not probes:
        raise ClinsimError(f"{path} has no probes. Add a line for each under the header.")
    return tuple(probes)


def _is_header(cells: Sequence[Cell]) -> bool:
    names = list(map(plain, cells))
    return all(names.count(column) == 1 for column in _COLUMNS)


def built_in_keys() -> frozenset[str]:
    """The keys of every sentence of the built-in probes, which no transfer set may hold."""
    lines = (line for file in _FOLDER.glob("probes*.tsv") for line in file.read_text("utf-8").splitlines()[1:])
    return frozenset(sentence_key(sentence) for line in lines for sentence in line.split("\t")[-3:])


def probe_pairs(probes: Sequence[Probe], swapped: bool = True) -> tuple[Pair, ...]:
    """For each probe: the pair that means the same, the changed pair, and with `swapped` the first one reversed."""
    return tuple(
        pair
        for one in probes
        for pair in ((one.sentence, one.same), (one.sentence, one.changed), (one.same, one.sentence))[: 2 + swapped]
    )


def ranked_rightly(probes: Sequence[Probe], scores: np.ndarray) -> np.ndarray:
    """[seeds, probes], from a row of `probe_pairs` for each seed. A tie is wrong: the change went unnoticed."""
    by_probe = scores.reshape(len(scores), len(probes), -1)
    return by_probe[..., 0] > by_probe[..., 1]


def summarize_probes(
    probes: Sequence[Probe], scores: np.ndarray, kept: int, scale: Scale, *, quote: bool = True
) -> list[ProbeResult]:
    """`scores` has a row of `probe_pairs` for each seed, and row `kept` is the bundle's.

    With `quote`, the result for all test probes holds the sentences of the worst failure.
    """
    same, changed, *swapped = scores.astype(np.float64).reshape(len(scores), len(probes), -1).transpose(2, 0, 1)
    right = ranked_rightly(probes, scores)
    results = []
    for split in ("dev", "test"):
        for kind, rows in rows_by_kind(probes, split).items():
            worst = max(rows, key=lambda row: changed[kept, row] - same[kept, row])
            quoted = quote and (kind, split) == (ALL_KINDS, "test")
            failure = ProbeFailure(
                sentences=(probes[worst].sentence, probes[worst].same, probes[worst].changed),
                same=same[kept, worst],
                changed=changed[kept, worst],
            )
            results.append(
                ProbeResult(
                    kind=kind,
                    split=split,
                    count=len(rows),
                    right=right[:, rows].mean(),
                    same_gap=scale[1] - same[:, rows].mean(),
                    swap_shift=np.abs(same - swapped[0])[:, rows].mean() if swapped else None,
                    bundle_wrong=int((~right[kept, rows]).sum()),
                    worst=failure if quoted and not right[kept, worst] else None,
                )
            )
    return results


def rows_by_kind(probes: Sequence[Probe], split: str) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, probe in enumerate(probes):
        if probe.split == split:
            for kind in (ALL_KINDS, probe.kind):
                rows.setdefault(kind, []).append(row)
    return rows
