"""The queue: each request waits its turn in its lane, then takes the least busy worker."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from clinsim.errors import ClinsimError
from clinsim.serve.answers import Answer
from clinsim.serve.workers import Lane, Work, Worker, WorkFailed, log

_RECHECK_SECONDS = 0.1  # for a worker that is being replaced


class Lanes:
    """Used only from the event loop, so its state needs no lock."""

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
