"""A step is plain data whose hash is its key. `run_step` is the one way that any of them runs."""

import errno
import time
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel

from baselines.checkpoints.hub import Checkpoint
from clinsim.data import Pairs, fingerprint
from clinsim.errors import ClinsimError, is_full_disk
from clinsim.store import Store
from distill.study.steps.costs import Needs, Pace

UNKEYED = {"keyed": False}  # a field's metadata, where it cannot change what the step gives


@dataclass(frozen=True)
class Context:
    store: Store
    device: str
    out: Path  # the step's files go here
    work: Path  # kept if the run is killed

    def folder(self, step: "Step") -> Path:
        return self.store.folder(step.key)


@dataclass(frozen=True, eq=False)
class Step:
    kind: ClassVar[str]
    version: ClassVar[int] = 1  # raised when the logic changes what the same settings give
    alone: ClassVar[bool] = False  # whether it needs a quiet machine

    title: str = field(kw_only=True, metadata=UNKEYED)  # for people

    def run(self, context: Context) -> None:
        raise NotImplementedError

    def cost(self, pace: Pace) -> float:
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


def in_order(goals: Iterable[Step]) -> list[Step]:
    """The goals and all that they need, each once and after its inputs."""
    ordered: dict[str, Step] = {}

    def visit(step: Step) -> None:
        if step.key not in ordered:
            for needed in step.inputs:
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


def _reason(error: Exception) -> str:
    if isinstance(error, ClinsimError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    # Only these types are quoted: the others can carry a piece of a sentence, as a KeyError does.
    detail = f": {str(error).splitlines()[0]}" if isinstance(error, RuntimeError | OSError) and str(error) else ""
    return f"{type(error).__name__} in {Path(place.filename).name}, line {place.lineno}{detail}"
