"""The routes: /score on the data's scale, /v2/rerank in Cohere's shape, and /health."""

import math
import time
import uuid
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException as Refusal

from clinsim.data.pairs import Scale
from clinsim.runtime import Ranking, Scorer
from clinsim.serve.bodies import RerankBody, ScoreBody
from clinsim.serve.gate import RETRY_SOON, Gate
from clinsim.serve.limits import DEFAULT_LIMITS, Limits


def create_app(
    model: Scorer, *, api_key: str | None = None, limits: Limits = DEFAULT_LIMITS, budget_ms: float | None = None
) -> FastAPI:
    """`budget_ms` is the deadline of /v2/rerank, counted from a request's arrival. A request may shorten it."""
    gate = Gate(api_key, limits)
    app = FastAPI(
        openapi_url=None,  # which also drops the docs pages, whose scripts come from a CDN
        # FastAPI's OpenTelemetry would follow the environment and send requests' details elsewhere.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )

    @app.exception_handler(Refusal)
    async def refuse(request: Request, error: Refusal) -> JSONResponse:
        return JSONResponse({"message": error.detail}, error.status_code, error.headers)

    @app.get("/health")
    async def health() -> JSONResponse:
        stated = {"body_bytes": limits.body_bytes, "candidates": limits.candidates, "queue": limits.queue}
        return JSONResponse(
            {"status": "ok", "scale": model.scale, "budget_ms": budget_ms, "limits": stated, "requests": gate.admitted}
        )

    @app.post("/score")
    async def score(request: Request) -> JSONResponse:
        async with gate.admit(request) as content:
            pairs = ScoreBody.parse(content, limits.candidates).pairs
            scores, truncated = await gate.run(request, lambda: model.score_counted(pairs))
        return JSONResponse({"scores": scores.tolist(), "scale": model.scale, "truncated": truncated})

    @app.post("/v2/rerank")
    async def rerank(request: Request) -> JSONResponse:
        arrived = time.perf_counter()
        async with gate.admit(request) as content:
            body = RerankBody.parse(content, limits.candidates)
            budget = min(filter(None, (budget_ms, body.budget_ms)), default=None)
            ranking = await gate.run(request, lambda: _rank_in_time_left(model, body, budget, arrived))
        if ranking.offered and not ranking.scored:  # an empty list of results would read as "nothing is relevant"
            raise HTTPException(503, "The deadline passed before any document was scored.", RETRY_SOON)
        return JSONResponse(_cohere_reply(model, body, ranking))

    return app


def relevance(score: float, scale: Scale | None) -> float:
    """A score on 0 to 1. One with no bounds is taken for a logit."""
    if scale is None:
        return 0.5 + 0.5 * math.tanh(score / 2)  # the sigmoid, in a form that cannot overflow
    return min(max((score - scale[0]) / (scale[1] - scale[0]), 0.0), 1.0)


def _rank_in_time_left(model: Scorer, body: RerankBody, budget_ms: float | None, arrived: float) -> Ranking:
    left = None if budget_ms is None else budget_ms - (time.perf_counter() - arrived) * 1000
    if left is not None and left <= 0:
        return Ranking((), scored=0, offered=len(body.documents), truncated=0)
    return model.rerank(body.query, body.documents, body.top_n, left)


def _cohere_reply(model: Scorer, body: RerankBody, ranking: Ranking) -> dict[str, Any]:
    warnings = []
    if ranking.scored < ranking.offered:
        warnings.append(
            f"The deadline allowed only the first {ranking.scored} of {ranking.offered} documents to be scored. "
            "The rest are not in the results."
        )
    if ranking.truncated:
        warnings.append(f"{ranking.truncated} of {ranking.scored} pairs were truncated to {model.max_length} tokens.")
    if body.max_tokens_per_doc is not None and body.max_tokens_per_doc < model.max_length:
        warnings.append(f"max_tokens_per_doc was not applied: this model reads up to {model.max_length} tokens.")
    counts = {"scored": ranking.scored, "offered": ranking.offered, "truncated": ranking.truncated}
    return {
        "id": str(uuid.uuid4()),
        "results": [{"index": hit.index, "relevance_score": relevance(hit.score, model.scale)} for hit in ranking],
        "meta": {"api_version": {"version": "2"}, "warnings": warnings, **counts},
    }
