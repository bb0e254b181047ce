"""The steps that take a trained model up the ladder, and score each rung on dev and test."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field

from clinsim.data import Pair, Pairs
from clinsim.errors import ClinsimError
from clinsim.evaluation.criteria import CRITERIA, Criterion
from clinsim.family import Settings
from clinsim.progress import track
from clinsim.runtime import Scorer, load
from clinsim.runtime.manifest import Origin
from clinsim.runtime.pipeline import Scored
from clinsim.store import Store
from distill.families import load_trained
from distill.study.steps.costs import LIBRARIES_BYTES, Needs, Pace
from distill.study.steps.step import Context, Step
from distill.study.steps.training import SCORING_COPIES, ModelStep, Train, require_varied
from export.fp32 import export_bundle
from export.guard import quantize_guarded

_EXPORT_COPIES = 6  # of the weights
NOTE_FILE = "note.txt"  # beside a bundle in the store, and no part of it
_GUARD_PAIRS = 500
_CHECKED_PAIRS = 250  # about what the checks of an export score


class Int8Settings(Settings):
    max_drop: float = Field(0.005, ge=0, le=1)  # on dev; where int8 loses more, the most sensitive layers stay in float


@dataclass(frozen=True)
class Guard:
    """What a rung that changes scores is checked against."""

    dev: Pairs
    criterion: Criterion
    max_drop: float


@dataclass(frozen=True, eq=False)
class BundleStep(ModelStep):
    """Makes a rung's bundle from the model of the rung below."""

    is_bundle = True
    verb: ClassVar[str]

    below: ModelStep

    @classmethod
    def above(cls, below: ModelStep, guard: Guard, title: str) -> "BundleStep":
        return cls(below, title=title)

    @property
    def training(self) -> Train:
        return self.below.training

    def scorer(self, context: Context) -> Callable[[Sequence[Pair]], Scored]:
        # A bundle's scores do not depend on the number of threads, so these are the one-core scores.
        return load(context.folder(self), torch.get_num_threads()).score_counted

    def cost(self, pace: Pace) -> float:
        return 1 + self.scoring_cost(_CHECKED_PAIRS, pace)

    def needs(self) -> Needs:
        return Needs(1, LIBRARIES_BYTES + _EXPORT_COPIES * self.training.weight_bytes)


@dataclass(frozen=True, eq=False)
class Export(BundleStep):
    """Its bundle names no data and no teacher, so that renaming either redoes nothing. A run's copy names them."""

    kind, verb = "export", "Export"
    version = 2

    def run(self, context: Context) -> None:
        origin = Origin(label=self.training.family, family=self.training.family)
        export_bundle(load_trained(context.folder(self.below)), origin, context.out)


@dataclass(frozen=True, eq=False)
class Quantize(BundleStep):
    kind, verb = "quantize", "Quantize"
    version = 2
    relative_cost = 0.3

    dev: Pairs
    criterion: str
    max_drop: float

    @classmethod
    def above(cls, below: ModelStep, guard: Guard, title: str) -> "Quantize":
        # Whole queries or groups, and a paired change needs fewer pairs than a Pearson does.
        units = np.unique(guard.dev.groups or np.arange(len(guard.dev)), return_inverse=True)[1]
        rows = np.flatnonzero(units % math.ceil(len(guard.dev) / _GUARD_PAIRS) == 0)
        return cls(below, guard.dev.take(rows), guard.criterion.name, guard.max_drop, title=title)

    def run(self, context: Context) -> None:
        def quality(scorer: Scorer) -> float | None:
            return CRITERIA[self.criterion].quality(self.dev, scorer.score_counted(self.dev.texts).scores)

        source, texts = context.folder(self.below), self.training.train.texts or self.dev.texts
        static = self.training.row.static_int8
        method = quantize_guarded(
            source, context.out, texts, quality, self.max_drop, static_first=static, threads=torch.get_num_threads()
        )
        (context.out / NOTE_FILE).write_text(method)

    def cost(self, pace: Pace) -> float:
        return (
            super().cost(pace) + self.scoring_cost(len(self.dev), pace) + self.below.scoring_cost(len(self.dev), pace)
        )

    def note(self, store: Store) -> str | None:
        method = (store.folder(self.key) / NOTE_FILE).read_text()
        return None if method in ("dynamic int8", "static int8") else f"{self.title}: {method}."


RUNG_STEPS: dict[str, type[BundleStep]] = {step.kind: step for step in BundleStep.__subclasses__()}


@dataclass(frozen=True, eq=False)
class Predict(Step):
    """Scores dev and test. It holds no test label: those are first read when the report is put together."""

    kind = "predict"

    model: ModelStep
    dev: Pairs
    test: tuple[Pair, ...]

    def run(self, context: Context) -> None:
        score = self.model.scorer(context)
        dev, test = (score(pairs) for pairs in track([self.dev.texts, self.test], "dev and test"))
        require_varied(self.dev, dev.scores)
        np.savez(context.out / "predictions.npz", dev=dev.scores, test=_finite(test), truncated=test.truncated)

    def cost(self, pace: Pace) -> float:
        return self.model.scoring_cost(len(self.dev) + len(self.test), pace)

    def needs(self) -> Needs:
        return Needs.of_model(self.model.training.weight_bytes, SCORING_COPIES)


@dataclass(frozen=True, eq=False)
class ScorePairs(Step):
    """Scores the probes or another test set."""

    kind = "score-pairs"

    model: ModelStep
    pairs: tuple[Pair, ...]

    def run(self, context: Context) -> None:
        np.save(context.out / "scores.npy", _finite(self.model.scorer(context)(self.pairs)))

    def cost(self, pace: Pace) -> float:
        return self.model.scoring_cost(len(self.pairs), pace)

    def needs(self) -> Needs:
        return Needs.of_model(self.model.training.weight_bytes, SCORING_COPIES)


def _finite(scored: Scored) -> np.ndarray:
    if not np.isfinite(scored.scores).all():
        raise ClinsimError("The model gives scores that are not numbers. Lower its learning_rate.")
    return scored.scores
