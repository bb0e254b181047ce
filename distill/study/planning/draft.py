"""A plan in the making: what its planners share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from baselines.checkpoints.hub import Checkpoint
from clinsim.data import Dataset
from clinsim.evaluation.criteria import PEARSON
from clinsim.family import Settings
from clinsim.results import Role, Variant
from distill.config import StudyConfig, settings_of
from distill.study.planning.inputs import Inputs
from distill.study.planning.series import Series, ladder, scored_series
from distill.study.planning.starts import Start
from distill.study.steps.ladder import Guard
from distill.study.steps.step import Step
from distill.study.steps.training import Train
from distill.tasks.task import Task

Finished = Callable[[Step], Path | None]  # a step's folder, or None if it has yet to run


@dataclass
class Draft:
    config: StudyConfig
    inputs: Inputs
    finished: Finished
    notes: list[str] = field(default_factory=list)
    first: list[Step] = field(default_factory=list)

    @property
    def data(self) -> Dataset:
        return self.inputs.dataset

    @property
    def task(self) -> Task:
        return self.inputs.task

    def result_of(self, step: Step) -> Path | None:
        """The folder of a step that the plan depends on. One that has yet to run is put first."""
        folder = self.finished(step)
        if folder is None:
            self.first.append(step)
        return folder

    def seed_count(self, name: str, repeated: bool = True) -> int:
        return self.config.model_seeds.get(name, self.config.seeds if repeated else 1)

    def train(
        self, name: str, family: str, settings: Settings, count: int, start: Checkpoint | Step, **given: Any
    ) -> tuple[Train, ...]:
        shared = (self.data.train, self.data.dev, self.data.scale, start)
        given["criterion"] = None if self.task.criterion is PEARSON else self.task.criterion.name
        return tuple(
            Train(family, settings, seed, *shared, **given, title=f"Train {name}, seed {seed}") for seed in range(count)
        )

    def series(
        self,
        name: str,
        model: str,
        start: Start,
        role: Role,
        seeds: tuple[Train, ...],
        published: bool = False,
        teachers: Sequence[Series] = (),
        given: Variant | None = None,
    ) -> Series:
        for variant, reason in seeds[0].row.lacks.items():
            self.notes.append(f"{start.label} has no {variant} rung: {reason}.")
        guard = Guard(self.data.dev, self.task.criterion, settings_of(self.config, "int8").max_drop)
        models = ladder(name, seeds, guard, published, given)
        if not self.task.every_rung:
            models = dict([*models.items()][-1:])
        return scored_series(name, model, start, role, models, self.inputs, teachers)
