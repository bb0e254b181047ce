"""Triples that ask whether a model notices a changed negation, word order, dose, side, drug or context.

Two model-written sets are built in: plain sentences, and harder ones worded as notes are. Users may add their own.
"""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clinsim.data.pairs import Pair, Scale, sentence_key
from clinsim.errors import ClinsimError
from clinsim.results import ALL_KINDS, NOTES, PLAIN, ProbeDrop, ProbeFailure, ProbeResult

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


def load_probes(seen: Collection[str] = (), name: str = PLAIN) -> tuple[Probe, ...]:
    """A built-in set, less each probe with a sentence whose key is in `seen`, since a model may have learned it."""
    if name == NOTES:
        halves = (read_probes(_FOLDER / f"probes-notes-{split}.tsv", split) for split in ("dev", "test"))
        return unseen([probe for half in halves for probe in half], seen)
    lines = (_FOLDER / "probes.tsv").read_text(encoding="utf-8").splitlines()[1:]
    return unseen([Probe(*line.split("\t")) for line in lines], seen)


def named_probes(sources: Iterable[str | os.PathLike[str]]) -> dict[str, tuple[Probe, ...]]:
    """Each of a user's files by its name, which is never that of another set."""
    sets: dict[str, tuple[Probe, ...]] = {}
    for source in sources:
        name = Path(source).name
        while name in (*sets, PLAIN, NOTES):
            name += "'"
        sets[name] = read_probes(source)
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


def read_probes(path: str | os.PathLike[str], split: str = "test") -> tuple[Probe, ...]:
    """Reads a tab-separated file with no quoting. A user's probes are all test probes, so they choose nothing."""
    try:
        header, *lines = Path(path).read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise ClinsimError(f"Cannot read the probes {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise ClinsimError(f"The probes {path} are not UTF-8 text. Save the file as UTF-8.") from None
    names = [name.strip().lower() for name in header.split("\t")]
    if any(names.count(column) != 1 for column in _COLUMNS):
        raise ClinsimError(f"The probes {path} need a first line that names, between tabs: {', '.join(_COLUMNS)}.")
    probes = []
    for number, line in enumerate(lines, 2):
        if not line.strip():
            continue
        cells = [cell.strip() for cell in line.split("\t")]
        if len(cells) != len(names):
            raise ClinsimError(
                f"Line {number} of {path} has {len(cells)} fields, and its header {len(names)}. Set them apart by tabs."
            )
        kind, *sentences = (cells[names.index(column)] for column in _COLUMNS)
        if not (kind and all(sentences)):
            raise ClinsimError(f"Line {number} of {path} has an empty field. Fill it, or remove the line.")
        if kind == ALL_KINDS:
            raise ClinsimError(f"Line {number} of {path} has the kind '{ALL_KINDS}', which names the total. Rename it.")
        probes.append(Probe(kind, split, *sentences))
    if not probes:
        raise ClinsimError(f"{path} has no probes. Add a line for each under the header.")
    return tuple(probes)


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
        for kind, rows in _rows_by_kind(probes, split).items():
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


def probe_drops(probes: Sequence[Probe], after: np.ndarray, before: np.ndarray, against: str) -> list[ProbeDrop]:
    """The kinds that are clearly worse in `after`, by a one-sided sign test over the test probes."""
    # Here, since `distill evaluate --probes` runs in the light install, which has no SciPy.
    from scipy.stats import binomtest

    from clinsim.evaluation.significance import LEVEL

    now, earlier = (ranked_rightly(probes, scores).mean(axis=0) for scores in (after, before))
    drops = []
    for kind, rows in _rows_by_kind(probes, "test").items():
        lost, won = int((now[rows] < earlier[rows]).sum()), int((now[rows] > earlier[rows]).sum())
        if kind != ALL_KINDS and lost and now[rows].mean() < earlier[rows].mean():
            p = binomtest(lost, lost + won, alternative="greater").pvalue
            if p < LEVEL:
                drops.append(
                    ProbeDrop(against=against, kind=kind, before=earlier[rows].mean(), after=now[rows].mean(), p=p)
                )
    return drops


def _rows_by_kind(probes: Sequence[Probe], split: str) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, probe in enumerate(probes):
        if probe.split == split:
            for kind in (ALL_KINDS, probe.kind):
                rows.setdefault(kind, []).append(row)
    return rows
