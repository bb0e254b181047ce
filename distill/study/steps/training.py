"""The step that trains a model, and what every step that holds a model can say of it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from baselines.checkpoints.hub import Checkpoint
from clinsim.data import Pair, Pairs, Scale
from clinsim.errors import ClinsimError
from clinsim.evaluation.criteria import CRITERIA, PEARSON
from clinsim.family import Fitting, Settings, Trained
from clinsim.progress import notice
from clinsim.runtime.pipeline import Scored
from clinsim.store import Store
from clinsim.training.model import TorchModel
from clinsim.training.scores import to_unit
from distill.families import FAMILIES, load_trained
from distill.students.family import Family
from distill.study.steps.costs import TRAINING_PASSES, Needs, Pace
from distill.study.steps.step import Context, Step
from distill.study.steps.transfer import MakeContrasts
from distill.teaching.lessons import Lessons
from distill.teaching.teacher_vectors import load_teacher_vectors
from distill.transfer.transfer_set import TransferSet

if TYPE_CHECKING:
    from distill.study.steps.labelling import JoinVectors, Label

# In copies of the weights. Training holds gradients, two moments, the best epoch, a save in progress and activations.
TRAINING_COPIES, SCORING_COPIES = 12, 3
_DEV_FILE = "dev.json"


@dataclass(frozen=True, eq=False)
class ModelStep(Step):
    """A step whose files are a model that can score pairs."""

    is_bundle: ClassVar[bool] = False
    relative_cost: ClassVar[float] = 1.0  # of scoring a pair, against the trained model

    @property
    def training(self) -> "Train":
        """The step that it comes from."""
        raise NotImplementedError

    def scorer(self, context: Context) -> Callable[[Sequence[Pair]], Scored]:
        raise NotImplementedError

    def scoring_cost(self, pairs: float, pace: Pace) -> float:
        return 0.3 + self.relative_cost * pairs * self.training.pair_flops(pace) / pace.cpu


@dataclass(frozen=True, eq=False)
class Train(ModelStep):
    kind = "train"

    family: str
    settings: Settings
    seed: int
    train: Pairs
    dev: Pairs
    scale: Scale
    start: Checkpoint | Step
    teachers: tuple["Label", ...] = ()  # none for a model that learns from gold labels alone
    teacher_vectors: "JoinVectors | None" = field(default=None, metadata={"stored_as": "geometry"})
    table: Step | None = None  # for a model that starts from a token table as well
    contrasts: MakeContrasts | None = None
    criterion: str | None = None  # what chooses on dev, if not Pearson
    mined: tuple[tuple["Label", ...], ...] = ()  # for each shard of further pairs, every teacher's scores

    @property
    def row(self) -> Family:
        return FAMILIES[self.family]

    def _values(self) -> dict[str, object]:
        version = FAMILIES[self.family].version if self.family in FAMILIES else 1
        return super()._values() | {"family_version": version if version > 1 else None}

    def run(self, context: Context) -> None:
        model = self.fit(context)
        self.record_dev(model.pipeline().score(self.dev.texts).scores, context.out)
        model.save(context.out)

    def fit(self, context: Context) -> Trained:
        return self.row.fit(self.settings, self._fitting(context), self._lessons(context))

    def record_dev(self, scores: np.ndarray, folder: Path) -> None:
        quality = require_varied(self.dev, scores, self.criterion)
        notice(f"  dev {CRITERIA[self.criterion or PEARSON.name].title} {quality:.3f}")
        (folder / _DEV_FILE).write_text(json.dumps({"pearson": quality}))  # the stored key, whatever the criterion

    def _fitting(self, context: Context) -> Fitting:
        start = context.folder(self.start) if isinstance(self.start, Step) else self.start.path
        table, criterion = context.folder(self.table) if self.table else None, self.criterion or PEARSON.name
        data = (self.train, self.dev, self.scale)
        return Fitting(*data, self.seed, context.work, context.device, start, table, criterion)

    def _lessons(self, context: Context) -> Lessons:
        """Scores are the teachers' mean. Layers come from the first teacher."""
        contrasts = TransferSet.load(context.folder(self.contrasts)).contrasts if self.contrasts else []
        if not self.teachers:
            return Lessons(TransferSet([], [], [], contrasts))
        vectors, first = self.teacher_vectors, self.teachers[0]
        transfer = (vectors or first).transfer_set(context)
        mined = [pair for labels in self.mined for pair in labels[0].transfer_set(context).pairs]
        scores = [np.mean([one.scores(context) for one in labels], axis=0) for labels in (self.teachers, *self.mined)]
        return Lessons(
            replace(transfer, pairs=transfer.pairs + mined, contrasts=contrasts),
            to_unit(np.concatenate(scores), self.scale),
            load_teacher_vectors(context.folder(vectors)) if vectors else None,
            None if first.teacher[0].is_bundle else partial(load_best, first.teacher, context),
            all(label.teacher[0].row.two_towers for label in self.teachers),
        )

    @property
    def training(self) -> "Train":
        return self

    def scorer(self, context: Context) -> Callable[[Sequence[Pair]], Scored]:
        model = load_trained(context.folder(self))
        if isinstance(model, TorchModel):
            model.network.to(context.device)
        return model.pipeline().score

    @property
    def weight_bytes(self) -> int:
        return self.start.weight_bytes if isinstance(self.start, Checkpoint) else 0

    def pair_flops(self, pace: Pace) -> float:
        config = self.start.config if isinstance(self.start, Checkpoint) else {}
        return self.row.token_flops(self.settings, config) * pace.pair_tokens

    def cost(self, pace: Pace) -> float:
        family, own = self.row, self.pair_flops(pace)
        mixed = all(network.mixed_precision for network in family.networks)
        rate = (pace.mixed if mixed else pace.device) if family.gains_from_gpu else pace.cpu
        return 1 + (self._imitation_flops(pace) + self._passes() * own) / rate + self.scoring_cost(len(self.dev), pace)

    def _passes(self) -> float:
        """The phase that learns scores, in forward passes over one pair."""
        settings: Any = self.settings
        teaching = getattr(settings, "teaching", None)
        schedule = teaching.scores if teaching else getattr(settings, "schedule", None)
        rows, ranked = float(len(self.train)), 1.0
        if teaching:
            sentences = self.teacher_vectors.planned_sentences() if self.teacher_vectors else 0
            rows = self._taught_pairs() or rows
            rows += (teaching.gold_repeats - 1) * len(self.train) + teaching.mined_share * sentences * (not self.mined)
            ranked += 2 * teaching.contrast_share * bool(teaching.contrast_weight)
        epochs = schedule.epochs_for(int(rows)) + (schedule.patience or 0) if schedule else 1
        return epochs * (TRAINING_PASSES * rows * ranked + len(self.dev))

    def _taught_pairs(self) -> int:
        return sum(labels[0].transfer.planned_size()[1] for labels in (self.teachers, *self.mined) if labels)

    def _imitation_flops(self, pace: Pace) -> float:
        reads_layers = "layers" in self.row.learns
        if not (self.teacher_vectors or (reads_layers and self.teachers)):
            return 0
        teaching = self.settings.teaching  # type: ignore[attr-defined]
        label, vectors = self.teachers[0], self.teacher_vectors
        pairs = teaching.imitation_share * (vectors.planned_sentences() / 2 if vectors else self._taught_pairs())
        each = TRAINING_PASSES * self.pair_flops(pace) + reads_layers * label.teacher[0].pair_flops(pace)
        return teaching.imitation.epochs * pairs * each

    def needs(self) -> Needs:
        teacher = SCORING_COPIES * self.teachers[0].teacher[0].weight_bytes if self.teachers else 0
        return Needs.of_model(self.weight_bytes, TRAINING_COPIES, self.row.gains_from_gpu, teacher)


def require_varied(dev: Pairs, scores: np.ndarray, criterion: str | None = None) -> float:
    chooser = CRITERIA[criterion or PEARSON.name]
    quality = chooser.quality(dev, scores)
    if quality is None:
        cause = (
            "gives every dev pair the same score" if np.isfinite(scores).all() else "gives scores that are not numbers"
        )
        raise ClinsimError(
            f"The model {cause}, so it has no {chooser.title}. Lower its learning_rate, or give it more data."
        )
    return quality


def best_on_dev(seeds: Sequence[Train], store: Store) -> Train:
    if len(seeds) == 1:
        return seeds[0]
    return max(seeds, key=lambda step: json.loads((store.folder(step.key) / _DEV_FILE).read_bytes())["pearson"])


def load_best(seeds: Sequence[Train], context: Context) -> TorchModel:
    model = load_trained(context.folder(best_on_dev(seeds, context.store)))
    assert isinstance(model, TorchModel)
    model.network.to(context.device)
    return model
