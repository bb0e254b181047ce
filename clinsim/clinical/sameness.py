"""What the rules can say of whether one text could stand for another, which asks more than finding no conflict."""

import re
from typing import NamedTuple

from clinsim.clinical.alignment import Alignment
from clinsim.clinical.comparison import Conflict, find_evidence, located
from clinsim.clinical.lexicon import CLINICAL
from clinsim.clinical.reading import Reading
from clinsim.clinical.terms import DENIED, Cue, Term, between

# Tick boxes, symbols and other scripts, which neither the rules nor an English model can be trusted to read.
_UNREAD = re.compile(r"\[[ xX_]?\]|[\u0370-\u1dff\u2190-\U0010ffff]")
# What terms blur: the order of a date, the last digits of an id, and the A of hepatitis A.
_CODE = re.compile(r"\b\d{1,4}[/.-]\d{1,2}[/.-]\d{2,4}\b|\d{7,}|(?<=[a-z] )A\b")
_DIGIT = re.compile(r"\d")
_FILLERS = frozenset({"a", "an", "the", "any", "and", "of", "for", "in", "at", "is", "are", "has", "have", "there"})
# The kinds that a paraphrase often sets off, as "not well" does against "poorly". A verifier may clear only these.
_REWORDED = frozenset({"negation", "opposite"})
_VALUES = ("drug", "route", "side", "as needed")
_FEW = 2  # terms
_MOST_ADDED, _SMALL_EDIT = 0.5, 0.35  # shares of the terms of the text that has more


class Sameness(NamedTuple):
    conflicts: tuple[Conflict, ...]
    final: bool  # whether they stand whatever a verifier says
    other_symbols: bool
    other_detail: bool  # such as a dose or side that only one has, another finding, or many more terms
    same_terms: bool  # only wording that carries no content differs
    small_edit: bool  # a few everyday words differ; in any other pair, each text must entail the other


def sameness(first: Reading, second: Reading) -> Sameness:
    aligned = Alignment(first, second)
    sides = aligned.first, aligned.second
    matched = {*aligned.shared, *(theirs.key for _, theirs in aligned.pairs)}
    own = [[term for term in side.terms if term.key not in matched] for side in sides]
    fewer, more = sorted(len({term.key for term in terms}) for terms in own)
    most = max(len(side.by_key) for side in sides)
    kinds = [{term.category for term in terms} & CLINICAL for terms in own]

    evidence = find_evidence(aligned)
    conflicts = located(aligned, evidence)
    # With no word changed, nothing else can carry a negation.
    final = any(one.kind not in _REWORDED or not more for one in conflicts)
    figures = [next((term for term in terms if _DIGIT.search(term.key)), None) for terms in own]
    if figures[0] and figures[1] and not final:
        conflicts, final = located(aligned, [*evidence, between("number", figures[0], figures[1])]), True

    other_detail = (
        any(_is_value(term) for terms in own for term in terms)
        or more - fewer > max(_FEW, _MOST_ADDED * most)
        or (more <= _FEW and bool(kinds[0] & kinds[1]))
        # A small model takes "no hematuria" for "no hematochezia".
        or (fewer == more == 1 and any(kinds) and all(terms[0].polarity == DENIED for terms in own))
        or set(_CODE.findall(first.text)) != set(_CODE.findall(second.text))
        or (first.question != second.question and not more)
    )
    same_terms = not (more or evidence) and _says_them_alike(aligned)
    everyday = not any(kinds) and (
        fewer > 0 or all(_only_qualifies(term, side) for terms, side in zip(own, sides, strict=True) for term in terms)
    )
    return Sameness(
        tuple(conflicts),
        final=final,
        other_symbols=_UNREAD.findall(first.text) != _UNREAD.findall(second.text),
        other_detail=other_detail,
        same_terms=same_terms,
        small_edit=same_terms or (everyday and 0 < more <= min(fewer + 1, _SMALL_EDIT * most)),
    )


def _only_qualifies(term: Term, side: Reading) -> bool:
    """It is neither a grade such as "severe", nor an item of a list."""
    return not term.axis and len(side.segment_terms(term.segment)) > _FEW


def _is_value(term: Term) -> bool:
    return term.axis in _VALUES or bool(term.amount and term.amount.dimension)


def _says_them_alike(aligned: Alignment) -> bool:
    """For texts with the same terms."""
    denied_alike = all((ours.polarity == DENIED) == (theirs.polarity == DENIED) for ours, theirs in aligned.pairs)
    return denied_alike and _besides_terms(aligned.first) == _besides_terms(aligned.second)


def _besides_terms(side: Reading) -> tuple[object, ...]:
    """Its cues, and the small words that no rule reads: "over 65" is not "under 65", nor "all" "some"."""
    parts: list[Term | Cue] = [*side.terms, *side.marks, *side.links, *side.negations]
    read = {place for part in parts for place in range(part.start, part.stop)}
    words = [token.lower() for place, token in enumerate(side.tokens) if place not in read and token[-1].isalnum()]
    marks, links = {mark.key for mark in side.marks}, [link.key for link in side.links]
    return marks, links, len(side.negations), side.asks, [word for word in words if word not in _FILLERS]
