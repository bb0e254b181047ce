"""Finding where two texts disagree."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from clinsim.clinical.alignment import Alignment
from clinsim.clinical.assertion import denied_by, other_context
from clinsim.clinical.lexicon import compiled
from clinsim.clinical.order import swapped
from clinsim.clinical.reading import Reading
from clinsim.clinical.terms import Evidence, mirrored
from clinsim.clinical.values import differing_values
from clinsim.clinical.word_lists import read_user_lists, with_built_in
from clinsim.clinical.words import TOKEN
from clinsim.errors import ClinsimError

# Each rule's kind of conflict. A rule with none is too often wrong to be reported, and only informs a trained head.
RULES: dict[str, str | None] = {
    "denied finding": "negation",
    "denied words": "negation",
    "denied in part": None,
    "denied loosely": None,
    "quantity": "quantity",
    "number": "quantity",
    "number and quantity": "quantity",
    "unit": "quantity",
    "frequency": "frequency",
    "route": "route",
    "side": "side",
    "drug": "drug",
    "drug class": "drug",
    "opposite": "opposite",
    "contrast": "opposite",
    "prefix": "opposite",
    "values apart": None,
    "other relative": "person",
    "relative or patient": "person",
    "relative or informant": "person",
    "time of day": "time",
    "other time": "time",
    "past or not": "time",
    "other tense": None,
    "planned or done": "time",
    "doubted or sure": "certainty",
    "doubted or not": "certainty",
    "supposed or actual": "certainty",
    "swapped owners": "order",
    "swapped words": "order",
    "swapped roles": "order",
    "swapped places": "order",
    "reversed": "order",
    "reversed loosely": "order",
    "reversed at one end": "order",
}


class Span(NamedTuple):
    """Characters of a text: `text[span.start : span.end]`."""

    start: int
    end: int


@dataclass(frozen=True)
class Conflict:
    """One disagreement, and the words of each text that it concerns."""

    kind: str
    first: Span
    second: Span


def conflicts(
    a: str, b: str, lexicon: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = ()
) -> list[Conflict]:
    """Where two English texts disagree, by rule, in the first text's order. `lexicon` adds files of your own words.

    An empty list does not show that they agree.
    """
    for text in (a, b):
        if not isinstance(text, str):
            raise ClinsimError(f"conflicts takes two strings, not a {type(text).__name__}.")
    own = read_user_lists([lexicon] if isinstance(lexicon, (str, os.PathLike)) else lexicon)
    words = compiled(with_built_in(own))
    return conflicts_between(Reading(a, words), Reading(b, words))


def conflicts_between(first: Reading, second: Reading) -> list[Conflict]:
    aligned = Alignment(first, second)
    return located(aligned, find_evidence(aligned))


def located(aligned: Alignment, evidence: list[Evidence]) -> list[Conflict]:
    """The evidence that is firm enough to report, with its characters."""
    firm = [(kind, one) for one in evidence if (kind := RULES[one.rule])]
    if not firm:
        return []
    ours, theirs = (
        [token.span() for token in TOKEN.finditer(reading.text)] for reading in (aligned.first, aligned.second)
    )
    found = {Conflict(kind, _span(ours, one.first), _span(theirs, one.second)) for kind, one in firm}
    return sorted(found, key=lambda conflict: (conflict.first, conflict.second, conflict.kind))


def find_evidence(aligned: Alignment) -> list[Evidence]:
    """What every rule finds, the unsure ones too."""
    first, second = aligned.first, aligned.second
    found = differing_values(aligned)
    # Two questions are compared whole, with whatever leads up to them.
    apart = (first.asks or second.asks) and not (first.question and second.question)
    if aligned.shared:
        found += denied_by(first, second, apart)
        found += map(mirrored, denied_by(second, first, apart))
        found += other_context(first, second, aligned.clinical)
        found += map(mirrored, other_context(second, first, aligned.clinical))
        found += swapped(aligned)
    if not apart:
        return found
    # A question asserts nothing for a statement to contradict, but one about another drug does not answer it.
    return [
        one
        for one in found
        if first.segments[one.first_segment].asked == second.segments[one.second_segment].asked
        or RULES[one.rule] == "drug"
    ]


def _span(tokens: list[tuple[int, int]], places: tuple[int, int]) -> Span:
    return Span(tokens[places[0]][0], tokens[places[1] - 1][1])
