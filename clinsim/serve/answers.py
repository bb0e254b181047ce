"""Each route's work, from a checked body to the bytes of its reply. It runs in a worker, off the event loop."""

import base64
import json
import math
import time
import uuid
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pydantic_core

from clinsim.data.pairs import Scale
from clinsim.errors import ClinsimError
from clinsim.runtime import Ranking, Scorer
from clinsim.serve.bodies import EmbeddingsBody, RerankBody, ScoreBody, TeiBody
from clinsim.serve.replies import CohereReply, CohereResult, Embedding, Embeddings, Scores, TeiResult

# Kept back from a deadline, to write the reply and send it.
_SECONDS_PER_REPLY = 3e-3
_SECONDS_PER_RESULT = 4e-6
_SECONDS_PER_CHARACTER = 1e-8


class About(NamedTuple):
    """All that the server knows of a model, beside its methods."""

    scale: Scale | None
    max_length: int
    identity: str | None
    label: str | None

    @classmethod
    def of(cls, model: Scorer) -> "About":
        # A caller's own wrapper round a model need not name itself.
        return cls(model.scale, model.max_length, getattr(model, "identity", None), getattr(model, "label", None))


class Answer(NamedTuple):
    content: bytes
    offered: int
    scored: int
    truncated: int


def score(body: ScoreBody, model: Scorer) -> Answer:
    scores, truncated = model.score_counted(body.pairs)
    reply = Scores(scores=scores.tolist(), scale=model.scale, truncated=truncated)
    if body.explain:
        reply["conflicts"] = [
            [{"kind": one.kind, "first": one.first, "second": one.second} for one in model.conflicts(*pair)]
            for pair in body.pairs
        ]
    return Answer(_json(reply), len(scores), len(scores), truncated)


def embed(body: EmbeddingsBody, model: Scorer) -> Answer:
    vectors, truncated = model.encode_counted([body.input] if isinstance(body.input, str) else body.input)
    if body.dimensions not in (None, vectors.shape[1]):
        raise ClinsimError(
            f"dimensions: this model's vectors have {vectors.shape[1]}, and cannot be cut. Leave it out."
        )

    def written(vector: np.ndarray) -> list[float] | str:
        packed = body.encoding_format == "base64"
        return base64.b64encode(vector.astype("<f4").tobytes()).decode() if packed else vector.tolist()

    reply = Embeddings(
        object="list",
        model=About.of(model).label or "clinsim",
        data=[Embedding(object="embedding", index=at, embedding=written(row)) for at, row in enumerate(vectors)],
        usage={"prompt_tokens": 0, "total_tokens": 0},
        truncated=truncated,
    )
    # The standard library writes floats slowly, and would hold up other requests' deadlines meanwhile.
    return Answer(pydantic_core.to_json(reply), len(vectors), len(vectors), truncated)


def rank(body: RerankBody | TeiBody, deadline: float | None, model: Scorer) -> Ranking:
    """Ranks as many documents as leave time to reply by `deadline`, which is on the clock of `time.monotonic`."""
    texts = body.texts
    top_n, echoed = (body.top_n, body.return_documents) if isinstance(body, RerankBody) else (None, body.return_text)
    if deadline is None:
        return model.rerank(body.query, texts, top_n, None)
    each = _SECONDS_PER_RESULT
    if echoed and texts:
        each += _SECONDS_PER_RESULT + _SECONDS_PER_CHARACTER * sum(map(len, texts)) / len(texts)
    left = deadline - time.monotonic()
    if left <= 0:
        return unranked(body)
    kept_back = min(_SECONDS_PER_REPLY + each * min(len(texts), top_n or len(texts)), left / 2)
    return model.rerank(body.query, texts, top_n, (left - kept_back) * 1000)


def unranked(body: RerankBody | TeiBody) -> Ranking:
    return Ranking((), scored=0, offered=len(body.texts), truncated=0)


def rerank(
    body: RerankBody | TeiBody, deadline: float | None, write: Callable[[Ranking], Answer], model: Scorer
) -> Answer:
    return write(rank(body, deadline, model))


def cohere_reply(body: RerankBody, about: About, version: str, keep_unscored: bool, ranking: Ranking) -> Answer:
    places = [(hit.index, relevance(hit.score, about.scale)) for hit in ranking.hits]
    if keep_unscored:
        places += _unscored(places, ranking.offered, body.top_n)
    results = [CohereResult(index=index, relevance_score=value) for index, value in places]
    if body.return_documents:
        for result in results:
            document = body.documents[result["index"]]
            result["document"] = {"text": document} if isinstance(document, str) else document
    warnings = []
    if ranking.scored < ranking.offered:
        rest = "follow in the order given, with negative scores" if keep_unscored else "are not in the results"
        warnings.append(
            f"The deadline allowed only the first {ranking.scored} of {ranking.offered} documents to be scored. "
            f"The rest {rest}."
        )
    if ranking.truncated:
        warnings.append(f"{ranking.truncated} of {ranking.scored} pairs were truncated to {about.max_length} tokens.")
    if body.max_tokens_per_doc is not None and body.max_tokens_per_doc < about.max_length:
        warnings.append(f"max_tokens_per_doc was not applied: this model reads up to {about.max_length} tokens.")
    reply = CohereReply(
        id=str(uuid.uuid4()),
        results=results,
        meta={
            "api_version": {"version": version},
            "warnings": warnings,
            "scored": ranking.scored,
            "offered": ranking.offered,
            "truncated": ranking.truncated,
            "cut": list(ranking.cut),
        },
    )
    return Answer(_json(reply), ranking.offered, ranking.scored, ranking.truncated)


def tei_reply(body: TeiBody, about: About, ranking: Ranking) -> Answer:
    places = [(hit.index, hit.score if body.raw_scores else relevance(hit.score, about.scale)) for hit in ranking.hits]
    places += _unscored(places, ranking.offered, None)
    results = [TeiResult(index=index, score=value) for index, value in places]
    if body.return_text:
        for result in results:
            result["text"] = body.texts[result["index"]]
    return Answer(_json(results), ranking.offered, ranking.scored, ranking.truncated)


def relevance(score: float, scale: Scale | None) -> float:
    """A score on 0 to 1. One with no bounds is taken for a logit."""
    if scale is None:
        return 0.5 + 0.5 * math.tanh(score / 2)  # the sigmoid, in a form that cannot overflow
    return min(max((score - scale[0]) / (scale[1] - scale[0]), 0.0), 1.0)


def _unscored(scored: list[tuple[int, float]], offered: int, top_n: int | None) -> Iterable[tuple[int, float]]:
    """The documents that fill the reply up to `top_n`, in the order given.

    A scored one can be at 0, so theirs are negative. They fall with the index, since some clients sort again.
    """
    wanted = min(offered, top_n or offered)
    taken = {index for index, _ in scored}
    floor = min(0, min((value for _, value in scored), default=0))
    rest = [index for index in range(wanted) if index not in taken][: wanted - len(scored)]
    return [(index, floor - (index + 1) / offered) for index in rest]


def _json(reply: object) -> bytes:
    # As ASCII, since a returned document may hold half of a surrogate pair, which UTF-8 cannot.
    return json.dumps(reply, separators=(",", ":")).encode()
