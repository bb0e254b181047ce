"""Labelled pairs: models are chosen and reported by Pearson with gold."""

from collections.abc import Sequence

from clinsim.data import Dataset, load_dataset
from clinsim.evaluation.criteria import PEARSON
from distill.config import StudyConfig, read_options_of
from distill.tasks.task import Task


class LabelledPairs(Task):
    name = "labelled"
    criterion = PEARSON
    has_labels = True

    def read(self, config: StudyConfig, text: Sequence[str]) -> tuple[Dataset, Sequence[str]]:
        assert config.data is not None
        return load_dataset(config.data, read_options_of(config), models=config.models, offline=config.offline), text

    def notes(self, data: Dataset, trained_teachers: Sequence[str]) -> list[str]:
        return [
            f"{label} was trained elsewhere, and only a map onto the labels' scale was fitted here. If it has seen "
            "these pairs, its dev score is optimistic, and so may its students' be."
            for label in trained_teachers
        ]
