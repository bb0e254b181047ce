"""Where training runs, and in what precision. Timing never asks: it is always one CPU core."""

from contextlib import AbstractContextManager

import torch
from torch import nn

from clinsim.errors import ClinsimError

_FEWEST_MIXED_WEIGHTS = 2_000_000  # below this, a CPU spends more on the casts than it gains


def choose_device(name: str) -> str:
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = name.partition(":")
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if int(number or 0) >= present[kind]:
        raise ClinsimError(f"--device {name}: PyTorch finds no such device here. Use --device cpu, or --device auto.")
    return name


def cpu_has_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def mixed_precision(network: nn.Module) -> AbstractContextManager[object]:
    """Runs a network's matrix products in bfloat16, where both it and its device gain from that."""
    device = next(network.parameters()).device.type
    if device == "cuda":
        able = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        large = sum(weights.numel() for weights in network.parameters()) >= _FEWEST_MIXED_WEIGHTS
        able = device == "cpu" and large and cpu_has_bfloat16()
    return torch.autocast(device, torch.bfloat16, enabled=able and getattr(network, "mixed_precision", True))
