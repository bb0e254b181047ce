"""The step that draws one shard of further pairs for a cross-encoder to score."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from baselines.token_table import read_token_table
from clinsim.data import Pair
from distill.study.steps.costs import Pace
from distill.study.steps.step import Context, Step
from distill.study.steps.tables import MakeTokenTable
from distill.study.steps.transfer import MakeTransferSet
from distill.transfer.mining import PairMiner
from distill.transfer.transfer_set import TransferSet

if TYPE_CHECKING:
    from distill.study.steps.labelling import Label


@dataclass(frozen=True, eq=False)
class MinePairs(Step):
    """Its key knows the shards before it and not those after, so a larger run keeps a smaller run's shards."""

    kind = "mine-pairs"

    transfer: MakeTransferSet
    table: MakeTokenTable | None
    size: int
    earlier: tuple["MinePairs", ...]
    scored: tuple["Label", ...]  # what the scout learns from; more would make every shard wait for the one before

    def run(self, context: Context) -> None:
        base, made = self.transfer, TransferSet.load(context.folder(self.transfer))
        miner = PairMiner(
            *base.sources(),
            made.pairs[: len(made.gold_rows)],
            read_token_table(context.folder(self.table)) if self.table else None,
        )
        known = {pair for step in (base, *self.earlier) for pair in TransferSet.load(context.folder(step)).pairs}
        scored = [pair for label in self.scored for pair in label.transfer_set(context).pairs]
        scores = np.concatenate([label.scores(context) for label in self.scored])
        pairs = miner.draw(self.size, len(self.earlier), base.held_out, known, (scored, scores))
        TransferSet.of_pairs(pairs).save(context.out)

    def planned_size(self) -> tuple[int, int]:
        return 2 * self.size, self.size

    def cost(self, pace: Pace) -> float:
        return 2 + self.size / 500


@dataclass(frozen=True, eq=False)
class QueryPairs(MinePairs):
    """A shard of queries with their hits. They are drawn beforehand, so that no worker needs the corpus's index."""

    kind = "query-pairs"

    pairs: tuple[Pair, ...]

    def run(self, context: Context) -> None:
        TransferSet.of_pairs(list(self.pairs)).save(context.out)

    def cost(self, pace: Pace) -> float:
        return 1
