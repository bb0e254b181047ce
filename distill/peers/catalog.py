"""The peers, the environment that holds them, and the process that each answers from. None of it imports PyTorch."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from clinsim.data import Pair
from clinsim.errors import ClinsimError
from clinsim.timing.throughput import Workload
from distill.points import Variant

_LIST_VERSIONS = """
import json, sys
from importlib.metadata import distributions
print(json.dumps({name: next((found.version for found in distributions(name=name)), None) for name in sys.argv[1:]}))
"""
_WORKER = Path(__file__).with_name("worker.py")
# Peers get their models from our folders, and handle the user's sentences, so they may not call out.
_QUIET = dict.fromkeys(("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY"), "1")


@dataclass(frozen=True)
class Peer:
    label: str  # "{}" is the model that it starts from
    variant: Variant
    requirement: str
    distributions: tuple[str, ...]  # its own first
    from_minilm: bool = True  # else from the study's first cross-encoder
    epochs: int = 0  # that it trains for
    relative_cost: float = 1.0  # of scoring a pair, against the model that it starts from


PEERS = {
    "optimum": Peer(
        "Optimum int8 of {}", "int8", "optimum-onnx[onnxruntime]", ("optimum-onnx", "onnxruntime"), from_minilm=False
    ),
    "sentence-transformers": Peer(
        "sentence-transformers, {} fine-tuned",
        "torch",
        "sentence-transformers[train]",
        ("sentence-transformers", "datasets", "accelerate"),
        epochs=4,
    ),
    "model2vec": Peer("model2vec from {}", "torch", "model2vec[distill]", ("model2vec", "torch"), relative_cost=0.01),
}


@dataclass(frozen=True)
class PeerEnvironment:
    python: str
    versions: dict[str, str]  # by peer


def find_peers(names: Sequence[str], python: Path | None) -> PeerEnvironment:
    # Not resolved: a virtual environment's python is a link, and its target knows nothing of the environment.
    program = str(python.expanduser().absolute()) if python else sys.executable
    wanted = [distribution for name in names for distribution in PEERS[name].distributions]
    try:
        listed = subprocess.run([program, "-P", "-c", _LIST_VERSIONS, *wanted], capture_output=True, check=True)
        found = json.loads(listed.stdout)
    except (OSError, ValueError, subprocess.CalledProcessError):
        raise ClinsimError(
            f"--peer-python {python} does not run as Python 3.11 or newer. Give the bin/python of an environment."
        ) from None
    if missing := [name for name in names if not all(found[one] for one in PEERS[name].distributions)]:
        requirements = shlex.join(["transformers<4.58", "huggingface-hub<1", *(PEERS[n].requirement for n in names)])
        raise ClinsimError(
            f"{program} lacks what these peers need: {', '.join(missing)}. Their pins clash with ours, so run:\n"
            f"    python3 -m venv peers && peers/bin/pip install {requirements}\n"
            "and add --peer-python peers/bin/python."
        )
    return PeerEnvironment(program, {name: found[PEERS[name].distributions[0]] for name in names})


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
