"""What the server accepts. Its memory is bounded at about (queue + 1) bodies arriving, and as many waiting."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 10_000_000
    candidates: int = 20_000  # documents to rerank, or pairs to score
    queue: int = 32  # requests waiting behind those being scored
    upload_seconds: float = 30  # for a request's body to arrive
    idle_seconds: float = 10  # for a request's headers to arrive, or for a client to read more of its reply
    connections: int = 1000  # lowered to fit the process's limit on open files


DEFAULT_LIMITS = Limits()
