"""Text in, scores out, around any network. PyTorch and ONNX Runtime both run through it, so they are timed alike."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from clinsim.data.pairs import Pair
from clinsim.runtime.featurizer import Encoded, Featurizer, Feeds

_WINDOW = 4096  # pairs held as tokens at once


class Scored(NamedTuple):
    scores: np.ndarray
    truncated: int  # how many of the pairs lost text to the length limit


class Cosine(BaseModel):
    """How a two-tower model turns two unit vectors into a score on the data's scale."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    slope: float
    intercept: float
    low: float
    high: float

    def score(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        # einsum, since a matrix product would start the BLAS thread pool.
        cosines = np.einsum("ij,ij->i", np.broadcast_to(left, right.shape), right)
        return np.clip(self.slope * cosines + self.intercept, self.low, self.high)


@dataclass(frozen=True)
class Pipeline:
    featurizer: Featurizer
    run: Callable[[Feeds], np.ndarray]  # gives a row for each input: a score, or a sentence vector
    cosine: Cosine | None  # set for two towers
    batch_size: int
    pad_to: int | None = None  # the paper's way: every input at full length, in the order given
    pool: ThreadPoolExecutor | None = None

    def score(self, pairs: Sequence[Pair]) -> Scored:
        scores = np.empty(len(pairs), np.float32)
        truncated = 0
        for start in range(0, len(pairs), _WINDOW):
            window = pairs[start : start + _WINDOW]
            if self.cosine is None:
                outputs, cut = self.outputs(window)
                scores[start : start + _WINDOW] = outputs[:, 0]
            else:
                vectors, cut = self.outputs([sentence for pair in window for sentence in pair])
                scores[start : start + _WINDOW] = self.cosine.score(vectors[0::2], vectors[1::2])
                cut = cut[0::2] | cut[1::2]
            truncated += int(cut.sum())
        return Scored(scores, truncated)

    def outputs(self, texts: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The network's row for each text, in order, and which texts were truncated."""
        rows = self.featurizer.encode(texts)
        batches = self._batches(rows)

        def run_batch(batch: list[int]) -> np.ndarray:
            return self.run(self.featurizer.collate([rows[place] for place in batch], self.pad_to))

        # Threads share out whole batches, so their number cannot change any sum's order.
        mapper = self.pool.map if self.pool and len(batches) > 1 else map
        stacked = np.concatenate(list(mapper(run_batch, batches)))
        outputs = np.empty_like(stacked)
        outputs[[place for batch in batches for place in batch]] = stacked
        return outputs, np.array([row.truncated for row in rows])

    def _batches(self, rows: Sequence[Encoded]) -> list[list[int]]:
        lengths = [self.pad_to or row.length for row in rows]
        batches: list[list[int]] = []
        for place in sorted(range(len(rows)), key=lengths.__getitem__):
            # A much longer row starts a new batch, or its mates would be padded to its length.
            if batches and len(batches[-1]) < self.batch_size and lengths[place] <= 1.2 * lengths[batches[-1][0]] + 2:
                batches[-1].append(place)
            else:
                batches.append([place])
        return batches
