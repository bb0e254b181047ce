"""What the integrations share: their settings, and the message for a library that is not installed."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import distributions
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from clinsim.errors import ClinsimError, TruncationWarning, install_command
from clinsim.runtime import Ranking, Scorer, load

BundlePath = str | os.PathLike[str]


class MissingExtra(ModuleNotFoundError, ClinsimError):
    pass


@contextmanager
def needs(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        distribution = "clinsim-runtime" if any(distributions(name="clinsim-runtime")) else "clinsim"
        message = f"This needs the `{extra}` extra, and this environment lacks {error.name}."
        raise MissingExtra(f"{message} Run: {install_command(distribution, extra)}", name=error.name) from error


def warn_unread(model: Scorer, count: int, total: int, noun: str) -> None:
    """Another library's results have no place for this count."""
    if count:
        warnings.warn(model.describe_unread(count, total, noun), TruncationWarning, stacklevel=3)


def rerank(
    model: Scorer,
    query: str,
    texts: Sequence[str],
    top_k: int | None = None,
    budget_ms: float | None = None,
    depth: int | None = None,
) -> Ranking:
    ranking = model.rerank(query, texts, top_k, budget_ms, depth=depth)
    if budget_ms is None:  # a deadline is meant to cut
        warn_unread(model, ranking.truncated, ranking.scored, "documents")
    return ranking


class Hosted(BaseModel):
    """A bundle, opened with the arguments of `clinsim.load`. As fields, a host can save them and make it again."""

    model_config = ConfigDict(extra="forbid", validate_assignment=True)

    bundle: str = Field(frozen=True)
    threads: int = Field(default=1, frozen=True)
    exact: bool = Field(default=False, frozen=True)
    windows: bool | None = Field(default=None, frozen=True)
    max_tokens_per_doc: int | None = Field(default=None, frozen=True)
    strictness: float | None = Field(default=None, frozen=True)
    max_length: int | None = Field(default=None, frozen=True)

    _model: Scorer = PrivateAttr()

    def __init__(self, bundle: BundlePath, **settings: Any) -> None:
        super().__init__(**settings, bundle=os.fspath(bundle))
        self._model = load(**{name: getattr(self, name) for name in Hosted.model_fields})

    def __setstate__(self, state: dict[str, Any]) -> None:
        BaseModel.__setstate__(self, state)  # LlamaIndex's own would open whatever now lies at the path


class Embedder(Hosted):
    def __init__(self, bundle: BundlePath, **settings: Any) -> None:
        super().__init__(bundle, **settings)
        self._model.encode([])  # refuses a bundle that has no vectors


class Reranker(Hosted):
    budget_ms: float | None = Field(default=None, gt=0)
    depth: int | None = Field(default=None, gt=0)

    def _rerank(self, query: str, texts: Sequence[str], top_k: int | None) -> Ranking:
        return rerank(self._model, query, texts, top_k, self.budget_ms, self.depth)
