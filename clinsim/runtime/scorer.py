"""A loaded bundle. It can only predict, and it does not know how it was made."""

import math
import os
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path

import numpy as np

from clinsim.clinical.comparison import Conflict, conflicts, conflicts_between
from clinsim.data.pairs import Scale
from clinsim.errors import ClinsimError, TruncationWarning
from clinsim.runtime.clinical import ClinicalLayer, with_strictness
from clinsim.runtime.comparison import Comparison, Encodings
from clinsim.runtime.index import Index, read_index
from clinsim.runtime.inputs import Texts, checked_pairs
from clinsim.runtime.manifest import HEAD_FILE, MODEL_FILE, Manifest, read_manifest, readable, verify_files
from clinsim.runtime.pipeline import Pipeline, Scored
from clinsim.runtime.ranking import Ranking, Reached, Request, rank, score_until, text_cost
from clinsim.runtime.session import open_graph
from clinsim.runtime.windows import best_windows, fit_test, split

_BLOCK = 4096  # sentences held as tokens at once
_INDEX_STEP = 256  # a dot product is cheaper than planning for it, so indexed candidates are planned in blocks


class Scorer:
    """Safe to call from several threads: no call changes it."""

    def __init__(
        self,
        bundle: str | os.PathLike[str],
        threads: int = 1,
        *,
        exact: bool = False,
        windows: bool = False,
        strictness: float | None = None,
    ) -> None:
        if not isinstance(threads, Integral) or threads < 1:
            raise ClinsimError(f"threads must be a whole number from 1, not {threads!r}.")
        folder = Path(bundle)
        with readable(folder):
            self._manifest: Manifest = read_manifest(folder)
            verify_files(self._manifest, folder)
        if strictness is not None:
            clinical = with_strictness(self._manifest.clinical, strictness, folder)
            self._manifest = self._manifest.model_copy(update={"clinical": clinical})
        self._windows: bool = windows
        self._identity: str = self._manifest.identity
        self._pipeline: Pipeline = open_pipeline(folder, self._manifest, threads, exact)
        # A deadline has its own threads, or its batches would queue behind those of another caller's long list.
        self._deadline_pool: ThreadPoolExecutor | None = ThreadPoolExecutor(threads) if threads > 1 else None

    @property
    def identity(self) -> str:
        """A digest of the bundle's weights and tokenizer, the same for every copy of it."""
        return self._identity

    @property
    def label(self) -> str:
        """The model's name in its report and card, with its variant."""
        return f"{self._manifest.origin.label} ({self._manifest.variant})"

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
        return self._pipeline.encodes_apart

    @property
    def strictness(self) -> float | None:
        """How much of its conflict head's penalty is taken off a score, or None for a bundle with no such head."""
        return self._manifest.clinical.strictness if self._manifest.clinical else None

    def score(self, pairs: Iterable[Sequence[str]]) -> np.ndarray:
        """One score for each pair, on the data's scale. Warns with a count if any pair was truncated."""
        scores, truncated = self.score_counted(pairs)
        if truncated:
            message = f"{truncated} of {len(scores)} pairs were truncated to {self.max_length} tokens."
            warnings.warn(message, TruncationWarning, stacklevel=2)
        return scores

    def score_counted(self, pairs: Iterable[Sequence[str]]) -> Scored:
        """As `score`, but returns the count of truncated pairs in place of warning."""
        return self._pipeline.score(checked_pairs(pairs))

    def conflicts(self, a: str, b: str) -> list[Conflict]:
        """As `clinsim.conflicts`, but a clinical bundle uses its own word lists. Only its scores heed them."""
        layer = self._pipeline.clinical
        if layer is None:
            return conflicts(a, b)
        return conflicts_between(*next(layer.reader.read(layer.reader.spell_inputs(checked_pairs([(a, b)]))[1])))

    def rerank(
        self, query: str, candidates: Iterable[str] | Index, top_k: int | None = None, budget_ms: float | None = None
    ) -> Ranking:
        """Scores candidates in the order given until `budget_ms` runs out, and returns the best of those reached."""
        started = time.perf_counter()
        if not isinstance(query, str):
            raise ClinsimError(f"The query must be a string, not {type(query).__name__}.")
        if top_k is not None and not (isinstance(top_k, Integral) and top_k >= 0):
            raise ClinsimError(f"top_k must be a whole number from 0, not {top_k!r}. Pass None for every candidate.")
        if budget_ms is not None and not (isinstance(budget_ms, Real) and budget_ms > 0):
            raise ClinsimError(f"budget_ms must be a number above 0, not {budget_ms!r}. Pass None for no deadline.")
        offered = self._own(candidates) if isinstance(candidates, Index) else Texts(candidates, "candidate")
        return self._rank(Request(query, top_k, started, math.inf if budget_ms is None else budget_ms / 1000), offered)

    def encode(self, texts: Iterable[str]) -> np.ndarray:
        """One unit vector for each text, as float32 rows. Warns with a count if any text was truncated."""
        vectors, truncated = self.encode_counted(texts)
        if truncated:
            message = f"{truncated} of {len(vectors)} texts were truncated to {self.max_length} tokens."
            warnings.warn(message, TruncationWarning, stacklevel=2)
        return vectors

    def encode_counted(self, texts: Iterable[str]) -> tuple[np.ndarray, int]:
        """As `encode`, but returns the count of truncated texts in place of warning."""
        if not self.two_towers:
            raise ClinsimError(
                "This model reads both sentences together, so it has no vector for one text. "
                "Use score or rerank, or a two-tower bundle such as bilstm or tower."
            )
        vectors, cut = self._vectors(Texts(texts, "text"))
        return vectors, int(cut.sum())

    def index(self, candidates: Iterable[str]) -> Index:
        """Encodes candidates once, so that `rerank` has only the query left to encode."""
        if not self.two_towers:
            raise ClinsimError("This model reads both sentences together, so it has no index. Pass texts to rerank.")
        texts = Texts(candidates, "candidate")
        if not texts:
            raise ClinsimError("There are no candidates to index. Pass at least one.")
        return Index(*self._vectors(texts), self._identity)

    def load_index(self, path: str | os.PathLike[str]) -> Index:
        """Reads what `Index.save` wrote, unless another model made it."""
        return self._own(read_index(Path(path)))

    def _vectors(self, texts: Texts) -> tuple[np.ndarray, np.ndarray]:
        """Each text's vector, and whether it was truncated."""
        texts.check_all()
        blocks = [texts[at : at + _BLOCK] for at in range(0, len(texts), _BLOCK)] or [[""]]  # gives the width
        vectors, cut = zip(*map(self._pipeline.outputs, blocks), strict=True)
        return np.concatenate(vectors)[: len(texts)], np.concatenate(cut)[: len(texts)]

    def _own(self, index: Index) -> Index:
        if index._model != self._identity:
            raise ClinsimError("This index was made by another model. Encode the candidates again with this one.")
        return index

    def _rank(self, request: Request, candidates: Texts | Index) -> Ranking:
        return rank(self._reach(request, candidates), len(candidates), request.top_k)

    def _reach(self, request: Request, candidates: Texts | Index) -> Reached:
        """Scores candidates in the order given, until they or the budget run out."""
        timed = request.budget_seconds < math.inf
        pipeline = replace(self._pipeline, pool=self._deadline_pool) if timed else self._pipeline
        read, count = _reader(pipeline, request.query), len(candidates)
        limit = self.max_length
        query_tokens = 0 if self.two_towers else text_cost(request.query, limit)
        if isinstance(candidates, Index):
            if self._windows:
                raise ClinsimError("An index holds one vector for each text, so it has no windows. Pass the texts.")
            vectors = Encodings(candidates._vectors, candidates._truncated)
            return _in_chunks(lambda start, stop: read(vectors[start:stop]), lambda _: 1.0, count, request, _INDEX_STEP)
        if not timed:
            candidates.check_all()  # so that a fault at the end wastes no work
        if self._windows:
            fits = fit_test(pipeline, request.query)
            windows = (split(candidates[place], fits, limit) for place in range(count))
            return best_windows(windows, read, lambda text: text_cost(text, limit, query_tokens), request)
        return _in_chunks(
            lambda start, stop: read(candidates[start:stop]),
            lambda place: text_cost(candidates[place], limit, query_tokens),
            count,
            request,
        )


def _reader(pipeline: Pipeline, query: str) -> Callable[[list[str] | Encodings], Reached]:
    """Scores texts, or an index's vectors, against a query that two towers encode only once."""
    encoded = pipeline.encode([query]) if pipeline.encodes_apart else None

    def read(given: list[str] | Encodings) -> Reached:
        if encoded is None:
            assert isinstance(given, list)
            scores, cut = pipeline.outputs([(query, text) for text in given])
            return Reached(scores[:, 0], cut)
        others = pipeline.encode(given) if isinstance(given, list) else given
        return Reached(pipeline.compare(encoded, others).scores, encoded.truncated | others.truncated)

    return read


def _in_chunks(
    score_range: Callable[[int, int], Reached],
    cost_of: Callable[[int], float],
    count: int,
    request: Request,
    step: int = 1,
) -> Reached:
    if request.budget_seconds == math.inf:
        return Reached.of([score_range(start, start + _BLOCK) for start in range(0, count, _BLOCK)])
    started, budget = request.started, request.budget_seconds
    return Reached.of(score_until(score_range, cost_of, count, started, budget, request.top_k, step))


def open_pipeline(folder: Path, manifest: Manifest, threads: int, exact: bool) -> Pipeline:
    """Opens a bundle's featurizer and graphs, without checking its files."""
    try:
        featurizer, run = manifest.featurizer.load(folder), open_graph(folder / MODEL_FILE)
        head = open_graph(folder / HEAD_FILE) if manifest.head else None
    except ClinsimError:
        raise
    except Exception as error:  # the errors of ONNX Runtime and tokenizers share no narrower class
        reason = str(error).strip().partition("\n")[0]
        raise ClinsimError(
            f"The files of {folder} are whole, but cannot be opened here ({reason}). "
            "Upgrade onnxruntime and tokenizers to the versions that exported it."
        ) from error
    pool = ThreadPoolExecutor(threads) if threads > 1 else None
    comparison = Comparison(manifest.cosine, head) if manifest.cosine else None
    batch_size = 1 if exact else manifest.batch_size
    limit = manifest.featurizer.max_length
    clinical = ClinicalLayer.load(folder, manifest.clinical, limit) if manifest.clinical else None
    return Pipeline(
        featurizer, run, comparison, batch_size, pool=pool, batch_tokens=manifest.batch_tokens, clinical=clinical
    )
