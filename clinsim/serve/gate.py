"""What a request passes before it reaches the model: the key, the size limit and the queue."""

import asyncio
import hashlib
import hmac
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from clinsim.errors import ClinsimError
from clinsim.serve.limits import Limits

T = TypeVar("T")

log = logging.getLogger("clinsim.serve")

RETRY_SOON = {"Retry-After": "1"}


class Gate:
    """Used only from the event loop, so its count needs no lock."""

    def __init__(self, api_key: str | None, limits: Limits) -> None:
        # An unset shell variable gives an empty key, which must not be taken for "no key needed".
        if api_key is not None and not api_key.strip():
            raise ClinsimError("The API key is empty. Give a key, or unset it to serve without one.")
        self._key_digest = None if api_key is None else _digest(api_key.strip().encode())
        self._limits = limits
        self._turn = asyncio.Lock()
        self._worker = ThreadPoolExecutor(1)  # off the event loop, so that /health and refusals stay quick
        self.admitted = 0

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[bytearray]:
        """Yields the body, and holds a place in the queue until the block ends. Refusals read none of the body."""
        self._check_key(request)
        self._check_size(int(request.headers.get("content-length", 0)))
        if self.admitted > self._limits.queue:
            raise HTTPException(503, "The queue is full. Try again shortly.", RETRY_SOON)
        self.admitted += 1
        try:
            yield await self._read(request)
        except ClientDisconnect:
            raise HTTPException(400, "The client left before its reply.") from None
        finally:
            self.admitted -= 1

    async def run(self, request: Request, work: Callable[[], T]) -> T:
        """One request at a time, in order of arrival: sharing a core would make every one of them late."""
        async with self._turn:
            if await request.is_disconnected():
                raise ClientDisconnect
            try:
                return await asyncio.wrap_future(self._worker.submit(work))
            except Exception as error:  # noqa: BLE001 - a library's message may quote its input, so none is shown
                log.error("Scoring failed with %s.", type(error).__name__)
                raise HTTPException(500, f"Scoring failed with {type(error).__name__}.") from None

    def _check_key(self, request: Request) -> None:
        if self._key_digest is None:
            return
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        # Digests have one length, so the time taken does not give away the key's either.
        matches = hmac.compare_digest(_digest(token.strip().encode("latin-1")), self._key_digest)
        if not matches or scheme.lower() != "bearer":
            message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    def _check_size(self, size: int) -> None:
        if size > self._limits.body_bytes:
            raise HTTPException(413, f"The body is over the limit of {self._limits.body_bytes:,} bytes. Send less.")

    async def _read(self, request: Request) -> bytearray:
        body = bytearray()
        try:
            async with asyncio.timeout(self._limits.upload_seconds):
                async for piece in request.stream():
                    self._check_size(len(body) + len(piece))  # a chunked body declares no length
                    body += piece
        except TimeoutError:
            raise HTTPException(408, f"The body did not arrive within {self._limits.upload_seconds:g} s.") from None
        return body


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
