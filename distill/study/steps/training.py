"""The step that trains a model."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from clinsim.evaluation.criteria import PEARSON
from clinsim_torch.training.loop import to_unit
from distill.families import RETRIEVER
from distill.study.steps.labelling import JoinVectors, Label
from distill.study.steps.model import SCORING_COPIES, TRAINING_COPIES, SourceModel, load_best
from distill.study.steps.step import TRAINING_PASSES, Context, CostModel, Needs, Step
from distill.study.steps.transfer import MakeContrasts, MakeTransferSet
from distill.teaching.targets import TeacherTargets, load_teacher_vectors
from distill.transfer.transfer_set import TransferSet


@dataclass(frozen=True, eq=False)
class Train(SourceModel):
    kind = "train"

    teachers: tuple[Label, ...] = ()  # none for a model that learns from gold labels alone
    teacher_vectors: JoinVectors | None = field(default=None, metadata={"stored_as": "geometry"})
    table: Step | None = None  # for a model that starts from a token table as well
    contrasts: MakeContrasts | None = None
    criterion: str | None = None  # what chooses on dev, if not Pearson
    mined: tuple[tuple[Label, ...], ...] = ()  # for each shard of further pairs, every teacher's scores

    def run(self, context: Context) -> None:
        table = context.folder(self.table) if self.table else None
        fitting = replace(self.fitting(context), table=table, criterion=self.criterion or PEARSON.name)
        model = self.row.fit(self.settings, fitting, self._targets(context))
        self.record_dev(model.pipeline().score(self.dev.texts).scores, context.out, self.criterion)
        model.save(context.out)

    def _targets(self, context: Context) -> TeacherTargets:
        """Scores are the teachers' mean. Layers come from the first teacher."""
        contrasts = TransferSet.load(context.folder(self.contrasts)).contrasts if self.contrasts else []
        if not self.teachers:
            return TeacherTargets(TransferSet([], [], [], contrasts))
        vectors, first = self.teacher_vectors, self.teachers[0]
        transfer = (vectors or first).transfer_set(context)
        mined = [pair for labels in self.mined for pair in labels[0].transfer_set(context).pairs]
        scores = [np.mean([one.scores(context) for one in labels], axis=0) for labels in (self.teachers, *self.mined)]
        lends_layers = not first.teacher[0].is_bundle and first.teacher[0].row is not RETRIEVER  # it never read a pair
        return TeacherTargets(
            transfer=replace(transfer, pairs=transfer.pairs + mined, contrasts=contrasts),
            scores=to_unit(np.concatenate(scores), self.scale),
            teacher_vectors=load_teacher_vectors(context.folder(vectors)) if vectors else None,
            load_teacher=partial(load_best, first.teacher, context) if lends_layers else None,
            scores_from_vectors=all(label.teacher[0].row.two_towers for label in self.teachers),
            text=first.transfer.text if isinstance(first.transfer, MakeTransferSet) else (),
        )

    def cost(self, costs: CostModel) -> float:
        taught = costs.on_transfer() if self.teachers else costs
        family, own = self.row, self.pair_flops(taught)
        mixed = all(network.mixed_precision for network in family.networks)
        rate = (costs.mixed if mixed else costs.device) if family.gains_from_gpu else costs.cpu
        flops = self._imitation_flops(taught) + self._passes() * own
        return 1 + flops / rate + self.scoring_cost(len(self.dev), costs)

    def _passes(self) -> float:
        """The phase that learns scores, in forward passes over one pair."""
        settings: Any = self.settings
        teaching = getattr(settings, "teaching", None)
        schedule = teaching.scores if teaching else getattr(settings, "schedule", None)
        rows, ranked = float(len(self.train)), 1.0
        if teaching:
            sentences = self.teacher_vectors.planned_sentences() if self.teacher_vectors else 0
            rows = self._taught_pairs() or rows
            rows += (teaching.gold_repeats - 1) * len(self.train) + (
                0 if self.mined else teaching.mined_share * sentences
            )
            ranked += 2 * teaching.contrast_share if teaching.contrast_weight else 0
        epochs = schedule.epochs_for(int(rows)) + (schedule.patience or 0) if schedule else 1
        return epochs * (TRAINING_PASSES * rows * ranked + len(self.dev))

    def _taught_pairs(self) -> int:
        return sum(labels[0].transfer.planned_size()[1] for labels in (self.teachers, *self.mined) if labels)

    def _imitation_flops(self, costs: CostModel) -> float:
        reads_layers = "layers" in self.row.learns
        if not (self.teacher_vectors or (reads_layers and self.teachers)):
            return 0
        teaching = self.settings.teaching  # type: ignore[attr-defined]
        label, vectors = self.teachers[0], self.teacher_vectors
        pairs = teaching.imitation_share * (vectors.planned_sentences() / 2 if vectors else self._taught_pairs())
        each = TRAINING_PASSES * self.pair_flops(costs) + reads_layers * label.teacher[0].pair_flops(costs)
        return teaching.imitation.epochs * pairs * each

    def needs(self) -> Needs:
        teacher = SCORING_COPIES * self.teachers[0].teacher[0].weight_bytes if self.teachers else 0
        return Needs.of_model(self.weight_bytes, TRAINING_COPIES, self.row.gains_from_gpu, teacher)
