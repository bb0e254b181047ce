"""Pairs from the built-in sample, stored with their scores, to catch a CPU that computes a bundle differently."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from clinsim.data.pairs import Pair
from clinsim.runtime.manifest import REFERENCE_FILE


def write_reference(folder: Path, pairs: Sequence[Pair], scores: np.ndarray) -> None:
    """`scores` must come from scoring one input at a time, as `load(..., exact=True)` does."""
    content = {"source": "clinsim's built-in, model-written sample", "pairs": pairs, "scores": scores.tolist()}
    (folder / REFERENCE_FILE).write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def read_reference(folder: Path) -> tuple[list[Pair], np.ndarray]:
    content = json.loads((folder / REFERENCE_FILE).read_bytes())
    return [(first, second) for first, second in content["pairs"]], np.array(content["scores"])
