"""Models' scores for the first stage's hits, and the rankings that a route makes of them."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from clinsim.evaluation.ranking import reranked
from clinsim.store import Store
from distill.study.steps.ladder import ScorePairs
from distill.study.steps.step import Step
from distill.study.steps.training import ModelStep
from distill.tasks.search_queries import Query

_SHARD = 4000  # pairs
_CHEAP_SHARD = 40_000
_CHEAP_MS = 1.0


class HitScores:
    """A model is asked only for the candidates that it can afford, and for each of them once."""

    def __init__(
        self, queries: Sequence[Query], texts: Sequence[str], models: dict[str, ModelStep], paces: Sequence[float]
    ) -> None:
        self._queries, self._texts, self._paces = queries, texts, paces
        self._names, self._models = list(models), list(models.values())
        self._scores = [[np.full(len(query.hits), np.nan) for query in queries] for _ in models]

    def fill(
        self,
        wanted: Iterable[tuple[Sequence[int], Sequence[int], Iterable[int]]],
        run: Callable[[Sequence[Step]], None],
        store: Store,
    ) -> None:
        """Scores what the last model of each route reads. Each is its models, their depths, and its queries."""
        missing: list[set[tuple[int, int]]] = [set() for _ in self._models]
        for models, depths, numbers in wanted:
            for number in numbers:
                read = self.order(number, models[:-1], depths[:-1])[: depths[-1]]
                known = self._scores[models[-1]][number]
                missing[models[-1]].update((number, place) for place in read if np.isnan(known[place]))
        shards = [shard for model, cells in enumerate(missing) for shard in self._shards(model, sorted(cells))]
        run([step for *_, step in shards])
        for model, cells, step in shards:
            for (number, place), score in zip(cells, np.load(store.folder(step.key) / "scores.npy"), strict=True):
                self._scores[model][number][place] = score

    def _shards(self, model: int, cells: list[tuple[int, int]]) -> list[tuple[int, list[tuple[int, int]], ScorePairs]]:
        size = _CHEAP_SHARD if self._paces[model] < _CHEAP_MS else _SHARD
        parts = [cells[start : start + size] for start in range(0, len(cells), size)]
        return [
            (
                model,
                part,
                ScorePairs(
                    self._models[model],
                    tuple((self._queries[n].text, self._texts[self._queries[n].hits[place]]) for n, place in part),
                    title=f"Score dev and test hits with {self._names[model]}, part {at} of {len(parts)}",
                ),
            )
            for at, part in enumerate(parts, 1)
        ]

    def order(self, number: int, models: Sequence[int], depths: Sequence[int]) -> list[int]:
        """Places among a query's hits, best first, once each model has reranked the top of the order before it."""
        order = list(range(len(self._queries[number].hits)))
        for model, depth in zip(models, depths, strict=True):
            scores = self._scores[model][number][order[:depth]]
            assert not np.isnan(scores).any()
            order = reranked(order, np.argsort(-scores, kind="stable").tolist())
        return order

    def ranking(self, number: int, models: Sequence[int], depths: Sequence[int]) -> list[int]:
        """The same, as places in the corpus."""
        return [self._queries[number].hits[place] for place in self.order(number, models, depths)]
