"""A loaded bundle. It can only predict, and it does not know how it was made."""

import os
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from clinsim.data.pairs import Pair, Scale
from clinsim.errors import ClinsimError, TruncationWarning
from clinsim.runtime.index import Index, read_index
from clinsim.runtime.manifest import MODEL_FILE, read_manifest, verify_files
from clinsim.runtime.pipeline import Pipeline, Scored
from clinsim.runtime.ranking import Ranking, rank, score_until
from clinsim.runtime.session import open_graph

_SECONDS_PER_HIT = 2e-6  # to sort one score and wrap it in a Hit
_INDEX_WINDOW = 8192


def load(bundle: str | os.PathLike[str], threads: int = 1, *, exact: bool = False) -> "Scorer":
    """Opens a bundle after checking its files. With `exact`, a pair's score never depends on its batch mates."""
    return Scorer(bundle, threads, exact=exact)


class Scorer:
    """Safe to call from several threads: no call changes it."""

    def __init__(self, bundle: str | os.PathLike[str], threads: int = 1, *, exact: bool = False) -> None:
        if threads < 1:
            raise ClinsimError(f"threads must be 1 or more, not {threads}.")
        folder = Path(bundle)
        self._manifest = read_manifest(folder)
        verify_files(self._manifest, folder)
        self._pipeline = Pipeline(
            self._manifest.featurizer.load(folder),
            open_graph(folder / MODEL_FILE),
            self._manifest.cosine,
            batch_size=1 if exact else self._manifest.batch_size,
            pool=ThreadPoolExecutor(threads) if threads > 1 else None,
        )

    @property
    def scale(self) -> Scale | None:
        """The lowest and highest score, or None for an imported cross-encoder whose output has no bounds."""
        return self._manifest.scale

    @property
    def max_length(self) -> int:
        """The tokens read of each sentence by two towers, or of the whole pair by a cross-encoder."""
        return self._manifest.featurizer.max_length

    @property
    def two_towers(self) -> bool:
        """Whether sentences are encoded apart, which `index` needs."""
        return self._pipeline.cosine is not None

    def score(self, pairs: Iterable[Sequence[str]]) -> np.ndarray:
        """One score for each pair, on the data's scale. Warns with a count if any pair was truncated."""
        scores, truncated = self.score_counted(pairs)
        if truncated:
            limit = self._manifest.featurizer.max_length
            message = f"{truncated} of {len(scores)} pairs were truncated to {limit} tokens."
            warnings.warn(message, TruncationWarning, stacklevel=2)
        return scores

    def score_counted(self, pairs: Iterable[Sequence[str]]) -> Scored:
        """As `score`, but returns the count of truncated pairs in place of warning."""
        return self._pipeline.score([_checked_pair(pair, place) for place, pair in enumerate(pairs)])

    def rerank(
        self, query: str, candidates: Sequence[str] | Index, top_k: int | None = None, budget_ms: float | None = None
    ) -> Ranking:
        """Scores candidates in the order given until `budget_ms` runs out, and returns the best of those reached."""
        started = time.perf_counter()
        if not isinstance(query, str):
            raise ClinsimError(f"The query must be a string, not {type(query).__name__}.")
        if top_k is not None and top_k < 0:
            raise ClinsimError(f"top_k must be 0 or more, not {top_k}. Pass None for every scored candidate.")
        if budget_ms is not None and not budget_ms > 0:
            raise ClinsimError(f"budget_ms must be above 0, not {budget_ms}. Pass None for no deadline.")
        if isinstance(candidates, Index):
            self._check_own(candidates)
        else:
            candidates = _checked_candidates(candidates)
        chunks = score_until(
            self._range_scorer(query, candidates),
            self._cost_model(query, candidates),
            len(candidates),
            started,
            float("inf") if budget_ms is None else budget_ms / 1000,
            lambda done: _SECONDS_PER_HIT * min(done, done if top_k is None else top_k),
        )
        return rank(chunks, len(candidates), top_k)

    def index(self, candidates: Sequence[str]) -> Index:
        """Encodes candidates once, so that `rerank` has only the query left to encode."""
        if not self.two_towers:
            raise ClinsimError("This model reads both sentences together, so it has no index. Pass texts to rerank.")
        texts = _checked_candidates(candidates)
        if not texts:
            raise ClinsimError("There are no candidates to index. Pass at least one.")
        starts = range(0, len(texts), _INDEX_WINDOW)
        vectors, cut = zip(*(self._pipeline.outputs(texts[at : at + _INDEX_WINDOW]) for at in starts), strict=True)
        return Index(np.concatenate(vectors), np.concatenate(cut), self._manifest.identity)

    def load_index(self, path: str | os.PathLike[str]) -> Index:
        index = read_index(Path(path))
        self._check_own(index)
        return index

    def _check_own(self, index: Index) -> None:
        if index._model != self._manifest.identity:
            raise ClinsimError("This index was made by another model. Encode the candidates again with this one.")

    def _range_scorer(self, query: str, candidates: list[str] | Index) -> Callable[[int, int], Scored]:
        pipeline, cosine = self._pipeline, self._pipeline.cosine
        if cosine is None:
            assert not isinstance(candidates, Index)
            return lambda start, stop: pipeline.score([(query, text) for text in candidates[start:stop]])
        query_vector, query_cut = pipeline.outputs([query])

        def score_range(start: int, stop: int) -> Scored:
            if isinstance(candidates, Index):
                vectors, cut = candidates._vectors[start:stop], candidates._truncated[start:stop]
            else:
                vectors, cut = pipeline.outputs(candidates[start:stop])
            return Scored(cosine.score(query_vector, vectors), int((cut | query_cut).sum()))

        return score_range

    def _cost_model(self, query: str, candidates: list[str] | Index) -> Callable[[int], float]:
        """A candidate's relative cost, in characters read: tokenizing it first would spend the budget."""
        if isinstance(candidates, Index):
            return lambda place: 1.0
        fixed = 16 if self.two_towers else 16 + len(query)
        most = 5 * self._manifest.featurizer.max_length
        return lambda place: min(fixed + _reading_cost(candidates[place]), most)


def _reading_cost(text: str) -> int:
    # Other scripts break into a token or more for each character.
    return len(text) if text.isascii() else 2 * len(text[:4096].encode(errors="replace")) - len(text[:4096])


def _checked_pair(pair: Sequence[str], place: int) -> Pair:
    if not isinstance(pair, str) and hasattr(pair, "__len__") and len(pair) == 2:
        first, second = pair
        if isinstance(first, str) and isinstance(second, str):
            return first, second
    raise ClinsimError(f'Pair {place} is not two strings. Pass a list of pairs, such as [("first", "second")].')


def _checked_candidates(candidates: Sequence[str]) -> list[str]:
    if isinstance(candidates, str):
        raise ClinsimError("The candidates are one string. Pass a list of strings.")
    texts = list(candidates)
    for place, text in enumerate(texts):
        if not isinstance(text, str):
            raise ClinsimError(f"Candidate {place} is a {type(text).__name__}. Pass a list of strings.")
    return texts
