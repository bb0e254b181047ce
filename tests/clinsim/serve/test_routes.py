"""`distill serve` as its clients see it."""

import json
import re
import signal
import sys
from pathlib import Path

import httpx
import jsonschema
import pytest

import clinsim
from clinsim import ClinsimError
from clinsim.serve.app import relevance
from clinsim.serve.launch import listen, require_extra
from tests.clinsim.serve.held import metric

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


def test_score_answers_on_the_datas_scale(http, model):
    pairs = [(QUERY, text) for text in [*DOCUMENTS, "", "\ud83d", "pain " * 999]]
    reply = http.post("/score", content=json.dumps({"pairs": pairs})).json()
    assert reply == {"scores": model.score_counted(pairs).scores.tolist(), "scale": [0, 5], "truncated": 1}


def test_empty_lists_get_empty_answers(http):
    assert http.post("/score", json={"pairs": []}).json()["scores"] == []
    assert http.post("/v2/rerank", json={"query": QUERY, "documents": []}).json()["results"] == []
    assert http.post("/v1/rerank", json={"query": QUERY, "documents": []}).json()["results"] == []
    assert http.post("/rerank", json={"query": QUERY, "texts": []}).json() == []
    assert http.post("/v1/embeddings", json={"input": []}).json()["data"] == []


@pytest.mark.parametrize("route", ["/v1/rerank", "/v2/rerank"])
def test_documents_may_be_objects_and_come_back_whole(http, model, route):
    documents = [{"text": DOCUMENTS[0], "id": 7}, DOCUMENTS[1], {"text": "\ud83d", "tags": [None]}]
    body = {"query": QUERY, "documents": documents, "return_documents": True}
    results = http.post(route, content=json.dumps(body)).json()["results"]
    expected = model.rerank(QUERY, [*DOCUMENTS[:2], "\ud83d"])
    returned = [documents[0], {"text": DOCUMENTS[1]}, documents[2]]
    assert results == [
        {"index": hit.index, "relevance_score": pytest.approx(hit.score / 5), "document": returned[hit.index]}
        for hit in expected
    ]


def test_teis_route_gives_raw_scores_and_texts_on_request(http, model):
    body, expected = {"query": QUERY, "texts": DOCUMENTS}, model.rerank(QUERY, DOCUMENTS)
    plain = http.post("/rerank", json=body).json()
    assert plain == [{"index": hit.index, "score": pytest.approx(hit.score / 5)} for hit in expected]
    full = http.post("/rerank", json=body | {"raw_scores": True, "return_text": True}).json()
    assert full == [{"index": hit.index, "score": hit.score, "text": DOCUMENTS[hit.index]} for hit in expected]
    assert http.post("/rerank", json=body | {"texts": ["a", "pain " * 999]}).headers["X-Truncated"] == "1"


@pytest.mark.parametrize(
    "header", [b"", b"Bearer", KEY.encode(), f"Basic {KEY}".encode(), b"Bearer correct", b"Bearer \xe9"]
)
@pytest.mark.parametrize("route", ["/score", "/v1/rerank", "/v2/rerank", "/rerank", "/v1/embeddings"])
def test_only_the_key_as_a_bearer_token_is_let_in(http, route, header):
    assert http.post(route, json={}, headers={"Authorization": header}).status_code == 401


def test_health_needs_no_key_and_states_the_limits(http):
    reply = http.get("/health", headers={"Authorization": ""}).json()
    assert (reply["status"], reply["limits"]) == ("ok", {"body_bytes": 10_000_000, "candidates": 50, "queue": 32})


def test_health_tells_bundles_apart(http, serve, model, bundles):
    twin = serve(clinsim.load(bundles["bilstm-onnx"])).get("/health").json()
    assert http.get("/health").json()["bundle"] == {"identity": model.identity, "label": "BiLSTM, 2 × 4 units (int8)"}
    assert twin["bundle"]["identity"] not in (None, model.identity) and twin["version"] == clinsim.__version__


def test_metrics_count_requests_and_hold_none_of_their_text(serve, model):
    http = serve(model, api_key=KEY)
    assert http.get("/metrics").status_code == 401
    http.headers["Authorization"] = f"Bearer {KEY}"
    http.post("/score?Jane", json={"pairs": [["Jane", "Jane"], ["Jane " * 999, "Jane"]]})
    http.post("/score", json={"pairs": "Jane"})
    http.post("/v1/rerank", json={"model": "Jane", "query": "Jane", "documents": ["Jane"] * 3})
    http.get("/Jane")
    for route, status in (("/score", "200"), ("/score", "422"), ("/metrics", "401"), ("other", "404")):
        assert metric(http, "clinsim_requests_total", route=route, status=status) == 1
    assert metric(http, "clinsim_request_seconds_count", route="/score") == 2
    assert metric(http, "clinsim_inputs_scored_total", route="/v1/rerank") == 3
    assert metric(http, "clinsim_inputs_truncated_total") == 1
    assert metric(http, "clinsim_bundle_info", identity=model.identity) == 1
    assert "Jane" not in http.get("/metrics").text


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/score", {"pairs": [[QUERY, QUERY]]}),
        ("/v1/rerank", {"query": QUERY, "documents": [{"text": QUERY}, QUERY], "return_documents": True}),
        ("/v2/rerank", {"query": QUERY, "documents": DOCUMENTS, "top_n": 2}),
        ("/rerank", {"query": QUERY, "texts": DOCUMENTS, "return_text": True}),
        ("/v1/embeddings", {"input": DOCUMENTS}),
    ],
)
def test_openapi_describes_what_a_route_takes_and_gives(http, route, body):
    document = http.get("/openapi.json", headers={"Authorization": ""}).json()
    operation = document["paths"][route]["post"]

    def fits(value, part):
        schema = part["content"]["application/json"]["schema"] | {"components": document["components"]}
        return jsonschema.Draft202012Validator(schema).is_valid(value)

    assert fits(body, operation["requestBody"]) and not fits({}, operation["requestBody"])
    assert fits(http.post(route, json=body).json(), operation["responses"]["200"])
    assert not fits({}, operation["responses"]["200"])
    assert fits(http.post(route, json={}).json(), operation["responses"]["422"])
    assert document["components"]["securitySchemes"].keys() == operation["security"][0].keys()


@pytest.mark.parametrize("route", ["/docs", "/redoc"])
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
        ("/v1/rerank", b'{"query": "Jane", "documents": ["Jane", ["Jane"]]}', "documents.1: "),
        ("/v1/rerank", b'{"query": "Jane", "documents": [{"text": "Jane"}], "rank_fields": ["Jane"]}', "rank_fields"),
        ("/rerank", b'{"query": "Jane", "documents": ["Jane"]}', "texts: Field required"),
        ("/v1/embeddings", b'{"input": [[101, 7]]}', "check_embedding_ctx_length=False"),
        ("/v1/embeddings", b'{"input": "Jane", "encoding_format": "Jane"}', "encoding_format: "),
        ("/v1/embeddings", b'{"input": "Jane", "dimensions": 3}', "cannot be cut"),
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


def test_the_systemd_units_command_serves(command_server):
    unit = (Path(__file__).parents[3] / "deploy" / "clinsim.service").read_text()
    flags = re.search(r"^ExecStart=\S+/distill serve \S+ (.*)", unit, re.MULTILINE)[1].split()
    with command_server(*flags, "--port", "0") as (address, _):
        health = httpx.get(f"{address}/health", trust_env=False, timeout=30).json()
    assert (health["budget_ms"], health["keep_unscored"]) == (300, True)


def test_the_command_gives_its_version(distill):
    done = distill("distill --version")
    assert (done.returncode, done.stdout) == (0, f"clinsim {clinsim.__version__}\n")
