"""The second half of a model that encodes each text apart: from two encodings to a score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict

from clinsim.runtime.featurizer import Run

_HEAD_BATCH = 64


@dataclass(frozen=True)
class Encodings:
    """Texts as an encoder leaves them. Only a comparison with a head needs their tokens."""

    vectors: np.ndarray  # [texts, width], of unit length unless the model scores by dot product
    truncated: np.ndarray  # [texts]
    tokens: np.ndarray | None = None  # [rows, token width]: every text's states, after one row of zeros for padding
    spans: np.ndarray | None = None  # [texts, 2]: each text's first row there, and its count of rows

    def __getitem__(self, texts: slice | np.ndarray) -> "Encodings":
        spans = None if self.spans is None else self.spans[texts]
        return Encodings(self.vectors[texts], self.truncated[texts], self.tokens, spans)

    def lengths(self, count: int) -> np.ndarray:
        assert self.spans is not None
        return np.broadcast_to(self.spans[:, 1], count)

    def padded(self, texts: np.ndarray) -> np.ndarray:
        """The token states of these texts: [texts, tokens, token width]. A lone query stands for all of them."""
        assert self.tokens is not None and self.spans is not None
        starts, lengths = self.spans[texts % len(self.spans)].T
        steps = np.arange(lengths.max())
        return self.tokens.take((starts[:, None] + steps) * (steps < lengths[:, None]), axis=0)


def pack_tokens(batches: Sequence[np.ndarray], lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`Encodings.tokens` and `.spans` for padded batches of states, in the batches' order."""
    width = batches[0].shape[-1]
    tokens = np.concatenate([np.zeros((1, width), np.float32), *(batch.reshape(-1, width) for batch in batches)])
    rows = np.repeat([batch.shape[1] for batch in batches], [len(batch) for batch in batches])
    return tokens, np.stack([1 + np.cumsum(rows) - rows, lengths], axis=1)


class Cosine(BaseModel):
    """The calibration from a cosine to a score on the data's scale."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    slope: float
    intercept: float
    low: float | None  # None for a dot product, which has no bounds
    high: float | None

    def on_scale(self, cosines: np.ndarray) -> np.ndarray:
        scores = self.slope * cosines + self.intercept
        return scores if self.low is None else np.clip(scores, self.low, self.high)

    def score(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self.on_scale(_cosines(left, right))


@dataclass(frozen=True)
class Comparison:
    """The cosine of two texts' vectors, corrected by a head that aligns their tokens if the model has one."""

    cosine: Cosine
    head: Run | None = None

    def score(self, left: Encodings, right: Encodings) -> np.ndarray:
        """`left` has a text for each of `right`'s, or one query."""
        cosines = _cosines(left.vectors, right.vectors)
        if self.head:
            by_length = np.argsort(np.maximum(left.lengths(len(cosines)), right.lengths(len(cosines))), kind="stable")
            for start in range(0, len(cosines), _HEAD_BATCH):
                pairs = by_length[start : start + _HEAD_BATCH]
                feeds = {"left": left.padded(pairs), "right": right.padded(pairs), "cosine": cosines[pairs, None]}
                cosines[pairs] = self.head(feeds)[0][:, 0]
        return self.cosine.on_scale(cosines)


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _cosines(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    # einsum, since a matrix product would start the BLAS thread pool.
    return np.einsum("ij,ij->i", np.broadcast_to(left, right.shape), right)
