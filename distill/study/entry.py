"""The entry to a study. Faults are found here, in seconds, before anything is downloaded or trained."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from clinsim.progress import notice
from clinsim.store import Store
from distill.config import StudyConfig, teachers_of
from distill.study.planning.destination import check_out, out_folder
from distill.study.planning.inputs import Inputs, gather_inputs
from distill.study.planning.starts import collecting, stand_in_labels
from distill.study.running.ray_start import require_ray


@dataclass(frozen=True)
class StudyOutcome:
    folder: Path  # holds results.json and the report
    recommended: Path | None  # the bundle to deploy, if any fits
    failures: tuple[str, ...]  # a line for each model that failed


def run_study(config: StudyConfig) -> StudyOutcome:
    """Does what `distill run` does. A model that fails is listed in the outcome; bad input raises ClinsimError."""
    return run_checked(config, check_study(config))


def check_study(config: StudyConfig, command: Sequence[str] | None = None) -> Inputs:
    faults: list[str] = []
    with collecting(faults):
        check_out(out_folder(config))
    with collecting(faults):
        Store()
    if config.ray:
        with collecting(faults):
            require_ray()
    inputs = gather_inputs(config, command, faults)
    data = inputs.dataset
    notice(f"Data: {data.name}, {inputs.task.describe(data)}.")
    if data.model_labelled:
        notice("These pairs are model-written and model-labelled: they show the method, not real accuracy.")
    for warning in (*data.warnings, *inputs.side_tests.warnings):
        notice(f"Warning: {warning}")
    for label in stand_in_labels(config, inputs.starts):
        notice(f"Stand-in: {label}")
    for name in teachers_of(config):
        if name not in config.trained_teacher and inputs.starts[name].checkpoint.has_trained_head:
            notice(
                f"Warning: {name} is a trained cross-encoder, and --teacher replaces its head and fine-tunes it. "
                f"To distil it as it is, use --trained-teacher {name}."
            )
    return inputs


def run_checked(config: StudyConfig, inputs: Inputs) -> StudyOutcome:
    from distill.study.running.runner import Runner

    out = out_folder(config)
    results = Runner(config, inputs.downloaded()).run(out)
    bundle = results.point(results.recommended).bundle if results.recommended else None
    failures = tuple(f"{failure.model}: {failure.reason}" for failure in results.failures)
    return StudyOutcome(out, out / bundle if bundle else None, failures)
