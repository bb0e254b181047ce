"""The steps that take a trained model up the ladder, and score each rung on dev and test."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from clinsim.data import Pair, Pairs
from clinsim.errors import ClinsimError
from clinsim.progress import track
from clinsim.runtime import load
from clinsim.runtime.manifest import Origin
from clinsim.runtime.pipeline import Scored
from clinsim.training.model import TorchModel
from distill.families import FAMILIES, load_trained
from distill.study.steps.peers import FitPeer
from distill.study.steps.step import Context, Step
from distill.study.steps.training import Train, require_varied
from export.fp32 import export_bundle
from export.int8 import calibrate, quantize_bundle


@dataclass(frozen=True, eq=False)
class Export(Step):
    kind = "export"

    trained: Train
    origin: Origin

    def run(self, context: Context) -> None:
        export_bundle(load_trained(context.folder(self.trained)), self.origin, context.out)


@dataclass(frozen=True, eq=False)
class Quantize(Step):
    kind = "quantize"

    bundle: Export

    def run(self, context: Context) -> None:
        trained = self.bundle.trained
        quantize_family(trained.family, trained.train, context.folder(self.bundle), context.out)


def quantize_family(family: str, train: Pairs, source: Path, folder: Path) -> None:
    quantize_bundle(source, folder, calibrate(source, train.texts) if FAMILIES[family].static_int8 else None)


@dataclass(frozen=True, eq=False)
class Predict(Step):
    """Holds the test sentences but not their labels, which are first read when the report is put together."""

    kind = "predict"

    model: Train | Export | Quantize
    dev: Pairs
    test: tuple[Pair, ...]

    def run(self, context: Context) -> None:
        score = _scorer(self.model, context)
        dev, test = (score(pairs) for pairs in track([self.dev.texts, self.test], "dev and test"))
        require_varied(self.dev, dev.scores)
        np.savez(context.out / "predictions.npz", dev=dev.scores, test=_finite(test), truncated=test.truncated)


@dataclass(frozen=True, eq=False)
class ScorePairs(Step):
    """Scores the probes or another test set."""

    kind = "score-pairs"

    model: Train | Export | Quantize
    pairs: tuple[Pair, ...]

    def run(self, context: Context) -> None:
        np.save(context.out / "scores.npy", _finite(_scorer(self.model, context)(self.pairs)))


def trained_behind(step: Step) -> Train | None:
    """The model that a step of the ladder works on."""
    if isinstance(step, Export | Quantize | Predict | ScorePairs):
        return trained_behind(step.inputs[0])
    return step if isinstance(step, Train) else None


def _scorer(model: Train | Export | Quantize, context: Context) -> Callable[[Sequence[Pair]], Scored]:
    if isinstance(model, FitPeer):
        return partial(model.score, context)
    if isinstance(model, Train):
        trained = load_trained(context.folder(model))
        if isinstance(trained, TorchModel):
            trained.network.to(context.device)
        return trained.pipeline().score
    # A bundle's scores do not depend on the number of threads, so these are the one-core scores.
    return load(context.folder(model), torch.get_num_threads()).score_counted


def _finite(scored: Scored) -> np.ndarray:
    if not np.isfinite(scored.scores).all():
        raise ClinsimError("The model gives scores that are not numbers. Lower its learning_rate.")
    return scored.scores
