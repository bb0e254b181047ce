"""Training a conflict head over a finished model, and choosing its strictness on dev."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from clinsim.clinical.comparison import RULES
from clinsim.clinical.head import FEATURES, ConflictHead, Described, describe, penalty_span
from clinsim.data.pairs import Pair, Scale
from clinsim.runtime.clinical import TextReader

STRICTNESSES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)

_HIDDEN = 16
_STEPS = 300
_MARGIN = 0.1  # of the scale, by which a changed sentence should fall below a paraphrase
_SOFTNESS = 0.05
_FALSE_ALARM_WEIGHT = 1.0
_RANKING_WEIGHT = 4.0
_TARGET_WEIGHT = 4.0
_DECAY = 1e-4


class Examined(NamedTuple):
    """Pairs as a clinical bundle meets them."""

    scores: np.ndarray  # the base model's, on the expanded text
    described: Described

    def adjusted(self, head: ConflictHead, strictness: float) -> np.ndarray:
        return head.adjust(self.described, self.scores, strictness)


@dataclass(frozen=True)
class Examiner:
    score: Callable[[Sequence[Pair]], np.ndarray]
    reader: TextReader

    def pairs(self, pairs: Sequence[Pair], plain: np.ndarray | None = None) -> Examined:
        """`plain` holds the scores of the pairs as written, so that only those with an expansion are scored again."""
        expanded, spelled = self.reader.spell_inputs(pairs)
        scores = self.score(expanded) if plain is None else plain.copy()
        if plain is not None and (rows := [row for row, pair in enumerate(pairs) if tuple(pair) != expanded[row]]):
            scores[rows] = self.score([expanded[row] for row in rows])
        return Examined(scores, describe(self.reader.read(spelled)))

    def triples(self, triples: Sequence[Sequence[str]]) -> Examined:
        """Each gives two pairs: the one that means the same, then the changed one."""
        return self.pairs([(sentence, other) for sentence, *others in triples for other in others])

    def conflicting(self, pairs: Sequence[Pair]) -> list[int]:
        """The places of the pairs that a head could change. The others need no score to train it."""
        return np.unique(describe(self.reader.read(self.reader.spell_inputs(pairs)[1])).pair).tolist()


def fit_conflict_head(
    examiner: Examiner,
    contrasts: Sequence[Sequence[Sequence[str]]],
    pairs: Sequence[Pair],
    targets: Sequence[float],
    scale: Scale,
) -> ConflictHead:
    """Learns to rank each set of `contrasts`, which count alike, while `pairs` stay near their `targets`."""
    low, high = penalty_span(scale)
    generator = torch.Generator().manual_seed(0)
    by_rule = torch.zeros(len(RULES), _HIDDEN + 1)
    by_rule[:, -1] = torch.tensor([-1.0 if kind else -3.0 for kind in RULES.values()])
    start = by_rule.clone()
    hidden = torch.randn(FEATURES, _HIDDEN, generator=generator) * 0.5
    output = torch.randn(_HIDDEN, generator=generator) * 0.1
    weights = [tensor.requires_grad_() for tensor in (by_rule, hidden, output)]

    def adjuster(examined: Examined) -> Callable[[], tuple[torch.Tensor, torch.Tensor]]:
        """`ConflictHead.adjust` in PyTorch, on a scale from 0 to 1. It also gives the penalties."""
        scores = torch.from_numpy((examined.scores - low) / (high - low)).float().clamp(max=1)
        pair, rule, features = (torch.tensor(array) for array in examined.described)
        features[:, -1] = scores[pair].relu()

        def adjusted() -> tuple[torch.Tensor, torch.Tensor]:
            biases = by_rule[rule]  # [conflicts, hidden + 1]
            logits = (features @ hidden + biases[:, :-1]).relu() @ output + biases[:, -1]
            left = torch.zeros_like(scores).index_add(0, pair, -functional.softplus(logits)).exp()
            return scores - scores.relu() * (1 - left), 1 - left

        return adjusted

    ranked = [adjuster(examiner.triples(triples)) for triples in contrasts if triples]
    rows = examiner.conflicting(pairs)
    matched = adjuster(examiner.pairs([pairs[row] for row in rows])) if rows else None
    wanted = (torch.tensor(list(targets), dtype=torch.float32) - low) / (high - low)
    # So that the loss is the share of the targets' variance that is left unexplained.
    spread = len(wanted) * max(float(wanted.var(correction=0)), 0.01) if rows else 1.0
    optimizer = torch.optim.Adam(weights, lr=0.03)
    for _ in range(_STEPS):
        loss = _DECAY * ((by_rule - start).square().sum() + hidden.square().sum() + output.square().sum())
        for adjusted in ranked:
            scores, penalties = adjusted()
            shortfall = _SOFTNESS * functional.softplus((scores[1::2] - scores[0::2] + _MARGIN) / _SOFTNESS)
            loss = loss + (
                _RANKING_WEIGHT * shortfall.mean() + _FALSE_ALARM_WEIGHT * penalties[0::2].square().mean()
            ) / len(ranked)
        if matched:
            loss = loss + _TARGET_WEIGHT * (matched()[0] - wanted[rows]).square().sum() / spread
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    by_rule_array, hidden_array, output_array = (tensor.detach().numpy() for tensor in weights)
    return ConflictHead(low, high, by_rule=by_rule_array, hidden=hidden_array, output=output_array)


def choose_strictness(
    dev_quality: Callable[[float], float], probe_scores: Callable[[float], np.ndarray] | None, floor: float
) -> float:
    """The strictness that ranks most of the dev probes rightly while the quality on dev stays at `floor` or above.

    A tie goes to the gentler. With no probes, or if none reaches the floor, it is the one with the best quality.
    """
    measured = {strictness: dev_quality(strictness) for strictness in STRICTNESSES}

    def right(strictness: float) -> int:
        assert probe_scores is not None
        scores = probe_scores(strictness)
        return int((scores[0::2] > scores[1::2]).sum())

    allowed = [strictness for strictness, value in measured.items() if value >= floor]
    return max(allowed, key=right) if probe_scores and allowed else max(measured, key=measured.__getitem__)
