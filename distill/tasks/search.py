"""A trained model and a corpus: models are chosen and reported by nDCG@10 within the budget.

Its pairs are queries with some of their hits, scored by the teacher. They teach students, choose epochs and check int8.
Judgments are first read by the evaluator. Queries choose, report or teach, and none does two of those.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from clinsim.data import Dataset, Pair, Pairs, fingerprint, sentence_key
from clinsim.errors import ClinsimError
from clinsim.runtime.passages import Selector
from clinsim.search.collection import Collection, FirstStage, Grades
from clinsim.search.loading import load_collection
from distill.analysis.verdict import FEWEST_QUERIES
from distill.config import StudyConfig, settings_of
from distill.settings import SearchSettings
from distill.study.planning.task import TooLittleTextError
from distill.study.steps.labelling import Label, MinePairs, QueryPairs
from distill.study.steps.model import ModelStep
from distill.study.steps.step import CostModel, pair_tokens
from distill.study.steps.transfer import MakeTokenTable, MakeTransferSet
from distill.tasks.agreement import Agreement
from distill.transfer.queries import made_queries, sampled_hits

SPLITS = ("dev", "test")

_FEWEST_QUERIES = 10
_HELD_OUT_SHARE = 0.25  # of the user's unjudged queries, for each split that has no judgments
LEAST_DEPTH = 10  # nDCG@10 reads this far, however few candidates are reranked
_LONGEST_WHOLE, _EXCERPT_WORDS = 2400, 350  # characters; words and marks. Each is near 512 tokens.
_CALIBRATION_QUERIES, _CALIBRATION_HITS, _CALIBRATION_DEPTH = 600, 6, 30


@dataclass(frozen=True)
class Query:
    text: str
    hits: Sequence[int]  # the first stage's, as places in the corpus
    grades: Grades | None = None
    made: bool = False  # from the corpus


@dataclass(frozen=True)
class QuerySplits:
    held_out: dict[str, list[Query]]
    training: Iterator[Query]  # the user's other queries, then made ones


def split_queries(collection: Collection, depth: int, settings: SearchSettings) -> QuerySplits:
    """A split with no judgments takes some of the user's unjudged queries or, if those are few, made ones."""
    first_stage, judged, depth = FirstStage(collection), collection.held_out, max(depth, LEAST_DEPTH)
    taken = {sentence_key(collection.queries[name]) for grades in judged.values() for name in grades}

    def query(name: str, grades: Grades | None = None) -> Query:
        return Query(collection.queries[name], first_stage.hits(name, depth), grades)

    def fresh(queries: Iterator[Query]) -> Iterator[Query]:
        for one in queries:
            if (key := sentence_key(one.text)) not in taken and len(one.hits) > 1:
                taken.add(key)
                yield one

    # By hash, so that the order of a file's lines decides nothing.
    unjudged = sorted(
        (name for name, text in collection.queries.items() if sentence_key(text) not in taken), key=fingerprint
    )
    own, made = fresh(map(query, unjudged)), fresh(_made(collection, first_stage, depth))
    own_count = min(settings.unjudged_queries, int(_HELD_OUT_SHARE * len(unjudged)))
    held_out = {}
    for split in SPLITS:
        if split in judged:
            names = sorted(judged[split], key=fingerprint)[: settings.max_queries]
            held_out[split] = [query(name, judged[split][name]) for name in names]
            continue
        held_out[split] = list(islice(own, own_count)) if own_count >= _FEWEST_QUERIES else []
        if len(held_out[split]) < min(_FEWEST_QUERIES, settings.unjudged_queries):
            held_out[split] += islice(made, min(settings.unjudged_queries, collection.size // 2))
    for split, queries in held_out.items():
        if sum(len(one.hits) > 1 for one in queries) < 2:
            raise TooLittleTextError(
                f"{collection.name} has fewer than two {split} queries with several hits, so there is nothing to "
                "rerank. Give a larger corpus, more judged queries, or a --first-stage that holds those queries."
            )
    return QuerySplits(held_out, chain(own, made))


def _made(collection: Collection, first_stage: FirstStage, depth: int) -> Iterator[Query]:
    for text, trivial_hit in made_queries(collection.texts[: collection.size], np.random.default_rng(0)):
        hits = [place for place in first_stage.bm25.search(text, depth + 1) if place != trivial_hit]
        yield Query(text, hits[:depth], made=True)


def excerpt(query: str, text: str) -> str:
    """A document as a model meets it. Of one far past a model's limit, `rerank` reads only the best sentences."""
    return text if len(text) <= _LONGEST_WHOLE else Selector().excerpt(query, text, _EXCERPT_WORDS)


def calibration_pairs(training: Iterable[Query], collection: Collection) -> Pairs:
    """For pruning: many queries with a few of the top hits of each. It takes from them as much as it needs."""
    generator = np.random.default_rng(0)
    return Pairs(
        tuple(
            (query.text, excerpt(query.text, collection.texts[place]))
            for query in islice(training, _CALIBRATION_QUERIES)
            for place in sampled_hits(query.hits[:_CALIBRATION_DEPTH], _CALIBRATION_HITS, generator)
        )
    )


_MOST_TEXT = 20_000  # documents, for the students that learn sentence vectors
_LEAST_TAUGHT_DEPTH = 100
_MEASURED_DOCUMENTS, _QUERY_TOKENS = 1000, 15
_MOST_READ_WHOLE = 1024  # tokens of a pair on average, past which even the teacher at full depth selects
_UNJUDGED_SHARE = 2.5  # of `full_depth_tokens`: few queries leave the other models little to read
_SENTENCE_PAIR_TOKENS, _PARAGRAPH_PAIR_TOKENS, _FEWEST_CHECKED = 80, 160, 15
_CASCADE_READS = 1.0  # alone and in cascades, but only as deep as it gains, over what a model can afford alone
_TIMED_QUERIES = 100  # about what fitting a model's depths runs


class Search(Agreement):
    name = presenter = "search"
    teaching: ClassVar[Mapping[str, Any]] = {"contrast_weight": 0, "within_query": True}
    transfer: ClassVar[Mapping[str, Any]] = {"max_pairs": 0}  # two documents are no query and hit
    every_variant = False
    needs_further_pairs = True
    student_share = 0.5  # which leaves the rest to a cascade's slow model

    long: bool  # whether the documents are paragraphs, or longer
    whole_pairs: float  # of a split, that the teacher can afford to read with no deadline
    reads_whole: bool  # and whether it then reads every token

    @staticmethod
    def applies(config: StudyConfig) -> bool:
        return config.search is not None

    def read(self, config: StudyConfig, text: Sequence[str]) -> tuple[Dataset, Sequence[str]]:
        assert config.search is not None
        self._settings: SearchSettings = settings_of(config, "search")
        self.collection = corpus = load_collection(
            config.search, config.first_stage, config.encoding, config.skip_bad_rows
        )
        self._fit_to_length(config.candidates)
        splits = split_queries(corpus, max(config.candidates, _LEAST_TAUGHT_DEPTH), self._settings)
        teaching, self._calibrating = tee(splits.training)  # so that pruning takes no query from the students
        self.queries = replace(splits, training=teaching)
        if self.long:  # test chooses nothing, so it is where a quick study can save
            splits.held_out["test"] = splits.held_out["test"][: self._settings.long_test_queries]
        self._generator = np.random.default_rng(0)
        self._shards: list[tuple[Pair, ...]] = []  # kept, since a study is planned several times
        count = self._settings.checked_queries
        dev, test = (self._pairs(queries[:count]) for queries in self.queries.held_out.values())
        train = replace(self._pairs(islice(self.queries.training, count)), groups=None)
        if not train.texts:
            raise ClinsimError(f"{corpus.name} is too small to make queries from. Give a larger corpus.")
        data = Dataset(corpus.name, (0.0, 1.0), train, dev, test, corpus.model_written, corpus.warnings)
        return data, [*text, *corpus.texts[:: math.ceil(len(corpus.texts) / _MOST_TEXT)]]

    def _fit_to_length(self, candidates: int) -> None:
        """The teacher's reading is most of a study's cost, so long documents get fewer of the queries that it reads."""
        settings, texts = self._settings, self.collection.texts
        sample = texts[:: math.ceil(len(texts) / _MEASURED_DOCUMENTS)]
        tokens = _QUERY_TOKENS + pair_tokens([("", text) for text in sample])
        self.long, self.reads_whole = tokens > _PARAGRAPH_PAIR_TOKENS, tokens <= _MOST_READ_WHOLE
        self.whole_pairs = settings.full_depth_tokens / (tokens if self.reads_whole else _EXCERPT_WORDS)
        unjudged = max(FEWEST_QUERIES, round(_UNJUDGED_SHARE * self.whole_pairs / candidates))
        checked = max(_FEWEST_CHECKED, round(settings.checked_queries * _SENTENCE_PAIR_TOKENS / tokens))
        fewer = {"unjudged_queries": unjudged, "checked_queries": checked}
        self._settings = settings.model_copy(update={name: min(getattr(settings, name), fewer[name]) for name in fewer})

    def describe(self, data: Dataset) -> str:
        splits = self.queries.held_out.items()
        queries = (f"{len(own):,} {'judged' if own[0].grades else 'unjudged'} {split}" for split, own in splits)
        return f"{self.collection.size:,} documents: {' and '.join(queries)} queries"

    def _pairs(self, queries: Iterable[Query]) -> Pairs:
        rows = [
            (str(number), (query.text, excerpt(query.text, self.collection.texts[place])))
            for number, query in enumerate(queries)
            for place in sampled_hits(query.hits, self._settings.hits_per_query, self._generator)
        ]
        return Pairs(tuple(pair for _, pair in rows), None, tuple(group for group, _ in rows))

    def with_references(self, data: Dataset, folders: Sequence[Path]) -> Dataset:
        return replace(
            super().with_references(data, folders), model_labelled=data.model_labelled, warnings=data.warnings
        )

    def calibration_pairs(self, data: Dataset, held_out: frozenset[str]) -> Pairs:
        return calibration_pairs(copy(self._calibrating), self.collection)

    def paired_text(self, text: Sequence[str]) -> Sequence[str]:
        return ()

    def further_pairs(
        self,
        transfer: MakeTransferSet,
        table: MakeTokenTable | None,
        size: int,
        earlier: tuple[MinePairs, ...],
        scored: tuple[Label, ...],
    ) -> MinePairs:
        while len(self._shards) <= len(earlier):
            pairs = (pair for query in self.queries.training for pair in self._pairs([query]).texts)
            self._shards.append(tuple(islice(pairs, size)))
        title = f"Take shard {len(earlier) + 1} of queries with their hits"
        return QueryPairs(transfer, None, size, earlier, (), self._shards[len(earlier)], title=title)

    def evaluation_seconds(self, config: StudyConfig, models: Sequence[ModelStep], costs: CostModel) -> float:
        """Each model reads what the budget allows, and the teacher reads every candidate of some queries."""
        queries = [query for split in self.queries.held_out.values() for query in split]
        budget, dev, test = config.budget_ms / 1000, *self.queries.held_out.values()
        whole = sum(query.grades is None for query in (*dev, *test)) * config.candidates
        whole += round(min(self.whole_pairs, len(test) * config.candidates)) if test[0].grades else 0
        # A query takes at least one candidate's time, however small the budget.
        each = [
            min(model.pair_seconds(costs) * config.candidates, max(budget, model.pair_seconds(costs)))
            for model in models
        ]
        reference = whole * models[0].pair_seconds(costs)
        return reference + sum(each) * _CASCADE_READS * (len(queries) + _TIMED_QUERIES)

    def notes(self, data: Dataset, trained_teachers: Sequence[str]) -> list[str]:
        corpus = self.collection
        notes = [
            f"{trained_teachers[0]} was trained elsewhere. If it has seen this collection, its figures are optimistic.",
            "Students learn the teacher's scores for the hits of queries that are in neither dev nor test: your own, "
            "and then ones made from the corpus. No model learns from a judgment, so there are no controls.",
        ]
        if corpus.held_out.get("dev") and "dev" not in corpus.judgments:
            notes.append("There are no dev judgments, so those of the train split serve as dev.")
        for split, queries in self.queries.held_out.items():
            if len(queries) < len(judged := corpus.held_out.get(split, ())):
                notes.append(f"The {split} figures are of a sample: {len(queries):,} of {len(judged):,} queries.")
            if any(query.made for query in queries):
                notes.append(f"The {split} queries were made from the corpus, and BM25 found their hits.")
        return notes
