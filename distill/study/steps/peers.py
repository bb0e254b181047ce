"""The step that has another tool make its model."""

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from baselines.checkpoints.hub import Checkpoint
from clinsim.data import Pair
from clinsim.family import Settings
from clinsim.runtime.pipeline import Scored
from clinsim.runtime.tokens import TokenFeaturizer
from clinsim.training.model import TorchModel
from clinsim.training.scores import to_unit
from distill.peers.catalog import PEERS
from distill.peers.process import PeerProcess
from distill.students.family import transformer_flops
from distill.study.steps.costs import TRAINING_PASSES, Needs, Pace
from distill.study.steps.step import UNKEYED, Context
from distill.study.steps.training import TRAINING_COPIES, Train, load_best
from export.fp32 import tokenizer_config

MODEL_FOLDER = "model"
_CALIBRATION_FILE = "line.json"
_CALIBRATION_PAIRS = 512


class PeerSettings(Settings):
    version: str  # of the tool


@dataclass(frozen=True, eq=False)
class FitPeer(Train):
    """`family` is the tool's name. It starts from a checkpoint, or from the best on dev of `exported`."""

    kind = "peer"

    exported: tuple[Train, ...] = ()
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

    def pair_flops(self, pace: Pace) -> float:
        assert isinstance(self.start, Checkpoint)
        return PEERS[self.family].relative_cost * transformer_flops(None, self.start.config) * pace.pair_tokens

    def cost(self, pace: Pace) -> float:
        passes = PEERS[self.family].epochs * TRAINING_PASSES * len(self.train)
        return 40 + passes * self.pair_flops(pace) / pace.device + self.scoring_cost(len(self.dev), pace)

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
