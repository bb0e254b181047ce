"""What a clinical bundle adds to a model: texts are expanded before it reads them, and conflicts lower its scores."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeFloat

from clinsim.clinical.expansion import Spelled
from clinsim.clinical.head import ConflictHead, describe
from clinsim.clinical.lexicon import Lexicon, compiled
from clinsim.clinical.reading import Reading
from clinsim.clinical.word_lists import users_part, with_built_in
from clinsim.errors import ClinsimError

LISTS_FILE = "word-lists.txt"
CONFLICT_HEAD_FILE = "conflict-head.json"


class ClinicalManifest(BaseModel):
    """A clinical bundle's part of its manifest."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    strictness: NonNegativeFloat
    span: tuple[float, float]  # from the lowest score that a conflict can lead to, to the top of the scale
    own_entries: int = 0  # lines of LISTS_FILE that came from the user's lexicon


@dataclass(frozen=True)
class TextReader:
    """The step before the model, which training and scoring share."""

    lexicon: Lexicon

    def spell(self, text: str) -> tuple[str, Spelled]:
        """The text as the model is to read it, and as the rules are."""
        spelled = self.lexicon.expander.spell(text)
        return spelled.expanded, spelled

    def spell_inputs(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The same for each sentence, or for each pair. Pairs in a row that share a query share its result."""
        if not inputs or isinstance(inputs[0], str):
            found = [self.spell(text) for text in inputs]
            return [one[0] for one in found], [one[1] for one in found]
        texts, spelled, query = [], [], None
        for first, second in inputs:
            if first is not query:
                query, (left, ours) = first, self.spell(first)
            right, theirs = self.spell(second)
            texts.append((left, right))
            spelled.append((ours, theirs))
        return texts, spelled

    def read(self, pairs: Iterable[tuple[Spelled, Spelled]]) -> Iterator[tuple[Reading, Reading]]:
        """One pair at a time, since readings that pile up keep the garbage collector busy."""
        query = None
        for first, second in pairs:
            if first is not query:
                query, ours = first, Reading(first, self.lexicon)
            yield ours, Reading(second, self.lexicon)


@dataclass(frozen=True)
class ClinicalLayer:
    reader: TextReader
    head: ConflictHead
    strictness: float

    @classmethod
    def load(cls, folder: Path, manifest: ClinicalManifest) -> "ClinicalLayer":
        """The built-in lists are this package's, like the rules, so that corrections reach a stored bundle."""
        head = ConflictHead.from_json((folder / CONFLICT_HEAD_FILE).read_text(encoding="utf-8"), *manifest.span)
        return cls(TextReader(compiled(with_built_in(read_own_lists(folder)))), head, manifest.strictness)

    def adjust(self, pairs: Iterable[tuple[Spelled, Spelled]], scores: np.ndarray) -> np.ndarray:
        if not self.strictness:
            return scores
        alike = scores > self.head.low  # the others have nothing to lose, and are spared the rules
        adjusted, described = scores.copy(), describe(self.reader.read(compress(pairs, alike.tolist())))
        adjusted[alike] = self.head.adjust(described, scores[alike], self.strictness)
        return adjusted


def read_own_lists(folder: Path) -> str:
    """The entries that a clinical bundle's owner added."""
    return users_part((folder / LISTS_FILE).read_text(encoding="utf-8"))


def checked_strictness(strictness: float) -> float:
    if not (isinstance(strictness, Real) and 0 <= float(strictness) < math.inf):
        raise ClinsimError(f"strictness must be a number from 0, not {strictness!r}. Leave it out for the bundle's.")
    return float(strictness)


def with_strictness(own: ClinicalManifest | None, strictness: float, folder: Path) -> ClinicalManifest:
    """A caller's strictness in place of the bundle's."""
    strictness = checked_strictness(strictness)
    if own is None:
        raise ClinsimError(
            f"{folder} has no conflict head, so it has no strictness. Use a bundle whose name has -clinical in it."
        )
    return own.model_copy(update={"strictness": strictness})
