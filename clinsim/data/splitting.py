"""Makes the splits that a data set lacks (20% for test, then 20% of the rest for dev), and checks them for leaks."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from clinsim.data.folders import WHOLE
from clinsim.data.pairs import Pair, Pairs, sentence_key, words_key
from clinsim.errors import ClinsimError

SPLITS = ("train", "dev", "test")
_SHARE = 0.2
_SEEDS = 20

_FEWEST = {"train": 20, "dev": 5, "test": 5}


@dataclass(frozen=True)
class Assignment:
    origins: dict[str, tuple[str, Sequence[int]]]  # for each split, the part that it comes from and its rows there
    warnings: tuple[str, ...]

    def apply(self, parts: dict[str, Pairs]) -> dict[str, Pairs]:
        return {split: parts[part].take(rows) for split, (part, rows) in self.origins.items()}


def linked(keys: Sequence[Sequence[str]]) -> list[str]:
    """For each row, the least key that it reaches through rows with a key in common."""
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while (parent := parents.setdefault(key, key)) != key:
            parents[key] = key = parents[parent]  # halving the path keeps long chains quick
        return key

    for own in keys:
        roots = set(map(root, own))
        parents.update(dict.fromkeys(roots, min(roots)))
    return [root(own[0]) for own in keys]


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
    units, target = _units(pairs, rows), round(len(rows) * _SHARE)
    held: set[int] = set()
    for seed in range(_SEEDS):
        held = _draw(units, target, f"{split} {seed}")
        # A few yes-or-no labels can all agree by chance, which would leave Pearson undefined.
        if pairs.scores is None or len({pairs.scores[row] for row in held}) > 1:
            break
    if not pairs.groups and target > 1 and not target / 2 <= len(held) <= target * 2:
        raise ClinsimError(
            f"No {split} split can be drawn that shares no sentence with train, as shared sentences link "
            f"{max(map(len, units.values())):,} of the {len(rows):,} pairs. Give the splits as files, name a column to "
            "keep apart with --group-by, such as the query's, or allow shared sentences with --group-by none"
        )
    return sorted(held), [row for row in rows if row not in held]


def _units(pairs: Pairs, rows: Sequence[int]) -> dict[str, list[int]]:
    """The rows that must stay in one split: a group's or, with no groups, those that shared sentences link."""
    if pairs.groups:
        labels = [pairs.groups[row] for row in rows]
    else:
        labels = linked([list(map(words_key, pairs.texts[row])) for row in rows])
    units: dict[str, list[int]] = defaultdict(list)
    for label, row in zip(labels, rows, strict=True):
        units[label].append(row)
    return units if pairs.groups else {min(words_key(*pairs.texts[row]) for row in own): own for own in units.values()}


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


@dataclass(frozen=True)
class Overlap:
    """How much of `split` also occurs in `other`, ignoring case and punctuation."""

    split: str
    other: str
    pairs: int
    sentences: int
    groups: int


def pair_key(pair: Pair) -> str:
    """Equal for pairs that differ only in order, case, spacing and punctuation."""
    return "\t".join(sorted(map(sentence_key, pair)))


def check_trainable(name: str, splits: dict[str, Pairs]) -> None:
    if any(len(splits[split]) < fewest for split, fewest in _FEWEST.items()):
        counts = ", ".join(f"{len(pairs):,} {split}" for split, pairs in splits.items())
        needed = ", ".join(f"{fewest} {split}" for split, fewest in _FEWEST.items())
        groups = {group for pairs in splits.values() for group in pairs.groups or ()}
        hint = f", or use a finer --group-by than these {len(groups):,} groups, or none" if groups else ""
        raise ClinsimError(
            f"{name} has too few pairs: {counts}, where at least {needed} are needed. "
            f"Add pairs (40 different ones are enough){hint}"
        )
    for split, pairs in splits.items():
        if len(set(pairs.scores or ())) < 2:
            raise ClinsimError(
                f"{name}: every score in the {split} split is the same, so there is no correlation to learn or "
                "measure. Add pairs with other scores or, if the wrong column was taken, give --columns"
            )


def count_duplicates(pairs: Pairs) -> int:
    return len(pairs) - len(set(map(pair_key, pairs.texts)))


def find_overlaps(splits: dict[str, Pairs]) -> list[Overlap]:
    keys = {split: list(map(pair_key, pairs.texts)) for split, pairs in splits.items()}
    sentences = {split: set(map(sentence_key, pairs.sentences())) for split, pairs in splits.items()}
    return [
        Overlap(
            split=split,
            other=other,
            pairs=sum(map(set(keys[other]).__contains__, keys[split])),
            sentences=len(sentences[split] & sentences[other]),
            groups=len(set(splits[split].groups or ()) & set(splits[other].groups or ())),
        )
        for other, split in combinations(splits, 2)
    ]


def leakage_warnings(splits: dict[str, Pairs]) -> list[str]:
    repeats = [f"{count:,} in {split}" for split, pairs in splits.items() if (count := count_duplicates(pairs))]
    warnings = [f"Duplicate pairs, ignoring order, case and punctuation: {', '.join(repeats)}."] if repeats else []
    for overlap in find_overlaps(splits):
        counts = {"pair": overlap.pairs, "sentence": overlap.sentences, "group": overlap.groups}
        shared = [f"1 {noun}" if count == 1 else f"{count:,} {noun}s" for noun, count in counts.items() if count]
        if shared:
            warnings.append(f"The {overlap.split} split shares with {overlap.other}: {', '.join(shared)}.")
    return warnings
