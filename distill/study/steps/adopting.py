"""The steps that take in a model which is trained already."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from baselines.checkpoints.bundle_folder import BundleFolder
from clinsim.data import Pair
from clinsim.runtime import load
from clinsim.runtime.pipeline import Scored
from clinsim.timing.throughput import spread_sample
from distill.students.family import Family, transformer_flops
from distill.study.steps.costs import Needs, Pace
from distill.study.steps.step import Context
from distill.study.steps.training import SCORING_COPIES, Train
from export.rescale import rescale_bundle

_MAPPED_PAIRS = 1000
_LEAST_SLOPE = 1e-3


@dataclass(frozen=True, eq=False)
class Adopt(Train):
    """With labels in `train`, it puts the model's scores on their scale. It chooses nothing, so it has no dev."""

    kind = "adopt"

    def run(self, context: Context) -> None:
        self.fit(context).save(context.out)

    def cost(self, pace: Pace) -> float:
        return 3 + self.scoring_cost(min(len(self.train), _MAPPED_PAIRS), pace)

    def needs(self) -> Needs:
        return Needs.of_model(self.weight_bytes, SCORING_COPIES)


@dataclass(frozen=True, eq=False)
class AdoptBundle(Adopt):
    kind = "adopt-bundle"
    is_bundle = True

    @property
    def row(self) -> Family:
        return Family(self.family, lambda *_: NotImplemented, (), transformer_flops, two_towers=False)

    def run(self, context: Context) -> None:
        assert isinstance(self.start, BundleFolder)
        if not self.train.scores:
            for name in self.start.files:
                shutil.copyfile(self.start.folder / name, context.out / name)
            return
        gold = dict(zip(self.train.texts, self.train.scores, strict=True))
        pairs = spread_sample(self.train.texts, _MAPPED_PAIRS)
        own, targets = load(self.start.folder).score_counted(pairs).scores, np.array([gold[pair] for pair in pairs])
        slope = max(np.cov(own, targets, bias=True)[0, 1] / max(own.var(), 1e-12), _LEAST_SLOPE)
        rescale_bundle(self.start.folder, context.out, slope, targets.mean() - slope * own.mean(), self.scale)

    def scorer(self, context: Context) -> Callable[[Sequence[Pair]], Scored]:
        return load(context.folder(self), torch.get_num_threads()).score_counted
