"""The entry to a study. Faults are found here, in seconds, before anything is downloaded or trained."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from clinsim.data import fingerprint
from clinsim.progress import notice
from distill.config import StudyConfig, baselines_of, own_teachers, peers_of, students_of, teachers_of
from distill.outputs import Destination, Study
from distill.study.measuring.run_folder import write_run
from distill.study.planning.inputs import Inputs
from distill.study.planning.starts import collecting, stand_in_labels
from distill.study.running.ray_start import require_ray
from distill.study.running.runner import Runner
from distill.study.store import Store
from distill.tasks.table import evaluate, inputs_of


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
        destination_of(config).folder()
    with collecting(faults):
        Store()
    if config.ray:
        with collecting(faults):
            require_ray()
    inputs = inputs_of(config, command, faults)
    destination = destination_of(config, inputs)
    if (folder := destination.folder()) != destination.name:
        notice(f"{destination.name} holds other work, so this run goes to {folder}.")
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
    destination, runner = destination_of(config, inputs), Runner(config, inputs.downloaded())
    if destination.study and inputs.task.has_labels:  # or the plan has no series until the teacher has scored
        planned = frozenset(series.name for series in runner.plan.series)
        destination.study = destination.study.updated(series=planned)
        destination.folder()
    evaluation = evaluate(runner.run())
    write_run(evaluation, destination)
    results, out = evaluation.results, destination.name
    bundle = results.point(results.recommended).bundle if results.recommended else None
    failures = tuple(f"{failure.model}: {failure.reason}" for failure in results.failures)
    return StudyOutcome(out, out / bundle if bundle else None, failures)


def destination_of(config: StudyConfig, inputs: Inputs | None = None) -> Destination:
    """Where the run may write. With no `inputs`, it does not yet tell one study from another."""
    words = [
        Path(config.data or config.search or next(iter(config.text), "")).stem,
        *(Path(name).name for name in own_teachers(config)),
        "compress" if config.compress else config.effort,
    ]
    default = Path("runs") / re.sub(r"[^\w.]+", "-", "-".join(words)).strip("-.")
    return Destination(config.out or default, _study(config, inputs) if inputs else None, given=config.out is not None)


def _study(config: StudyConfig, inputs: Inputs) -> Study:
    starts = {name: inputs.starts[name].checkpoint for name in teachers_of(config)}
    teachers = {name: start.source if start.from_hub else start.identity for name, start in starts.items()}
    students = (
        f"{name}: {one.student} of {', '.join(teachers[teacher] for teacher in one.teacher)}"
        for name, one in students_of(config).items()
    )
    # With no labels, the pairs follow from the text and the settings, and their scores have yet to be made.
    labelled = inputs.dataset.fingerprint if inputs.task.has_labels else None
    queries = sorted({query for query, _ in inputs.dataset.test.texts})
    # `compress` samples its queries by its settings, so it is known by the text that it would prune on.
    read = ["compress", inputs.dataset.train.texts] if config.compress else [queries, sorted(inputs.text)]
    return Study(
        effort=config.effort,
        data=labelled,
        inputs=fingerprint([labelled, *read]),
        models=frozenset({*teachers.values(), *students, *baselines_of(config), *peers_of(config)}),
    )
