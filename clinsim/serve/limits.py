"""What the server accepts. Its memory is bounded at about (queue + 1) bodies arriving, and as many waiting."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 10_000_000
    candidates: int = 20_000  # documents to rerank, or pairs to score
    queue: int = 32  # requests waiting behind those being scored
    upload_seconds: float = 30  # for a request's body to arrive
    idle_seconds: float = 10  # for a request's headers to arrive, or for a client to read more of its reply
    keep_alive_seconds: int = 75  # between requests. A proxy, whose own is often 60, must be the one to close.
    connections: int = 1000  # lowered to fit the process's limit on open files

    @property
    def values(self) -> int:
        """The most JSON values in a body. Parsed, one of 3 bytes can take 200. A pair to score is three values."""
        return 100 + self.body_bytes // 50 + 3 * self.candidates

    @property
    def query_characters(self) -> int:
        """The most that a query's length times its documents may come to, since it is read again with each."""
        return 5 * self.body_bytes


DEFAULT_LIMITS = Limits()
