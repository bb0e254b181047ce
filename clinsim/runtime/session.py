"""Runs graphs in ONNX Runtime, each call on one thread, in a way that survives a fork."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from clinsim.runtime.featurizer import Feeds, Run

# A child forked during another thread's call would inherit ONNX Runtime's locks held, so a fork waits for calls to end.
_starting = threading.Lock()
_running: set[int] = set()  # threads


def _pause_for_fork() -> None:
    _starting.acquire()
    while _running:
        time.sleep(0.001)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause_for_fork, after_in_parent=_starting.release, after_in_child=_starting.release)


def open_graph(path: Path) -> Run:
    onnxruntime.disable_telemetry_events()  # for a program that imported it before clinsim
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # the default is a pool as large as the host
    options.enable_mem_pattern = False  # it would keep a plan for every input shape
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])

    def run(feeds: Feeds) -> Sequence[np.ndarray]:
        thread = threading.get_ident()
        try:
            with _starting:
                _running.add(thread)
            return session.run(None, feeds)
        finally:
            _running.discard(thread)

    return run


class Threads:
    """A pool that starts again in a forked child, which inherits none of its threads and would wait for them."""

    def __init__(self, count: int) -> None:
        self._count, self._process, self._pool = count, os.getpid(), ThreadPoolExecutor(count)

    def map(self, work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        if self._process != os.getpid():
            self._pool, self._process = ThreadPoolExecutor(self._count), os.getpid()
        return self._pool.map(work, items)
