"""Where training runs, and in what precision. Timing never asks: it is always one CPU core."""

from contextlib import AbstractContextManager, nullcontext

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


def mixed_precision(device: str) -> AbstractContextManager[object]:
    """Matrix products in bfloat16 where the hardware has it. Emulated, it would be slower than float."""
    kind = torch.device(device).type
    return torch.autocast(kind, torch.bfloat16) if has_bfloat16(kind) else nullcontext()


def has_bfloat16(kind: str) -> bool:
    if kind == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # An older PyTorch cannot say what the CPU has.
    capabilities = getattr(torch.cpu, "get_capabilities", dict)()
    return kind == "cpu" and bool(capabilities.get("avx512_bf16"))
