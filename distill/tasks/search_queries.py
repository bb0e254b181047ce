"""Which queries choose, which report and which teach. No query does two of those."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from clinsim.data import fingerprint, sentence_key
from clinsim.errors import ClinsimError
from clinsim.search.collection import Collection, Grades
from clinsim.search.first_stage import FirstStage
from distill.tasks.settings import SearchSettings
from distill.transfer.queries import made_queries

SPLITS = ("dev", "test")

_FEWEST_QUERIES = 10
_HELD_OUT_SHARE = 0.25  # of the user's unjudged queries, for each split that has no judgments
_LEAST_DEPTH = 10  # nDCG@10 reads this far, however few candidates are reranked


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
    first_stage, judged, depth = FirstStage(collection), collection.held_out, max(depth, _LEAST_DEPTH)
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
            held_out[split] += islice(made, min(settings.unjudged_queries, len(collection.texts) // 2))
    for split, queries in held_out.items():
        if sum(len(one.hits) > 1 for one in queries) < 2:
            raise ClinsimError(
                f"{collection.name} has fewer than two {split} queries with several hits, so there is nothing to "
                "rerank. Give a larger corpus, more judged queries, or a --first-stage that holds those queries."
            )
    return QuerySplits(held_out, chain(own, made))


def _made(collection: Collection, first_stage: FirstStage, depth: int) -> Iterator[Query]:
    for text, trivial_hit in made_queries(collection.texts, np.random.default_rng(0)):
        hits = [place for place in first_stage.bm25.search(text, depth + 1) if place != trivial_hit]
        yield Query(text, hits[:depth], made=True)
