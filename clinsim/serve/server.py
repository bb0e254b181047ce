"""uvicorn, set up to log no request and to outlast more connections than it has files for."""

import socket
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import uvicorn
from fastapi import FastAPI

from clinsim.serve.connections import ACCEPTED_AT_ONCE, GuardedConnection, connection_cap
from clinsim.serve.limits import Limits

_BACKLOG = 2048  # connections that the kernel holds for us. They take none of our files.


class Server(uvicorn.Server):
    """Serves an app from `create_app` until a signal comes, or `must_stop` says so."""

    def __init__(self, app: FastAPI, limits: Limits, workers: int = 1, must_stop: Callable[[], bool] = bool) -> None:
        def on_drop(cause: str) -> None:
            app.state.metrics.dropped.labels(cause).inc()

        connection = partial(GuardedConnection, connection_cap(limits, workers), limits.idle_seconds, on_drop)
        config = uvicorn.Config(
            app,
            access_log=False,  # it would print query strings, where a mistaken client may have put a sentence
            log_level="warning",
            loop="asyncio",
            http=cast(Any, connection),
            ws="none",
            backlog=ACCEPTED_AT_ONCE,
        )
        super().__init__(config)
        self._must_stop = must_stop

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or []:
            listener.listen(_BACKLOG)  # asyncio has one number for both the kernel's queue and its own accepts

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._must_stop()
