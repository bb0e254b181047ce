"""The JSON that the routes take and give. A refusal names a field and never quotes its value.

The replies' types check the code that builds them, and describe them in /openapi.json.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, NotRequired, Self

import numpy as np
from fastapi import HTTPException
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError
from typing_extensions import TypedDict  # pydantic refuses typing's own before Python 3.12

from clinsim.serve.limits import Limits

_FAULTS_SHOWN = 3
MOST_EMBEDDINGS = 2048  # OpenAI's own limit. A reply is far larger than its request.
_MOST_RANK_FIELDS = 100
_MOST_DIGITS = 100  # of a whole number, whose conversion takes time in the square of its length
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'",[{'))
_NO_TOKEN_IDS = "Token ids belong to another model's tokenizer: in LangChain, set check_embedding_ctx_length=False"

Direction = Literal["right", "left", "Right", "Left"]
# A list's check stops at its first fault. Describing every fault would cost far more than the body.
Strings = Annotated[list[str], Field(fail_fast=True)]


class Body(BaseModel):
    # Unknown fields are ignored: clients send `model`, and may come to send others.
    model_config = ConfigDict(strict=True, allow_inf_nan=False, hide_input_in_errors=True)

    counted: ClassVar[str]  # the list that the limit on candidates applies to
    when_too_many: ClassVar[str] = "Send fewer, or leave out the fields that are not read."

    @classmethod
    def parse(cls, body: bytes | bytearray, limits: Limits) -> Self:
        return cls.checked(cls.read(body, limits), limits)

    @classmethod
    def read(cls, body: bytes | bytearray, limits: Limits) -> dict[str, Any]:
        if _has_more_values(body, than=limits.values):
            raise HTTPException(
                422, f"The body is over the limit of {limits.values:,} JSON values. {cls.when_too_many}"
            )
        try:
            content = json.loads(body.decode("utf-8-sig", "surrogatepass"), parse_int=_whole_number)
        except (ValueError, RecursionError):
            content = None
        if not isinstance(content, dict):
            raise HTTPException(422, "The body is not a JSON object in UTF-8.")
        return content

    @classmethod
    def checked(cls, content: dict[str, Any], limits: Limits) -> Self:
        items, most = content.get(cls.counted), limits.candidates
        if isinstance(items, list) and len(items) > most:
            raise HTTPException(422, f"{cls.counted}: {len(items):,} is over the limit of {most:,}. Send fewer.")
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            faults = error.errors(include_input=False, include_url=False)[:_FAULTS_SHOWN]
            messages = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ") for fault in faults)
            raise HTTPException(422, "; ".join(messages)) from None


class ScoreBody(Body):
    """Sentence pairs to score."""

    counted = "pairs"

    pairs: list[Annotated[Strings, Field(min_length=2, max_length=2)]] = Field(fail_fast=True)
    explain: bool | None = Field(None, description="Also name each pair's conflicts, such as a negation or a dose.")


class RankingBody(Body):
    """What every rerank route takes, whichever client brought the field in."""

    query: str
    top_n: PositiveInt | None = None
    budget_ms: PositiveFloat | None = Field(
        None, description="A deadline in ms. It can shorten the server's, but not lengthen it."
    )
    depth: PositiveInt | None = Field(None, description="How many documents the model, or a cascade's slow one, reads.")
    max_tokens_per_doc: PositiveInt | None = Field(
        None, description="Read only a document's best sentences, up to so many tokens."
    )
    max_chunks_per_doc: PositiveInt | None = Field(
        None, description="Cut each document to so many times the model's limit."
    )
    truncate: bool | None = Field(None, description="Cut each pair to the model's limit, and read no more windows.")
    truncation_direction: Direction | None = Field(
        None, description="The end that a cut drops; by default, the right. With it, max_tokens_per_doc cuts too."
    )

    @classmethod
    def checked(cls, content: dict[str, Any], limits: Limits) -> Self:
        parsed = super().checked(content, limits)
        length, count = len(parsed.query), len(getattr(parsed, cls.counted))
        if length * count > limits.query_characters:
            raise HTTPException(
                422,
                f"query: {length:,} characters, read with each of {count:,} {cls.counted}, are over the limit of "
                f"{limits.query_characters:,} in all. Shorten it, or send fewer {cls.counted}.",
            )
        return parsed


class RerankBody(RankingBody):
    """Cohere's rerank request. Give documents in the first stage's order: a deadline reaches the first of them."""

    counted = "documents"

    documents: list[Annotated[Any, Field(json_schema_extra={"type": ["string", "object"]})]]
    rank_fields: Strings | None = Field(
        None, max_length=_MOST_RANK_FIELDS, description='The fields read from an object. By default, "text".'
    )
    return_documents: bool | None = None

    @property
    def texts(self) -> list[str]:
        fields = self._fields
        return [item if isinstance(item, str) else "\n".join(map(item.get, fields)) for item in self.documents]

    @property
    def _fields(self) -> list[str]:
        return list(dict.fromkeys(self.rank_fields or ["text"]))

    @model_validator(mode="after")
    def _documents_have_text(self) -> Self:
        fields = self._fields
        for place, item in enumerate(self.documents):
            if isinstance(item, str):
                continue
            if not (isinstance(item, dict) and all(isinstance(item.get(field), str) for field in fields)):
                wanted = "each of rank_fields" if self.rank_fields else '"text"'
                message = "documents.{place}: Give a string, or an object with a string under {wanted}"
                raise PydanticCustomError("document", message, {"place": place, "wanted": wanted})
        return self


class TeiBody(RankingBody):
    """The rerank request of Text Embeddings Inference."""

    counted = "texts"

    texts: Strings
    raw_scores: bool | None = Field(None, description="Give scores on the data's scale, not on 0 to 1.")
    return_text: bool | None = None


def parse_either_ranking(body: bytes | bytearray, limits: Limits) -> RerankBody | TeiBody:
    """TEI and vLLM have the same path, /rerank. vLLM's request is Cohere's."""
    content = RankingBody.read(body, limits)
    return (RerankBody if "documents" in content and "texts" not in content else TeiBody).checked(content, limits)


class VectorsBody(Body):
    """What both embedding routes take."""

    when_too_many = f"Send fewer texts. {_NO_TOKEN_IDS}."

    dimensions: PositiveInt | None = Field(None, description="If given, it must be the model's own width.")

    @classmethod
    def parse(cls, body: bytes | bytearray, limits: Limits) -> Self:
        return super().parse(body, replace(limits, candidates=min(limits.candidates, MOST_EMBEDDINGS)))

    @property
    def texts(self) -> list[str]:
        given = getattr(self, self.counted)
        return [given] if isinstance(given, str) else given

    @field_validator("input", "inputs", mode="before", check_fields=False)
    @classmethod
    def _is_text(cls, value: Any) -> Any:
        if not all(isinstance(item, str) for item in (value if isinstance(value, list) else [value])):
            raise PydanticCustomError("text", "Give a string or a list of strings. {why}", {"why": _NO_TOKEN_IDS})
        return value


class EmbeddingsBody(VectorsBody):
    """OpenAI's embeddings request."""

    counted = "input"

    input: str | list[str]
    encoding_format: Literal["float", "base64"] | None = None


class TeiEmbedBody(VectorsBody):
    """The embedding request of Text Embeddings Inference."""

    counted = "inputs"

    inputs: str | list[str]
    normalize: bool | None = Field(None, description="By default, every vector is made a unit long.")
    prompt_name: Literal["query", "document"] | None = Field(None, description="Read each text after that prompt.")
    truncate: bool | None = Field(None, description="Cut each text to the model's limit, and read no more windows.")
    truncation_direction: Direction | None = Field(None, description="The end that a cut drops.")


def _has_more_values(body: bytes | bytearray, than: int) -> bool:
    """Counts without parsing: every value but the first follows a comma or an opening bracket outside a string."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(None, _NOT_STRUCTURE)
    if len(marks) <= than:
        return False
    quoted = np.frombuffer(marks, np.uint8) == ord('"')
    quoted |= np.logical_xor.accumulate(quoted)
    return len(marks) - int(np.count_nonzero(quoted)) > than


def _whole_number(digits: str) -> int:
    if len(digits) > _MOST_DIGITS:
        raise HTTPException(422, f"The body has a number of over {_MOST_DIGITS} digits. Send it as a string.")
    return int(digits)


class Refusal(TypedDict):
    """Why a request was refused. It quotes no sentence."""

    message: str
    error: NotRequired[str]  # the same, where TEI's clients look for it
    error_type: NotRequired[str]
    detail: NotRequired[str]  # and where Jina's and vLLM's do


class Bundle(TypedDict):
    identity: str
    label: str


class Health(TypedDict):
    status: str
    version: str
    bundle: Bundle
    scale: tuple[float, float] | None
    strictness: float | None
    windows: bool
    selects: bool  # whether a rerank reads the best sentences of a text past the limit
    max_tokens_per_doc: int | None
    budget_ms: float | None
    keep_unscored: bool
    limits: dict[str, int]
    workers: int
    requests: int


class Info(TypedDict):
    """The bundle and the limits, in TEI's words. `model_type` has one key, `embedding` or `reranker`."""

    model_id: str
    model_sha: str
    model_type: dict[str, dict[str, Any]]
    max_input_length: int
    max_client_batch_size: int
    max_concurrent_requests: int
    version: str


class Conflict(TypedDict):
    """Where a pair disagrees. A span is the start and the end of its characters in that text."""

    kind: str
    first: tuple[int, int]
    second: tuple[int, int]


class ScoreReply(TypedDict):
    """One score for each pair, on the data's scale."""

    scores: list[float]
    scale: tuple[float, float] | None
    truncated: int
    conflicts: NotRequired[list[list[Conflict]]]


class CohereResult(TypedDict):
    """A relevance on 0 to 1. For a document left unscored it is 0, and `scored_by` is null."""

    index: int
    relevance_score: float
    scored_by: str | None
    spans: NotRequired[Sequence[tuple[int, int]]]  # the characters that were read, where that was not all
    document: NotRequired[dict[str, Any]]


class CohereMeta(TypedDict):
    api_version: dict[str, str]
    warnings: list[str]
    scored: int
    offered: int
    truncated: int
    cut: list[int]  # the indexes of the truncated documents
    depths: list[int]  # the documents that each model read; a cascade has two


class CohereReply(TypedDict):
    """With Jina's `model` and `usage`. Tokens are not counted, so `usage` holds zeros."""

    id: str
    model: str
    usage: dict[str, int]
    results: list[CohereResult]
    meta: CohereMeta


class TeiResult(TypedDict):
    """A text left unscored has the lowest score, and `scored_by` is null."""

    index: int
    score: float
    scored_by: str | None
    spans: NotRequired[Sequence[tuple[int, int]]]
    text: NotRequired[str]


class Embedding(TypedDict):
    """A vector, as numbers or as base64 of little-endian float32."""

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
