"""The routes: /score, reranking as Cohere and TEI spell it, OpenAI's embeddings, /health and /metrics."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client.exposition import choose_encoder
from starlette.exceptions import HTTPException as Refused
from starlette.requests import ClientDisconnect

from clinsim import __version__
from clinsim.runtime import Ranking, Scorer
from clinsim.serve import answers, replies
from clinsim.serve.answers import Answer, relevance
from clinsim.serve.bodies import Body, EmbeddingsBody, RerankBody, ScoreBody, TeiBody
from clinsim.serve.gate import RETRY_SOON, Gate
from clinsim.serve.lanes import Lanes
from clinsim.serve.limits import DEFAULT_LIMITS, Limits
from clinsim.serve.metrics import CountRequests, Metrics
from clinsim.serve.workers import LocalWorker, Worker

__all__ = ["create_app", "relevance"]

_QUEUE_SHARE = 0.9  # of a budget may pass in the queue. The rest is for saying so.
_KEY: dict[str, Any] = {"security": [{"key": []}]}


def create_app(
    model: Scorer | Sequence[Worker],
    *,
    api_key: str | None = None,
    limits: Limits = DEFAULT_LIMITS,
    budget_ms: float | None = None,
    keep_unscored: bool = False,
) -> FastAPI:
    """An ASGI app that serves a model, or workers that each hold one.

    `budget_ms` is the deadline of a rerank, counted from its arrival. A request may shorten it. With `keep_unscored`,
    /v2/rerank returns the documents that the deadline left unscored, as the other rerank routes always do.
    """
    workers: Sequence[Worker] = model if isinstance(model, Sequence) else [LocalWorker(model)]
    about, gate, lanes = workers[0].about, Gate(api_key, limits, len(workers)), Lanes(workers)
    app = _bare_app()
    app.state.metrics = metrics = Metrics(about)
    metrics.held.set_function(lambda: gate.admitted)
    metrics.workers.set_function(lambda: sum(worker.ready for worker in workers))

    def respond(request: Request, answer: Answer) -> Response:
        metrics.count(request.scope["route"].path, answer)
        counts = {"X-Offered": answer.offered, "X-Scored": answer.scored, "X-Truncated": answer.truncated}
        return Response(answer.content, 200, {name: str(count) for name, count in counts.items()}, "application/json")

    async def rerank(
        request: Request, arrived: float, body: RerankBody | TeiBody, write: Callable[[Ranking], Answer]
    ) -> Answer:
        budget = min(filter(None, (budget_ms, body.budget_ms)), default=None)
        if budget is None:
            return await lanes.run(request, partial(answers.rerank, body, None, write))
        work = partial(answers.rerank, body, arrived + budget / 1000, write)
        try:
            return await lanes.run(request, work, start_by=arrived + budget / 1000 * _QUEUE_SHARE)
        except TimeoutError:
            return write(answers.unranked(body))

    async def cohere(request: Request, version: str, keep: bool) -> Response:
        arrived = time.monotonic()
        async with gate.admit(request) as content:
            body = RerankBody.parse(content, limits.candidates)
            answer = await rerank(request, arrived, body, partial(answers.cohere_reply, body, about, version, keep))
        response = respond(request, answer)
        if answer.offered and not answer.scored and not keep:  # no results would read as "nothing is relevant"
            raise HTTPException(503, "The deadline passed before any document was scored.", RETRY_SOON)
        return response

    @app.post("/score", **_described(ScoreBody, replies.Scores))
    async def score(request: Request) -> Response:
        """Score sentence pairs on the data's scale."""
        async with gate.admit(request) as content:
            body = ScoreBody.parse(content, limits.candidates)
            return respond(request, await lanes.run(request, partial(answers.score, body)))

    @app.post("/v1/rerank", **_described(RerankBody, replies.CohereReply))
    async def rerank_cohere_v1(request: Request) -> Response:
        """Rank documents, best first. Those that the deadline left unscored follow, with negative scores."""
        return await cohere(request, "1", keep=True)

    @app.post("/v2/rerank", **_described(RerankBody, replies.CohereReply))
    async def rerank_cohere_v2(request: Request) -> Response:
        """Rank documents, best first. Unscored ones are left out, unless the server has --keep-unscored."""
        return await cohere(request, "2", keep_unscored)

    @app.post("/rerank", **_described(TeiBody, list[replies.TeiResult]))
    async def rerank_tei(request: Request) -> Response:
        """Rank texts, best first. Those that the deadline left unscored follow, with negative scores."""
        arrived = time.monotonic()
        async with gate.admit(request) as content:
            body = TeiBody.parse(content, limits.candidates)
            return respond(request, await rerank(request, arrived, body, partial(answers.tei_reply, body, about)))

    @app.post("/v1/embeddings", **_described(EmbeddingsBody, replies.Embeddings))
    async def embeddings(request: Request) -> Response:
        """Give each text's unit vector. A model that reads both sentences together has none, and answers 422."""
        async with gate.admit(request) as content:
            body = EmbeddingsBody.parse(content, limits.candidates)
            return respond(request, await lanes.run(request, partial(answers.embed, body)))

    @app.get("/health")
    async def health() -> replies.Health:
        """Say which bundle is served, and within what limits."""
        return replies.Health(
            status="ok",
            version=__version__,
            bundle={"identity": about.identity, "label": about.label},
            scale=about.scale,
            budget_ms=budget_ms,
            keep_unscored=keep_unscored,
            limits={"body_bytes": limits.body_bytes, "candidates": limits.candidates, "queue": limits.queue},
            workers=sum(worker.ready for worker in workers),
            requests=gate.admitted,
        )

    @app.get("/metrics", response_class=PlainTextResponse, openapi_extra=_KEY)
    async def prometheus_metrics(request: Request) -> Response:
        """Give counts and latencies for Prometheus."""
        gate.check_key(request)
        encode, media_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(metrics.registry), media_type=media_type)

    schema = app.openapi()  # FastAPI keeps this object and serves it
    schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    app.add_middleware(CountRequests, metrics=metrics, routes={*schema["paths"], "/openapi.json"})
    return app


def _bare_app() -> FastAPI:
    app = FastAPI(
        title="clinsim",
        version=__version__,
        docs_url=None,  # the docs pages take their scripts from a CDN
        redoc_url=None,
        # FastAPI's OpenTelemetry would follow the environment and send requests' details elsewhere.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )

    @app.exception_handler(Refused)
    async def refuse(request: Request, error: Refused) -> JSONResponse:
        return JSONResponse(replies.Refusal(message=error.detail), error.status_code, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def note_departure(request: Request, error: ClientDisconnect) -> JSONResponse:
        return JSONResponse(replies.Refusal(message="The client left before its reply."), 400)

    return app


def _described(body: type[Body], reply: Any) -> dict[str, Any]:
    """A route's entry in /openapi.json. FastAPI cannot infer it, since the gate reads the body, after the key."""
    request = {"required": True, "content": {"application/json": {"schema": body.model_json_schema()}}}
    refusals = {status: {"model": replies.Refusal} for status in (401, 408, 413, 422, 500, 503)}
    return {"response_model": reply, "responses": refusals, "openapi_extra": {"requestBody": request, **_KEY}}
