"""What the server accepts. Together these bound its memory at about (queue + 1) bodies."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 10_000_000
    candidates: int = 20_000  # documents to rerank, or pairs to score
    queue: int = 32  # requests waiting behind the one being scored
    upload_seconds: float = 30  # so that a stalled client gives up its place in the queue


DEFAULT_LIMITS = Limits()
