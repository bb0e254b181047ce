"""The steps that prune a transformer: one ranks its heads and units, and one for each size drops and repairs."""

from dataclasses import dataclass
from pathlib import Path

from clinsim.data import Pairs
from clinsim_torch.pruning import PruningSettings, Ranking, prune, rank_parts
from clinsim_torch.training.model import TorchModel
from distill.families import load_trained
from distill.points import PrunedShape
from distill.study.steps.model import SCORING_COPIES, DerivedModel, ModelStep
from distill.study.steps.step import TRAINING_PASSES, Context, CostModel, Needs, Step
from distill.study.store import Store

_SHAPE_FILE = "shape.json"
_STATES_BYTES = 1_500_000_000  # what a base-sized model's calibration holds beside its weights
_REPAIR_PASSES = 3  # of the pruned model, beside one of the original


@dataclass(frozen=True, eq=False)
class RankParts(Step):
    kind, version = "rank-parts", 2

    model: ModelStep
    pairs: Pairs  # with no label, and no sentence or query of dev or test
    settings: PruningSettings

    def run(self, context: Context) -> None:
        rank_parts(self.load(context), self.pairs.texts, self.settings).save(context.out)

    def load(self, context: Context) -> TorchModel:
        model = load_trained(context.folder(self.model))
        assert isinstance(model, TorchModel)
        model.network.to(context.device)
        return model

    def pass_seconds(self, tokens: int, costs: CostModel) -> float:
        """For the whole model to read so many tokens of its pairs, or all of them if they are fewer."""
        own = costs.on(self.pairs.texts)
        return min(tokens / own.pair_tokens, len(self.pairs)) * self.model.training.pair_flops(own) / own.mixed

    def cost(self, costs: CostModel) -> float:
        return 5 + TRAINING_PASSES * self.pass_seconds(self.settings.ranking_tokens, costs)

    def needs(self) -> Needs:
        return Needs.of_model(self.model.training.weight_bytes, SCORING_COPIES, gpu=True, beside=_STATES_BYTES)


@dataclass(frozen=True, eq=False)
class Prune(DerivedModel):
    kind, version = "prune", 2

    ranking: RankParts
    factor: float

    def run(self, context: Context) -> None:
        pruned = prune(
            model=self.ranking.load(context),
            ranking=Ranking.load(context.folder(self.ranking)),
            pairs=self.ranking.pairs.texts,
            factor=self.factor,
            settings=self.ranking.settings,
        )
        pruned.model.save(context.out)
        shape = PrunedShape(factor=self.factor, share=pruned.share, heads=pruned.heads, units=pruned.units)
        (context.out / _SHAPE_FILE).write_text(shape.model_dump_json(), encoding="utf-8")

    @staticmethod
    def shape(folder: Path) -> PrunedShape:
        return PrunedShape.model_validate_json((folder / _SHAPE_FILE).read_bytes())

    def note(self, store: Store) -> str | None:
        share = self.shape(store.folder(self.key)).share
        return f"{self.title}: its smallest shape keeps {share:.0%} of the work." if share > 1 / self.factor else None

    @property
    def work_share(self) -> float:
        return 1 / self.factor

    def cost(self, costs: CostModel) -> float:
        passes = 1 + _REPAIR_PASSES / self.factor
        return 3 + passes * self.ranking.pass_seconds(self.ranking.settings.tokens_to_repair(self.factor), costs)

    def needs(self) -> Needs:
        return self.ranking.needs()
