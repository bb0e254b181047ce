"""The routes: /score, reranking and embedding as other servers spell them, /health, /info and Prometheus's /metrics."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector
from prometheus_client.exposition import choose_encoder
from starlette.exceptions import HTTPException as Refused
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clinsim import __version__
from clinsim.runtime import Scorer
from clinsim.serve import answers, bodies
from clinsim.serve.admission import Gate, Lanes
from clinsim.serve.answers import About, Answer
from clinsim.serve.bodies import Body, EmbeddingsBody, RerankBody, ScoreBody, TeiBody, TeiEmbedBody
from clinsim.serve.limits import DEFAULT_LIMITS, Limits
from clinsim.serve.workers import LocalWorker, Worker

_QUEUE_SHARE = 0.9  # of a budget may pass in the queue. The rest is for saying so.
_KEY: dict[str, Any] = {"security": [{"key": []}]}

_TEI_ROUTES = ("/rerank", "/embed", "/info")
_ERROR_TYPES = {500: "Backend", 503: "Overloaded"}  # TEI's names. Any other fault is the request's.
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 2.5, 5, 10, 30)


def create_app(
    model: Scorer | Sequence[Worker],
    *,
    api_key: str | None = None,
    limits: Limits = DEFAULT_LIMITS,
    budget_ms: float | None = None,
    keep_unscored: bool = True,
) -> FastAPI:
    """An ASGI app that serves a model, or workers that each hold one.

    `budget_ms` is the deadline of a rerank, counted from its arrival. A request may shorten it. Without
    `keep_unscored`, Cohere's routes leave out the documents that it left unscored.
    """
    workers: Sequence[Worker] = model if isinstance(model, Sequence) else [LocalWorker(model)]
    about, gate, lanes = workers[0].about, Gate(api_key, limits, len(workers)), Lanes(workers)
    app = FastAPI(
        title="clinsim",
        version=__version__,
        docs_url=None,  # the docs pages take their scripts from a CDN
        redoc_url=None,
        # FastAPI's OpenTelemetry would follow the environment and send requests' details elsewhere.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        exception_handlers={Refused: _refuse, ClientDisconnect: _refuse},
    )
    app.state.metrics = metrics = Metrics(about)
    metrics.held.set_function(lambda: gate.admitted)
    metrics.workers.set_function(lambda: sum(worker.ready for worker in workers))

    def respond(request: Request, answer: Answer) -> Response:
        metrics.count(request.scope["route"].path, answer)
        counts = {"X-Offered": answer.offered, "X-Scored": answer.scored, "X-Truncated": answer.truncated}
        return Response(
            answer.content, headers={name: str(n) for name, n in counts.items()}, media_type="application/json"
        )

    async def rerank(request: Request, arrived: float, body: RerankBody | TeiBody) -> Answer:
        if isinstance(body, TeiBody):
            write = partial(answers.tei_reply, body, about)
        else:
            version = "1" if request.scope["route"].path == "/v1/rerank" else "2"
            write = partial(answers.cohere_reply, body, about, version, keep_unscored)
        budget = min(filter(None, (budget_ms, body.budget_ms)), default=None)
        if budget is None:
            return await lanes.run(request, partial(answers.rerank, body, None, write))
        work = partial(answers.rerank, body, arrived + budget / 1000, write)
        try:
            return await lanes.run(request, work, start_by=arrived + budget / 1000 * _QUEUE_SHARE)
        except TimeoutError:
            return write(answers.unranked(body, about.scale))

    @app.post("/score", **_described(ScoreBody, bodies.ScoreReply))
    async def score(request: Request) -> Response:
        """Score sentence pairs on the data's scale."""
        async with gate.admit(request) as content:
            body = ScoreBody.parse(content, limits)
            return respond(request, await lanes.run(request, partial(answers.score, body)))

    @app.post("/v2/rerank", name="rerank_cohere_v2", **_described(RerankBody, bodies.CohereReply))
    @app.post("/v1/rerank", name="rerank_cohere_v1", **_described(RerankBody, bodies.CohereReply))
    async def rerank_cohere(request: Request) -> Response:
        """Rank documents, best first. Those that the deadline left unscored follow in the order given."""
        arrived = time.monotonic()
        async with gate.admit(request) as content:
            return respond(request, await rerank(request, arrived, RerankBody.parse(content, limits)))

    @app.post("/rerank", **_described(TeiBody, list[bodies.TeiResult] | bodies.CohereReply, RerankBody))
    async def rerank_tei(request: Request) -> Response:
        """Rank `texts` and give a list, as TEI does, or rank `documents` and answer as /v2/rerank does."""
        arrived = time.monotonic()
        async with gate.admit(request) as content:
            return respond(request, await rerank(request, arrived, bodies.parse_either_ranking(content, limits)))

    @app.post("/v1/embeddings", **_described(EmbeddingsBody, bodies.Embeddings))
    async def embeddings(request: Request) -> Response:
        """Give each text's vector. A model that reads both sentences together has none, and answers 422."""
        async with gate.admit(request) as content:
            body = EmbeddingsBody.parse(content, limits)
            return respond(request, await lanes.run(request, partial(answers.embed, body)))

    @app.post("/embed", **_described(TeiEmbedBody, list[list[float]]))
    async def embed_tei(request: Request) -> Response:
        """Give each text's vector, as a bare list."""
        async with gate.admit(request) as content:
            body = TeiEmbedBody.parse(content, limits)
            return respond(request, await lanes.run(request, partial(answers.tei_embed, body)))

    @app.get("/info", openapi_extra=_KEY)
    async def info(request: Request) -> bodies.Info:
        """Say what kind of model is served, and how much a request may hold."""
        gate.check_key(request)
        one_score = {"id2label": {"0": "score"}, "label2id": {"score": 0}}
        return bodies.Info(
            model_id=about.label,
            model_sha=about.identity,
            model_type={"embedding": {}} if about.two_towers else {"reranker": one_score},
            max_input_length=about.max_length,
            max_client_batch_size=min(limits.candidates, bodies.MOST_EMBEDDINGS)
            if about.two_towers
            else limits.candidates,
            max_concurrent_requests=limits.queue + len(workers),
            version=__version__,
        )

    @app.get("/health", responses={503: {"model": bodies.Health}})
    async def health(response: Response) -> bodies.Health:
        """Say which bundle is served, and within what limits. The status is 503 while no worker can score."""
        ready = sum(worker.ready for worker in workers)
        response.status_code = 200 if ready else 503
        return bodies.Health(
            status="ok" if ready else "unavailable",
            version=__version__,
            bundle={"identity": about.identity, "label": about.label},
            scale=about.scale,
            strictness=about.strictness,
            windows=about.windows,
            selects=about.selects,
            max_tokens_per_doc=about.max_tokens_per_doc,
            budget_ms=budget_ms,
            keep_unscored=keep_unscored,
            limits={"body_bytes": limits.body_bytes, "candidates": limits.candidates, "queue": limits.queue},
            workers=ready,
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


async def _refuse(request: Request, error: Refused | ClientDisconnect) -> JSONResponse:
    if isinstance(error, ClientDisconnect):
        error = Refused(400, "The client left before its reply.")
    refusal, path = bodies.Refusal(message=error.detail), request.scope["path"]
    if path in _TEI_ROUTES:  # only there: OpenAI's client drops the message of an error with this field
        refusal |= {"error": error.detail, "error_type": _ERROR_TYPES.get(error.status_code, "Validation")}
    if path.endswith("/rerank"):
        refusal["detail"] = error.detail
    return JSONResponse(refusal, status_code=error.status_code, headers=error.headers)


def _described(body: type[Body], reply: Any, other: type[Body] | None = None) -> dict[str, Any]:
    """A route's entry in /openapi.json. FastAPI cannot infer it, since the gate reads the body, after the key."""
    schema = {"anyOf": [body.model_json_schema(), other.model_json_schema()]} if other else body.model_json_schema()
    request = {"required": True, "content": {"application/json": {"schema": schema}}}
    refusals = {status: {"model": bodies.Refusal} for status in (401, 408, 413, 422, 500, 503)}
    return {"response_model": reply, "responses": refusals, "openapi_extra": {"requestBody": request, **_KEY}}


class Metrics:
    """Every request passes through the one process that holds these, so they are totals over all workers.

    Labels come from the server's own routes and bundle, never from a request's text.
    """

    def __init__(self, about: About) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Info("clinsim_bundle", "The bundle being served.", registry=registry).info(
            {"identity": about.identity, "label": about.label, "version": __version__}
        )
        self.requests = Counter("clinsim_requests", "Requests answered.", ["route", "status"], registry=registry)
        self.seconds = Histogram(
            "clinsim_request_seconds", "From arrival to reply.", ["route"], buckets=_SECONDS, registry=registry
        )
        self.held = Gauge("clinsim_requests_held", "Requests waiting or being scored.", registry=registry)
        self.workers = Gauge("clinsim_workers_ready", "Workers that can take a request.", registry=registry)
        self.dropped = Counter(
            "clinsim_connections_dropped", "Connections closed as silent or over the cap.", ["cause"], registry=registry
        )
        self._scored, self._unscored, self._truncated = (
            Counter(f"clinsim_inputs_{name}", f"Pairs, documents or texts {meaning}.", ["route"], registry=registry)
            for name, meaning in (
                ("scored", "that the model read"),
                ("unscored", "that a deadline or a depth left unscored"),
                ("truncated", "of which some text was not read"),
            )
        )

    def count(self, route: str, answer: Answer) -> None:
        self._scored.labels(route).inc(answer.scored)
        self._unscored.labels(route).inc(answer.offered - answer.scored)
        self._truncated.labels(route).inc(answer.truncated)


class CountRequests:
    """ASGI middleware that counts and times every request, refusals included."""

    def __init__(self, app: ASGIApp, metrics: Metrics, routes: set[str]) -> None:
        self._app, self._metrics, self._routes = app, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        arrived = time.monotonic()

        async def count_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = scope["path"] if scope["path"] in self._routes else "other"
                self._metrics.requests.labels(route, message["status"]).inc()
                self._metrics.seconds.labels(route).observe(time.monotonic() - arrived)
            await send(message)

        await self._app(scope, receive, count_and_send)
