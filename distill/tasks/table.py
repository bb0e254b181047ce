"""Every task with its evaluator. A new task is one module, and one row of `TASKS`."""

from collections.abc import Callable, Sequence

from clinsim.progress import notice
from distill.config import StudyConfig
from distill.study.measuring.points import Evaluation, TrainedStudy
from distill.study.planning.inputs import Inputs, gather_inputs
from distill.study.planning.task import Task
from distill.tasks.agreement import Agreement
from distill.tasks.compress import CompressAlone, CompressOnLabels, CompressOnSearch, CompressOnText, UnusableTextError
from distill.tasks.compress_evaluator import evaluate_compression
from distill.tasks.pairs import LabelledPairs, evaluate_pairs
from distill.tasks.search import Search
from distill.tasks.search_evaluator import evaluate_search

# A study has the first task that applies to its config.
TASKS: dict[type[Task], Callable[[TrainedStudy], Evaluation]] = {
    CompressOnSearch: evaluate_compression,
    CompressOnLabels: evaluate_compression,
    CompressOnText: evaluate_compression,
    CompressAlone: evaluate_compression,
    Search: evaluate_search,
    Agreement: evaluate_pairs,
    LabelledPairs: evaluate_pairs,
}


def task_of(config: StudyConfig) -> Task:
    return next(task for task in TASKS if task.applies(config))()


def inputs_of(config: StudyConfig, command: Sequence[str] | None, faults: list[str]) -> Inputs:
    """Where `distill compress` cannot use the text, it goes on as if it had none, and says why."""
    try:
        return gather_inputs(config, task_of(config), command, faults)
    except UnusableTextError as error:
        notice(f"Warning: {error} The model will be quantized and not pruned.")
        return gather_inputs(config, CompressAlone(reason=str(error)), command, faults)


def evaluate(study: TrainedStudy) -> Evaluation:
    return TASKS[type(study.plan.task)](study)
