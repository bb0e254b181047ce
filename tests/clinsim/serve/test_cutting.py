"""The fields with which a request limits what is read of its texts."""

import json

import pytest

import clinsim
from clinsim.serve.answers import CutTexts
from clinsim.serve.bodies import TeiBody

QUERY = "No chest pain."
OPENING, END = "a b " * 400, "c d " * 400  # a letter is one token in any vocabulary


@pytest.fixture(scope="module", params=["bilstm-int8", "clinicalbert-int8"])
def bundle(bundles, request):
    return bundles[request.param]


@pytest.fixture(scope="module")
def model(bundle):
    return clinsim.load(bundle, exact=True)


def served(http, text, query=QUERY, **fields):
    """The text's score, and whether it was cut."""
    reply = http.post("/rerank", content=json.dumps({"query": query, "texts": [text], "raw_scores": True} | fields))
    return reply.json()[0]["score"], reply.headers["X-Truncated"] == "1"


def direct(model, text, query=QUERY):
    return model.rerank(query, [text])[0].score


@pytest.mark.parametrize("fields", [{}, {"truncate": False}, {"max_tokens_per_doc": 10**30}])
def test_a_long_text_is_not_cut_unless_that_is_asked_for(serve, model, fields):
    assert served(serve(model), OPENING + END, **fields) == (direct(model, OPENING + END), False)


@pytest.mark.parametrize(("direction", "kept"), [("Right", "a b"), ("left", "c d")])
def test_max_tokens_per_doc_keeps_that_many_from_the_chosen_end(serve, model, direction, kept):
    found = served(serve(model), OPENING + "\ud83d " + END, max_tokens_per_doc=2, truncation_direction=direction)
    assert found == (direct(model, kept), True)


def test_max_chunks_per_doc_counts_in_the_models_limit(serve, model):
    kept = "a b " * model.max_length
    assert served(serve(model), kept + END, max_chunks_per_doc=2) == (direct(model, kept.strip()), True)


@pytest.mark.parametrize(("query", "text"), [(QUERY, OPENING + END), (OPENING + END, QUERY)], ids=["text", "query"])
def test_truncate_reads_what_a_model_without_windows_would(serve, model, bundle, query, text):
    expected = direct(clinsim.load(bundle, exact=True, windows=False), text, query)
    assert served(serve(model), text, query, truncate=True) == (expected, True)


@pytest.mark.parametrize(("windows", "truncate"), [(True, True), (False, None)])
def test_truncating_on_the_left_reads_only_the_end(serve, bundle, model, windows, truncate):
    http = serve(clinsim.load(bundle, exact=True, windows=windows))
    expected = direct(model, model.truncate_pair(QUERY, END, "left")[1])
    assert served(http, OPENING + END, truncate=truncate, truncation_direction="Left") == (expected, True)


def test_a_server_that_must_cut_refuses_a_request_that_forbids_it(serve, bundle):
    http = serve(clinsim.load(bundle, windows=False))
    assert served(http, "knee", truncate=False)[1] is False
    reply = http.post("/rerank", json={"query": QUERY, "texts": ["knee", END], "truncate": False})
    assert reply.status_code == 422 and reply.json()["message"].startswith("truncate: ")


def test_texts_that_a_deadline_never_reaches_are_not_cut(model):
    body = TeiBody(query=QUERY, texts=[END] * 100, max_tokens_per_doc=2)
    texts = CutTexts(body, body.texts, model)
    assert model.rerank(QUERY, texts, budget_ms=1e-6).scored == 0 and texts.cut <= {0}
