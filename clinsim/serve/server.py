"""uvicorn, set up to log no request, and to time out and cap connections.

On its own, it keeps for ever a connection that never finishes a request.
"""

import asyncio
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from clinsim.serve.limits import Limits

_BACKLOG = 2048  # connections that the kernel holds for us. They take none of our files.

_ACCEPTED_AT_ONCE = 8  # each holds a file for some turns of the loop before it can be counted or closed
_SPARE_FILES = 64  # for those, and for the process's own
_FILES_PER_WORKER = 6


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
            timeout_keep_alive=limits.keep_alive_seconds,
            backlog=_ACCEPTED_AT_ONCE,
        )
        super().__init__(config)
        self._must_stop = must_stop

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or []:
            listener.listen(_BACKLOG)  # asyncio has one number for both the kernel's queue and its own accepts

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._must_stop()


def connection_cap(limits: Limits, workers: int) -> int:
    """The most connections that the limit on open files leaves room for, up to `limits.connections`."""
    if sys.platform == "win32":
        return limits.connections
    import resource

    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files == resource.RLIM_INFINITY:
        return limits.connections
    return max(1, min(limits.connections, files - _SPARE_FILES - _FILES_PER_WORKER * workers))


class GuardedConnection(H11Protocol):
    """At the cap, the connection silent for longest makes room. One whose request is being answered is never closed."""

    def __init__(self, cap: int, idle_seconds: float, on_drop: Callable[[str], None], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._cap, self._idle_seconds, self._on_drop = cap, idle_seconds, on_drop
        self._heard = time.monotonic()
        self._timer: asyncio.TimerHandle | None = None
        self._unsent = 0
        self._between_requests = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()
        if len(self.connections) > self._cap:
            waiting = (other for other in cast(set[GuardedConnection], self.connections) if not other._being_answered)
            min(waiting, key=lambda other: other._heard)._drop("cap")  # this one, if every other is being answered

    def data_received(self, data: bytes) -> None:
        self._heard = time.monotonic()  # the timer runs on, or a byte now and then would hold the connection
        if self._between_requests:
            self._between_requests = False
            self._start_timer()
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._heard = time.monotonic()
        self._start_timer()
        super().on_response_complete()
        # Anything else is a request that is partly sent, or a refused body that is still arriving.
        self._between_requests = not (self.cycle.more_body or self.conn.trailing_data[0] or self._in_request)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        super().connection_lost(exc)

    @property
    def _in_request(self) -> bool:
        """Whether a request's headers have come and its reply is still to be written."""
        return bool(self.cycle) and not self.cycle.response_complete and not self.transport.get_write_buffer_size()

    @property
    def _being_answered(self) -> bool:
        return self._in_request and not self.cycle.more_body

    def _start_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._unsent = self.transport.get_write_buffer_size()
        self._timer = self.loop.call_later(self._idle_seconds, self._on_timer)

    def _on_timer(self) -> None:
        reading_reply = self.transport.get_write_buffer_size() < self._unsent
        if self._in_request or reading_reply:  # the gate times a body that is still arriving
            self._start_timer()
        elif self.transport.get_write_buffer_size() or not self._between_requests:  # else uvicorn's keep-alive times it
            self._drop("silent")

    def _drop(self, cause: str) -> None:
        self.connections.discard(self)
        self._on_drop(cause)
        self.transport.abort()  # closing would wait for the client to read what is unsent
