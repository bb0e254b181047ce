"""A trained model and a corpus: models are chosen and reported by nDCG@10 within the budget.

Its pairs are queries with some of their hits, scored by the teacher. They teach students, choose epochs and check int8.
Judgments are first read in `conclude`.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from clinsim.data import Dataset, Pair, Pairs
from clinsim.errors import ClinsimError
from clinsim.results import TaskName
from clinsim.search.loading import load_collection
from distill.config import StudyConfig, settings_of, students_of
from distill.study.steps.labelling import Label
from distill.study.steps.mining import MinePairs, QueryPairs
from distill.study.steps.tables import MakeTokenTable
from distill.study.steps.transfer import MakeTransferSet
from distill.tasks.agreement import Agreement
from distill.tasks.search_queries import Query, split_queries
from distill.tasks.settings import SearchSettings
from distill.transfer.queries import sampled_hits

if TYPE_CHECKING:
    from distill.study.measuring.points import Conclusion
    from distill.study.measuring.search import Workbench

_MOST_TEXT = 20_000  # documents, for the students that learn sentence vectors
_LEAST_TAUGHT_DEPTH = 100


class Search(Agreement):
    name: ClassVar[TaskName] = "search"
    teaching: ClassVar[Mapping[str, Any]] = {"contrast_weight": 0, "within_query": True}
    every_rung = False
    needs_further_pairs = True

    def read(self, config: StudyConfig, text: Sequence[str]) -> tuple[Dataset, Sequence[str]]:
        assert config.search is not None
        self._settings: SearchSettings = settings_of(config, "search")
        self._collection = corpus = load_collection(
            config.search, config.first_stage, config.encoding, config.skip_bad_rows
        )
        self._queries = split_queries(corpus, max(config.candidates, _LEAST_TAUGHT_DEPTH), self._settings)
        self._generator = np.random.default_rng(0)
        self._shards: list[tuple[Pair, ...]] = []  # kept, since a study is planned several times
        count = self._settings.checked_queries
        dev, test = (self._pairs(queries[:count]) for queries in self._queries.held_out.values())
        train = replace(self._pairs(islice(self._queries.training, count)), groups=None)
        if not train.texts:
            raise ClinsimError(f"{corpus.name} is too small to make queries from. Give a larger corpus.")
        data = Dataset(corpus.name, (0.0, 1.0), train, dev, test, corpus.model_written, corpus.warnings)
        return data, [*text, *corpus.texts[:: math.ceil(len(corpus.texts) / _MOST_TEXT)]]

    def describe(self, data: Dataset) -> str:
        splits = self._queries.held_out.items()
        queries = (f"{len(own):,} {'judged' if own[0].grades else 'unjudged'} {split}" for split, own in splits)
        return f"{len(self._collection.ids):,} documents: {' and '.join(queries)} queries"

    def _pairs(self, queries: Iterable[Query]) -> Pairs:
        rows = [
            (str(number), (query.text, self._collection.texts[place]))
            for number, query in enumerate(queries)
            for place in sampled_hits(query.hits, self._settings.hits_per_query, self._generator)
        ]
        return Pairs(tuple(pair for _, pair in rows), None, tuple(group for group, _ in rows))

    def with_references(self, data: Dataset, folders: Sequence[Path]) -> Dataset:
        return replace(
            super().with_references(data, folders), model_labelled=data.model_labelled, warnings=data.warnings
        )

    def further_pairs(
        self,
        transfer: MakeTransferSet,
        table: MakeTokenTable | None,
        size: int,
        earlier: tuple[MinePairs, ...],
        scored: tuple[Label, ...],
    ) -> MinePairs:
        while len(self._shards) <= len(earlier):
            queries = islice(self._queries.training, max(1, size // self._settings.hits_per_query))
            self._shards.append(self._pairs(queries).texts)
        title = f"Take shard {len(earlier) + 1} of queries with their hits"
        return QueryPairs(transfer, None, size, earlier, (), self._shards[len(earlier)], title=title)

    def conclude(self, of_pairs: "Conclusion", bench: "Workbench") -> "Conclusion":
        from distill.study.measuring.search import measure_search  # which needs the planner, as that needs this

        return measure_search(of_pairs, bench, self._collection, self._queries.held_out)

    def concluding_seconds(self, config: StudyConfig) -> float:
        """A slow model takes about a budget for each query, and one whose ranking stands for judgments four."""
        budgets = sum(1.6 if query.grades else 4 for split in self._queries.held_out.values() for query in split)
        return (budgets + 60 * (1 + len(students_of(config)))) * config.budget_ms / 1000

    def notes(self, data: Dataset, trained_teachers: Sequence[str]) -> list[str]:
        corpus = self._collection
        notes = [
            f"{trained_teachers[0]} was trained elsewhere. If it has seen this collection, its figures are optimistic.",
            "Students learn the teacher's scores for the hits of queries that are in neither dev nor test: your own, "
            "and then ones made from the corpus. No model learns from a judgment, so there are no controls.",
        ]
        if corpus.held_out.get("dev") and "dev" not in corpus.judgments:
            notes.append("There are no dev judgments, so those of the train split serve as dev.")
        for split, queries in self._queries.held_out.items():
            if len(queries) < len(judged := corpus.held_out.get(split, ())):
                notes.append(f"The {split} figures are of a sample: {len(queries):,} of {len(judged):,} queries.")
            if any(query.made for query in queries):
                notes.append(f"The {split} queries were made from the corpus, and BM25 found their hits.")
        return notes
