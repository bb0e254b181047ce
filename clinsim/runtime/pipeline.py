"""Text in, scores out, around any network. PyTorch and ONNX Runtime both run through it, so they are timed alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal, NamedTuple

import numpy as np

from clinsim.data.pairs import Pair
from clinsim.runtime.clinical import ClinicalLayer
from clinsim.runtime.comparison import Comparison, Encodings, pack_tokens
from clinsim.runtime.featurizer import Encoded, Featurizer, Run
from clinsim.runtime.prompts import Prompts
from clinsim.runtime.session import Threads
from clinsim.runtime.windows import Embedded, WindowedPair, split

BLOCK = 4096  # pairs or texts held as tokens at once
_BLOCK_CHARACTERS = 1_000_000  # or fewer, if they are long: a head keeps a state for every token

Role = Literal["query", "document", "default"]


class Scored(NamedTuple):
    scores: np.ndarray
    truncated: int  # how many of the pairs hold text that the model did not read


class Reached(NamedTuple):
    """The scores of a run of pairs or candidates, in the order given."""

    scores: np.ndarray
    cut: np.ndarray  # whether each holds text that the model did not read

    @classmethod
    def of(cls, chunks: Sequence["Reached"]) -> "Reached":
        if not chunks:
            return cls(np.empty(0, np.float32), np.empty(0, bool))
        return cls(*map(np.concatenate, zip(*chunks, strict=True)))


class EncodedText(NamedTuple):
    windows: list[str]
    encodings: Encodings


@dataclass(frozen=True)
class Pipeline:
    """Encodes each text and compares the encodings. A cross-encoder has no comparison: its network reads pairs."""

    featurizer: Featurizer
    run: Run  # first a row for each input, which is a score or a sentence vector; then any token states or norms
    comparison: Comparison | None
    batch_size: int
    pad_to: int | None = None  # the paper's way: every input at full length, in the order given
    pool: Threads | None = None
    batch_tokens: int | None = None  # the most in a batch of several inputs
    clinical: ClinicalLayer | None = None
    prompts: Prompts | None = None
    windows: bool = True  # else text past the featurizer's limit is cut
    raw_vectors: bool = False  # whether unit vectors get back their norms, if the network gives those

    @property
    def encodes_apart(self) -> bool:
        return self.comparison is not None

    def inputs(self, pairs: Sequence[Pair]) -> Sequence[Any]:
        """What the network reads of these pairs: each sentence in turn, or the pairs themselves."""
        if self.prompts:
            pairs = [(self.prompts.query + first, self.prompts.document + second) for first, second in pairs]
        return [sentence for pair in pairs for sentence in pair] if self.encodes_apart else pairs

    def score(self, pairs: Sequence[Pair]) -> Scored:
        scores, cut = self.score_each(pairs)
        return Scored(scores, int(cut.sum()))

    def score_each(self, pairs: Sequence[Pair], query: EncodedText | None = None) -> Reached:
        """`query` is the encoding of a first text that all the pairs share."""
        chunks = []
        for block in _blocks(pairs, lambda pair: len(pair[0]) + len(pair[1])):
            if self.clinical is None:
                chunks.append(self._score(block, query))
                continue
            expanded, spelled = self.clinical.reader.spell_inputs(block)
            scores, cut = self._score(expanded, query)
            chunks.append(Reached(self.clinical.adjust(spelled, scores), cut))
        return Reached.of(chunks)

    def fits(self, pair: Pair) -> bool:
        """Whether the network reads all of it at once."""
        return not any(row.truncated for row in self._pair_rows([pair]))

    def network_outputs(self, rows: Sequence[Encoded]) -> tuple[np.ndarray, np.ndarray]:
        """All that the network gives for each input, and which were cut."""
        read = self._run(rows)
        return read.vectors, read.truncated

    def encode_text(self, text: str, role: Role) -> EncodedText:
        """Two towers can keep a query's encoding for all of its candidates."""
        return self._encode_windows(self._expanded([text])[0], role)

    def outputs(self, texts: Sequence[Any], role: Role = "default") -> tuple[np.ndarray, np.ndarray]:
        """A row for each text (its vector) or for a cross-encoder's each pair (its score), and which were cut."""
        if not self.encodes_apart:
            scores, cut = self.score_each(texts)
            return scores[:, None], cut
        embedded = self.embed(texts, role)
        return embedded.pooled(), embedded.cut

    def embed(self, texts: Sequence[str], role: Role) -> Embedded:
        chunks = [self._embed(self._expanded(block), role) for block in _blocks(texts, len)]
        return Embedded(*map(np.concatenate, zip(*chunks, strict=True)))

    def _embed(self, texts: Sequence[str], role: Role) -> Embedded:
        rows, counts, lengths = [], [], list[int]()
        for text, row in zip(texts, self._rows(texts, role), strict=True):
            windows, own = self._split(text, row, role)
            rows += own
            counts.append(len(own))
            lengths += map(len, windows)
        vectors = np.concatenate([self._run(rows[at : at + BLOCK]).vectors for at in range(0, len(rows), BLOCK)])
        cut = np.logical_or.reduceat([row.truncated for row in rows], np.cumsum(counts) - counts)
        return Embedded(vectors, np.array(counts), np.array(lengths), cut)

    def _expanded(self, texts: Sequence[str]) -> Sequence[str]:
        return self.clinical.reader.spell_inputs(texts)[0] if self.clinical else texts

    def _rows(self, texts: Sequence[str], role: Role) -> list[Encoded]:
        prompt = getattr(self.prompts, role) if self.prompts else ""
        return self.featurizer.encode([prompt + text for text in texts] if prompt else texts)

    def _split(self, text: str, row: Encoded, role: Role) -> tuple[list[str], list[Encoded]]:
        if not (self.windows and row.truncated):
            return [text], [row]
        limit = self.featurizer.settings.max_length
        windows = list(split(text, lambda part: not self._rows([part], role)[0].truncated, limit))
        return windows, self._rows(windows, role)

    def _encode_windows(self, text: str, role: Role) -> EncodedText:
        windows, rows = self._split(text, self._rows([text], role)[0], role)
        return EncodedText(windows, self._run(rows))

    def _score(self, pairs: Sequence[Pair], query: EncodedText | None) -> Reached:
        rows = self._rows([pair[1] for pair in pairs], "document") if query else self._pair_rows(pairs)
        by_pair = np.array([row.truncated for row in rows]).reshape(len(pairs), -1)  # [pairs, rows of each]
        cut: Any = by_pair.any(axis=1)
        if query:
            cut |= len(query.windows) > 1 or query.encodings.truncated[0]
        if not (self.windows and cut.any()):
            return Reached(self._score_rows(rows, query), cut)
        scores, whole = np.empty(len(pairs), np.float32), ~cut
        if whole.any():
            scores[whole] = self._score_rows(list(compress(rows, whole.repeat(by_pair.shape[1]))), query)
        for place in np.flatnonzero(~whole).tolist():
            pair = pairs[place]
            scores[place], cut[place] = (
                self._compare_windows(pair, query) if self.comparison else self._read_windows(pair)
            )
        return Reached(scores, cut)

    def _pair_rows(self, pairs: Sequence[Pair]) -> list[Encoded]:
        return self.featurizer.encode(self.inputs(pairs))

    def _score_rows(self, rows: Sequence[Encoded], query: EncodedText | None = None) -> np.ndarray:
        read = self._run(rows)
        if self.comparison is None:
            return read.vectors[:, 0]
        return self.comparison.score(query.encodings, read) if query else self.comparison.score(read[0::2], read[1::2])

    def _compare_windows(self, pair: Pair, query: EncodedText | None) -> tuple[float, bool]:
        assert self.comparison is not None
        left, right = query or self._encode_windows(pair[0], "query"), self._encode_windows(pair[1], "document")
        windowed = WindowedPair.of(pair, left.windows, right.windows)
        sides = left.encodings[windowed.cells[:, 0]], right.encodings[windowed.cells[:, 1]]
        return windowed.combine(self.comparison.score(*sides)), any(side.truncated.any() for side in sides)

    def _read_windows(self, pair: Pair) -> tuple[float, bool]:
        windowed = WindowedPair.read_together(pair, self.fits, self.featurizer.settings.max_length)
        rows = self._pair_rows(windowed.pairs)
        return windowed.combine(self._score_rows(rows)), any(row.truncated for row in rows)

    def _run(self, rows: Sequence[Encoded]) -> Encodings:
        batches = self._batches(rows)

        def run_batch(batch: list[int]) -> Sequence[np.ndarray]:
            return self.run(self.featurizer.collate([rows[place] for place in batch], self.pad_to))

        # Threads share out whole batches, so their number cannot change any sum's order.
        mapper = self.pool.map if self.pool and len(batches) > 1 else map
        vectors, *states = zip(*mapper(run_batch, batches), strict=True)
        order = [place for batch in batches for place in batch]
        back, truncated = np.argsort(order), np.array([row.truncated for row in rows])
        if states and states[0][0].ndim == 1:  # norms [batch], and not token states
            norms = np.concatenate(states.pop())[:, None]
            vectors = (np.concatenate(vectors) * norms,) if self.raw_vectors else vectors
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


def _blocks(items: Sequence[Any], length: Callable[[Any], int]) -> list[Sequence[Any]]:
    blocks, start = [], 0
    while start < len(items):
        block = items[start : start + BLOCK]
        lengths = list(map(length, block))
        if sum(lengths) > _BLOCK_CHARACTERS:
            block = block[: max(1, int(np.searchsorted(np.cumsum(lengths), _BLOCK_CHARACTERS)))]
        blocks.append(block)
        start += len(block)
    return blocks
