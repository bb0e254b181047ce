"""Model-written triples that ask whether a model notices negation, word order, dose, side and drug."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from clinsim.data.pairs import Pair, Scale, sentence_key
from clinsim.evaluation.significance import LEVEL
from clinsim.results import ALL_KINDS, ProbeDrop, ProbeFailure, ProbeResult

_FILE = Path(__file__).parents[1] / "data" / "probes.tsv"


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


def load_probes(seen: Collection[str] = ()) -> tuple[Probe, ...]:
    """Leaves out each probe with a sentence whose key is in `seen`, since a model may have learned it."""
    probes = (Probe(*line.split("\t")) for line in _FILE.read_text(encoding="utf-8").splitlines()[1:])
    return tuple(probe for probe in probes if not any(key in seen for key in probe.keys))


def built_in_keys() -> frozenset[str]:
    """The keys of every sentence of the built-in probes, which no transfer set may hold."""
    lines = (line for file in _FILE.parent.glob("probes*.tsv") for line in file.read_text("utf-8").splitlines()[1:])
    return frozenset(sentence_key(sentence) for line in lines for sentence in line.split("\t")[-3:])


def probe_pairs(probes: Sequence[Probe]) -> tuple[Pair, ...]:
    """Three for each probe: the pair that means the same, the changed pair, and the first one swapped."""
    return tuple(
        pair
        for one in probes
        for pair in ((one.sentence, one.same), (one.sentence, one.changed), (one.same, one.sentence))
    )


def summarize_probes(probes: Sequence[Probe], scores: np.ndarray, kept: int, scale: Scale) -> list[ProbeResult]:
    """`scores` has a row of `probe_pairs` for each seed, and row `kept` is the bundle's."""
    same, changed, swapped = (scores[:, place::3].astype(np.float64) for place in range(3))
    right = _right(scores)
    results = []
    for split in ("dev", "test"):
        for kind, rows in _rows_by_kind(probes, split).items():
            worst = max(rows, key=lambda row: changed[kept, row] - same[kept, row])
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
                    swap_shift=np.abs(same - swapped)[:, rows].mean(),
                    bundle_wrong=int((~right[kept, rows]).sum()),
                    worst=failure if (kind, split) == (ALL_KINDS, "test") and not right[kept, worst] else None,
                )
            )
    return results


def probe_drops(probes: Sequence[Probe], after: np.ndarray, before: np.ndarray, against: str) -> list[ProbeDrop]:
    """The kinds that are clearly worse in `after`, by a one-sided sign test over the test probes."""
    now, earlier = _right(after).mean(axis=0), _right(before).mean(axis=0)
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


def _right(scores: np.ndarray) -> np.ndarray:
    """A tie is wrong: the model did not notice the change."""
    return scores[:, 0::3] > scores[:, 1::3]


def _rows_by_kind(probes: Sequence[Probe], split: str) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, probe in enumerate(probes):
        if probe.split == split:
            for kind in (ALL_KINDS, probe.kind):
                rows.setdefault(kind, []).append(row)
    return rows
