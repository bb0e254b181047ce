"""The steps that start a tree with a model that is not trained here: one taken in as it is, or another tool's."""

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from clinsim.data import Pair
from clinsim.runtime import load
from clinsim.runtime.pipeline import Scored
from clinsim.runtime.tokens import TokenFeaturizer
from clinsim.timing.throughput import spread_sample
from clinsim_torch.checkpoints.bundle_folder import BundleFolder
from clinsim_torch.checkpoints.hub import Checkpoint
from clinsim_torch.family import Settings
from clinsim_torch.training.loop import to_unit
from clinsim_torch.training.model import TorchModel
from distill.peers.catalog import PEERS, PeerProcess
from distill.students.family import Family, transformer_flops
from distill.study.steps.model import TRAINING_COPIES, SourceModel, load_best
from distill.study.steps.step import TRAINING_PASSES, UNKEYED, Context, CostModel, Needs
from distill.teaching.targets import TeacherTargets
from export.fp32 import tokenizer_config
from export.rescale import rescale_bundle

_MAPPED_PAIRS = 1000
_LEAST_SLOPE = 1e-3
MODEL_FOLDER = "model"
_CALIBRATION_FILE = "line.json"
_CALIBRATION_PAIRS = 512


@dataclass(frozen=True, eq=False)
class Adopt(SourceModel):
    """With labels in `train`, it puts the model's scores on their scale. It chooses nothing, so it has no dev."""

    kind = "adopt"

    def run(self, context: Context) -> None:
        self.row.fit(self.settings, self.fitting(context), TeacherTargets()).save(context.out)

    def cost(self, costs: CostModel) -> float:
        return 3 + self.scoring_cost(min(len(self.train), _MAPPED_PAIRS), costs)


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


class PeerSettings(Settings):
    version: str  # of the tool


@dataclass(frozen=True, eq=False)
class FitPeer(SourceModel):
    """`family` is the tool's name. It starts from a checkpoint, or from the best on dev of `exported`."""

    kind = "peer"
    version = 2

    exported: tuple[SourceModel, ...] = ()
    python: str = field(kw_only=True, metadata=UNKEYED)

    def run(self, context: Context) -> None:
        assert self.train.scores is not None and isinstance(self.start, Checkpoint)
        start, gold = self.start.folder, to_unit(self.train.scores, self.scale)
        if self.exported:
            start = context.work / "start"
            shutil.rmtree(start, ignore_errors=True)
            _write_for_transformers(load_best(self.exported, context), start)
        folder = context.out / MODEL_FOLDER
        folder.mkdir()
        with PeerProcess(self.python, self.family, folder, torch.get_num_threads()) as peer:
            inputs = {"pairs": self.train.texts, "scores": gold.tolist(), "seed": self.seed, "device": context.device}
            peer.call("fit", start=str(start), work=str(context.work), **inputs)
            calibration = [1.0, 0.0]
            if not self.exported:  # a cosine has no scale, and its errors would say nothing
                rows = np.random.default_rng(0).permutation(len(gold))[:_CALIBRATION_PAIRS]
                calibration = np.polyfit(peer.outputs([self.train.texts[row] for row in rows]), gold[rows], 1).tolist()
            (context.out / _CALIBRATION_FILE).write_text(json.dumps(calibration))
            self.record_dev(self._on_scale(peer.outputs(self.dev.texts), calibration), context.out)

    def pair_flops(self, costs: CostModel) -> float:
        assert isinstance(self.start, Checkpoint)
        return PEERS[self.family].relative_cost * transformer_flops(None, self.start.config) * costs.pair_tokens

    def cost(self, costs: CostModel) -> float:
        passes = PEERS[self.family].epochs * TRAINING_PASSES * len(self.train)
        return 40 + passes * self.pair_flops(costs) / costs.device + self.scoring_cost(len(self.dev), costs)

    def needs(self) -> Needs:
        return Needs.of_model(self.weight_bytes, TRAINING_COPIES, gpu=bool(PEERS[self.family].epochs))

    def scorer(self, context: Context) -> Callable[[Sequence[Pair]], Scored]:
        return partial(self._score, context)

    def _score(self, context: Context, pairs: Sequence[Pair]) -> Scored:
        folder = context.folder(self)
        with PeerProcess(self.python, self.family, folder / MODEL_FOLDER, torch.get_num_threads()) as peer:
            return Scored(self._on_scale(peer.outputs(pairs), json.loads((folder / _CALIBRATION_FILE).read_bytes())), 0)

    def _on_scale(self, outputs: np.ndarray, calibration: Sequence[float]) -> np.ndarray:
        low, high = self.scale
        return (low + (high - low) * np.clip(calibration[0] * outputs + calibration[1], 0, 1)).astype(np.float32)


def _write_for_transformers(model: TorchModel, folder: Path) -> None:
    """The encoder as a checkpoint, with the head's weights and biases beside it, in order."""
    network: Any = model.network.cpu()
    assert isinstance(model.featurizer, TokenFeaturizer)
    network.encoder.save_pretrained(folder)
    model.featurizer.save(folder)
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config(model.featurizer)))
    np.savez(folder / "head.npz", *(weight.detach().numpy() for weight in network.head.parameters()))
