"""What makes splits unfit to train on, and what makes their figures look better than they are."""

from dataclasses import dataclass
from itertools import combinations

from clinsim.data.pairs import Pairs, sentence_key
from clinsim.data.splitting import pair_key
from clinsim.errors import ClinsimError

_FEWEST = {"train": 20, "dev": 5, "test": 5}


@dataclass(frozen=True)
class Overlap:
    """How much of `split` also occurs in `other`, ignoring case and punctuation."""

    split: str
    other: str
    pairs: int
    sentences: int
    groups: int


def check_trainable(name: str, splits: dict[str, Pairs]) -> None:
    if any(len(splits[split]) < fewest for split, fewest in _FEWEST.items()):
        counts = ", ".join(f"{len(pairs):,} {split}" for split, pairs in splits.items())
        needed = ", ".join(f"{fewest} {split}" for split, fewest in _FEWEST.items())
        groups = {group for pairs in splits.values() for group in pairs.groups or ()}
        hint = f", or use a finer --group-by than these {len(groups):,} groups" if groups else ""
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
            split,
            other,
            sum(map(set(keys[other]).__contains__, keys[split])),
            len(sentences[split] & sentences[other]),
            len(set(splits[split].groups or ()) & set(splits[other].groups or ())),
        )
        for other, split in combinations(splits, 2)
    ]


def leakage_warnings(splits: dict[str, Pairs]) -> list[str]:
    repeats = [f"{count:,} in {split}" for split, pairs in splits.items() if (count := count_duplicates(pairs))]
    warnings = [f"Duplicate pairs, ignoring order, case and punctuation: {', '.join(repeats)}."] if repeats else []
    for overlap in find_overlaps(splits):
        counts = {"pair": overlap.pairs, "sentence": overlap.sentences, "group": overlap.groups}
        shared = [f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items() if count]
        if shared:
            warnings.append(f"The {overlap.split} split shares with {overlap.other}: {', '.join(shared)}.")
    return warnings
