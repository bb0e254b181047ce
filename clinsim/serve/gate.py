"""What a request passes before it reaches the model: the key, the size limit and the limit on the queue."""

import asyncio
import hashlib
import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import HTTPException, Request

from clinsim.errors import ClinsimError
from clinsim.serve.limits import Limits

RETRY_SOON = {"Retry-After": "1"}


class Gate:
    """Used only from the event loop, so its counts need no lock."""

    def __init__(self, api_key: str | None, limits: Limits, workers: int = 1) -> None:
        # An unset shell variable gives an empty key, which must not be taken for "no key needed".
        if api_key is not None and not api_key.strip():
            raise ClinsimError("The API key is empty. Give a key, or unset it to serve without one.")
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
            raise HTTPException(503, "The queue is full. Try again shortly.", RETRY_SOON)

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
                        raise HTTPException(503, "Too many bodies are arriving. Try again shortly.", RETRY_SOON)
                    body += piece
                    self._arriving_bytes += len(piece)
        except TimeoutError:
            raise HTTPException(408, f"The body did not arrive within {self._limits.upload_seconds:g} s.") from None
        finally:
            self._arriving_bytes -= len(body)
        return body


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
