"""What a phase of training saves after each epoch, so that a killed run loses at most one."""

import json
import math
import zlib
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from clinsim.files import replacing
from clinsim.training.model import portable

_LEAST_GAIN = 0.0005  # or rounding could keep a patient phase going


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
