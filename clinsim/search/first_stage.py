"""The search that comes before a model: BM25, or the hits that the user's own engine gave."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from clinsim.errors import ClinsimError
from clinsim.search.collection import Collection


class Bm25:
    """bm25s with its default weights, English stop words and the Snowball stemmer."""

    def __init__(self, texts: Sequence[str]) -> None:
        # Imported here, so that the light install can evaluate a run file without them.
        import bm25s
        import Stemmer

        options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("english"), "show_progress": False}
        self._terms = lambda query: bm25s.tokenize(query, return_ids=False, **options)[0]
        tokenized = bm25s.tokenize(texts, **options)
        if not tokenized.vocab:
            raise ClinsimError("The corpus has no words that BM25 can search for. Check that it holds the texts.")
        self._index: Any = bm25s.BM25()
        self._index.index(tokenized, show_progress=False)

    def scores(self, query: str) -> np.ndarray:
        """Of every document."""
        return self._index.get_scores_from_ids(self._index.get_tokens_ids(self._terms(query)))

    def search(self, query: str, depth: int) -> list[int]:
        """The places of the best documents that share a term with the query. Ties keep the corpus's order."""
        scores = self.scores(query)
        found = np.flatnonzero(scores > 0)
        if len(found) > depth:
            found = found[scores[found] >= np.partition(scores[found], -depth)[-depth]]
        return found[np.argsort(-scores[found], kind="stable")][:depth].tolist()


class FirstStage:
    def __init__(self, collection: Collection) -> None:
        self._collection = collection

    @property
    def label(self) -> str:
        return "BM25" if self._collection.run is None else "your engine"

    @cached_property
    def bm25(self) -> Bm25:
        """Also for queries that were made here, which no run file can hold."""
        return Bm25(self._collection.texts)

    def hits(self, query_id: str, depth: int) -> list[int]:
        """Places in the corpus, best first."""
        if self._collection.run is None:
            return self.bm25.search(self._collection.queries[query_id], depth)
        return list(self._collection.run.get(query_id, ())[:depth])
