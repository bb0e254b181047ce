"""The peers, and checking the environment that holds them. Nothing here imports PyTorch."""

import json
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from clinsim.errors import ClinsimError
from clinsim.results import Variant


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

_LIST_VERSIONS = """
import json, sys
from importlib.metadata import distributions
print(json.dumps({name: next((found.version for found in distributions(name=name)), None) for name in sys.argv[1:]}))
"""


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
