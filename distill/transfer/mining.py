"""Drawing the pairs that a cross-encoder's time is spent on.

More candidates are made than are scored. Once the teacher has scored some, a proxy model learns those scores from
word overlap and token vectors, which is what a small student finds first. Later draws favour the pairs where the proxy
is likely to be wrong, and the parts of the scale that have few.
"""

from collections.abc import Collection, Sequence

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import cross_val_predict

from clinsim.data import Pair
from clinsim_torch.token_table import TokenTable
from distill.transfer.neighbours import Neighbours, log_ranks
from distill.transfer.substitution import WordSwapper
from distill.transfer.transfer_set import Editor, new_pairs

_CANDIDATES = 2.5  # for each pair that is kept
_NEIGHBOURS = 24  # neighbours that a sentence may be paired with
# The kinds of candidate: neighbours as they are; a training pair, or else neighbours, in other words; a sentence with
# an altered copy of itself.
_SHARES = (0.4, 0.48, 0.12)
_BOTH_SIDES, _ONE_SIDE, _ALTERED = 1 / 3, 1 / 8, 1 / 4  # the chance for a word to be swapped
_BANDS = 10
_ANY_LENGTH = 100_000  # tokens: a table has no positions to run out of
_FEWEST_SCORED = 20  # that a proxy can learn from
_LEAST_WEIGHT = 0.1  # of the mean, so that no kind of pair vanishes


class PairMiner:
    def __init__(self, sources: list[str], drawn: list[str], gold: Sequence[Pair], table: TokenTable | None) -> None:
        """`drawn` repeats `sources` by how often each should be used. With no table, edits replace swapped words."""
        self._sources, self._drawn, self._gold, self._table = sources, drawn, gold, table
        self._neighbours = Neighbours(sources)
        self._swapper = WordSwapper(sources, table.tokenizer(), table.vectors) if table else None

    def draw(
        self,
        count: int,
        number: int,
        held_out: Collection[str],
        known: Collection[Pair],
        scored: tuple[Sequence[Pair], np.ndarray],
    ) -> list[Pair]:
        """Draw `number`: up to `count` pairs that are not `known`. `scored` is what the proxy learns from."""
        generator = np.random.default_rng([1, number])
        made = new_pairs(self._candidates(round(_CANDIDATES * count), generator), held_out, known)
        weights = self.weights(made, *scored) if made and len(scored[0]) >= _FEWEST_SCORED else np.ones(len(made))
        chosen = np.argsort(generator.exponential(size=len(made)) / weights)[:count]  # a weighted draw, no repeats
        return [made[place] for place in generator.permutation(chosen)]

    def weights(self, pairs: Sequence[Pair], scored: Sequence[Pair], scores: np.ndarray) -> np.ndarray:
        """The proxy's expected error on each pair, over how crowded its part of the scale is."""

        def proxy() -> HistGradientBoostingRegressor:
            return HistGradientBoostingRegressor(max_iter=40, max_depth=4, learning_rate=0.15, early_stopping=False)

        seen, new = self._features(scored), self._features(pairs)
        errors = np.abs(cross_val_predict(proxy(), seen, scores, cv=3) - scores)
        expected = proxy().fit(seen, errors).predict(new).clip(min=0) + 1e-9
        edges = np.linspace(scores.min(), scores.max(), _BANDS + 1)[1:-1]
        bands = np.digitize(proxy().fit(seen, scores).predict(new), edges)
        weights = expected / np.bincount(bands)[bands] ** 0.5
        return np.maximum(weights, _LEAST_WEIGHT * weights.mean())

    def _features(self, pairs: Sequence[Pair]) -> np.ndarray:
        lengths = np.log1p([[len(first), len(second)] for first, second in pairs])
        columns = [self._neighbours.overlaps(pairs), lengths, np.diff(lengths)]
        if self._table:
            ids, vectors = self._table.featurizer(max_length=_ANY_LENGTH).sentence_ids, self._table.vectors
            left, right = (np.array([vectors[ids(pair[side])[0]].sum(axis=0) for pair in pairs]) for side in (0, 1))
            norms = np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1) + 1e-9
            columns.append(((left * right).sum(axis=1) / norms)[:, None])
        return np.hstack(columns)

    def _candidates(self, count: int, generator: np.random.Generator) -> list[Pair]:
        editor = Editor(self._drawn, generator)
        kinds = generator.choice(len(_SHARES), count, p=_SHARES)
        anchors = [editor.any_sentence() for _ in range(count)]
        nearest = self._neighbours.of(anchors, _NEIGHBOURS)
        ranks = log_ranks(count, nearest.shape[1], generator)

        def altered(sentence: str, chance: float) -> str:
            return self._swapper.swap([sentence], chance, generator)[0] if self._swapper else editor.edit(sentence)

        pairs = []
        for kind, first, near, rank in zip(kinds, anchors, nearest, ranks, strict=True):
            second = self._sources[near[rank]]
            if kind == 1:
                first, second = self._gold[int(generator.integers(len(self._gold)))] if self._gold else (first, second)
                if self._swapper:
                    first, second = self._swapper.swap([first, second], _BOTH_SIDES, generator)
                second = altered(second, _ONE_SIDE)
            elif kind == 2:
                second = altered(first, _ALTERED) if generator.random() < 0.6 else editor.edit(first)
            pairs.append((first, second) if generator.random() < 0.5 else (second, first))
        return pairs
