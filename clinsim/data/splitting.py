"""Makes the splits that a data set lacks: 20% for test, then 20% of the rest for dev."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from clinsim.data.folders import WHOLE
from clinsim.data.pairs import Pair, Pairs, sentence_key

SPLITS = ("train", "dev", "test")
_SHARE = 0.2
_SEEDS = 20


@dataclass(frozen=True)
class Assignment:
    origins: dict[str, tuple[str, Sequence[int]]]  # for each split, the part that it comes from and its rows there
    warnings: tuple[str, ...]

    def apply(self, parts: dict[str, Pairs]) -> dict[str, Pairs]:
        return {split: parts[part].take(rows) for split, (part, rows) in self.origins.items()}


def pair_key(pair: Pair) -> str:
    """Equal for pairs that differ only in order, case, spacing and punctuation."""
    return "\t".join(sorted(map(sentence_key, pair)))


def assign_splits(parts: dict[str, Pairs]) -> Assignment:
    """`parts` must have a training part, or be one whole."""
    given = {split: split for split in ("dev", "test") if split in parts and parts[split].scores is not None}
    warnings = []
    if "test" in parts and "test" not in given and "dev" in given:
        given = {"test": "dev"}  # as is usual with GLUE, so that figures compare with published ones
        warnings.append(
            "The test split has no scores, so the given dev split serves as test and dev is taken from train."
        )
    else:
        warnings += [
            f"The {split} split has no scores, so one was taken from train instead."
            for split in ("dev", "test")
            if split in parts and split not in given
        ]
    origins: dict[str, tuple[str, Sequence[int]]] = {
        split: (part, range(len(parts[part]))) for split, part in given.items()
    }
    pool = WHOLE if WHOLE in parts else "train"
    rest: Sequence[int] = range(len(parts[pool]))
    for split in ("test", "dev"):
        if split not in origins:
            held, rest = _hold_out(parts[pool], rest, split)
            origins[split] = (pool, held)
    origins["train"] = (pool, rest)
    return Assignment({split: origins[split] for split in SPLITS}, tuple(warnings))


def _hold_out(pairs: Pairs, rows: Sequence[int], split: str) -> tuple[list[int], list[int]]:
    # Without groups, the copies of one pair stay together, so that none is both trained and tested on.
    units: dict[str, list[int]] = defaultdict(list)
    for row in rows:
        units[pairs.groups[row] if pairs.groups else pair_key(pairs.texts[row])].append(row)
    held: set[int] = set()
    for seed in range(_SEEDS):
        held = _draw(units, round(len(rows) * _SHARE), f"{split} {seed}")
        # A few yes-or-no labels can all agree by chance, which would leave Pearson undefined.
        if pairs.scores is None or len({pairs.scores[row] for row in held}) > 1:
            break
    return sorted(held), [row for row in rows if row not in held]


def _draw(units: dict[str, list[int]], target: int, seed: str) -> set[int]:
    """Ordered by hash, which unlike a random generator is the same in every release and for any order of rows."""
    held: set[int] = set()
    order = sorted(units, key=lambda key: hashlib.sha256(f"{seed} {key}".encode(errors="replace")).digest())
    for key in order:
        if len(units[key]) < 2 * (target - len(held)):  # it brings the count nearer the target
            held.update(units[key])
    if not held and len(units) > 1:
        smallest = min(order, key=lambda key: len(units[key]))
        held.update(units[smallest])
    return held
