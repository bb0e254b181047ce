"""Which task a config asks for."""

from distill.config import StudyConfig
from distill.tasks.agreement import Agreement
from distill.tasks.labelled import LabelledPairs
from distill.tasks.search import Search
from distill.tasks.task import Task


def task_of(config: StudyConfig) -> Task:
    if config.search:
        return Search()
    return Agreement() if config.data is None else LabelledPairs()
