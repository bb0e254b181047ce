"""The steps whose files are a model, and the steps that score pairs with one."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch

from clinsim.data import Pair, Pairs, Scale
from clinsim.errors import ClinsimError
from clinsim.evaluation.criteria import CRITERIA, PEARSON
from clinsim.progress import notice, track
from clinsim.runtime import load
from clinsim.runtime.manifest import MANIFEST_FILE
from clinsim.runtime.pipeline import Scored
from clinsim_torch.checkpoints.hub import Checkpoint
from clinsim_torch.family import Fitting, Settings
from clinsim_torch.training.lengths import MAX_LENGTH
from clinsim_torch.training.model import DESCRIPTION_FILE, TorchModel
from distill.families import FAMILIES, load_trained
from distill.students.family import Family
from distill.study.steps.step import Context, CostModel, Needs, Step
from distill.study.store import Store

# In copies of the weights. Training holds gradients, two moments, the best epoch, a save in progress and activations.
TRAINING_COPIES, SCORING_COPIES = 12, 3
_SENTENCE_PAIR_TOKENS = 40  # a family's `token_flops` holds up to about here
_ATTENTION_DOUBLES, _MATCHING_DOUBLES = 500, 40  # the further tokens at which each one takes twice as long
_CPU_BATCH_TOKENS = 1024  # a batch of paragraphs would leave the cache
_DEV_FILE = "dev.json"
_SCALE_FILE = "scale.json"


@dataclass(frozen=True, eq=False)
class ModelStep(Step):
    """A step whose files are a model that can score pairs."""

    is_bundle: ClassVar[bool] = False
    relative_cost: ClassVar[float] = 1.0  # of scoring a pair, against the trained model

    @property
    def training(self) -> "SourceModel":
        """The step that it comes from."""
        raise NotImplementedError

    @property
    def weights(self) -> "ModelStep":
        """The step whose files it can be exported from again."""
        return self

    @property
    def work_share(self) -> float:
        """Of the multiply-adds of the model that it comes from."""
        return 1

    def scorer(self, context: Context) -> Callable[[Sequence[Pair]], Scored]:
        if self.is_bundle:  # its scores do not depend on the number of threads, so these are the one-core scores
            return load(context.folder(self), torch.get_num_threads()).score_counted
        model = load_trained(context.folder(self))
        if not isinstance(model, TorchModel):
            return model.pipeline().score
        model.network.to(context.device)
        pipeline = model.pipeline()
        return (replace(pipeline, batch_tokens=_CPU_BATCH_TOKENS) if context.device == "cpu" else pipeline).score

    def pair_seconds(self, costs: CostModel) -> float:
        return self.relative_cost * self.work_share * self.training.pair_flops(costs) / costs.cpu

    def scoring_cost(self, pairs: float, costs: CostModel) -> float:
        return 0.3 + pairs * self.pair_seconds(costs)

    def needs(self) -> Needs:
        return Needs.of_model(self.training.weight_bytes, SCORING_COPIES)


@dataclass(frozen=True, eq=False)
class DerivedModel(ModelStep):
    """Makes a variant from the model of its parent, `below`."""

    below: ModelStep

    @property
    def training(self) -> "SourceModel":
        return self.below.training

    @property
    def weights(self) -> ModelStep:
        return self.below.weights if self.is_bundle else self

    @property
    def work_share(self) -> float:
        return self.below.work_share


@dataclass(frozen=True, eq=False)
class SourceModel(ModelStep):
    """The root of a tree of variants: a model that is trained here, taken in as it is, or made by another tool."""

    family: str
    settings: Settings
    seed: int
    train: Pairs
    dev: Pairs
    scale: Scale
    start: Checkpoint | Step

    @property
    def training(self) -> "SourceModel":
        return self

    def fitting(self, context: Context) -> Fitting:
        return Fitting(
            train=self.train,
            dev=self.dev,
            scale=self.scale,
            seed=self.seed,
            work=context.work,
            device=context.device,
            start=context.path(self.start),
        )

    @property
    def row(self) -> Family:
        return FAMILIES[self.family]

    def _values(self) -> dict[str, object]:
        version = FAMILIES[self.family].version if self.family in FAMILIES else 1
        return super()._values() | {"family_version": version if version > 1 else None}

    def record_dev(self, scores: np.ndarray, folder: Path, criterion: str | None = None) -> None:
        quality = require_varied(self.dev, scores, criterion)
        notice(f"  dev {CRITERIA[criterion or PEARSON.name].title} {quality:.3f}")
        (folder / _DEV_FILE).write_text(json.dumps({"pearson": quality}))  # the stored key, whatever the criterion

    @property
    def weight_bytes(self) -> int:
        return self.start.weight_bytes if isinstance(self.start, Checkpoint) else 0

    def pair_flops(self, costs: CostModel) -> float:
        config = self.start.config if isinstance(self.start, Checkpoint) else {}
        flops = self.row.token_flops(self.settings, config) * costs.pair_tokens
        # Attention and token matching both compare each token with every other that is read at once.
        at_once = min(costs.pair_tokens / 2 if self.row.two_towers else costs.pair_tokens, MAX_LENGTH)
        beyond_sentences = max(0, at_once - _SENTENCE_PAIR_TOKENS)
        if "num_hidden_layers" in config:
            return flops * (1 + beyond_sentences / _ATTENTION_DOUBLES)
        if "table" in self.row.needs and not self.row.two_towers:
            return flops * (1 + beyond_sentences / _MATCHING_DOUBLES)
        return flops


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


def best_on_dev(seeds: Sequence[SourceModel], store: Store) -> SourceModel:
    if len(seeds) == 1:
        return seeds[0]
    return max(seeds, key=lambda step: json.loads((store.folder(step.key) / _DEV_FILE).read_bytes())["pearson"])


def load_best(seeds: Sequence[SourceModel], context: Context) -> TorchModel:
    model = load_trained(context.folder(best_on_dev(seeds, context.store)))
    assert isinstance(model, TorchModel)
    model.network.to(context.device)
    return model


@dataclass(frozen=True, eq=False)
class Predict(Step):
    """Scores dev and test. It holds no test label: those are first read when the report is put together."""

    kind = "predict"

    model: ModelStep
    dev: Pairs
    test: tuple[Pair, ...]

    def run(self, context: Context) -> None:
        score = self.model.scorer(context)
        dev, test = (score(pairs) for pairs in track([self.dev.texts, self.test], "dev and test"))
        require_varied(self.dev, dev.scores)
        np.savez(context.out / "predictions.npz", dev=dev.scores, test=_finite(test), truncated=test.truncated)

    def cost(self, costs: CostModel) -> float:
        return self.model.scoring_cost(len(self.dev) + len(self.test), costs)

    def needs(self) -> Needs:
        return Needs.of_model(self.model.training.weight_bytes, SCORING_COPIES)


@dataclass(frozen=True, eq=False)
class ScorePairs(Step):
    """Scores the probes or another test set."""

    kind = "score-pairs"

    model: ModelStep
    pairs: tuple[Pair, ...]

    def run(self, context: Context) -> None:
        np.save(context.out / "scores.npy", _finite(self.model.scorer(context)(self.pairs)))

    def cost(self, costs: CostModel) -> float:
        return self.model.scoring_cost(len(self.pairs), costs.on(self.pairs))

    def needs(self) -> Needs:
        return Needs.of_model(self.model.training.weight_bytes, SCORING_COPIES)


def _finite(scored: Scored) -> np.ndarray:
    if not np.isfinite(scored.scores).all():
        raise ClinsimError("The model gives scores that are not numbers. Lower its learning_rate.")
    return scored.scores


@dataclass(frozen=True, eq=False)
class ScoreReference(ScorePairs):
    """A teacher scores the pairs that stand for labelled ones."""

    kind = "score-reference"

    def run(self, context: Context) -> None:
        super().run(context)
        description = context.folder(self.model) / (MANIFEST_FILE if self.model.is_bundle else DESCRIPTION_FILE)
        (context.out / _SCALE_FILE).write_text(json.dumps(json.loads(description.read_bytes())["scale"]))


@dataclass(frozen=True, eq=False)
class RecallReference(Step):
    """What `Predict` would give for the teacher that has scored dev and test already."""

    kind = "recall-reference"

    dev: ScoreReference
    test: ScoreReference

    def run(self, context: Context) -> None:
        dev, test = (read_reference(context.folder(step))[0] for step in (self.dev, self.test))
        np.savez(context.out / "predictions.npz", dev=dev, test=test, truncated=0)

    def cost(self, costs: CostModel) -> float:
        return 0.1


def read_reference(folder: Path) -> tuple[np.ndarray, Scale | None]:
    """The scores, and the teacher's scale if its scores have bounds."""
    scale = json.loads((folder / _SCALE_FILE).read_bytes())
    return np.load(folder / "scores.npy"), (scale[0], scale[1]) if scale else None
