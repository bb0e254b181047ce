"""Limits, the queue and the deadline, around a model that each test controls."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from clinsim import ClinsimError, Hit, Ranking, Scored
from clinsim.serve.app import create_app
from clinsim.serve.limits import Limits

PAIRS = {"pairs": [["Jane", "Jane"]]}
RERANK = {"query": "Jane", "documents": ["a", "b", "c", "d"]}


class HeldModel:
    scale, max_length = (0, 5), 128

    def __init__(self):
        self.released, self.budgets, self.calls = threading.Event(), [], 0
        self.released.set()

    def score_counted(self, pairs):
        self.calls += 1
        assert self.released.wait(30)
        return Scored(np.ones(len(pairs)), 0)

    def rerank(self, query, candidates, top_k, budget_ms):
        self.budgets.append(budget_ms)
        return Ranking((Hit(1, 4.0), Hit(0, 1.0)), scored=2, offered=len(candidates), truncated=0)


@pytest.fixture
def model():
    return HeldModel()


def wait_for_requests(http, count):
    for _ in range(3000):
        if http.get("/health").json()["requests"] == count:
            return
        time.sleep(0.01)
    raise AssertionError(f"the server never held {count} requests")


def begin_request(http, header, body=b""):
    """A connection whose request may be unfinished."""
    connection = socket.create_connection((http.base_url.host, http.base_url.port), timeout=30)
    connection.sendall(f"POST /score HTTP/1.1\r\nHost: localhost\r\n{header}\r\n\r\n".encode() + body)
    return connection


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


def test_unscored_documents_are_left_out_and_counted(serve, model):
    reply = serve(model, budget_ms=60_000).post("/v2/rerank", json=RERANK).json()
    assert reply["results"] == [{"index": 1, "relevance_score": 0.8}, {"index": 0, "relevance_score": 0.2}]
    assert (reply["meta"]["scored"], reply["meta"]["offered"]) == (2, 4)
    assert "only the first 2 of 4 documents" in reply["meta"]["warnings"][0]


def test_a_request_may_shorten_the_deadline_but_not_lengthen_it(serve, model):
    http = serve(model, budget_ms=200_000)
    for asked in (100_000, 300_000):
        http.post("/v2/rerank", json=RERANK | {"budget_ms": asked})
    assert 0 < model.budgets[0] < 100_000 < model.budgets[1] < 200_000


def test_a_deadline_that_passes_before_any_scoring_is_503_and_not_an_empty_ranking(serve, model):
    reply = serve(model).post("/v2/rerank", json=RERANK | {"budget_ms": 1e-6})
    assert (reply.status_code, model.budgets) == (503, [])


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
