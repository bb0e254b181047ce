"""Prometheus metrics. Labels come from the server's own routes and bundle, never from a request's text."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clinsim import __version__
from clinsim.serve.answers import About, Answer

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    """Every request passes through the one process that holds these, so they are totals over all workers."""

    def __init__(self, about: About) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Info("clinsim_bundle", "The bundle being served.", registry=registry).info(
            {"identity": about.identity or "", "label": about.label or "", "version": __version__}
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
                ("unscored", "that a deadline left out"),
                ("truncated", "cut to the model's length"),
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
