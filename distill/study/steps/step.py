"""A step is plain data whose hash is its key. `run_step` is the one way that any of them runs."""

import errno
import time
import traceback
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import torch
from pydantic import BaseModel

from clinsim.data import Pair, Pairs, fingerprint
from clinsim.errors import ClinsimError, is_full_disk
from clinsim.progress import notice
from clinsim_torch.checkpoints.hub import Checkpoint
from clinsim_torch.pruning import CannotPruneError
from clinsim_torch.training.device import cpu_has_bfloat16
from distill.study.store import Store
from distill.transfer.transfer_set import OWN_SHARE
from export.int8 import NothingToQuantizeError

TRAINING_PASSES = 4.2  # in forward passes: the backward pass, dropout, padding and the optimizer
LIBRARIES_BYTES = 1_000_000_000  # a worker with PyTorch loaded, a word table and a small model
_SHARE_OF_PEAK = 0.8  # what whole models reach of a bare matrix product's speed
_BFLOAT16_GAIN = 1.9
_BYTES_PER_TOKEN = 4.2  # of UTF-8, which also suits scripts that spend a token on each character
_SPECIAL_TOKENS = 3
_LARGE_MODEL_BYTES = 200_000_000
_LARGE_MODEL_CPUS = 4  # batches of short sentences gain little from more
UNKEYED = {"keyed": False}  # a field's metadata, where it cannot change what the step gives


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
class CostModel:
    """Floating-point operations in a second of one core's CPU time, which other work on the machine cannot stretch."""

    cpu: float
    device: float  # where training runs
    mixed: float  # there, for a network that trains in mixed precision
    pair_tokens: float  # on average. No limit applies, since text past a model's limit is read in windows.
    transfer_tokens: float  # the same for the pairs that teach students

    @classmethod
    def measure(cls, pairs: Sequence[Pair], text: Sequence[str], device: str) -> "CostModel":
        """`text` is what the students' pairs are drawn from, beside the sentences of `pairs`."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        cpu = _flops_per_second("cpu")
        torch.set_num_threads(threads)
        own = cpu if device == "cpu" else _flops_per_second(device)
        mixed = own * (_BFLOAT16_GAIN if device == "cpu" and cpu_has_bfloat16() else 1)
        tokens = pair_tokens(pairs)
        text_share = min(len(text) / max(len(text) + 2 * len(pairs), 1), 1 - OWN_SHARE)
        transfer = (1 - text_share) * tokens + text_share * pair_tokens([(line, line) for line in text])
        return cls(cpu=cpu, device=own, mixed=mixed, pair_tokens=tokens, transfer_tokens=transfer)

    def on(self, pairs: Sequence[Pair]) -> "CostModel":
        return replace(self, pair_tokens=pair_tokens(pairs))

    def on_transfer(self) -> "CostModel":
        return replace(self, pair_tokens=self.transfer_tokens)


def pair_tokens(pairs: Sequence[Pair]) -> float:
    size = sum(len(text.encode(errors="replace")) for pair in pairs for text in pair)
    return size / max(len(pairs), 1) / _BYTES_PER_TOKEN + _SPECIAL_TOKENS


def _flops_per_second(device: str) -> float:
    clock = time.thread_time if device == "cpu" else time.perf_counter
    left, right, bias = (torch.ones(shape, device=device) for shape in ((512, 768), (3072, 768), (3072,)))
    best = float("inf")
    for _ in range(6):
        started = clock()
        torch.nn.functional.linear(left, right, bias)[0, 0].item()
        best = min(best, clock() - started)
    return _SHARE_OF_PEAK * 2 * left.numel() * len(right) / max(best, 1e-9)


@dataclass(frozen=True)
class Context:
    store: Store
    device: str
    out: Path  # the step's files go here
    work: Path  # kept if the run is killed

    def folder(self, step: "Step") -> Path:
        return self.store.folder(step.key)

    def path(self, start: "Checkpoint | Step") -> Path:
        return self.folder(start) if isinstance(start, Step) else start.path


@dataclass(frozen=True, eq=False)
class Step:
    kind: ClassVar[str]
    version: ClassVar[int] = 1  # raised when the logic changes what the same settings give
    alone: ClassVar[bool] = False  # whether it needs a quiet machine

    title: str = field(kw_only=True, metadata=UNKEYED)  # for people

    def run(self, context: Context) -> None:
        raise NotImplementedError

    def cost(self, costs: CostModel) -> float:
        """Roughly its CPU seconds."""
        return 2

    def needs(self) -> Needs:
        return Needs()

    def note(self, store: Store) -> str | None:
        """What the report should say of its finished result."""
        return None

    def stands(self, folder: Path) -> bool:
        """Whether a later run may use the files that it left there."""
        return True

    def _values(self) -> dict[str, object]:
        return {
            item.metadata.get("stored_as", item.name): getattr(self, item.name)
            for item in fields(self)
            if item.metadata != UNKEYED
        }

    @cached_property
    def key(self) -> str:
        # Unset fields are left out, so that adding an optional one keeps the keys that stores already hold.
        values = {name: _identity(value) for name, value in self._values().items() if value not in (None, ())}
        return fingerprint([self.kind, self.version, values])[:24]

    @cached_property
    def inputs(self) -> tuple["Step", ...]:
        return tuple(dict.fromkeys(_steps_in(self._values().values())))

    @property
    def required(self) -> tuple["Step", ...]:
        """The inputs that it cannot run without. It waits for the others too, but they may fail."""
        return self.inputs


def _identity(value: object) -> object:
    match value:
        case Step():
            return value.key
        case Checkpoint():
            return value.identity
        case Pairs():
            return fingerprint([value.texts, value.scores, value.groups])
        case BaseModel():
            return value.model_dump(mode="json", exclude_none=True)
        case frozenset():
            return sorted(value)
        case tuple():
            return [_identity(item) for item in value]
        case float() if value.is_integer():
            return int(value)
    return value


def _steps_in(values: Iterable[object]) -> Iterator[Step]:
    for value in values:
        if isinstance(value, Step):
            yield value
        elif isinstance(value, tuple):
            yield from _steps_in(value)


def in_order(goals: Iterable[Step], only_required: bool = False) -> list[Step]:
    """The goals and all that they use, each once and after its inputs."""
    ordered: dict[str, Step] = {}

    def visit(step: Step) -> None:
        if step.key not in ordered:
            for needed in step.required if only_required else step.inputs:
                visit(needed)
            ordered[step.key] = step

    for goal in goals:
        visit(goal)
    return list(ordered.values())


def _input_digests(step: Step, store: Store) -> dict[str, str]:
    return {needed.key: entry.digest for needed in step.inputs if (entry := store.describe(needed.key))}


def is_done(step: Step, store: Store) -> bool:
    """Whole, and made from the very inputs that the store holds now: a retrained model needs a new export."""
    entry = store.intact(step.key)
    current = entry is not None and _input_digests(step, store).items() <= entry.inputs.items()
    return current and step.stands(store.folder(step.key))


class StepError(Exception):
    """One step failed, and the study goes on without what depends on it. The message is fit for a report."""


def run_step(step: Step, store: Store, device: str) -> None:
    with store.key_lock(step.key):
        if is_done(step, store):  # perhaps by another run, while this one waited
            return
        with store.machine_lock(step.alone):
            inputs = _input_digests(step, store)
            started = time.monotonic()
            context = Context(store, device, store.begin(step.key, inputs), store.work_folder(step.key))
            try:
                step.run(context)
            except Exception as error:
                if is_full_disk(error):
                    raise OSError(errno.ENOSPC, "No space left on device", str(store.root)) from error
                raise StepError(_reason(error).replace(str(store.root), "the store")) from error
            store.commit(step.key, step.kind, step.title, time.monotonic() - started, inputs)


def run_goals(goals: Iterable[Step], store: Store, device: str) -> None:
    """Runs what the goals still need, and stops at the first failure."""
    for step in in_order(goals):
        if not is_done(step, store):
            notice(step.title)
            run_step(step, store, "cpu" if step.alone else device)


def _reason(error: Exception) -> str:
    if isinstance(error, ClinsimError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    # Only these types are quoted: the others can carry a piece of a sentence, as a KeyError does.
    detail = f": {str(error).splitlines()[0]}" if isinstance(error, RuntimeError | OSError) and str(error) else ""
    return f"{type(error).__name__} in {Path(place.filename).name}, line {place.lineno}{detail}"


@dataclass(frozen=True)
class Unfinished:
    """Why a step has no result. With no field, it lacked an input."""

    failure: str | None = None
    note: str | None = None  # it does not apply to this model
    reason: str | None = None  # why not


def attempt(step: Step, store: Store, device: str) -> Unfinished | None:
    try:
        run_step(step, store, device)
    except StepError as error:
        if isinstance(error.__cause__, NothingToQuantizeError | CannotPruneError):
            return Unfinished(note=f"{step.title} was left out. {error}", reason=str(error))
        return Unfinished(failure=str(error))
    return None
