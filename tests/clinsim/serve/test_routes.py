"""`distill serve` as its clients see it."""

import json
import signal
import sys

import cohere
import httpx
import pytest

import clinsim
from clinsim import ClinsimError
from clinsim.serve.app import relevance
from clinsim.serve.launch import listen, require_extra

KEY = "correct-horse"
QUERY = "No chest pain."
DOCUMENTS = ["Left knee swollen.", "No chest pain.", "Started metformin.", "Denies chest pain."]


@pytest.fixture(scope="module")
def http(command_server):
    with (
        command_server("--exact", "--max-candidates", "50", CLINSIM_API_KEY=KEY) as (address, _),
        httpx.Client(base_url=address, headers={"Authorization": f"Bearer {KEY}"}, trust_env=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def model(bundles):
    return clinsim.load(bundles["bilstm-int8"], exact=True)


def cohere_client(http, key=KEY):
    return cohere.ClientV2(api_key=key, base_url=str(http.base_url), httpx_client=http)


def test_the_cohere_client_gets_the_models_ranking_on_0_to_1(http, model):
    reply = cohere_client(http).rerank(model="any", query=QUERY, documents=DOCUMENTS, top_n=3)
    expected = model.rerank(QUERY, DOCUMENTS, top_k=3)
    assert [result.index for result in reply.results] == [hit.index for hit in expected]
    assert [result.relevance_score for result in reply.results] == pytest.approx([hit.score / 5 for hit in expected])
    assert (reply.meta.scored, reply.meta.offered, reply.meta.warnings) == (4, 4, [])


def test_the_cohere_client_is_told_of_truncation_and_of_an_option_not_applied(http, model):
    reply = cohere_client(http).rerank(model="any", query=QUERY, documents=["a", "pain " * 999], max_tokens_per_doc=4)
    assert reply.meta.warnings[0] == f"1 of 2 pairs were truncated to {model.max_length} tokens."
    assert "max_tokens_per_doc was not applied" in reply.meta.warnings[1]


def test_the_cohere_client_raises_its_own_errors(http):
    with pytest.raises(cohere.UnauthorizedError):
        cohere_client(http, "wrong").rerank(model="any", query=QUERY, documents=DOCUMENTS)
    with pytest.raises(cohere.UnprocessableEntityError, match="51 is over the limit of 50"):
        cohere_client(http).rerank(model="any", query=QUERY, documents=["pain"] * 51)


def test_score_answers_on_the_datas_scale(http, model):
    pairs = [(QUERY, text) for text in [*DOCUMENTS, "", "\ud83d", "pain " * 999]]
    reply = http.post("/score", content=json.dumps({"pairs": pairs})).json()
    assert reply == {"scores": model.score_counted(pairs).scores.tolist(), "scale": [0, 5], "truncated": 1}


def test_empty_lists_get_empty_answers(http):
    assert http.post("/score", json={"pairs": []}).json()["scores"] == []
    assert http.post("/v2/rerank", json={"query": QUERY, "documents": []}).json()["results"] == []


@pytest.mark.parametrize(
    "header", [b"", b"Bearer", KEY.encode(), f"Basic {KEY}".encode(), b"Bearer correct", b"Bearer \xe9"]
)
@pytest.mark.parametrize("route", ["/score", "/v2/rerank"])
def test_only_the_key_as_a_bearer_token_is_let_in(http, route, header):
    assert http.post(route, json={}, headers={"Authorization": header}).status_code == 401


def test_health_needs_no_key_and_states_the_limits(http):
    reply = http.get("/health", headers={"Authorization": ""}).json()
    assert (reply["status"], reply["limits"]) == ("ok", {"body_bytes": 10_000_000, "candidates": 50, "queue": 32})


@pytest.mark.parametrize("route", ["/docs", "/redoc", "/openapi.json"])
def test_there_are_no_pages_that_load_from_a_cdn(http, route):
    assert http.get(route).status_code == 404


@pytest.mark.parametrize(
    ("route", "body", "fault"),
    [
        ("/score", b'{"pairs": [["Jane', "not a JSON object"),
        ("/score", b'["Jane"]', "not a JSON object"),
        ("/score", b"Jane \xff", "not a JSON object"),
        ("/score", b'{"Jane": "Jane"}', "pairs: Field required"),
        ("/score", b'{"pairs": [["Jane"]]}', "pairs.0: "),
        ("/score", b'{"pairs": [["Jane", 7]]}', "pairs.0.1: "),
        ("/v2/rerank", b'{"query": "Jane", "documents": [{"Jane": "Jane"}]}', "documents.0: "),
        ("/v2/rerank", b'{"query": "Jane", "documents": ["Jane"], "top_n": 0}', "top_n: "),
        ("/v2/rerank", b'{"query": "Jane", "documents": ["Jane"], "budget_ms": NaN}', "budget_ms: "),
    ],
)
def test_a_wrong_body_gets_422_with_its_field_and_none_of_its_text(http, route, body, fault):
    reply = http.post(route, content=body)
    assert reply.status_code == 422 and fault in reply.json()["message"] and "Jane" not in reply.text


def test_nothing_is_logged_of_any_request_and_ctrl_c_is_quiet(command_server):
    with (
        command_server("--api-key", KEY) as (address, process),
        httpx.Client(base_url=address, trust_env=False) as http,
    ):
        assert http.post("/score?text=Jane", json={"pairs": [["Jane", "Jane"]]}).status_code == 401
        http.headers["Authorization"] = f"Bearer {KEY}"
        assert http.post("/score", json={"pairs": [["Jane " * 999, "Jane"]]}).status_code == 200
        assert http.post("/v2/rerank", json={"query": ["Jane"]}).status_code == 422
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30)[0].strip() == ""


@pytest.mark.parametrize(
    ("score", "scale", "expected"),
    [(2, (1, 5), 0.25), (5.0001, (0, 5), 1), (0, None, 0.5), (2, None, 0.880797), (-1e4, None, 0)],
)
def test_relevance_is_on_0_to_1_for_any_scale(score, scale, expected):
    assert relevance(score, scale) == pytest.approx(expected)


def test_a_port_in_use_is_explained():
    with listen("127.0.0.1", 0) as taken, pytest.raises(ClinsimError, match=r"already in use\. Choose another --port"):
        listen("127.0.0.1", taken.getsockname()[1])


def test_a_missing_extra_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(ClinsimError, match="`serve` extra, and this environment lacks uvicorn"):
        require_extra()
