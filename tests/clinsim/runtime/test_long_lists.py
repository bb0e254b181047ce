"""A deadline is spent only on the candidates that it reaches, and on no other caller's."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest

import clinsim
from clinsim import ClinsimError
from clinsim.runtime import model as loading


@pytest.fixture
def model(bundles, clock):
    clock.tick = 0.02
    return clinsim.load(bundles["bilstm-int8"])


def test_of_a_million_candidates_only_those_reached_are_read(model):
    class Million(Sequence):
        reads = 0

        def __len__(self):
            return 1_000_000

        def __getitem__(self, place):
            self.reads += 1
            return "knee"

    candidates = Million()
    hits = model.rerank("pain", candidates, budget_ms=300)
    assert len(hits) == hits.offered == 1_000_000 and 0 < hits.scored <= candidates.reads < hits.scored + 1000


@pytest.mark.parametrize("convert", [list, tuple, deque, iter, partial(np.array, dtype=object), pd.Series, pd.Index])
def test_a_bad_candidate_is_refused_only_if_it_is_reached(model, convert):
    texts = ["knee"] * 5000
    assert model.rerank("pain", convert([*texts, None]), budget_ms=300).offered == 5001
    with pytest.raises(ClinsimError, match="Candidate 1 is a"):
        model.rerank("pain", convert(["knee", None, *texts]), budget_ms=300)
    with pytest.raises(ClinsimError, match="Candidate 5000 is a"):
        model.rerank("pain", convert([*texts, None]))


def test_a_deadline_does_not_queue_behind_another_callers_batches(bundles, pairs, monkeypatch):
    opened, held, released = loading.open_graph, threading.Semaphore(0), threading.Event()

    def open_graph(path):
        run = opened(path)

        def hold_long_texts(feeds):
            if "input_ids" in feeds and feeds["input_ids"].shape[1] > 30:
                held.release()
                assert released.wait(30)
            return run(feeds)

        return hold_long_texts

    monkeypatch.setattr(loading, "open_graph", open_graph)
    model = clinsim.load(bundles["bilstm-int8"], threads=2, exact=True)
    with ThreadPoolExecutor(1) as caller:
        long = caller.submit(model.score_counted, [("pain " * 99, "pain " * 99)] * 4)
        assert held.acquire(timeout=30) and held.acquire(timeout=30)
        hits = model.rerank("pain", ["knee"] * 50, budget_ms=600_000)
        assert (hits.scored, long.done()) == (50, False)
        released.set()
