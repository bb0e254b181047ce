"""Where the model runs: in the server's own process, or in processes of its own that one queue feeds.

A worker has two lanes, each running one request at a time, so that a deadline never waits behind work that has none.
"""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import IntEnum
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import Protocol

from clinsim.errors import ClinsimError
from clinsim.runtime import Scorer
from clinsim.serve.answers import About, Answer

Work = Callable[[Scorer], Answer]  # it may cross to another process, so it is a partial of a module's function

log = logging.getLogger("clinsim.serve")

# A terminal or a supervisor sends these to every process of the group. Workers go on until the server has answered.
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Lane(IntEnum):
    DEADLINE = 0
    OPEN_ENDED = 1


class WorkFailed(Exception):
    """Says how work failed, in words that hold none of the request's text."""


class Worker(Protocol):
    about: About
    ready: bool
    failure: ClinsimError | None  # why it will never be ready again

    def run(self, lane: Lane, work: Work) -> Answer:
        """Blocks until the work is done. Raises ClinsimError for a fault of the request's, and otherwise WorkFailed."""


class LocalWorker:
    ready = True
    failure: ClinsimError | None = None

    def __init__(self, model: Scorer) -> None:
        self._model, self.about = model, About.of(model)

    def run(self, lane: Lane, work: Work) -> Answer:
        try:
            return work(self._model)
        except ClinsimError:
            raise
        except Exception as error:  # noqa: BLE001 - a library's message may quote its input, so none is shown
            raise WorkFailed(f"Scoring failed with {type(error).__name__}.") from None


class ProcessWorker:
    """A process with its own copy of the model. One that dies is replaced; `failure` says why if it cannot be."""

    about: About
    _pipes: tuple[Connection, ...]  # one for each lane

    def __init__(self, open_model: Callable[[], Scorer]) -> None:
        self._open_model = open_model
        self.ready, self._stopped = False, False
        self.failure: ClinsimError | None = None
        self._starting = threading.Lock()  # a process started after `stop` would keep the server from exiting
        self._start()

    def run(self, lane: Lane, work: Work) -> Answer:
        pipe = self._pipes[lane]
        try:
            pipe.send(work)
            outcome = pipe.recv()
        except (EOFError, OSError):
            if pipe is self._pipes[lane]:
                self.ready = False  # before the next request in the queue can choose it
            raise WorkFailed("The worker ended before its reply.") from None
        except RecursionError:
            raise ClinsimError("The body is nested too deeply.") from None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def supervise(self) -> None:
        """Waits for the model to load, then watches the process from a thread."""
        self.about = self._loaded()
        self.ready = True
        threading.Thread(target=self._replace_when_dead, daemon=True).start()

    def stop(self) -> None:
        with self._starting:
            self._stopped = True
            self._process.kill()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # ONNX Runtime and tokenizers are not safe across a fork
        ours, theirs = zip(*(context.Pipe() for _ in Lane), strict=True)
        self._new_pipes = ours  # no request may use them until the model has loaded
        self._process = context.Process(target=_work_until_closed, args=(self._open_model, theirs), daemon=True)
        with _stop_signals_blocked():
            self._process.start()
        for pipe in theirs:
            pipe.close()

    def _loaded(self) -> About:
        try:
            outcome = self._new_pipes[0].recv()
        except (EOFError, OSError):
            raise ClinsimError(
                "A worker ended while loading the bundle. If memory is short, lower --workers."
            ) from None
        if isinstance(outcome, ClinsimError):
            raise outcome
        self._pipes = self._new_pipes
        return outcome

    def _replace_when_dead(self) -> None:
        while True:
            self._process.join()
            self.ready = False
            try:
                with self._starting:
                    if self._stopped:
                        return
                    log.error("A worker ended with status %s. Starting another.", self._process.exitcode)
                    self._start()
                if self._loaded() != self.about:
                    raise ClinsimError("The bundle has changed on disk since the server started. Start it again.")
            except (ClinsimError, OSError) as error:
                self.failure = ClinsimError(f"A worker ended and cannot be replaced. {error}")
                return
            self.ready = True


@contextmanager
def worker_processes(open_model: Callable[[], Scorer], count: int) -> Iterator[list[ProcessWorker]]:
    """Starts `count` workers, which load side by side, and ends them with the block."""
    with ExitStack() as stack:
        workers = []
        for _ in range(count):
            workers.append(ProcessWorker(open_model))
            stack.callback(workers[-1].stop)
        for worker in workers:
            worker.supervise()
        yield workers


def shorten_pauses() -> None:
    """Tunes this process so that one lane's Python holds up the other, and the event loop, only briefly."""
    sys.setswitchinterval(2e-4)  # at the default, each batch and each read of a socket could wait 5 ms
    gc.freeze()  # a large body sets off full collections, which would walk every imported object


@contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """A process started in the block inherits it, and so is safe during its imports too."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            resource_tracker.ensure_running()  # starting it unblocks them
            before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


def _work_until_closed(open_model: Callable[[], Scorer], pipes: tuple[Connection, ...]) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    shorten_pauses()
    with suppress(OSError):
        try:
            worker = LocalWorker(open_model())
        except ClinsimError as error:
            pipes[0].send(error)
            return
        pipes[0].send(worker.about)
        threading.Thread(target=_run_lane, args=(worker, Lane.OPEN_ENDED, pipes[Lane.OPEN_ENDED])).start()
        _run_lane(worker, Lane.DEADLINE, pipes[Lane.DEADLINE])


def _run_lane(worker: LocalWorker, lane: Lane, pipe: Connection) -> None:
    try:
        while True:
            work = pipe.recv()
            try:
                pipe.send(worker.run(lane, work))
            except (ClinsimError, WorkFailed) as error:
                pipe.send(error)
    finally:
        os._exit(1)  # the server has gone, or this lane has broken: the other lane must not keep the process alive
