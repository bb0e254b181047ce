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
from clinsim.errors import ClinsimError

LISTS_FILE = "word-lists.txt"
CONFLICT_HEAD_FILE = "conflict-head.json"

_CHARACTERS_READ_PER_TOKEN = 20  # a featurizer reads no further, so a long text costs the rules no more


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
    max_length: int  # the model's

    def spell(self, text: str) -> tuple[str, Spelled]:
        """The text as the model is to read it, and as the rules are."""
        limit = _CHARACTERS_READ_PER_TOKEN * self.max_length
        spelled = self.lexicon.expander.spell(text[:limit])
        return spelled.expanded + text[limit:], spelled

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
    def load(cls, folder: Path, manifest: ClinicalManifest, max_length: int) -> "ClinicalLayer":
        lists, weights = ((folder / name).read_text(encoding="utf-8") for name in (LISTS_FILE, CONFLICT_HEAD_FILE))
        head = ConflictHead.from_json(weights, *manifest.span)
        return cls(TextReader(compiled(lists), max_length), head, manifest.strictness)

    def adjust(self, pairs: Iterable[tuple[Spelled, Spelled]], scores: np.ndarray) -> np.ndarray:
        if not self.strictness:
            return scores
        alike = scores > self.head.low  # the others have nothing to lose, and are spared the rules
        adjusted, described = scores.copy(), describe(self.reader.read(compress(pairs, alike.tolist())))
        adjusted[alike] = self.head.adjust(described, scores[alike], self.strictness)
        return adjusted


def with_strictness(own: ClinicalManifest | None, strictness: float, folder: Path) -> ClinicalManifest:
    """A caller's strictness in place of the bundle's."""
    if not (isinstance(strictness, Real) and 0 <= float(strictness) < math.inf):
        raise ClinsimError(f"strictness must be a number from 0, not {strictness!r}. Leave it out for the bundle's.")
    if own is None:
        raise ClinsimError(
            f"{folder} has no conflict head, so it has no strictness. Use a bundle whose name has -clinical in it."
        )
    return own.model_copy(update={"strictness": float(strictness)})
