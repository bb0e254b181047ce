"""The one training loop, and its use on gold labels. The loss is passed in, so a teacher is only other targets.

It saves after each epoch, so that a killed run loses at most one.
"""

import json
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from clinsim.data.pairs import Pair, Scale
from clinsim.errors import ClinsimError
from clinsim.evaluation.criteria import CRITERIA
from clinsim.files import replacing
from clinsim.progress import notice, track
from clinsim.runtime.featurizer import Encoded
from clinsim_torch.family import Fitting, Schedule
from clinsim_torch.training.device import mixed_precision
from clinsim_torch.training.lengths import micro_batches
from clinsim_torch.training.model import TorchModel, Towers, portable

_BATCHES_SORTED_TOGETHER = 40
_STEPS_BETWEEN_CHECKS = 32  # reading a loss waits for the GPU
_EXTRA_EPOCH_RATE = 0.5

_LEAST_GAIN = 0.0005  # or rounding could keep a patient phase going

_CALIBRATION_PAIRS = 512
_STEEPEST_SLOPE = 4.0


@dataclass(frozen=True)
class Phase:
    name: str
    schedule: Schedule
    lengths: Sequence[int]  # of each training row
    loss: Callable[[list[int]], Tensor]  # the mean over some rows
    scaffold: nn.Module | None = None  # trained alongside and then dropped, such as a projection to the teacher's width
    choose_on_dev: bool = True  # else the last epoch is kept


def train(model: TorchModel, phase: Phase, fitting: Fitting) -> None:
    """Leaves the best epoch's weights in the model. A killed run goes on from its last whole epoch, to the same end."""
    modules = nn.ModuleDict({"network": model.network, "scaffold": phase.scaffold or nn.Identity()}).to(fitting.device)
    optimizer = _optimizer(model, modules, phase.schedule)
    state = PhaseState(fitting.work / f"{phase.name}.safetensors", modules, optimizer)
    epochs = phase.schedule.epochs_for(len(phase.lengths))
    patience = (phase.choose_on_dev and phase.schedule.patience) or 0
    if 0 < state.epoch < max(epochs, state.gained + patience):
        notice(f"  {phase.name}: resuming after epoch {state.epoch}")
    while (epoch := state.epoch) < max(epochs, state.gained + patience):
        _run_epoch(modules, optimizer, phase, fitting, epoch, epochs)
        quality = _dev_quality(model, fitting) if phase.choose_on_dev else float(epoch)
        state.finish_epoch(quality, last=epoch + 1 == epochs and not patience)
    modules.load_state_dict(state.best)
    modules.eval()


def _run_epoch(
    modules: nn.ModuleDict, optimizer: torch.optim.Optimizer, phase: Phase, fitting: Fitting, epoch: int, epochs: int
) -> None:
    # Seeded for each epoch, so that resuming needs no saved generator.
    generator = np.random.default_rng([fitting.seed, epoch, *phase.name.encode()])
    torch.manual_seed(int(generator.integers(2**62)))
    batches = _length_batches(phase.lengths, phase.schedule.batch_size, generator)
    modules.train()
    total = torch.zeros((), device=fitting.device)
    planned = f" of {epochs}" if epoch < epochs else ", while dev improves"
    for step, rows in enumerate(track(batches, f"{phase.name}, epoch {epoch + 1}{planned}")):
        share = _rate_share(epoch + (step + 0.5) / len(batches), epochs, phase.schedule.warmup)
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * share
        for part in micro_batches(rows, phase.lengths, phase.schedule.batch_size):
            with mixed_precision(modules["network"]):
                loss = phase.loss(part) * (len(part) / len(rows))
            total += loss.detach()
            loss.backward()
        if (step % _STEPS_BETWEEN_CHECKS == 0 or step + 1 == len(batches)) and not torch.isfinite(total):
            raise ClinsimError(f"Training diverged in epoch {epoch + 1} of {phase.name}. Lower its learning_rate.")
        nn.utils.clip_grad_norm_(modules.parameters(), 1.0, foreach=fitting.device != "mps")  # MPS lacks it
        optimizer.step()
        optimizer.zero_grad()


def _length_batches(lengths: Sequence[int], size: int, generator: np.random.Generator) -> list[list[int]]:
    """Rows of like length share a batch, which about halves the work spent on padding."""
    shuffled = generator.permutation(len(lengths)).tolist()
    batches = []
    for start in range(0, len(shuffled), size * _BATCHES_SORTED_TOGETHER):
        pool = sorted(shuffled[start : start + size * _BATCHES_SORTED_TOGETHER], key=lengths.__getitem__)
        batches += [pool[at : at + size] for at in range(0, len(pool), size)]
    return [batches[place] for place in generator.permutation(len(batches))]


def _rate_share(done: float, epochs: int, warmup: float | None) -> float:
    """The share of the peak rate after `done` epochs. An epoch beyond the plan is a short decay of its own."""
    if warmup is None:
        return 1.0
    if done > epochs:
        return _EXTRA_EPOCH_RATE * (1 - done % 1)
    progress = done / epochs
    return progress / warmup if progress < warmup else (1 - progress) / (1 - warmup)


def _optimizer(model: TorchModel, modules: nn.ModuleDict, schedule: Schedule) -> torch.optim.Optimizer:
    new = {*model.network.new_layers(), *modules["scaffold"].parameters()}
    trainable = [parameter for parameter in modules.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in trainable if p not in new], "peak": schedule.learning_rate},
        {"params": [p for p in trainable if p in new], "peak": schedule.new_layer_rate or schedule.learning_rate},
    ]
    if schedule.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9)
    return torch.optim.AdamW(groups, weight_decay=0.01 if schedule.optimizer == "adamw" else 0.0, fused=True)


def _dev_quality(model: TorchModel, fitting: Fitting) -> float:
    with mixed_precision(model.network):
        scores = model.pipeline().score(fitting.dev.texts).scores
    value = CRITERIA[fitting.criterion].quality(fitting.dev, scores)
    return -math.inf if value is None else value


class PhaseState:
    """Weights, optimizer moments and the best epoch so far, in one file that is replaced whole and holds no pickle."""

    def __init__(self, path: Path, modules: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self._path, self._modules, self._optimizer = path, modules, optimizer
        self.epoch, self.quality = 0, -math.inf
        self.gained = 0  # the epochs done when dev last improved by enough to count
        self.best: dict[str, Tensor] = {}
        try:
            with safe_open(path, "pt") as file:
                epoch, quality, total = json.loads(file.metadata()["progress"])
                gained = int(file.metadata().get("gained", epoch))
            tensors = load_file(path)
        except (OSError, SafetensorError, ValueError):
            return  # none yet, or damaged: the phase starts over
        if _digest(tensors) == total:
            self.epoch, self.quality, self.gained = epoch, quality, gained
            self._restore(tensors)

    def finish_epoch(self, quality: float, last: bool) -> None:
        self.epoch += 1
        weights = portable(self._modules.state_dict())
        improved = quality > self.quality or not self.best
        if quality > self.quality + _LEAST_GAIN:
            self.gained = self.epoch
        if improved:
            self.quality, self.best = quality, {name: tensor.clone() for name, tensor in weights.items()}
        parts = {"best": self.best}
        if not last:
            moments = self._optimizer.state_dict()["state"]
            parts["optimizer"] = portable(
                {f"{n}.{name}": v for n, slots in moments.items() for name, v in slots.items()}
            )
            parts["current"] = {} if improved else weights
        tensors = {f"{part}/{name}": tensor for part, named in parts.items() for name, tensor in named.items()}
        with replacing(self._path) as draft:
            progress = json.dumps([self.epoch, self.quality, _digest(tensors)])
            save_file(tensors, draft, {"progress": progress, "gained": str(self.gained)})

    def _restore(self, tensors: dict[str, Tensor]) -> None:
        parts: dict[str, dict[str, Tensor]] = {"best": {}, "current": {}, "optimizer": {}}
        for path, tensor in tensors.items():
            part, _, name = path.partition("/")
            parts[part][name] = tensor.clone()  # off the mapped file, which the next epoch replaces
        self.best = parts["best"]
        self._modules.load_state_dict(parts["current"] or self.best)
        moments: dict[int, dict[str, Tensor]] = {}
        for path, tensor in parts["optimizer"].items():
            number, _, name = path.partition(".")
            moments.setdefault(int(number), {})[name] = tensor
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})


def _digest(tensors: dict[str, Tensor]) -> int:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].reshape(-1).numpy().data, total)
    return total


def to_unit(scores: Sequence[float] | np.ndarray, scale: Scale) -> np.ndarray:
    return ((np.asarray(scores) - scale[0]) / (scale[1] - scale[0])).astype(np.float32)


class EncodedPairs:
    """Pairs featurized once, and the forward pass over any of them."""

    def __init__(self, model: TorchModel, pairs: Sequence[Pair]) -> None:
        self._model = model
        self._sides: list[list[Encoded]]
        if isinstance(model.network, Towers):
            self._sides = [model.featurizer.encode([pair[side] for pair in pairs]) for side in (0, 1)]
        else:
            self._sides = [model.featurizer.encode(pairs)]
        self.lengths = [max(row.length for row in rows) for rows in zip(*self._sides, strict=True)]

    def forward(self, rows: list[int]) -> tuple[Tensor, Tensor | None]:
        """Unit scores [rows]; and for two towers the vectors [2 * rows, width], first sentences before second ones."""
        network = self._model.network
        feeds = self._model.tensors([side[row] for side in self._sides for row in rows])
        if not isinstance(network, Towers):
            return network(**feeds).float()[:, 0], None
        encoded = [part.float() for part in network.encode(**feeds)]
        with torch.autocast(self._model.device.type, enabled=False):  # a score needs more digits than bfloat16 has
            return network.compare(*zip(*(part.chunk(2) for part in encoded), strict=True)), encoded[0]


def calibrate(model: TorchModel, pairs: Sequence[Pair], targets: np.ndarray) -> None:
    """Fits a two-tower model's calibration to unit targets, or training would bend the vectors to fix an offset."""
    if not isinstance(model.network, Towers):
        return
    rows = np.random.default_rng(0).permutation(len(pairs))[:_CALIBRATION_PAIRS]
    vectors, _ = model.pipeline().outputs([sentence for row in rows for sentence in pairs[row]])
    cosines = (vectors[0::2] * vectors[1::2]).sum(axis=1)
    # Matching the spread, not least squares: a weak start would give a flat line and so no gradient.
    slope = min(targets[rows].std() / max(cosines.std(), 1e-6), _STEEPEST_SLOPE)
    with torch.no_grad():
        model.network.calibration.copy_(torch.tensor([slope, targets[rows].mean() - slope * cosines.mean()]))


def fit_to_gold(model: TorchModel, schedule: Schedule, fitting: Fitting) -> None:
    assert fitting.train.scores is not None
    targets = to_unit(fitting.train.scores, fitting.scale)
    model.network.to(fitting.device)
    calibrate(model, fitting.train.texts, targets)
    pairs = EncodedPairs(model, fitting.train.texts)

    def loss(rows: list[int]) -> Tensor:
        return torch.nn.functional.mse_loss(pairs.forward(rows)[0], model.tensor(targets[rows]))

    train(model, Phase("gold", schedule, pairs.lengths, loss), fitting)
