"""Whether two texts agree or conflict, from the rules and an inference model, each trusted where it is the better."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from clinsim.clinical.alignment import Alignment
from clinsim.clinical.comparison import RULES, Conflict, Span, located
from clinsim.clinical.reading import Reading
from clinsim.clinical.terms import Evidence, Term
from clinsim.clinical.words import TOKEN, stem

# An inference model cannot convert units, and knows few drugs. It decides every other kind.
BY_RULE = frozenset({"quantity", "frequency", "route", "side", "drug"})
_VALUES = ("amount", "route", "side")  # axes of terms; drug names are spelled out already

# Probabilities, chosen on the dev probes and MQP's dev split.
_ENTAILED = 0.5
_CONFIRMS_RULE = 0.01
_CONTRADICTED = 0.97


@dataclass(frozen=True)
class Relation:
    """`neutral` is for texts that were shown neither to agree nor to conflict."""

    label: Literal["agree", "conflict", "neutral"]
    conflicts: tuple[Conflict, ...] = ()


def decided_by_rule(found: list[Evidence]) -> list[Evidence]:
    return [one for one in found if RULES[one.rule] in BY_RULE]


def in_common_terms(aligned: Alignment, texts: tuple[str, str], side: int) -> str:
    """The text of one side, with each value that the other has too in the other's words: "0.4 mg" as "400 mcg".

    The rules know that these agree. An inference model would take them for a contradiction.
    """
    readings = (aligned.first, aligned.second)
    shared = [pair for pair in aligned.pairs if pair[0].axis in _VALUES and all(map(_stands_alone, pair, readings))]
    if not shared:
        return texts[side]
    tokens = [[token.span() for token in TOKEN.finditer(reading.text)] for reading in readings]

    def characters(pair: tuple[Term, Term], own: int) -> slice:
        return slice(tokens[own][pair[own].start][0], tokens[own][pair[own].stop - 1][1])

    pieces, done = [], 0
    for pair in sorted(shared, key=lambda pair: pair[side].start):
        own = characters(pair, side)
        pieces += [texts[side][done : own.start], texts[1 - side][characters(pair, 1 - side)]]
        done = own.stop
        if texts[side][done : done + 1].isalnum():
            pieces.append(" ")
    return "".join(pieces) + texts[side][done:]


def _stands_alone(term: Term, reading: Reading) -> bool:
    """Unlike the side in "RLE", whose one word also names the leg."""
    return not any(
        other is not term and other.start < term.stop and term.start < other.stop
        for other in reading.segment_terms(term.segment)
    )


def probabilities(margins: np.ndarray) -> np.ndarray:
    """Of entailment, neutral and contradiction: [pairs, 3]. `margins` are an inference bundle's: [pairs, 2]."""
    logits = np.concatenate([np.zeros((len(margins), 1)), -margins[:, ::-1]], axis=1)
    return np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


def relation(aligned: Alignment, found: list[Evidence], inferred: np.ndarray, *, on_topic: bool = True) -> Relation:
    """`found` is the rules' evidence, and `inferred` the model's three probabilities.

    Such a model calls most unrelated sentences contradictory, so by itself it finds a conflict only `on_topic`.
    """
    entailed, _, contradicted = inferred
    conflicts = located(aligned, found if contradicted > _CONFIRMS_RULE else decided_by_rule(found))
    if not conflicts and on_topic and contradicted > _CONTRADICTED:
        conflicts = [Conflict("contradiction", *_differing_words(aligned.first.text, aligned.second.text))]
    if conflicts:
        return Relation("conflict", tuple(conflicts))
    return Relation("agree" if entailed > _ENTAILED else "neutral")


def _differing_words(first: str, second: str) -> tuple[Span, Span]:
    """In each text, from the first to the last word that the other lacks, or else all of it."""
    words = [
        [(stem(token[0].lower()), token.span()) for token in TOKEN.finditer(text) if token[0][-1].isalnum()]
        for text in (first, second)
    ]

    def span(text: str, ours: list[tuple[str, tuple[int, int]]], theirs: list[tuple[str, tuple[int, int]]]) -> Span:
        shared = {word for word, _ in theirs}
        places = [place for word, place in ours if word not in shared] or [place for _, place in ours]
        return Span(places[0][0], places[-1][1]) if places else Span(0, len(text))

    return span(first, words[0], words[1]), span(second, words[1], words[0])
