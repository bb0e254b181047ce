"""The steps that take a trained model up the ladder, and score each rung on dev and test."""

from dataclasses import dataclass

import numpy as np

from clinsim.data import Pair, Pairs
from clinsim.errors import ClinsimError
from clinsim.progress import track
from clinsim.runtime import load
from clinsim.runtime.manifest import Origin
from clinsim.timing.machine import usable_cores
from distill.families import load_trained
from distill.study.step import Context, Step
from distill.study.training import Train, require_varied
from export.fp32 import export_bundle
from export.int8 import quantize_bundle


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
        quantize_bundle(context.folder(self.bundle), context.out)


@dataclass(frozen=True, eq=False)
class Predict(Step):
    """Holds the test sentences but not their labels, which are first read when the report is put together."""

    kind = "predict"

    model: Train | Export | Quantize
    dev: Pairs
    test: tuple[Pair, ...]

    def run(self, context: Context) -> None:
        folder = context.folder(self.model)
        # A bundle's scores do not depend on the number of threads, so these are the one-core scores.
        score = (
            load_trained(folder).pipeline().score
            if isinstance(self.model, Train)
            else load(folder, usable_cores()).score_counted
        )
        dev, test = (score(pairs) for pairs in track([self.dev.texts, self.test], "dev and test"))
        require_varied(self.dev, dev.scores)
        if not np.isfinite(test.scores).all():
            raise ClinsimError("The model gives test scores that are not numbers. Lower its learning_rate.")
        np.savez(context.out / "predictions.npz", dev=dev.scores, test=test.scores, truncated=test.truncated)
