"""Sentence pairs and their splits, as immutable values with a content fingerprint."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from unicodedata import normalize

Pair = tuple[str, str]
Scale = tuple[float, float]

_WORD = re.compile(r"[^\W_]+")
# A minus touches a word on one side only ("HIV-", "-2") or is in brackets, unlike a hyphen or a dash.
_SIGN = r"[+±<>≤≥↑↓]|(?<=\w)-(?![\w-])|(?<![\w-])-(?=\w)|(?<=\()-(?=\))"
_WORD_OR_SIGN = re.compile(rf"[^\W_]+(?:(?<=\d)[./]\d[^\W_]*)*|{_SIGN}")


def fingerprint(value: object) -> str:
    """A SHA-256 of JSON-like data that is the same in every process and release."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def sentence_key(sentence: str) -> str:
    """What two sentences share when they differ only in case, spacing and punctuation. A sign is no punctuation."""
    return " ".join(_WORD_OR_SIGN.findall(normalize("NFC", sentence).casefold().replace("−", "-").replace("–", "-")))


def words_key(*sentences: str) -> str:
    """The words alone, for sentences in any order. Splits are drawn by its hash, so it must never change."""
    return "\t".join(sorted(" ".join(_WORD.findall(sentence.casefold())) for sentence in sentences))


@dataclass(frozen=True)
class Pairs:
    texts: tuple[Pair, ...]
    scores: tuple[float, ...] | None = None  # on the data's own scale
    groups: tuple[str, ...] | None = None  # such as a patient id; pairs of one group are not independent

    def __len__(self) -> int:
        return len(self.texts)

    def sentences(self) -> Iterator[str]:
        return (sentence for pair in self.texts for sentence in pair)

    def take(self, rows: Iterable[int]) -> "Pairs":
        chosen = list(rows)
        return Pairs(
            tuple(self.texts[row] for row in chosen),
            None if self.scores is None else tuple(self.scores[row] for row in chosen),
            None if self.groups is None else tuple(self.groups[row] for row in chosen),
        )


@dataclass(frozen=True)
class Dataset:
    """What a study needs: three scored splits on one scale."""

    name: str  # a built-in name, or the last part of a path
    scale: Scale
    train: Pairs
    dev: Pairs
    test: Pairs
    model_labelled: bool = False
    warnings: tuple[str, ...] = ()
    clinical_sts: bool = False

    @property
    def splits(self) -> dict[str, Pairs]:
        return {"train": self.train, "dev": self.dev, "test": self.test}

    @cached_property
    def fingerprint(self) -> str:
        content = {name: [pairs.texts, pairs.scores, pairs.groups] for name, pairs in self.splits.items()}
        return fingerprint([[float(end) for end in self.scale], content])
