"""The terms in which a step states what it costs, and what it needs of a cluster."""

import time
from dataclasses import dataclass

import torch

from clinsim.data import Pairs
from clinsim.training.device import cpu_has_bfloat16

TRAINING_PASSES = 4.2  # in forward passes: the backward pass, dropout, padding and the optimizer
LIBRARIES_BYTES = 1_000_000_000  # a worker with PyTorch loaded, a word table and a small model
_SHARE_OF_PEAK = 0.8  # what whole models reach of a bare matrix product's pace
_BFLOAT16_GAIN = 1.9
_CHARACTERS_PER_TOKEN = 4.2
_LARGE_MODEL_BYTES = 200_000_000
_LARGE_MODEL_CPUS = 4  # batches of short sentences gain little from more


@dataclass(frozen=True)
class Needs:
    cpus: int = 1
    memory_bytes: int = 2 * LIBRARIES_BYTES
    gpu: bool = False  # if the cluster has any

    @classmethod
    def of_model(cls, weight_bytes: int, copies: float, gpu: bool = False, beside: int = 0) -> "Needs":
        cpus = _LARGE_MODEL_CPUS if weight_bytes > _LARGE_MODEL_BYTES else 1
        return cls(cpus, int(LIBRARIES_BYTES + copies * weight_bytes + beside), gpu)


@dataclass(frozen=True)
class Pace:
    """Floating-point operations in a second of one core's CPU time, which other work on the machine cannot stretch."""

    cpu: float
    device: float  # where training runs
    mixed: float  # there, for a network that trains in mixed precision
    pair_tokens: float

    @classmethod
    def measure(cls, pairs: Pairs, device: str) -> "Pace":
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        cpu = _flops_per_second("cpu")
        torch.set_num_threads(threads)
        own = cpu if device == "cpu" else _flops_per_second(device)
        characters = sum(map(len, pairs.sentences())) / max(len(pairs), 1)
        mixed = own * (_BFLOAT16_GAIN if device == "cpu" and cpu_has_bfloat16() else 1)
        return cls(cpu, own, mixed, min(characters / _CHARACTERS_PER_TOKEN + 3, 160))


def _flops_per_second(device: str) -> float:
    clock = time.thread_time if device == "cpu" else time.perf_counter
    left, right, bias = (torch.ones(shape, device=device) for shape in ((512, 768), (3072, 768), (3072,)))
    best = float("inf")
    for _ in range(6):
        started = clock()
        torch.nn.functional.linear(left, right, bias)[0, 0].item()
        best = min(best, clock() - started)
    return _SHARE_OF_PEAK * 2 * left.numel() * len(right) / max(best, 1e-9)
