"""What a body may cost the process that parses it."""

import json
import tracemalloc

import pytest
from fastapi import HTTPException
from hypothesis import given, settings
from hypothesis import strategies as st

from clinsim.serve.bodies import EmbeddingsBody, RerankBody, ScoreBody, TeiBody, _has_more_values
from clinsim.serve.limits import DEFAULT_LIMITS

START = '{"query": "q", "documents": ["d"], '


@pytest.mark.parametrize(
    ("kind", "start", "item", "count", "end", "fault"),
    [
        (RerankBody, START + '"rank_fields": [', "7", 1_000_000, "]}", "JSON values"),
        (RerankBody, START + '"rank_fields": [', "7", 200_000, "]}", "rank_fields"),
        (RerankBody, START + '"rank_fields": [', '"f"', 200_000, "]}", "rank_fields"),
        (RerankBody, START + '"unknown": [', "{}", 3_000_000, "]}", "JSON values"),
        (RerankBody, START + '"unknown": [', "9" * 4000, 2000, "]}", "digits"),
        (ScoreBody, '{"pairs": [', "[]", 3_000_000, "]}", "JSON values"),
        (ScoreBody, '{"pairs": [', "[7,7]", 20_000, "]}", r"^422: pairs\.0\.0: [^;]*$"),
        (ScoreBody, '{"pairs": [[', "7", 200_000, "]]}", r"^422: pairs\.0\.0: [^;]*$"),
        (TeiBody, '{"query": "q", "texts": [', "7", 20_000, "]}", r"^422: texts\.0: [^;]*$"),
        (EmbeddingsBody, '{"input": [[', "101", 1_000_000, "]]}", "check_embedding_ctx_length"),
    ],
    ids=lambda value: str(value)[-16:],
)
def test_a_large_wrong_body_is_refused_in_little_memory(kind, start, item, count, end, fault):
    body = (start + ",".join([item] * count) + end).encode()
    assert len(body) <= DEFAULT_LIMITS.body_bytes
    tracemalloc.start()
    try:
        with pytest.raises(HTTPException, match=fault):
            kind.parse(body, DEFAULT_LIMITS)
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()


def test_a_full_body_of_documents_with_metadata_and_punctuation_is_taken():
    document = {"text": 'BP "120/80", [sic], {a}, \\' * 12} | {f"field{number}": number for number in range(8)}
    body = json.dumps({"query": "q", "documents": [document] * DEFAULT_LIMITS.candidates}).encode()
    assert RerankBody.parse(body, DEFAULT_LIMITS).texts == [document["text"]] * DEFAULT_LIMITS.candidates


def inner_values(value):
    inside = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    return sum(1 + inner_values(one) for one in inside)


TEXT = st.text('a",[{\\é\n', max_size=6)
JSON = st.recursive(
    TEXT | st.integers(), lambda one: st.lists(one, min_size=1) | st.dictionaries(TEXT, one, min_size=1), max_leaves=12
)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(JSON)
def test_values_are_counted_as_a_parser_would(value):
    body, count = json.dumps(value, ensure_ascii=False).encode(), inner_values(value)
    assert _has_more_values(body, than=count - 1) and not _has_more_values(body, than=count)
