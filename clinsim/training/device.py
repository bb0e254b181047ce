"""Where training runs. Timing never asks: it is always one CPU core."""

import torch

from clinsim.errors import ClinsimError


def choose_device(name: str) -> str:
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = name.partition(":")
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if int(number or 0) >= present[kind]:
        raise ClinsimError(f"--device {name}: PyTorch finds no such device here. Use --device cpu, or --device auto.")
    return name
