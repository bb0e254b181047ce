"""Limits, the queue and the deadline, around a model that each test controls."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from clinsim import ClinsimError, Hit
from clinsim.serve.app import create_app
from clinsim.serve.limits import Limits
from tests.clinsim.serve.held import PAIRS, RERANK, HeldModel, begin_request, metric, wait_for_requests, wait_until

TEI = {"query": "Jane", "texts": RERANK["documents"]}


@pytest.fixture
def model():
    return HeldModel()


@pytest.mark.parametrize(
    ("header", "body"), [("Content-Length: 101", b""), ("Transfer-Encoding: chunked", b"65\r\n" + b" " * 101 + b"\r\n")]
)
def test_a_body_past_the_limit_gets_413_before_it_ends(serve, model, header, body):
    http = serve(model, limits=Limits(body_bytes=100, queue=0))
    with begin_request(http, header, body) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert http.post("/score", content=b'{"pairs": []}'.ljust(100)).status_code == 200


def test_a_client_that_sends_all_of_a_large_body_still_reads_the_413(serve, model):
    reply = serve(model).post("/score", content=b" " * 10_000_001)
    assert reply.status_code == 413 and "limit of 10,000,000 bytes" in reply.json()["message"]


def test_the_limit_on_candidates_is_inclusive(serve, model):
    http = serve(model, limits=Limits(candidates=2))
    assert [http.post("/score", json={"pairs": [["a", "b"]] * n}).status_code for n in (2, 3)] == [200, 422]


def test_a_full_queue_answers_503_and_then_recovers(serve, model):
    http = serve(model, limits=Limits(queue=2))
    model.released.clear()
    with ThreadPoolExecutor(3) as pool:
        held = [pool.submit(http.post, "/score", json=PAIRS) for _ in range(3)]
        wait_for_requests(http, 3)
        refused = http.post("/v2/rerank", json=RERANK)
        model.released.set()
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert [reply.result().json()["scores"] for reply in held] == [[1.0]] * 3
    assert http.post("/v2/rerank", json=RERANK).status_code == 200


def test_a_stalled_upload_gives_up_its_place(serve, model):
    http = serve(model, limits=Limits(queue=0, upload_seconds=0.05))
    with begin_request(http, "Content-Length: 50", b"{") as connection:
        assert connection.recv(12) == b"HTTP/1.1 408"
    wait_for_requests(http, 0)


def test_stalled_uploads_keep_nobody_out_of_the_queue(serve, model):
    http = serve(model, limits=Limits(queue=0))
    with begin_request(http, "Content-Length: 50\r\nExpect: 100-continue") as stalled:
        assert stalled.recv(12) == b"HTTP/1.1 100"
        assert http.post("/score", json=PAIRS).status_code == 200


def test_unfinished_bodies_together_are_bounded(serve, model):
    http = serve(model, limits=Limits(queue=1, body_bytes=100))
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(begin_request(http, "Content-Length: 100", b" " * 90))
        wait_until(lambda: metric(http, "clinsim_requests_total", status="503") == 1)
    wait_until(lambda: metric(http, "clinsim_requests_total", status="400") == 2)
    assert http.post("/score", content=b'{"pairs": []}'.ljust(100)).status_code == 200


def test_a_client_that_left_the_queue_is_not_scored(serve, model, caplog):
    http = serve(model)
    model.released.clear()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(http.post, "/score", json=PAIRS)
        wait_for_requests(http, 1)
        with begin_request(http, "Content-Length: 13", b'{"pairs": []}'):
            wait_for_requests(http, 2)
        wait_for_requests(http, 2)  # one more turn of the server's loop, in which it sees the close
        model.released.set()
    wait_for_requests(http, 0)
    assert (model.calls, caplog.text) == (1, "")


@pytest.mark.parametrize("route", ["/v1/rerank", "/v2/rerank"])
def test_unscored_documents_are_left_out_on_request_and_counted(serve, model, route):
    http = serve(model, budget_ms=60_000, keep_unscored=False)
    reply = http.post(route, json=RERANK).json()
    assert [(result["index"], result["relevance_score"]) for result in reply["results"]] == [(1, 0.8), (0, 0.2)]
    assert (reply["meta"]["scored"], reply["meta"]["offered"]) == (2, 4)
    assert "The deadline allowed only the first 2 of 4 documents" in reply["meta"]["warnings"][0]
    assert http.post(route, json=RERANK | {"budget_ms": 1e-6}).json()["results"] == []


@pytest.mark.parametrize("route", ["/v1/rerank", "/v2/rerank"])
@pytest.mark.parametrize(("top_n", "order"), [(None, [1, 0, 2, 3]), (9, [1, 0, 2, 3]), (3, [1, 0, 2]), (1, [1])])
def test_unscored_documents_follow_in_the_order_given(serve, model, route, top_n, order):
    model.hits = (Hit(1, 4.0), Hit(0, 0.0))  # a scored document at the very bottom of the scale
    reply = serve(model, budget_ms=60_000).post(route, json=RERANK | {"top_n": top_n}).json()
    assert [result["index"] for result in reply["results"]] == order
    assert [result["relevance_score"] for result in reply["results"]] == [0.8, 0, 0, 0][: len(order)]
    assert [result["scored_by"] for result in reply["results"]] == ["model", "model", None, None][: len(order)]
    assert (reply["meta"]["scored"], reply["meta"]["offered"]) == (2, 4)
    assert "follow in the order given" in reply["meta"]["warnings"][0]


def test_unscored_texts_stay_below_raw_scores_that_are_negative(serve, model):
    model.scale, model.hits = None, (Hit(1, -2.0), Hit(0, -9.0))
    reply = serve(model, budget_ms=60_000).post("/rerank", json=TEI | {"raw_scores": True})
    assert [(result["index"], result["score"]) for result in reply.json()] == [(1, -2), (0, -9), (2, -100), (3, -100)]
    assert (reply.headers["X-Scored"], reply.headers["X-Offered"]) == ("2", "4")


@pytest.mark.parametrize(("route", "body"), [("/score", PAIRS), ("/v2/rerank", RERANK | {"query": "hold"})])
def test_a_deadline_does_not_wait_behind_work_that_has_none(serve, model, route, body):
    http = serve(model)
    model.released.clear()
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(http.post, route, json=body)
        wait_for_requests(http, 1)
        reply = http.post("/v2/rerank", json=RERANK | {"budget_ms": 20_000})
        assert (reply.json()["meta"]["scored"], held.done()) == (2, False)
        model.released.set()
    assert held.result().status_code == 200


def test_a_deadline_behind_a_longer_one_is_answered_without_its_turn(serve, model):
    http = serve(model)
    model.released.clear()
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(http.post, "/v2/rerank", json=RERANK | {"query": "hold", "budget_ms": 60_000})
        wait_until(lambda: model.budgets)
        short = {"budget_ms": 20}
        assert http.post("/v2/rerank", json=RERANK | short).headers["X-Scored"] == "0"
        assert [result["index"] for result in http.post("/rerank", json=TEI | short).json()] == [0, 1, 2, 3]
        reply = http.post("/v1/rerank", json=RERANK | short).json()
        assert [result["relevance_score"] for result in reply["results"]] == [0, 0, 0, 0]
        assert (reply["meta"]["scored"], len(model.budgets), held.done()) == (0, 1, False)
        model.released.set()
    assert http.post("/v2/rerank", json=RERANK | {"budget_ms": 60_000}).json()["meta"]["scored"] == 2
    assert metric(http, "clinsim_inputs_unscored_total") == 3 * 4 + 2 * 2


def test_time_is_kept_back_to_write_a_long_reply(serve, model):
    documents = {"documents": ["a" * 400] * 20_000, "return_documents": True}
    serve(model, budget_ms=60_000).post("/v2/rerank", json=RERANK | documents)
    assert 0 < model.budgets[0] < 60_000 - 200


def test_a_request_may_shorten_the_deadline_but_not_lengthen_it(serve, model):
    http = serve(model, budget_ms=200_000)
    for asked in (100_000, 300_000):
        http.post("/v2/rerank", json=RERANK | {"budget_ms": asked})
    assert 0 < model.budgets[0] < 100_000 < model.budgets[1] < 200_000


def test_a_deadline_that_passes_before_any_scoring_gives_the_order_given(serve, model):
    reply = serve(model).post("/v2/rerank", json=RERANK | {"budget_ms": 1e-6, "top_n": 3})
    assert reply.json()["results"] == [{"index": at, "relevance_score": 0, "scored_by": None} for at in range(3)]
    assert model.budgets == []


def test_a_long_query_is_limited_by_how_often_it_would_be_read(serve, model):
    http = serve(model, limits=Limits(body_bytes=1000))
    within, over = (http.post("/rerank", json={"query": "q" * 500, "texts": ["a"] * count}) for count in (10, 11))
    assert (within.status_code, over.status_code) == (200, 422) and "limit of 5,000" in over.json()["message"]


def test_a_failure_in_the_model_shows_no_text(serve, model, caplog):
    def fail(pairs):
        raise ValueError(pairs)

    model.score_counted = fail
    reply = serve(model).post("/score", json=PAIRS)
    assert (reply.status_code, reply.json()) == (500, {"message": "Scoring failed with ValueError."})
    assert "ValueError" in caplog.text and "Jane" not in caplog.text


def test_an_empty_key_is_refused_rather_than_taken_for_none(model):
    with pytest.raises(ClinsimError, match="API key is empty"):
        create_app(model, api_key="")
