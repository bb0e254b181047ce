"""`distill serve` as its clients see it."""

import json
import signal

import httpx
import jsonschema
import numpy as np
import pytest

import clinsim
from clinsim.runtime.cascade import Cascade
from clinsim.runtime.cascade_manifest import Split
from clinsim.serve.answers import About, relevance
from tests.clinsim.serve.held import HeldModel, metric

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
    scores, truncated = model.score_counted(pairs)
    assert reply == {"scores": scores.tolist(), "scale": [0, 5], "truncated": truncated}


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
        {
            "index": hit.index,
            "relevance_score": pytest.approx(hit.score / 5),
            "scored_by": "model",
            "document": returned[hit.index],
        }
        for hit in expected
    ]


def test_teis_route_gives_raw_scores_and_texts_on_request(http, model):
    body, expected = {"query": QUERY, "texts": DOCUMENTS}, model.rerank(QUERY, DOCUMENTS)
    plain = http.post("/rerank", json=body).json()
    assert plain == [
        {"index": hit.index, "score": pytest.approx(hit.score / 5), "scored_by": "model"} for hit in expected
    ]
    full = http.post("/rerank", json=body | {"raw_scores": True, "return_text": True}).json()
    assert full == [
        {"index": hit.index, "score": hit.score, "scored_by": "model", "text": DOCUMENTS[hit.index]} for hit in expected
    ]
    assert http.post("/rerank", json=body | {"texts": ["a", "pain " * 999]}).headers["X-Truncated"] == "0"


@pytest.mark.parametrize(
    "header", [b"", b"Bearer", KEY.encode(), f"Basic {KEY}".encode(), b"Bearer correct", b"Bearer \xe9"]
)
@pytest.mark.parametrize("route", ["/score", "/v1/rerank", "/v2/rerank", "/rerank", "/v1/embeddings", "/embed"])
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
    http.post(
        "/v1/rerank",
        json={"model": "Jane", "query": "Jane", "documents": ["Jane"] * 2 + ["Jane " * 999], "truncate": True},
    )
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
        ("/rerank", {"query": QUERY, "documents": DOCUMENTS, "top_n": 2}),
        ("/v1/embeddings", {"input": DOCUMENTS}),
        ("/embed", {"inputs": DOCUMENTS}),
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
        ("/rerank", b'{"query": "Jane"}', "texts: Field required"),
        ("/rerank", b'{"query": "Jane", "documents": [7]}', "documents.0: "),
        ("/embed", b'{"inputs": [[101, 7]]}', "inputs: Give a string"),
        ("/embed", b'{"inputs": "Jane", "prompt_name": "Jane"}', "prompt_name: "),
        ("/embed", b'{"inputs": "Jane", "dimensions": 3}', "cannot be cut"),
        ("/v1/embeddings", b'{"input": [[101, 7]]}', "check_embedding_ctx_length=False"),
        ("/v1/embeddings", b'{"input": "Jane", "encoding_format": "Jane"}', "encoding_format: "),
        ("/v1/embeddings", b'{"input": "Jane", "dimensions": 3}', "cannot be cut"),
    ],
)
def test_a_wrong_body_gets_422_with_its_field_and_none_of_its_text(http, route, body, fault):
    reply = http.post(route, content=body)
    assert reply.status_code == 422 and fault in reply.json()["message"] and "Jane" not in reply.text
    if route in ("/rerank", "/embed"):
        assert (reply.json()["error"], reply.json()["error_type"]) == (reply.json()["message"], "Validation")


def test_info_has_what_difys_client_reads_and_needs_the_key(http, serve, model, bundles):
    info = http.get("/info").json()
    assert (list(info["model_type"]), info["max_input_length"]) == (["embedding"], model.max_length)
    assert (info["model_id"], info["max_client_batch_size"]) == (model.label, 50)
    assert list(serve(clinsim.load(bundles["clinicalbert-int8"])).get("/info").json()["model_type"]) == ["reranker"]
    assert http.get("/info", headers={"Authorization": ""}).status_code == 401


def test_embed_reads_a_prompt_and_cuts_only_when_asked(serve, stored):
    bundle, long = stored / "v3/run/bundles/retriever-onnx", "no pain " * 150 + "left knee " * 150
    model, http = clinsim.load(bundle), serve(clinsim.load(bundle))
    for role, encode in (("query", model.encode_query), ("document", model.encode_document)):
        whole = http.post("/embed", json={"inputs": [QUERY, long], "prompt_name": role})
        assert np.allclose(whole.json(), encode([QUERY, long]), atol=1e-6) and whole.headers["X-Truncated"] == "0"
        cut = http.post("/embed", json={"inputs": long, "prompt_name": role, "truncate": True})
        opening, _ = clinsim.load(bundle, windows=False).encode_counted([long], role)
        assert np.allclose(cut.json(), opening, atol=1e-6) and cut.headers["X-Truncated"] == "1"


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
    about = About.of(HeldModel())._replace(scale=scale)
    assert relevance(clinsim.Hit(0, score), about) == pytest.approx(expected)


def test_large_dot_products_keep_their_order_on_0_to_1():
    about = About.of(HeldModel())._replace(scale=None, two_towers=True)
    served = [relevance(clinsim.Hit(0, score), about) for score in (-170, -169.9, 0, 169.9, 170)]
    assert served == sorted(set(served)) and served[0] > 0 and served[-1] < 1


def test_health_tells_strictnesses_and_windows_apart(serve):
    identities = set()
    for strictness, windows in ((None, True), (None, False), (0.0, True), (1.0, True)):
        model = HeldModel()
        model.strictness, model.windows = strictness, windows
        health = serve(model).get("/health").json()
        assert (health["strictness"], health["windows"]) == (strictness, windows)
        identities.add(health["bundle"]["identity"])
    assert len(identities) == 4


@pytest.mark.parametrize("route", ["/v1/rerank", "/v2/rerank", "/rerank"])
@pytest.mark.parametrize("budget_ms", [1e-3, 3, 10, 30, 60_000])
def test_every_route_gives_all_its_hits_on_0_to_1_under_any_deadline(http, route, budget_ms):
    texts = [f"{text} " * count for count in range(1, 120, 10) for text in DOCUMENTS]
    body = {"query": QUERY, "documents": texts, "texts": texts, "top_n": 40, "budget_ms": budget_ms}
    reply = http.post(route, json=body)
    hits, scored = reply.json() if route == "/rerank" else reply.json()["results"], int(reply.headers["X-Scored"])
    assert len({hit["index"] for hit in hits}) == len(hits) == 40
    scores = [hit.get("score", hit.get("relevance_score")) for hit in hits]
    assert scores == sorted(scores, reverse=True) and 0 <= scores[-1] <= scores[0] <= 1
    assert all(hit["scored_by"] == "model" for hit in hits[:scored])
    assert [(hit["index"], hit["scored_by"]) for hit in hits[scored:]] == [
        (at, None) for at in range(scored, len(hits))
    ]


def test_a_request_gives_a_cascades_depth_and_each_hit_names_its_model(serve, bundles, model):
    cascade = Cascade(model, clinsim.load(bundles["clinicalbert-int8"]), Split(share=0.5, depth=2, candidate_ms=1))
    http = serve(cascade)
    body = {"query": QUERY, "documents": DOCUMENTS, "texts": DOCUMENTS, "depth": 3}
    reply = http.post("/v2/rerank", json=body).json()
    expected = [(hit.index, hit.score, hit.scored_by) for hit in cascade.rerank(QUERY, DOCUMENTS, depth=3)]
    assert [tuple(hit.values()) for hit in reply["results"]] == expected and reply["meta"]["depths"] == [4, 3]
    assert [hit["scored_by"] for hit in http.post("/rerank", json=body).json()] == ["slow", "slow", "slow", "fast"]


def test_the_command_gives_its_version(distill):
    done = distill("distill --version")
    assert (done.returncode, done.stdout) == (0, f"clinsim {clinsim.__version__}\n")
