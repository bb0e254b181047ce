"""The JSON that the routes give. These types check the code that builds it, and describe it in /openapi.json."""

from typing import Any, NotRequired

from typing_extensions import TypedDict  # pydantic refuses typing's own before Python 3.12


class Refusal(TypedDict):
    """Why a request was refused. It quotes no sentence."""

    message: str


class Bundle(TypedDict):
    identity: str | None
    label: str | None


class Health(TypedDict):
    status: str
    version: str
    bundle: Bundle
    scale: tuple[float, float] | None
    budget_ms: float | None
    keep_unscored: bool
    limits: dict[str, int]
    workers: int
    requests: int


class Conflict(TypedDict):
    """Where a pair disagrees. A span is the start and the end of its characters in that text."""

    kind: str
    first: tuple[int, int]
    second: tuple[int, int]


class Scores(TypedDict):
    """One score for each pair, on the data's scale."""

    scores: list[float]
    scale: tuple[float, float] | None
    truncated: int
    conflicts: NotRequired[list[list[Conflict]]]


class CohereResult(TypedDict):
    """A relevance on 0 to 1, or a negative one for a document that the deadline left unscored."""

    index: int
    relevance_score: float
    document: NotRequired[dict[str, Any]]


class CohereMeta(TypedDict):
    api_version: dict[str, str]
    warnings: list[str]
    scored: int
    offered: int
    truncated: int
    cut: list[int]  # the indexes of the truncated documents


class CohereReply(TypedDict):
    id: str
    results: list[CohereResult]
    meta: CohereMeta


class TeiResult(TypedDict):
    """A text that the deadline left unscored has a negative score, below every scored one."""

    index: int
    score: float
    text: NotRequired[str]


class Embedding(TypedDict):
    """A unit vector, as numbers or as base64 of little-endian float32."""

    object: str
    index: int
    embedding: list[float] | str


class Embeddings(TypedDict):
    """Tokens are not counted, so `usage` holds zeros."""

    object: str
    model: str
    data: list[Embedding]
    usage: dict[str, int]
    truncated: int
