"""A model that a test can hold up, and the means to watch a server that runs it."""

import socket
import threading
import time

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from clinsim import Hit, Ranking, Scored

PAIRS = {"pairs": [["Jane", "Jane"]]}
RERANK = {"query": "Jane", "documents": ["a", "b", "c", "d"]}


class HeldModel:
    scale, max_length, two_towers, windows = (0, 5), 128, False, True
    identity, label, strictness = "held", "Held", None
    selects, max_tokens_per_doc = True, None
    hits = (Hit(1, 4.0), Hit(0, 1.0))

    def __init__(self):
        self.released, self.budgets, self.calls = threading.Event(), [], 0
        self.released.set()

    def score_counted(self, pairs):
        self.calls += 1
        assert self.released.wait(30)
        return Scored(np.ones(len(pairs)), 0)

    def rerank(self, query, candidates, top_k, budget_ms, depth, max_tokens_per_doc):
        """Reaches the first two candidates. The query "hold" waits as `score_counted` does."""
        self.budgets.append(budget_ms)
        assert query != "hold" or self.released.wait(30)
        unscored, lowest = range(len(candidates))[2:top_k], self.scale[0] if self.scale else -100.0
        return Ranking(self.hits[:top_k], 2, len(candidates), 0, unscored=unscored, lowest=lowest)


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("the server never got there")


def wait_for_requests(http, count):
    wait_until(lambda: http.get("/health").json()["requests"] == count)


def metric(http, name, **labels):
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def connect(http, sent=b""):
    connection = socket.create_connection((http.base_url.host, http.base_url.port), timeout=30)
    connection.sendall(sent)
    return connection


def begin_request(http, header, body=b""):
    """A connection whose request may be unfinished."""
    return connect(http, f"POST /score HTTP/1.1\r\nHost: localhost\r\n{header}\r\n\r\n".encode() + body)
