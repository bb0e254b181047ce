"""Our side of a peer's worker."""

import json
import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from clinsim.data import Pair
from clinsim.errors import ClinsimError
from clinsim.timing.throughput import Workload

_WORKER = Path(__file__).with_name("worker.py")
# Peers get their models from our folders, and handle the user's sentences, so they may not call out.
_QUIET = dict.fromkeys(("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY"), "1")


class PeerProcess:
    """It inherits this process's cores, so a pinned caller times it on the same one."""

    def __init__(self, python: str, tool: str, folder: Path, threads: int = 1) -> None:
        self._tool = tool
        self._process = subprocess.Popen(
            [python, "-P", str(_WORKER), tool, str(folder), str(threads)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # the tools' logs can quote their input
            env=os.environ | _QUIET,
            text=True,
        )
        self._cpu_seconds = 0.0
        self._held: Sequence[Pair] | None = None

    def __enter__(self) -> "PeerProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        with suppress(BrokenPipeError):
            self._process.communicate()

    def call(self, call: str, **values: Any) -> Any:
        assert self._process.stdin is not None and self._process.stdout is not None
        with suppress(BrokenPipeError):
            print(json.dumps({"call": call, **values}), file=self._process.stdin, flush=True)
        answer = json.loads(self._process.stdout.readline() or '{"error": "its process ended"}')
        if "error" in answer:
            raise ClinsimError(
                f"The peer {self._tool} failed ({answer['error']}). Install the versions in requirements-peers.txt."
            )
        self._cpu_seconds = answer["cpu"]
        return answer["value"]

    def outputs(self, pairs: Sequence[Pair], batch_size: int = 16) -> np.ndarray:
        """Raw: a cosine, or a cross-encoder's output from 0 to 1."""
        return np.array(self._score(pairs, batch_size, reply=True))

    def workload(self, pairs: Sequence[Pair], batch_size: int) -> Workload:
        self._score(pairs[:2], batch_size, reply=False)  # loads the model, and brings the CPU clock up to date
        self._hold(pairs)
        return Workload(lambda given: self._score(given, batch_size, reply=False), pairs, lambda: self._cpu_seconds)

    def _hold(self, pairs: Sequence[Pair]) -> None:
        if pairs is not self._held:
            self.call("hold", pairs=list(pairs))
            self._held = pairs

    def _score(self, pairs: Sequence[Pair], batch_size: int, reply: bool) -> Any:
        self._hold(pairs)
        return self.call("score", batch_size=batch_size, reply=reply)
