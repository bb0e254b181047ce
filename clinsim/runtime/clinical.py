"""What a clinical bundle adds to a model: texts are expanded before it reads them, and conflicts lower its scores."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeFloat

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
    span: tuple[float, float]  # the scores that mean "unrelated" and "the same"
    own_entries: int = 0  # lines of LISTS_FILE that came from the user's lexicon


@dataclass(frozen=True)
class TextReader:
    """The step before the model, which training and scoring share."""

    lexicon: Lexicon
    max_length: int  # the model's

    def read(self, text: str) -> tuple[str, Reading]:
        """The text as the model is to read it, and as the rules do."""
        limit = _CHARACTERS_READ_PER_TOKEN * self.max_length
        reading = Reading(text[:limit], self.lexicon)
        return reading.expanded + text[limit:], reading

    def read_inputs(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The same for each sentence, or for each pair. Pairs in a row that share a query have it read once."""
        if not inputs or isinstance(inputs[0], str):
            read = [self.read(text) for text in inputs]
            return [one[0] for one in read], [one[1] for one in read]
        texts, readings, query = [], [], None
        for first, second in inputs:
            if first is not query:
                query, (left, ours) = first, self.read(first)
            right, theirs = self.read(second)
            texts.append((left, right))
            readings.append((ours, theirs))
        return texts, readings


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

    def adjust(self, pairs: Iterable[tuple[Reading, Reading]], scores: np.ndarray) -> np.ndarray:
        return self.head.adjust(describe(pairs), scores, self.strictness) if self.strictness else scores


def with_strictness(own: ClinicalManifest | None, strictness: float, folder: Path) -> ClinicalManifest:
    """A caller's strictness in place of the bundle's."""
    if not (isinstance(strictness, Real) and 0 <= float(strictness) < math.inf):
        raise ClinsimError(f"strictness must be a number from 0, not {strictness!r}. Leave it out for the bundle's.")
    if own is None:
        raise ClinsimError(
            f"{folder} has no conflict head, so it has no strictness. Use a bundle whose name has -clinical in it."
        )
    return own.model_copy(update={"strictness": float(strictness)})
