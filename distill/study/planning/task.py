"""What a task tells the planner: where its pairs come from, what they are held against, and which figure chooses."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from clinsim.data import Dataset, Pair, Pairs, sentence_key
from clinsim.errors import ClinsimError
from clinsim.evaluation.criteria import Criterion
from clinsim.evaluation.metrics import Metrics, measure
from clinsim_torch.checkpoints.hub import Checkpoint
from distill.config import StudyConfig, settings_of
from distill.settings import TimingSettings
from distill.study.steps.bundles import guard_pairs
from distill.study.steps.labelling import Label, MinePairs
from distill.study.steps.model import ModelStep, Predict
from distill.study.steps.step import CostModel, Step
from distill.study.steps.transfer import MakeTokenTable, MakeTransferSet


class TooLittleTextError(ClinsimError):
    """There is too little text to hold queries out of."""


class Task:
    name: ClassVar[str]
    presenter: ClassVar[str]  # a row of `distill.report.PRESENTERS`
    criterion: ClassVar[Criterion]
    # Whether people's labels are the truth. If not, the first teacher is: it keeps its own scale, students learn no
    # contrast against it, and a control would have nothing to learn from.
    has_labels: ClassVar[bool]
    teaching: ClassVar[Mapping[str, Any]] = {}  # what it changes of every student's teaching
    transfer: ClassVar[Mapping[str, Any]] = {}  # and of the transfer set
    every_variant: ClassVar[bool] = True  # else only each model's last variant is measured
    measures_original: ClassVar[bool] = False  # and then its first as well
    probed: ClassVar[bool] = True  # whether models are scored on the built-in probes
    student_share: ClassVar[float] = 1  # of the budget, to which a student's size is fitted
    against_pruning: str | None = None  # why its text cannot calibrate
    # Whether two-tower teachers score `further_pairs` too. Their vectors otherwise give a student all it can learn.
    needs_further_pairs: ClassVar[bool] = False

    @staticmethod
    def applies(config: StudyConfig) -> bool:
        raise NotImplementedError

    def read(self, config: StudyConfig, text: Sequence[str]) -> tuple[Dataset, Sequence[str]]:
        """The study's pairs, and the unlabelled text that its students may read."""
        raise NotImplementedError

    def describe(self, data: Dataset) -> str:
        """What was read, for the line that opens a run."""
        rows = ", ".join(f"{len(pairs):,} {name}" for name, pairs in data.splits.items())
        scored = f"on a scale of {data.scale[0]:g} to {data.scale[1]:g}" if self.has_labels else "with no labels"
        return f"{scored}: {rows} pairs"

    def check_model(self, checkpoint: Checkpoint) -> None:
        """Sees the first trained teacher, after `read` and before its weights are downloaded."""

    def side_pairs(self) -> dict[str, tuple[Pair, ...]]:
        """By name, what every variant is to score for the evaluator, beside dev and test."""
        return {}

    def prediction_step(self, model: ModelStep, data: Dataset, title: str) -> Step:
        return Predict(model, data.dev, data.test.texts, title=title)

    def guard_pairs(self, dev: Pairs) -> Pairs:
        return guard_pairs(dev)

    def int8_loss(self, config: StudyConfig) -> float:
        """How much of the criterion int8 may lose on those pairs, before some of it stays in float."""
        return settings_of(config, "int8").max_drop

    def calibration_pairs(self, data: Dataset, held_out: frozenset[str]) -> Pairs:
        """What pruning reads. `held_out` has the keys of the sentences of dev and test."""
        return Pairs(tuple(pair for pair in data.train.texts if held_out.isdisjoint(map(sentence_key, pair))))

    def timing_settings(self, config: StudyConfig) -> TimingSettings:
        return settings_of(config, "timing")

    def reference_steps(self, data: Dataset, teacher: ModelStep) -> tuple[Step, ...]:
        """What must run before the pairs have scores to be held against."""
        return ()

    def with_references(self, data: Dataset, folders: Sequence[Path]) -> Dataset:
        """The pairs with those scores. `folders` hold the files of `reference_steps`."""
        return data

    def paired_text(self, text: Sequence[str]) -> Sequence[str]:
        """The part of the unlabelled text from which `further_pairs` draws both sides of a pair."""
        return text

    def further_pairs(
        self,
        transfer: MakeTransferSet,
        table: MakeTokenTable | None,
        size: int,
        earlier: tuple[MinePairs, ...],
        scored: tuple[Label, ...],
    ) -> MinePairs:
        """The step that draws the next shard of pairs for a cross-encoder."""
        return MinePairs(
            transfer, table, size, earlier, scored, title=f"Draw shard {len(earlier) + 1} of further pairs"
        )

    def metrics(self, gold: Pairs, scores: np.ndarray) -> Metrics:
        return measure(gold.scores or (), scores)

    def evaluation_seconds(self, config: StudyConfig, models: Sequence[ModelStep], costs: CostModel) -> float:
        """Roughly, beyond timing. `models` holds the last variant of each series, the teacher's first."""
        return 0

    def notes(self, data: Dataset, trained_teachers: Sequence[str]) -> list[str]:
        """What a reader must know of this kind of evidence, given those teachers' labels."""
        return []
