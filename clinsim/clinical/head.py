"""The conflict head: a small network that learns how much of a similarity score each conflict takes off."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clinsim.clinical.alignment import Alignment
from clinsim.clinical.comparison import RULES, find_evidence
from clinsim.clinical.reading import Reading

FEATURES = 10  # what `describe` gives for a conflict, and the base score
_RULE_ROWS = {rule: row for row, rule in enumerate(RULES)}
_USUAL_TERMS = 8
_FLOOR = 0.25  # of the scale
USUAL_STRICTNESS = 0.7  # where no labels can choose one
BUILT_IN_HEAD = Path(__file__).with_name("built-in-head.json")  # scripts/built_in_head.py trains it


def penalty_span(scale: tuple[float, float]) -> tuple[float, float]:
    """Texts that conflict still share a topic, so a penalty stops short of the bottom of the scale."""
    return scale[0] + _FLOOR * (scale[1] - scale[0]), scale[1]


class Described(NamedTuple):
    """A row for each conflict of a batch of pairs."""

    pair: np.ndarray  # [conflicts], its pair's place in the batch
    rule: np.ndarray  # [conflicts], its rule's place in RULES
    features: np.ndarray  # [conflicts, FEATURES], the last column left for the base score


def describe(pairs: Iterable[tuple[Reading, Reading]]) -> Described:
    """Each conflict with the words that it concerns: how well they align, and how much of the texts they are."""
    rows = []
    for place, (first, second) in enumerate(pairs):
        aligned = Alignment(first, second)
        found = find_evidence(aligned)
        if not found:
            continue
        terms = len(first.terms) + len(second.terms)
        whole = (
            *aligned.shares,
            _USUAL_TERMS / (_USUAL_TERMS + terms),
            (first.clinical + second.clinical) / 2,
            (first.question + second.question) / 2,
            1 / len(found),
            0.0,
        )
        for rule, _, _, ours, theirs in found:
            sizes = len(aligned.first.segment_terms(ours)) or 1, len(aligned.second.segment_terms(theirs)) or 1
            common = aligned.common(ours, theirs)
            rows.append((place, _RULE_ROWS[rule], common / min(sizes), common / max(sizes), sum(sizes) / terms, *whole))
    table = np.array(rows, np.float32).reshape(-1, 2 + FEATURES)
    return Described(table[:, 0].astype(np.intp), table[:, 1].astype(np.intp), table[:, 2:])


@dataclass(frozen=True, eq=False)
class ConflictHead:
    low: float  # no conflict takes a score below this
    high: float
    by_rule: np.ndarray  # [rules, hidden + 1], a bias for each hidden unit and for the output
    hidden: np.ndarray  # [FEATURES, hidden]
    output: np.ndarray  # [hidden]

    def penalties(self, described: Described, scores: np.ndarray) -> np.ndarray:
        """For each pair, from 0 with no conflict to 1."""
        features = described.features.copy()
        features[:, -1] = np.clip((scores[described.pair] - self.low) / (self.high - self.low), 0, 1)
        biases = self.by_rule[described.rule]
        # einsum, since a matrix product would start the BLAS thread pool.
        hidden = np.maximum(np.einsum("cf,fh->ch", features, self.hidden) + biases[:, :-1], 0)
        logits = np.einsum("ch,h->c", hidden, self.output) + biases[:, -1]
        # Each conflict takes its share of what the others leave.
        return -np.expm1(-np.bincount(described.pair, np.logaddexp(0, logits), len(scores)))

    def adjust(self, described: Described, scores: np.ndarray, strictness: float) -> np.ndarray:
        """The scores once each pair has lost `strictness` times its penalty, as a share of its height above `low`."""
        if not len(described.pair):
            return scores
        share = np.minimum(strictness * self.penalties(described, scores), 1)
        return (scores - share * np.maximum(scores - self.low, 0)).astype(scores.dtype)

    def to_json(self) -> str:
        by_rule = dict(zip(RULES, self.by_rule.tolist(), strict=True))
        weights = {"by_rule": by_rule, "hidden": self.hidden.tolist(), "output": self.output.tolist()}
        return json.dumps(weights) + "\n"

    @classmethod
    def from_json(cls, text: str, low: float, high: float) -> "ConflictHead":
        saved = json.loads(text)
        hidden, output = (np.array(saved[name], np.float32) for name in ("hidden", "output"))
        unknown = [0.0] * len(output) + [-1e4]  # a rule newer than the head takes nothing off
        by_rule = np.array([saved["by_rule"].get(rule, unknown) for rule in RULES], np.float32)
        return cls(low, high, by_rule, hidden, output)
