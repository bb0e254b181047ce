"""The one training loop. The loss is passed in, so distillation is only another source of targets."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from clinsim.errors import ClinsimError
from clinsim.evaluation.metrics import pearson
from clinsim.family import Fitting
from clinsim.progress import notice, track
from clinsim.training.model import TorchModel
from clinsim.training.resume import PhaseState
from clinsim.training.schedule import Schedule

_BATCHES_SORTED_TOGETHER = 40
_STEPS_BETWEEN_CHECKS = 32  # reading a loss waits for the GPU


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
    if 0 < state.epoch < epochs:
        notice(f"  {phase.name}: resuming after epoch {state.epoch} of {epochs}")
    for epoch in range(state.epoch, epochs):
        _run_epoch(modules, optimizer, phase, fitting, epoch, epochs)
        quality = _dev_pearson(model, fitting) if phase.choose_on_dev else float(epoch)
        state.finish_epoch(quality, last=epoch + 1 == epochs)
    modules.load_state_dict(state.best)
    modules.eval()


def _run_epoch(
    modules: nn.ModuleDict, optimizer: torch.optim.Optimizer, phase: Phase, fitting: Fitting, epoch: int, epochs: int
) -> None:
    # Seeded for each epoch, so that resuming needs no saved generator.
    generator = np.random.default_rng([fitting.seed, epoch, *phase.name.encode()])
    torch.manual_seed(int(generator.integers(2**62)))
    batches = _length_batches(phase.lengths, phase.schedule.batch_size, generator)
    on_gpu = fitting.device.startswith("cuda")
    mixed = on_gpu and modules["network"].mixed_precision and torch.cuda.is_bf16_supported(including_emulation=False)
    modules.train()
    total = torch.zeros((), device=fitting.device)
    for step, rows in enumerate(track(batches, f"{phase.name}, epoch {epoch + 1} of {epochs}")):
        share = _rate_share((epoch * len(batches) + step + 0.5) / (epochs * len(batches)), phase.schedule.warmup)
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * share
        with torch.autocast("cuda", torch.bfloat16, enabled=True) if mixed else torch.enable_grad():
            loss = phase.loss(rows)
        total += loss.detach()
        if (step % _STEPS_BETWEEN_CHECKS == 0 or step + 1 == len(batches)) and not torch.isfinite(total):
            raise ClinsimError(f"Training diverged in epoch {epoch + 1} of {phase.name}. Lower its learning_rate.")
        loss.backward()
        nn.utils.clip_grad_norm_(modules.parameters(), 1.0, foreach=True)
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


def _rate_share(progress: float, warmup: float | None) -> float:
    if warmup is None:
        return 1.0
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


def _dev_pearson(model: TorchModel, fitting: Fitting) -> float:
    assert fitting.dev.scores is not None
    value = pearson(fitting.dev.scores, model.pipeline().score(fitting.dev.texts).scores)
    return -math.inf if value is None else value
