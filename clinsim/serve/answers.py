"""Each route's work, from a checked body to the bytes of its reply. It runs in a worker, off the event loop."""

import base64
import json
import math
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pydantic_core

from clinsim.data.pairs import Pair, Scale, fingerprint
from clinsim.errors import ClinsimError
from clinsim.runtime import Hit, Ranking, Scorer
from clinsim.runtime.comparison import unit_length
from clinsim.serve.bodies import (
    CohereReply,
    CohereResult,
    Embedding,
    Embeddings,
    EmbeddingsBody,
    RankingBody,
    RerankBody,
    ScoreBody,
    ScoreReply,
    TeiBody,
    TeiEmbedBody,
    TeiResult,
    VectorsBody,
)

# Kept back from a deadline, to write the reply and send it.
_SECONDS_PER_REPLY = 3e-3
_SECONDS_PER_RESULT = 5e-6
_SECONDS_PER_CHARACTER = 1e-8

_NO_USAGE = {"prompt_tokens": 0, "total_tokens": 0}


class About(NamedTuple):
    """All that the server knows of a model, beside its methods."""

    scale: Scale | None
    two_towers: bool
    identity: str
    label: str
    strictness: float | None
    windows: bool
    selects: bool
    max_tokens_per_doc: int | None
    max_length: int

    @classmethod
    def of(cls, model: Scorer) -> "About":
        # A model's own identity follows only its weights, so that an index outlives a change of these settings.
        settings = [model.strictness, model.windows, model.selects, model.max_tokens_per_doc]
        plain = settings == [None, True, not model.two_towers, None]
        return cls(
            scale=model.scale,
            two_towers=model.two_towers,
            identity=model.identity if plain else fingerprint([model.identity, *settings]),
            label=model.label,
            strictness=model.strictness,
            windows=model.windows,
            selects=model.selects,
            max_tokens_per_doc=model.max_tokens_per_doc,
            max_length=model.max_length,
        )


class Answer(NamedTuple):
    content: bytes
    offered: int
    scored: int
    truncated: int


def score(body: ScoreBody, model: Scorer) -> Answer:
    scores, truncated = model.score_counted(body.pairs)
    reply = ScoreReply(scores=scores.tolist(), scale=model.scale, truncated=truncated)
    if body.explain:
        reply["conflicts"] = [
            [{"kind": one.kind, "first": one.first, "second": one.second} for one in model.conflicts(*pair)]
            for pair in body.pairs
        ]
    return Answer(_json(reply), offered=len(scores), scored=len(scores), truncated=truncated)


def embed(body: EmbeddingsBody, model: Scorer) -> Answer:
    vectors, truncated = model.encode_counted(body.texts)
    _check_width(body, vectors)

    def written(vector: np.ndarray) -> list[float] | str:
        packed = body.encoding_format == "base64"
        return base64.b64encode(vector.astype("<f4").tobytes()).decode() if packed else vector.tolist()

    reply = Embeddings(
        object="list",
        model=model.label,
        data=[Embedding(object="embedding", index=at, embedding=written(row)) for at, row in enumerate(vectors)],
        usage=_NO_USAGE,
        truncated=truncated,
    )
    # The standard library writes floats slowly, and would hold up other requests' deadlines meanwhile.
    return Answer(pydantic_core.to_json(reply), offered=len(vectors), scored=len(vectors), truncated=truncated)


def tei_embed(body: TeiEmbedBody, model: Scorer) -> Answer:
    texts, role = body.texts, body.prompt_name or "default"
    if model.two_towers and _in_one_window(body, model):
        # The role's prompt takes some of the window, and in a pair the first text has the query's.
        first = role == "query"
        texts = [_fitted(body, model, *((text, "") if first else ("", text)))[not first] for text in texts]
    vectors, unread = model.encode_raw(texts, role)
    _check_width(body, vectors)
    if body.normalize is not False:
        vectors = unit_length(vectors)
    truncated = min(len(texts), unread + sum(map(str.__ne__, texts, body.texts)))
    return Answer(pydantic_core.to_json(vectors.tolist()), offered=len(texts), scored=len(texts), truncated=truncated)


def _check_width(body: VectorsBody, vectors: np.ndarray) -> None:
    if body.dimensions not in (None, vectors.shape[1]):
        raise ClinsimError(
            f"dimensions: this model's vectors have {vectors.shape[1]}, and cannot be cut. Leave it out."
        )


def rerank(
    body: RerankBody | TeiBody, deadline: float | None, write: Callable[[Ranking], Answer], model: Scorer
) -> Answer:
    """Ranks as many documents as leave time to reply by `deadline`, which is on the clock of `time.monotonic`."""
    whole = body.texts
    texts = CutTexts(body, whole, model)
    top_n, echoed = body.top_n, body.return_documents if isinstance(body, RerankBody) else body.return_text
    budget_ms = None
    if deadline is not None:
        each = _SECONDS_PER_RESULT
        if echoed and whole:
            each += _SECONDS_PER_RESULT + _SECONDS_PER_CHARACTER * sum(map(len, whole)) / len(whole)
        left = deadline - time.monotonic()
        if left <= 0:
            return write(unranked(body, model.scale))
        kept_back = min(_SECONDS_PER_REPLY + each * min(len(whole), top_n or len(whole)), left / 2)
        budget_ms = (left - kept_back) * 1000
    ranking = model.rerank(
        texts.query, texts, top_n, budget_ms=budget_ms, depth=body.depth, max_tokens_per_doc=texts.selected
    )
    cut = sorted({*ranking.cut, *(place for place in texts.cut if place < ranking.scored)})
    return write(replace(ranking, ranked=texts.placed(ranking.ranked), truncated=len(cut), cut=tuple(cut)))


def unranked(body: RerankBody | TeiBody, scale: Scale | None) -> Ranking:
    """The order given, for a request whose deadline passed before any model was free."""
    offered = len(body.texts)
    unscored = range(min(offered, body.top_n or offered))
    return Ranking((), scored=0, offered=offered, truncated=0, unscored=unscored, lowest=scale[0] if scale else 0.0)


def cohere_reply(body: RerankBody, about: About, version: str, keep_unscored: bool, ranking: Ranking) -> Answer:
    results = [
        CohereResult(index=hit.index, relevance_score=relevance(hit, about), scored_by=hit.scored_by)
        for hit in (ranking if keep_unscored else ranking.ranked)
    ]
    _add_spans(results, ranking)
    if body.return_documents:
        for result in results:
            document = body.documents[result["index"]]
            result["document"] = {"text": document} if isinstance(document, str) else document
    warnings = []
    if ranking.scored < ranking.offered:
        by_depth = body.depth is not None and len(ranking.depths) == 1 and ranking.scored >= body.depth
        rest = "follow in the order given, with a score of 0" if keep_unscored else "are not in the results"
        warnings.append(
            f"The {'depth' if by_depth else 'deadline'} allowed only the first {ranking.scored} of {ranking.offered} "
            f"documents to be scored. The rest {rest}."
        )
    if ranking.truncated:
        warnings.append(
            f"In {ranking.truncated} of {ranking.scored} pairs the model did not read all the text. See meta.cut."
        )
    reply = CohereReply(
        id=str(uuid.uuid4()),
        model=about.label,
        usage=_NO_USAGE,
        results=results,
        meta={
            "api_version": {"version": version},
            "warnings": warnings,
            "scored": ranking.scored,
            "offered": ranking.offered,
            "truncated": ranking.truncated,
            "cut": list(ranking.cut),
            "depths": list(ranking.depths),
        },
    )
    return Answer(_json(reply), ranking.offered, ranking.scored, ranking.truncated)


def tei_reply(body: TeiBody, about: About, ranking: Ranking) -> Answer:
    results = [
        TeiResult(
            index=hit.index, score=hit.score if body.raw_scores else relevance(hit, about), scored_by=hit.scored_by
        )
        for hit in ranking
    ]
    _add_spans(results, ranking)
    if body.return_text:
        for result in results:
            result["text"] = body.texts[result["index"]]
    return Answer(_json(results), ranking.offered, ranking.scored, ranking.truncated)


def _add_spans(results: Sequence[CohereResult | TeiResult], ranking: Ranking) -> None:
    for result, hit in zip(results, ranking.ranked, strict=False):
        if hit.spans:
            result["spans"] = hit.spans


def relevance(hit: Hit, about: About) -> float:
    """A hit's score on 0 to 1. Some clients sort again: theirs is a stable sort, so the unscored can all have 0."""
    if not hit.scored:
        return 0.0
    score, scale = hit.score, about.scale
    if scale is not None:
        return min(max((score - scale[0]) / (scale[1] - scale[0]), 0.0), 1.0)
    if about.two_towers:  # a dot product can be in the hundreds, where a sigmoid would give 1 to every document
        return 0.5 + 0.5 * score / (1 + abs(score))
    return math.exp(min(score, 0)) / (1 + math.exp(-abs(score)))  # the sigmoid, in a form that cannot overflow


def _json(reply: object) -> bytes:
    # As ASCII, since a returned document may hold half of a surrogate pair, which UTF-8 cannot.
    return json.dumps(reply, separators=(",", ":")).encode()


def _side(body: RankingBody | TeiEmbedBody) -> Literal["right", "left"]:
    return "left" if body.truncation_direction in ("left", "Left") else "right"


def _in_one_window(body: RankingBody | TeiEmbedBody, model: Scorer) -> bool:
    """Whether texts must be fitted before the model reads them. One with no windows cuts on the right by itself."""
    return body.truncate or (not model.windows and (body.truncate is False or _side(body) == "left"))


def _fitted(body: RankingBody | TeiEmbedBody, model: Scorer, query: str, text: str) -> Pair:
    pair = model.truncate_pair(query, text, _side(body))
    if body.truncate is False and pair != (query, text):
        raise ClinsimError(
            f"truncate: an input is over the {model.max_length} tokens that this server reads. "
            "Set it to true, or start the server without --no-windows."
        )
    return pair


class CutTexts(Sequence[str]):
    """A rerank's texts, cut as it asks. Each is cut when it is read, so no deadline is spent on those never reached."""

    def __init__(self, body: RankingBody, texts: list[str], model: Scorer) -> None:
        self._body, self._texts, self._model = body, texts, model
        chunk_tokens = body.max_chunks_per_doc and body.max_chunks_per_doc * model.max_length
        # A request that names an end to drop wants a cut. Otherwise the model picks the tokens that it reads.
        self.selected = None if body.truncation_direction else body.max_tokens_per_doc
        cut_tokens = None if self.selected else body.max_tokens_per_doc
        self._max_tokens = min(filter(None, (cut_tokens, chunk_tokens)), default=None)
        self._dropped: dict[int, int] = {}  # the characters cut from the start of each text
        self._one_window = _in_one_window(body, model)
        self.query = body.query
        if self._one_window and texts:
            self.query, _ = _fitted(body, model, body.query, self._shortened(max(texts, key=len)))
        self._query_cut = self.query != body.query
        self.cut: set[int] = set()  # the places read so far whose pair lost text

    def __len__(self) -> int:
        return len(self._texts)

    def __getitem__(self, place: Any) -> Any:
        text = self._shortened(self._texts[place])
        if self._one_window:
            _, text = _fitted(self._body, self._model, self.query, text)
        if self._query_cut or text != self._texts[place]:
            self.cut.add(place)
            if _side(self._body) == "left":
                self._dropped[place] = len(self._texts[place]) - len(text)
        return text

    def placed(self, hits: tuple[Hit, ...]) -> tuple[Hit, ...]:
        """With their spans counted from the start of the text that was sent."""

        def moved(hit: Hit) -> Hit:
            by = self._dropped.get(hit.index, 0)
            return replace(hit, spans=hit.spans and tuple((start + by, stop + by) for start, stop in hit.spans))

        return tuple(map(moved, hits)) if self._dropped else hits

    def _shortened(self, text: str) -> str:
        return self._model.truncate(text, self._max_tokens, _side(self._body)) if self._max_tokens else text
