"""A model's variants form a tree: each has a parent, and a step that makes it from that parent.

A series is the part of a tree that a report shows as one model. A step either goes on in its parent's series, as export
does, or starts a branch with a series of its own, as the conflict head does.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from clinsim.data import Dataset, Pairs
from clinsim.errors import ClinsimError
from clinsim.runtime.manifest import Origin
from clinsim_torch.checkpoints.hub import Retriever
from distill.config import StudyConfig
from distill.points import AS_PUBLISHED, FAIR_VARIANT, Variant
from distill.presets import preset
from distill.study.planning.inputs import Inputs
from distill.study.planning.starts import Start
from distill.study.planning.task import Task
from distill.study.steps.model import ModelStep, ScorePairs, SourceModel
from distill.study.steps.step import Step, in_order
from distill.study.steps.transfer import MakeTransferSet

_LONG_SENTENCE = 250  # characters


@dataclass(eq=False)
class Series:
    name: str
    model: str
    label: str
    role: str
    stand_in: str | None
    origin: Origin  # for its bundles in the run folder
    # Names of other series.
    teachers: tuple[str, ...] = ()
    control: str | None = None
    assistant_control: str | None = None
    plain: str | None = None  # the one that it branches from
    twins: str | None = None  # shared by a student and its controls, which are one network
    given_as: str | None = None  # its name in the config, where that is a hub id or a folder
    max_tokens: int | None = None  # that it reads of a candidate
    variants: dict[Variant, "Node"] = field(default_factory=dict)

    @property
    def last(self) -> "Node":
        return [*self.variants.values()][-1]

    @property
    def seeds(self) -> tuple[SourceModel, ...]:
        return tuple(model.training for model in self.last.models)

    @property
    def steps(self) -> list[Step]:
        """Those whose failure is its own."""
        nodes = self.variants.values()
        sides = (step for node in nodes for steps in node.side_scores.values() for step in steps)
        return in_order([*(step for node in nodes for step in node.predictions), *sides], only_required=True)


@dataclass(frozen=True, eq=False)
class Node:
    """One variant of a model."""

    series: Series
    variant: Variant
    models: Sequence[ModelStep]  # for each seed
    inputs: Inputs
    parent: "Node | None" = None
    step: str | None = None  # what a report calls the step from that parent

    @property
    def id(self) -> str:
        return f"{self.series.name}-{self.variant}"

    @property
    def _scored_as(self) -> str:
        return replace(self, variant=FAIR_VARIANT).id if self.variant == AS_PUBLISHED else self.id

    @cached_property
    def predictions(self) -> tuple[Step, ...]:
        task, data = self.inputs.task, self.inputs.dataset
        return tuple(
            task.prediction_step(model, data, title=f"Evaluate {self._scored_as}, seed {seed}")
            for seed, model in enumerate(self.models)
        )

    @cached_property
    def side_scores(self) -> dict[str, tuple[ScorePairs, ...]]:
        """By the name of a side test."""
        sides, deployable = self.inputs.side_tests, self.models[0].is_bundle or self.series.role == "peer"
        return {
            side: tuple(
                ScorePairs(model, pairs, title=f"Score {side} with {self._scored_as}, seed {seed}")
                for seed, model in enumerate(self.models)
            )
            for side, pairs in (sides.bundle_pairs if deployable else sides.pairs).items()
        }

    def child(self, variant: Variant, models: Iterable[ModelStep], step: str, series: Series | None = None) -> "Node":
        """Adds a variant to its own series, or to a branch."""
        series = series or self.series
        series.variants[variant] = Node(series, variant, tuple(models), self.inputs, parent=self, step=step)
        return series.variants[variant]


@dataclass
class Plan:
    """A study's models and the steps that make them, with all that its planners share."""

    config: StudyConfig
    inputs: Inputs  # with the scores of the task's reference, once it has them
    finished: Callable[[Step], Path | None]  # a step's folder, or None if it has yet to run
    series: list[Series] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    first: list[Step] = field(default_factory=list)  # until these have run, the rest is a sketch: they shape it
    unpruned: dict[str, str] = field(default_factory=dict)  # by series, why it has no pruned sizes

    @property
    def data(self) -> Dataset:
        return self.inputs.dataset

    @property
    def task(self) -> Task:
        return self.inputs.task

    @property
    def steps(self) -> list[Step]:
        return in_order(step for series in self.series for step in series.steps)

    @cached_property
    def transfer(self) -> MakeTransferSet:
        settings = self.settings_for_length("transfer", "max_edits", "max_pairs", "max_contrasts")
        given = self.config.settings.get("transfer", {})
        settings = settings.model_copy(
            update={key: value for key, value in self.task.transfer.items() if key not in given}
        )
        texts, inputs = self.data.train.texts, self.inputs
        return MakeTransferSet(texts, inputs.text, inputs.held_out, settings, title="Make the transfer set")

    @cached_property
    def calibration_pairs(self) -> Pairs:
        return self.task.calibration_pairs(self.data, self.inputs.held_out)

    def settings_for_length(self, section: str, *caps: str, least: int = 0) -> Any:
        """A section's settings. Its default caps count sentences, so paragraphs get as much text in fewer pieces."""
        texts = (*self.data.train.sentences(), *self.inputs.text)
        sentences = max(1, sum(map(len, texts)) / max(len(texts), 1) / _LONG_SENTENCE)
        usual = preset(section, self.config.effort)
        fewer = {cap: max(least, round(getattr(usual, cap) / sentences)) for cap in caps}
        return preset(section, self.config.effort, fewer, self.config.settings.get(section, {}))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def result_of(self, step: Step) -> Path | None:
        """The folder of a step that the plan depends on. One that has yet to run is put first."""
        folder = self.finished(step)
        if folder is None:
            self.first.append(step)
        return folder

    def seed_count(self, name: str, repeated: bool = True) -> int:
        return self.config.model_seeds.get(name, self.config.seeds if repeated else 1)

    def measures(self, node: Node) -> bool:
        """Whether it is a point of the report. Ask only once its series is whole."""
        return self.task.every_variant or node is node.series.last or (self.task.measures_original and not node.parent)

    def root(
        self,
        name: str,
        seeds: Sequence[SourceModel],
        start: Start,
        role: str,
        variant: Variant = FAIR_VARIANT,
        model: str | None = None,
        teachers: Sequence[Series] = (),
    ) -> Node:
        """Starts a tree."""
        origin = Origin(
            label=start.label,
            family=seeds[0].family,
            checkpoint=start.checkpoint.source,
            teacher=" + ".join(teacher.label for teacher in teachers) or None,
            stand_ins=(*([start.label] if start.stand_in else []), *(one.label for one in teachers if one.stand_in)),
            data=self.data.name,
            model_labelled=self.data.model_labelled,
            unlabelled=bool(teachers) and not self.task.has_labels,
            job="relevance" if self.config.search or isinstance(start.checkpoint, Retriever) else None,
        )
        series = Series(name, model or name, start.label, role, start.stand_in, origin)
        series.teachers = tuple(one.name for one in teachers)
        series.variants[variant] = Node(self._added(series), variant, seeds, self.inputs)
        return series.last

    def branch(self, source: Series, suffix: str, role: str, label: str) -> Series:
        """The series of a changed `source`. Asking again gives the same one."""
        name = f"{source.name}-{suffix}"
        if known := next((one for one in self.series if (one.name, one.plain) == (name, source.name)), None):
            return known
        origin = source.origin.model_copy(update={"label": label})
        teachers = (source.name,) if source.role == "teacher" else source.teachers
        series = Series(name, source.model, label, role, source.stand_in, origin, teachers=teachers, plain=source.name)
        series.max_tokens = source.max_tokens
        return self._added(series)

    def _added(self, series: Series) -> Series:
        if any(one.name == series.name for one in self.series):
            raise ClinsimError(f"Two models of this study would be called {series.name}. Rename one of them.")
        self.series.append(series)
        return series
