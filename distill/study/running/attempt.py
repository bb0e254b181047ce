"""Running one step so that its failure does not stop the study, here or on a Ray worker."""

from dataclasses import dataclass

from clinsim.store import Store
from distill.study.steps.step import Step, StepError, run_step
from export.int8 import NothingToQuantizeError


@dataclass(frozen=True)
class Unfinished:
    """Why a step has no result. With neither field, it lacked an input."""

    failure: str | None = None
    note: str | None = None  # it does not apply to this model


def attempt(step: Step, store: Store, device: str) -> Unfinished | None:
    try:
        run_step(step, store, device)
    except StepError as error:
        if isinstance(error.__cause__, NothingToQuantizeError):
            return Unfinished(note=f"{step.title} was left out. {error}")
        return Unfinished(failure=str(error))
    return None
