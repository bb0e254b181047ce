"""The steps that make a bundle: in float, in int8, and with a token budget."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from clinsim.data import Pairs
from clinsim.evaluation.criteria import CRITERIA
from clinsim.runtime import Scorer
from clinsim.runtime.manifest import Origin
from distill.families import load_trained
from distill.study.steps.model import DerivedModel
from distill.study.steps.step import LIBRARIES_BYTES, Context, CostModel, Needs
from distill.study.store import Store
from export.fp32 import export_bundle
from export.guard import quantize_guarded
from export.passages import selecting_bundle

_EXPORT_COPIES = 6  # of the weights
NOTE_FILE = "note.txt"  # beside a bundle in the store, and no part of it
GUARD_PAIRS = 500
_CHECKED_PAIRS = 250  # about what the checks of an export score
_QUERY_TOKENS = 20


@dataclass(frozen=True, eq=False)
class BundleStep(DerivedModel):
    is_bundle = True

    def cost(self, costs: CostModel) -> float:
        return 1 + self.scoring_cost(_CHECKED_PAIRS, costs)

    def needs(self) -> Needs:
        return Needs(1, LIBRARIES_BYTES + _EXPORT_COPIES * self.training.weight_bytes)


@dataclass(frozen=True, eq=False)
class Export(BundleStep):
    """Its bundle names no data and no teacher, so that renaming either redoes nothing. A run's copy names them."""

    kind = "export"
    version = 4

    def run(self, context: Context) -> None:
        origin = Origin(label=self.training.family, family=self.training.family)
        if note := export_bundle(load_trained(context.folder(self.below)), origin, context.out):
            (context.out / NOTE_FILE).write_text(note)

    def note(self, store: Store) -> str | None:
        path = store.folder(self.key) / NOTE_FILE
        return f"{self.title}: {path.read_text()}" if path.exists() else None


@dataclass(frozen=True, eq=False)
class Quantize(BundleStep):
    kind = "quantize"
    version = 3
    relative_cost = 0.3

    dev: Pairs
    criterion: str
    max_drop: float
    calibration: Pairs | None = None  # the text that its model was pruned on, which static scales then suit too

    @property
    def _static_first(self) -> bool:
        return self.calibration is not None or self.training.row.static_int8

    def run(self, context: Context) -> None:
        def quality(scorer: Scorer) -> float | None:
            return CRITERIA[self.criterion].quality(self.dev, scorer.score_counted(self.dev.texts).scores)

        source, static = context.folder(self.below), self._static_first
        texts = (self.calibration or self.training.train or self.dev).texts
        method = quantize_guarded(
            source, context.out, texts, quality, self.max_drop, static_first=static, threads=torch.get_num_threads()
        )
        (context.out / NOTE_FILE).write_text(method)

    def cost(self, costs: CostModel) -> float:
        return (
            super().cost(costs)
            + self.scoring_cost(len(self.dev), costs)
            + self.below.scoring_cost(len(self.dev), costs)
        )

    def note(self, store: Store) -> str | None:
        method = (store.folder(self.key) / NOTE_FILE).read_text()
        usual = "static int8" if self._static_first else "dynamic int8"
        return None if method == usual else f"{self.title}: {method}."


@dataclass(frozen=True, eq=False)
class SelectPassages(BundleStep):
    kind = "select-passages"

    max_tokens: int

    def run(self, context: Context) -> None:
        selecting_bundle(context.folder(self.below), context.out, self.max_tokens)

    def pair_seconds(self, costs: CostModel) -> float:
        tokens = min(costs.pair_tokens, self.max_tokens + _QUERY_TOKENS)
        return self.below.pair_seconds(replace(costs, pair_tokens=tokens))

    def cost(self, costs: CostModel) -> float:
        return 1


def guard_pairs(dev: Pairs, most: int = GUARD_PAIRS) -> Pairs:
    """What int8 is checked on: whole queries or groups. A paired change needs fewer pairs than a Pearson does."""
    units = np.unique(dev.groups or np.arange(len(dev)), return_inverse=True)[1]
    return dev.take(np.flatnonzero(units % math.ceil(len(dev) / most) == 0))
