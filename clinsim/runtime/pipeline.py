"""Text in, scores out, around any network. PyTorch and ONNX Runtime both run through it, so they are timed alike."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from clinsim.data.pairs import Pair
from clinsim.runtime.clinical import ClinicalLayer
from clinsim.runtime.comparison import Comparison, Encodings, pack_tokens
from clinsim.runtime.featurizer import Encoded, Featurizer, Run

_WINDOW = 4096  # pairs held as tokens at once


class Scored(NamedTuple):
    scores: np.ndarray
    truncated: int  # how many of the pairs lost text to the length limit


@dataclass(frozen=True)
class Pipeline:
    """Encodes each text and compares the encodings. A cross-encoder has no comparison: its network reads pairs."""

    featurizer: Featurizer
    run: Run  # first a row for each input, which is a score or a sentence vector; then any token states
    comparison: Comparison | None
    batch_size: int
    pad_to: int | None = None  # the paper's way: every input at full length, in the order given
    pool: ThreadPoolExecutor | None = None
    batch_tokens: int | None = None  # the most in a batch of several inputs
    clinical: ClinicalLayer | None = None

    @property
    def encodes_apart(self) -> bool:
        return self.comparison is not None

    def inputs(self, pairs: Sequence[Pair]) -> Sequence[Any]:
        """What the network reads of these pairs: each sentence in turn, or the pairs themselves."""
        return [sentence for pair in pairs for sentence in pair] if self.encodes_apart else pairs

    def score(self, pairs: Sequence[Pair]) -> Scored:
        scores = np.empty(len(pairs), np.float32)
        truncated = 0
        for start in range(0, len(pairs), _WINDOW):
            read = self.encode(self.inputs(pairs[start : start + _WINDOW]))
            scored = self.compare(read[0::2], read[1::2]) if self.encodes_apart else _own_scores(read)
            scores[start : start + _WINDOW] = scored.scores
            truncated += scored.truncated
        return Scored(scores, truncated)

    def compare(self, left: Encodings, right: Encodings) -> Scored:
        assert self.comparison is not None
        scores = self.comparison.score(left, right)
        if self.clinical and left.spelled and right.spelled:  # an index keeps no text, so it has no conflicts
            scores = self.clinical.adjust(zip(cycle(left.spelled), right.spelled), scores)
        return Scored(scores, int((left.truncated | right.truncated).sum()))

    def outputs(self, texts: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The network's row for each text, in order, and which texts were truncated."""
        read = self.encode(texts)
        return read.vectors, read.truncated

    def encode(self, texts: Sequence[Any]) -> Encodings:
        if self.clinical is None:
            return self._encode(texts)
        expanded, spelled = self.clinical.reader.spell_inputs(texts)
        read = self._encode(expanded)
        if self.encodes_apart:
            return replace(read, spelled=spelled)
        return replace(read, vectors=self.clinical.adjust(spelled, read.vectors[:, 0])[:, None])

    def _encode(self, texts: Sequence[Any]) -> Encodings:
        rows = self.featurizer.encode(texts)
        batches = self._batches(rows)

        def run_batch(batch: list[int]) -> Sequence[np.ndarray]:
            return self.run(self.featurizer.collate([rows[place] for place in batch], self.pad_to))

        # Threads share out whole batches, so their number cannot change any sum's order.
        mapper = self.pool.map if self.pool and len(batches) > 1 else map
        vectors, *states = zip(*mapper(run_batch, batches), strict=True)
        order = [place for batch in batches for place in batch]
        back, truncated = np.argsort(order), np.array([row.truncated for row in rows])
        if not states:
            return Encodings(np.concatenate(vectors)[back], truncated)
        tokens, spans = pack_tokens(states[0], np.array([rows[place].length for place in order]))
        return Encodings(np.concatenate(vectors)[back], truncated, tokens, spans[back])

    def _batches(self, rows: Sequence[Encoded]) -> list[list[int]]:
        lengths = [self.pad_to or row.length for row in rows]
        batches: list[list[int]] = []
        for place in sorted(range(len(rows)), key=lengths.__getitem__):
            room = self.batch_size
            if self.batch_tokens and room * lengths[place] > self.batch_tokens:
                room = self.batch_tokens // lengths[place]
            # A much longer row starts a new batch, or its mates would be padded to its length.
            if batches and len(batches[-1]) < room and lengths[place] <= 1.2 * lengths[batches[-1][0]] + 2:
                batches[-1].append(place)
            else:
                batches.append([place])
        return batches


def _own_scores(read: Encodings) -> Scored:
    return Scored(read.vectors[:, 0], int(read.truncated.sum()))
