"""What a task tells a study: where its pairs come from, what they are held against, and which figure chooses."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from clinsim.data import Dataset, Pairs
from clinsim.evaluation.criteria import Criterion
from clinsim.evaluation.metrics import measure
from clinsim.results import Metrics, TaskName
from distill.config import StudyConfig
from distill.study.steps.labelling import Label
from distill.study.steps.mining import MinePairs
from distill.study.steps.step import Step
from distill.study.steps.tables import MakeTokenTable
from distill.study.steps.training import Train
from distill.study.steps.transfer import MakeTransferSet

if TYPE_CHECKING:
    from distill.study.measuring.points import Conclusion
    from distill.study.measuring.search import Workbench


class Task:
    name: ClassVar[TaskName]
    criterion: ClassVar[Criterion]
    # Whether people's labels are the truth. If not, the first teacher is: it keeps its own scale, students learn no
    # contrast against it, and a control would have nothing to learn from.
    has_labels: ClassVar[bool]
    teaching: ClassVar[Mapping[str, Any]] = {}  # what it changes of every student's teaching
    every_rung: ClassVar[bool] = True  # else only each model's last rung is measured
    # Whether two-tower teachers score `further_pairs` too. Their vectors otherwise give a student all it can learn.
    needs_further_pairs: ClassVar[bool] = False

    def read(self, config: StudyConfig, text: Sequence[str]) -> tuple[Dataset, Sequence[str]]:
        """The study's pairs, and the unlabelled text that its students may read."""
        raise NotImplementedError

    def describe(self, data: Dataset) -> str:
        """What was read, for the line that opens a run."""
        rows = ", ".join(f"{len(pairs):,} {name}" for name, pairs in data.splits.items())
        scored = f"on a scale of {data.scale[0]:g} to {data.scale[1]:g}" if self.has_labels else "with no labels"
        return f"{scored}: {rows} pairs"

    def reference_steps(self, data: Dataset, teacher: Train) -> tuple[Step, ...]:
        """What must run before the pairs have scores to be held against."""
        return ()

    def with_references(self, data: Dataset, folders: Sequence[Path]) -> Dataset:
        """The pairs with those scores. `folders` hold the files of `reference_steps`."""
        return data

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

    def conclude(self, of_pairs: "Conclusion", bench: "Workbench") -> "Conclusion":
        """A task that the pairs do not decide measures more, and chooses again."""
        return of_pairs

    def concluding_seconds(self, config: StudyConfig) -> float:
        return 0

    def notes(self, data: Dataset, trained_teachers: Sequence[str]) -> list[str]:
        """What a reader must know of this kind of evidence, given those teachers' labels."""
        return []
