"""A search collection, in which a document is known by its place, and its first stage: BM25 or the user's engine."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from unicodedata import normalize

import numpy as np

from clinsim.errors import ClinsimError

Grades = Mapping[int, int]  # by a document's place; above 0 is relevant

# One character counts, as in "hepatitis B", unless an apostrophe splits it off, as in "Crohn's".
_TOKEN = r"\w\w+|(?<!\w['’])\w"


@dataclass(frozen=True, eq=False, repr=False)
class Collection:
    name: str
    ids: Sequence[str]
    texts: Sequence[str]
    queries: Mapping[str, str] = field(default_factory=dict)  # by id
    judgments: Mapping[str, Mapping[str, Grades]] = field(default_factory=dict)  # by split, then by query id
    run: Mapping[str, Sequence[int]] | None = None  # the hits of the user's own engine, by query id
    model_written: bool = False
    warnings: tuple[str, ...] = ()
    absent: int = 0  # the last so many are judged or retrieved but not in the corpus, so they have no text
    copies: Mapping[str, int] = field(default_factory=dict)  # by query id, the document that is the query itself

    @property
    def size(self) -> int:
        """The documents in the corpus."""
        return len(self.ids) - self.absent

    @property
    def held_out(self) -> dict[str, Mapping[str, Grades]]:
        """The judgments that choose (dev) and report (test). Nothing trains on any, so train can serve as dev."""
        splits = {"dev": self.judgments.get("dev") or self.judgments.get("train"), "test": self.judgments.get("test")}
        return {name: judged for name, judged in splits.items() if judged}

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps([self.queries, self.judgments, self.run], sort_keys=True).encode())
        for document in zip(self.ids, self.texts, strict=True):  # one at a time, to spare a copy of the corpus
            digest.update(json.dumps(document).encode())
        return digest.hexdigest()


class Bm25:
    """bm25s with its default weights, English stop words and the Snowball stemmer."""

    def __init__(self, texts: Sequence[str], ids: Sequence[str] | None = None) -> None:
        # Imported here, so that `clinsim-runtime` can evaluate a run file without them.
        import bm25s
        import Stemmer

        options = {
            "token_pattern": _TOKEN,
            "stopwords": [word for word in bm25s.stopwords.STOPWORDS_EN if word != "a"],  # as in "vitamin A"
            "stemmer": Stemmer.Stemmer("english"),
            "show_progress": False,
        }
        self._terms = lambda query: bm25s.tokenize(normalize("NFKC", query), return_ids=False, **options)[0]
        tokenized = bm25s.tokenize([normalize("NFKC", text) for text in texts], **options)
        if not tokenized.vocab:
            raise ClinsimError("The corpus has no words that BM25 can search for. Check that it holds the texts.")
        self._index: Any = bm25s.BM25()
        self._index.index(tokenized, show_progress=False)
        places = range(len(texts))
        self._tie_order = np.argsort(places if ids is None else sorted(places, key=ids.__getitem__, reverse=True))

    def scores(self, query: str) -> np.ndarray:
        """Of every document."""
        return self._index.get_scores_from_ids(self._index.get_tokens_ids(self._terms(query)))

    def search(self, query: str, depth: int) -> list[int]:
        """The places of the best documents that share a term with the query. Ties fall by id, as in trec_eval."""
        scores = self.scores(query)
        found = np.flatnonzero(scores > 0)
        if len(found) > depth:
            found = found[scores[found] >= np.partition(scores[found], -depth)[-depth]]
        return found[np.lexsort((self._tie_order[found], -scores[found]))][:depth].tolist()


class FirstStage:
    def __init__(self, collection: Collection) -> None:
        self._collection = collection

    @property
    def label(self) -> str:
        return "BM25" if self._collection.run is None else "your engine"

    @cached_property
    def bm25(self) -> Bm25:
        """Also for queries that were made here, which no run file can hold."""
        size = self._collection.size
        return Bm25(self._collection.texts[:size], self._collection.ids[:size])

    def hits(self, query_id: str, depth: int) -> list[int]:
        """Places in the corpus, best first. As in BEIR, a query does not find itself."""
        collection = self._collection
        if collection.run is None:
            found: Sequence[int] = self.bm25.search(collection.queries[query_id], depth + 1)
        else:
            found = collection.run.get(query_id, ())[: depth + 1]
        return [place for place in found if place != collection.copies.get(query_id)][:depth]
