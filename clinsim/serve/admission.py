"""What a request passes before it reaches the model: the key, the limits on size and load, and the queue."""

import asyncio
import hashlib
import hmac
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from clinsim.errors import ClinsimError
from clinsim.serve.answers import Answer
from clinsim.serve.limits import Limits
from clinsim.serve.workers import Lane, Work, Worker, WorkFailed, log

_RETRY_SOON = {"Retry-After": "1"}

_RECHECK_SECONDS = 0.1  # for a worker that is being replaced


class Gate:
    """Checks the key and the limits. Used only from the event loop, so its counts need no lock."""

    def __init__(self, api_key: str | None, limits: Limits, workers: int) -> None:
        # An unset shell variable gives an empty key, which must not be taken for "no key needed".
        if api_key is not None and not api_key.strip():
            raise ClinsimError("The API key is empty. Give a key, or pass --no-auth to serve without one.")
        self._key_digest = None if api_key is None else _digest(api_key.strip().encode())
        self._limits = limits
        self._places = limits.queue + workers
        self._arriving_bytes = 0
        self.admitted = 0

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[bytearray]:
        """Yields the body, and holds a place in the queue until the block ends.

        The place is taken once the body is whole, so that stalled uploads cannot keep others out.
        """
        self.check_key(request)
        self._check_size(int(request.headers.get("content-length", 0)))
        self._check_room()
        body = await self._read(request)
        self._check_room()
        self.admitted += 1
        try:
            yield body
        finally:
            self.admitted -= 1

    def check_key(self, request: Request) -> None:
        if self._key_digest is None:
            return
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        # Digests have one length, so the time taken does not give away the key's either.
        matches = hmac.compare_digest(_digest(token.strip().encode("latin-1")), self._key_digest)
        if not matches or scheme.lower() != "bearer":
            message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    def _check_room(self) -> None:
        if self.admitted >= self._places:
            raise HTTPException(503, "The queue is full. Try again shortly.", _RETRY_SOON)

    def _check_size(self, size: int) -> None:
        if size > self._limits.body_bytes:
            raise HTTPException(413, f"The body is over the limit of {self._limits.body_bytes:,} bytes. Send less.")

    async def _read(self, request: Request) -> bytearray:
        body = bytearray()
        try:
            async with asyncio.timeout(self._limits.upload_seconds):
                async for piece in request.stream():
                    self._check_size(len(body) + len(piece))  # a chunked body declares no length
                    if self._arriving_bytes + len(piece) > self._places * self._limits.body_bytes:
                        raise HTTPException(503, "Too many bodies are arriving. Try again shortly.", _RETRY_SOON)
                    body += piece
                    self._arriving_bytes += len(piece)
        except TimeoutError:
            raise HTTPException(408, f"The body did not arrive within {self._limits.upload_seconds:g} s.") from None
        finally:
            self._arriving_bytes -= len(body)
        return body


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


class Lanes:
    """The queue: a request waits in its lane, then takes the least busy worker. Used only from the event loop."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self._busy: dict[Worker, set[Lane]] = {worker: set() for worker in workers}
        self._turn = {lane: asyncio.Lock() for lane in Lane}  # a lock wakes its waiters in order of arrival
        self._freed = {lane: asyncio.Event() for lane in Lane}
        self._threads = ThreadPoolExecutor(len(workers) * len(Lane))  # so that /health and refusals stay quick

    async def run(self, request: Request, work: Work, start_by: float | None = None) -> Answer:
        """Raises TimeoutError if the work could not begin by `start_by`, on the clock of `time.monotonic`."""
        lane = Lane.OPEN_ENDED if start_by is None else Lane.DEADLINE
        async with self._worker(lane, None if start_by is None else start_by - time.monotonic()) as worker:
            if await request.is_disconnected():
                raise ClientDisconnect
            try:
                return await asyncio.wrap_future(self._threads.submit(worker.run, lane, work))
            except ClinsimError as error:
                raise HTTPException(422, str(error)) from None
            except WorkFailed as error:
                log.error("%s", error)
                raise HTTPException(500, str(error)) from None

    @asynccontextmanager
    async def _worker(self, lane: Lane, patience: float | None) -> AsyncIterator[Worker]:
        async with asyncio.timeout(patience), self._turn[lane]:
            while not (free := [worker for worker, busy in self._busy.items() if worker.ready and lane not in busy]):
                if all(worker.failure for worker in self._busy):
                    raise HTTPException(503, "No worker is left, and the server is stopping.", _RETRY_SOON)
                self._freed[lane].clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RECHECK_SECONDS):
                        await self._freed[lane].wait()
        worker = min(free, key=lambda worker: len(self._busy[worker]))
        self._busy[worker].add(lane)
        try:
            yield worker
        finally:
            self._busy[worker].remove(lane)
            self._freed[lane].set()
