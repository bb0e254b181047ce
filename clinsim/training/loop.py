"""The one training loop. The loss is passed in, so distillation is only another source of targets."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from clinsim.errors import ClinsimError
from clinsim.evaluation.criteria import CRITERIA
from clinsim.family import Fitting
from clinsim.progress import notice, track
from clinsim.training.device import mixed_precision
from clinsim.training.model import TorchModel
from clinsim.training.resume import PhaseState
from clinsim.training.schedule import Schedule

_BATCHES_SORTED_TOGETHER = 40
_STEPS_BETWEEN_CHECKS = 32  # reading a loss waits for the GPU
_EXTRA_EPOCH_RATE = 0.5


@dataclass(frozen=True)
class Phase:
    name: str
    schedule: Schedule
    lengths: Sequence[int]  # of each training row
    loss: Callable[[list[int]], Tensor]  # of a batch of rows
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
        with mixed_precision(modules["network"]):
            loss = phase.loss(rows)
        total += loss.detach()
        if (step % _STEPS_BETWEEN_CHECKS == 0 or step + 1 == len(batches)) and not torch.isfinite(total):
            raise ClinsimError(f"Training diverged in epoch {epoch + 1} of {phase.name}. Lower its learning_rate.")
        loss.backward()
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
