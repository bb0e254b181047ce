"""The JSON that the routes take. A refusal names a field and never quotes its value."""

import json
from typing import Annotated, ClassVar, Self

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError

_FAULTS_SHOWN = 3


class _Body(BaseModel):
    # Unknown fields are ignored: Cohere's clients send `model`, and may come to send others.
    model_config = ConfigDict(strict=True, allow_inf_nan=False, hide_input_in_errors=True)

    counted: ClassVar[str]  # the list that the limit on candidates applies to

    @classmethod
    def parse(cls, body: bytes | bytearray, most: int) -> Self:
        try:
            content = json.loads(body)
        except (ValueError, RecursionError):
            content = None
        if not isinstance(content, dict):
            raise HTTPException(422, "The body is not a JSON object.")
        items = content.get(cls.counted)
        if isinstance(items, list) and len(items) > most:
            raise HTTPException(422, f"{cls.counted}: {len(items):,} is over the limit of {most:,}. Send fewer.")
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            faults = error.errors(include_input=False, include_url=False)[:_FAULTS_SHOWN]
            message = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults)
            raise HTTPException(422, message) from None


class ScoreBody(_Body):
    counted = "pairs"

    pairs: list[Annotated[list[str], Field(min_length=2, max_length=2)]]


class RerankBody(_Body):
    counted = "documents"

    query: str
    documents: list[str]
    top_n: PositiveInt | None = None
    max_tokens_per_doc: PositiveInt | None = None
    budget_ms: PositiveFloat | None = None  # ours, not Cohere's
