"""A loaded bundle of one model."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path

import numpy as np
import tokenizers

from clinsim.clinical.comparison import Conflict, conflicts, conflicts_between
from clinsim.data.pairs import Pair
from clinsim.errors import ClinsimError
from clinsim.runtime.clinical import ClinicalLayer, with_strictness
from clinsim.runtime.comparison import Comparison
from clinsim.runtime.deadline import Openings, Reading, text_tokens, token_cost
from clinsim.runtime.featurizer import Featurizer
from clinsim.runtime.index import Index
from clinsim.runtime.index_search import needs_texts, rank_index
from clinsim.runtime.inputs import Texts, checked_pairs
from clinsim.runtime.likeness import Likeness, likeness_of
from clinsim.runtime.manifest import HEAD_FILE, MODEL_FILE, Manifest, read_manifest, readable, verify_files
from clinsim.runtime.passages import Documents
from clinsim.runtime.pipeline import EncodedText, Pipeline, Reached, Role, Scored
from clinsim.runtime.ranking import Ranking, Request, rank
from clinsim.runtime.scorer import Scorer, Side
from clinsim.runtime.selection import Selection
from clinsim.runtime.session import Threads, open_graph
from clinsim.runtime.token_pairs import TokenPairFeaturizer
from clinsim.runtime.unreadable import is_unreadable, without_guesses
from clinsim.runtime.windows import Embedded

_LOWEST_UNBOUNDED = -100.0  # below any logit that a trained model gives
_SHORTEST_WINDOW = 8  # tokens
_CHARACTERS_PER_TOKEN = 8  # more than most text has
_FEWEST_READ = 64  # tokens of a candidate, where a deadline allows no more


class Model(Scorer):
    inference: bool  # whether it is an inference model, which can verify

    def __init__(
        self,
        bundle: str | os.PathLike[str],
        threads: int = 1,
        *,
        exact: bool = False,
        windows: bool | None = None,
        strictness: float | None = None,
        max_tokens_per_doc: int | None = None,
        max_length: int | None = None,
    ) -> None:
        if not isinstance(threads, Integral) or threads < 1:
            raise ClinsimError(f"threads must be a whole number from 1, not {threads!r}.")
        folder = Path(bundle)
        with readable(folder):
            manifest = read_manifest(folder)
            verify_files(manifest, folder)
        if strictness is not None:
            manifest = manifest.model_copy(update={"clinical": with_strictness(manifest.clinical, strictness, folder)})
        if max_length is not None:
            manifest = _with_max_length(manifest, max_length)
        self.identity, self.label = manifest.identity, f"{manifest.origin.label} ({manifest.variant})"
        self.scale, self.max_length, self.windows = manifest.scale, manifest.featurizer.max_length, windows is not False
        self.two_towers, self.inference = manifest.encodes_apart, manifest.inference
        self.strictness = manifest.clinical.strictness if manifest.clinical else None
        self._relevance: bool = manifest.origin.job == "relevance"
        self._pipeline: Pipeline = replace(open_pipeline(folder, manifest, threads, exact), windows=self.windows)
        self._featurizer: Featurizer = self._pipeline.featurizer
        self._selection: Selection = Selection(folder, manifest, self._featurizer, windows, max_tokens_per_doc)
        self.selects, self.max_tokens_per_doc = self._selection.over_limit, self._selection.budget
        self._lowest: float = _LOWEST_UNBOUNDED if self.scale is None else self.scale[0]
        # A deadline has its own threads, or its batches would queue behind those of another caller's long list.
        self._deadline_pool: Threads | None = Threads(threads) if threads > 1 else None

    def score_counted(self, pairs: Iterable[Sequence[str]]) -> Scored:
        scores, cut = self.score_each(checked_pairs(pairs))
        return Scored(scores, int(cut.sum()))

    def score_each(self, pairs: Sequence[Pair]) -> Reached:
        """Of pairs that are checked already."""
        return self._score(self._pipeline, self._selection.pairs(pairs))

    def pipeline(self, *, timed: bool = False) -> Pipeline:
        return replace(self._pipeline, pool=self._deadline_pool) if timed else self._pipeline

    def conflicts(self, a: str, b: str) -> list[Conflict]:
        layer = self._pipeline.clinical
        if layer is None:
            return conflicts(a, b)
        return conflicts_between(*next(layer.reader.read(layer.reader.spell_inputs(checked_pairs([(a, b)]))[1])))

    def truncate(self, text: str, max_tokens: int, side: Side = "right") -> str:
        if not (isinstance(max_tokens, Integral) and max_tokens > 0) or side not in ("right", "left"):
            raise ClinsimError('max_tokens must be a whole number from 1, and side "right" or "left".')
        # Only as much is tokenized as is likely to be kept.
        span = _CHARACTERS_PER_TOKEN * (max_tokens + 1)
        while True:
            part = text[:span] if side == "right" else text[-span:]
            tokens = self._featurizer.tokens(part)
            if len(tokens) > max_tokens + 1 or span >= len(text):
                break
            span *= 2
        if len(tokens) <= max_tokens:
            return text
        return part[: tokens[max_tokens - 1].stop] if side == "right" else part[tokens[-max_tokens].start :]

    def truncate_pair(self, query: str, text: str, side: Side = "right") -> Pair:
        pair, limit = (query, text), self.max_length
        low, high = 0, limit  # tokens of each text: `low` fit, and more than `high` do not
        if self._pipeline.fits(pair):
            return pair
        opening = [self.truncate(one, limit, side) for one in pair]
        while low < high:
            middle = (low + high + 1) // 2
            fits = self._pipeline.fits(
                (self.truncate(opening[0], middle, side), self.truncate(opening[1], middle, side))
            )
            low, high = (middle, high) if fits else (low, middle - 1)
        return self.truncate(opening[0], max(low, 1), side), self.truncate(opening[1], max(low, 1), side)

    def encode_counted(self, texts: Iterable[str], role: Role = "default") -> tuple[np.ndarray, int]:
        return self._vectors(self._pipeline, texts, role)

    def encode_raw(self, texts: Iterable[str], role: Role = "default") -> tuple[np.ndarray, int]:
        return self._vectors(replace(self._pipeline, raw_vectors=True), texts, role)

    def _vectors(self, pipeline: Pipeline, texts: Iterable[str], role: Role) -> tuple[np.ndarray, int]:
        if not self.two_towers:
            return super().encode_counted(texts, role)
        checked = Texts(texts, "text")[:]
        embedded = self._embed(pipeline, checked or [""], role)  # an empty text gives the width
        return embedded.pooled()[: len(checked)], int(embedded.cut.sum())

    def index(self, candidates: Iterable[str]) -> Index:
        if not self.two_towers:
            return super().index(candidates)
        texts = Texts(candidates, "candidate")[:]
        if not texts:
            raise ClinsimError("There are no candidates to index. Pass at least one.")
        vectors, counts, _, cut = self._embed(self._pipeline, texts, "document")
        windows = counts if len(vectors) > len(texts) else None
        kept = needs_texts(self._pipeline) or windows is not None or cut.any()
        lengths = np.fromiter(map(len, texts), np.int64)
        return Index(vectors, cut, self.identity, lengths, windows, texts if kept else None)

    def load_index(self, path: str | os.PathLike[str]) -> Index:
        index = super().load_index(path)
        if not index.holds_text and (needs_texts(self._pipeline) or index._truncated.any()):
            message = (
                f"{path} has format 1, which holds no text, so it is ranked by its vectors alone. "
                "For this model's own scores, make it again with model.index(candidates).save(path)."
            )
            warnings.warn(message, stacklevel=2)
        return index

    def _likeness(self) -> Likeness:
        return likeness_of(self._pipeline, self.scale, relevance=self._relevance)

    def _embed(self, pipeline: Pipeline, texts: Sequence[str], role: Role) -> Embedded:
        embedded = pipeline.embed(texts, role)
        return embedded._replace(cut=embedded.cut | [is_unreadable(text, self._featurizer) for text in texts])

    def _score(self, pipeline: Pipeline, pairs: Sequence[Pair], query: EncodedText | None = None) -> Reached:
        return without_guesses(pipeline.score_each(pairs, query), pairs, self._featurizer, self._lowest)

    def _rank(self, request: Request, candidates: Texts | Index) -> Ranking:
        if isinstance(candidates, Index):
            return rank_index(candidates, request, self._pipeline, read=self.reach, lowest=self._lowest)
        return rank(self.reach(request, candidates), len(candidates), request.top_k, lowest=self._lowest)

    def reach(self, request: Request, candidates: Texts) -> Reached:
        """Scores candidates in the order given, until they, the depth or the budget run out."""
        return self.reading(request, candidates).until(request, len(candidates))

    def reading(self, request: Request, candidates: Texts) -> Reading:
        if not request.timed:
            candidates.check_all()  # so that a fault at the end wastes no work
        pipeline = self.pipeline(timed=request.timed)
        query, limit = request.query, self.max_length
        encoded = pipeline.encode_text(query, "query") if self.two_towers else None
        query_tokens = 0 if encoded else text_tokens(query, limit)
        documents, scan_share = request.documents or Documents(), self._selection.scan_share
        selection = self._selection.for_query(query, documents, request.max_tokens)
        if isinstance(self._featurizer, TokenPairFeaturizer) and self.selects:
            known = partial(documents.ids, self._selection.selector)
            pipeline = replace(pipeline, featurizer=self._featurizer.reusing(known))

        def read(texts: Sequence[str]) -> Reached:
            return self._score(pipeline, [(query, selection.passage(text)) for text in texts], encoded)

        def cost_of(place: int) -> float:
            tokens, scan = text_tokens(candidates[place], limit), 0.0
            if budget := selection.budget(candidates[place], tokens):
                tokens, scan = budget, scan_share * tokens
            if self.windows and tokens + query_tokens > limit:  # the query is read again with each window
                tokens *= limit / max(limit - query_tokens, limit / 2)
            return scan + token_cost(tokens + query_tokens, limit, windows=self.windows)

        def read_fewer_sentences(text: str, cost: float) -> Reached:
            """The time goes first to scanning all of the text, since the answer may be at its end."""
            scan = scan_share * text_tokens(text, limit)
            scanned = text if scan <= cost else text[: int(len(text) * cost / scan)]
            most = int(max(_FEWEST_READ, (cost - scan) / 2 - query_tokens))
            scores, cut = self._score(pipeline, [(query, selection.passage(scanned, most))], encoded)
            documents.read[text] = documents.read.get(scanned)
            return Reached(scores, cut | (len(scanned) < len(text)))

        def read_opening(place: int, share: float) -> Reached:
            text = candidates[place]
            if selection.applies(text):
                return read_fewer_sentences(text, share * cost_of(place))
            # The longer text gives way, so that a query is cut only where it is itself what is long.
            stop = max(limit, int(share * max(len(query), len(text))))
            opening = (query if query_tokens < limit else query[:stop], text[:stop])
            scores, cut = self._score(pipeline, [opening], encoded)
            return Reached(scores, cut | (opening != (query, text)))

        # A candidate that costs no more than a window, or than a selection, is read as it is.
        usual, least = (
            token_cost(min(limit, query_tokens + tokens), limit, windows=True)
            for tokens in (selection.usual, _FEWEST_READ)
        )
        return Reading(
            score_range=lambda start, stop: read(candidates[start:stop]),
            cost_of=cost_of,
            openings=Openings(read_opening, usual, least if self.selects else None) if self.windows else None,
        )


def _with_max_length(manifest: Manifest, max_length: int) -> Manifest:
    if not isinstance(max_length, Integral) or max_length < _SHORTEST_WINDOW:
        raise ClinsimError(f"max_length must be a whole number from {_SHORTEST_WINDOW}, not {max_length!r}.")
    shorter = {"max_length": min(int(max_length), manifest.featurizer.max_length)}
    return manifest.model_copy(update={"featurizer": manifest.featurizer.model_copy(update=shorter)})


def open_pipeline(folder: Path, manifest: Manifest, threads: int, exact: bool) -> Pipeline:
    """Opens a bundle's featurizer and graphs, without checking its files."""
    if not tokenizers.__version__.startswith("0."):
        raise ClinsimError(
            f"tokenizers {tokenizers.__version__} is installed, and clinsim needs a release below 1. "
            "Run: pip install 'tokenizers<1'"
        )
    try:
        featurizer, run = manifest.featurizer.load(folder), open_graph(folder / MODEL_FILE)
        head = open_graph(folder / HEAD_FILE) if manifest.head else None
    except ClinsimError:
        raise
    except Exception as error:  # the errors of ONNX Runtime and tokenizers share no narrower class
        reason = str(error).strip().partition("\n")[0]
        raise ClinsimError(
            f"The files of {folder} are whole, but cannot be opened here ({reason}). "
            "Install the versions of onnxruntime and tokenizers that exported it."
        ) from error
    pool = Threads(threads) if threads > 1 else None
    comparison = Comparison(manifest.cosine, head) if manifest.cosine else None
    batch_size = 1 if exact else manifest.batch_size
    clinical = ClinicalLayer.load(folder, manifest.clinical) if manifest.clinical else None
    return Pipeline(
        featurizer,
        run,
        comparison,
        batch_size,
        pool=pool,
        batch_tokens=manifest.batch_tokens,
        clinical=clinical,
        prompts=manifest.prompts,
    )
