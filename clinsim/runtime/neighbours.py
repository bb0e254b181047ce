"""Nearest neighbours among a growing set of unit vectors: exact while that is the faster, and then by USearch."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

MOST_EXACT = 15_000  # vectors, past which the graph repays its building


class Neighbours:
    def __init__(self) -> None:
        self._keys: list[int] = []
        self._blocks: list[np.ndarray] = []
        self._graph: Any = None
        self._most_exact: float = MOST_EXACT

    def add(self, keys: Sequence[int], vectors: np.ndarray) -> None:
        if not keys:
            return
        self._keys += keys
        self._blocks.append(vectors)
        if self._graph is None and len(self._keys) > self._most_exact:
            self._graph, self._most_exact = _new_graph(vectors.shape[1]), np.inf
        if self._graph is not None:
            # One thread, so that the graph is the same in every run.
            self._graph.add(np.array(self._keys), np.concatenate(self._blocks), threads=1)
            self._keys, self._blocks = [], []

    def nearest(self, vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Keys and their cosines, in any order: each [vectors, at most count]."""
        if self._graph is not None:
            found = self._graph.search(vectors, count, threads=1)
            keys, cosines = np.atleast_2d(found.keys).astype(np.int64), 1 - np.atleast_2d(found.distances)
            filled = np.arange(keys.shape[1]) < np.reshape(getattr(found, "counts", count), (-1, 1))
            return keys, np.where(filled, cosines, -np.inf)
        cosines = np.concatenate([vectors[:, :0], *(vectors @ block.T for block in self._blocks)], axis=1)
        best = np.argpartition(-cosines, count)[:, :count] if len(self._keys) > count else np.argsort(-cosines)
        return np.array(self._keys, np.int64)[best], np.take_along_axis(cosines, best, axis=1)


def _new_graph(width: int) -> Any:
    try:
        from usearch.index import Index
    except ImportError:
        message = f"Past {MOST_EXACT:,} distinct texts, exact search grows slow. For speed, run: pip install usearch"
        warnings.warn(message, stacklevel=2)
        return None
    return Index(ndim=width, metric="ip", dtype="f32", expansion_add=64, expansion_search=64)
