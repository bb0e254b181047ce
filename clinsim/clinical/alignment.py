"""Which terms of two texts speak of the same thing, once the sentences that they share are set aside."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, product
from typing import NamedTuple

from clinsim.clinical.quantities import same_amount
from clinsim.clinical.reading import Reading
from clinsim.clinical.terms import Term

MOST_RIVALS = 12  # that one term is tried against, which keeps long texts linear

_WORD = re.compile(r"[^\W\d_]+|(?:(?<!\w)\.)?\d+(?:[.,]\d+)*|\S")
_FULL_STOP = re.compile(r"\.(?<!\b[A-Za-z]\.)(?!\d)")  # but not that of "p.o." or "0.5"
# A line that is neither half of a wrapped list, nor a heading or a question apart from what answers it
_LINE_END = re.compile(r"(?<=[^\s,:?-])(?<!\bor)(?<!\band)[ \t\r]*+\n(?![ \t]*+(?:[-*•]|or\b|and\b))", re.IGNORECASE)


class Alignment:
    """`first` and `second` are readings of the two texts without the sentences that they share."""

    def __init__(self, first: Reading, second: Reading) -> None:
        self.clinical = first.clinical or second.clinical
        whole = first, second
        if rest := unshared(first.text, second.text):
            first, second = (Reading(text, first.lexicon) for text in rest)
        self.first, self.second = first, second
        ours, theirs = first.by_key, second.by_key
        self.shared = [key for key in ours if key in theirs]
        # Only a term that each text has once can be said to have moved.
        self.pairs = [(ours[key][0], theirs[key][0]) for key in self.shared if len(ours[key]) == len(theirs[key]) == 1]
        self.spare_amounts = (
            self._match_amounts() if "amount" in first.by_axis or "amount" in second.by_axis else ([], [])
        )
        self.most_share = len(self.shared) / (min(len(ours), len(theirs)) or 1)
        shared = len(whole[0].by_key.keys() & whole[1].by_key.keys() | set(self.shared)) if rest else len(self.shared)
        # Of each whole text's terms, the least first
        self.shares = sorted(shared / (len(reading.by_key) or 1) for reading in whole)

    def _match_amounts(self) -> tuple[list[Term], list[Term]]:
        """Pairs the amounts that are equal after conversion, and returns the rest."""
        ours, theirs = self.surplus("amount")
        matched: set[Term] = set()
        for term, other in self.rivals(ours, theirs):
            if term in matched or other in matched:
                continue
            if term.amount and other.amount and same_amount(term.amount, other.amount):
                self.pairs.append((term, other))
                self.shared.append(term.key)
                matched |= {term, other}
        return [term for term in ours if term not in matched], [term for term in theirs if term not in matched]

    def surplus(self, axis: str) -> tuple[list[Term], list[Term]]:
        """Each text's values of one kind that the other lacks, or has fewer times."""
        return _surplus(axis, self.first, self.second), _surplus(axis, self.second, self.first)

    def rivals(self, ours: list[Term], theirs: list[Term]) -> Iterator[tuple[Term, Term]]:
        """Every pair of a few values. Of many, each with those that have its rarest neighbours."""
        if min(len(ours), len(theirs)) <= MOST_RIVALS:
            yield from product(ours, theirs)
            return
        beside: dict[str, list[Term]] = {}
        for other in theirs:
            for key in self.second.segment_keys(other.segment):
                beside.setdefault(key, []).append(other)
        for term in ours:
            keys = sorted(self.first.segment_keys(term.segment) & beside.keys(), key=lambda k: (len(beside[k]), k))
            for other in dict.fromkeys(islice(chain.from_iterable(beside[key] for key in keys), MOST_RIVALS)):
                yield term, other

    def common(self, first_segment: int, second_segment: int) -> int:
        """How many terms two segments share."""
        return len(self.first.segment_keys(first_segment) & self.second.segment_keys(second_segment))


def counterparts(term: Term, ours: Reading, theirs: Reading) -> list[Term]:
    """Of the other text's mentions of a term, those whose neighbours are most like its own."""
    mentions = theirs.by_key[term.key]
    if len(mentions) == 1:
        return mentions
    near = ours.keys_near(term.segment)
    if len(mentions) > MOST_RIVALS:  # a rare neighbour leads to the right ones
        rarest = min(near & theirs.by_key.keys(), key=lambda key: (len(theirs.by_key[key]), key))
        segments = [one.segment + step for one in theirs.by_key[rarest][:MOST_RIVALS] for step in (0, -1, 1)]
        inside = (theirs.segment_terms(place) for place in segments if 0 <= place < len(theirs.segments))
        mentions = [one for terms in inside for one in terms if one.key == term.key] or mentions[:MOST_RIVALS]
    likeness = [_likeness(near, theirs.keys_near(one.segment)) for one in mentions]
    best = max(likeness)
    return [one for one, like in zip(mentions, likeness, strict=True) if like == best]


def _likeness(ours: set[str], theirs: set[str]) -> float:
    return len(ours & theirs) / len(ours | theirs)


def _surplus(axis: str, ours: Reading, theirs: Reading) -> list[Term]:
    spare = []
    for term in ours.by_axis.get(axis, ()):
        own, held = ours.by_key[term.key], len(theirs.by_key.get(term.key, ()))
        if not held:
            spare.append(term)
        elif len(own) > held and term is own[0]:  # the spare ones are those least like any of the other text's
            spare += sorted(own, key=lambda one: (_best_likeness(one, ours, theirs), -one.start))[:-held]
    return spare


def _best_likeness(term: Term, ours: Reading, theirs: Reading) -> tuple[float, float]:
    twin = counterparts(term, ours, theirs)[0]
    return (
        _likeness(ours.segment_keys(term.segment), theirs.segment_keys(twin.segment)),
        _likeness(ours.keys_near(term.segment), theirs.keys_near(twin.segment)),
    )


class Sentence(NamedTuple):
    words: tuple[str, ...]  # the same in any letter case and spacing
    start: int  # characters
    end: int


def _sentences(
    text: str, ending: re.Pattern[str] = _FULL_STOP, start: int = 0, end: int | None = None
) -> list[Sentence]:
    end = len(text) if end is None else end
    found = []
    for stop in (*(match.end() for match in ending.finditer(text, start, end)), end):
        if words := _WORD.findall(text[start:stop].casefold()):
            found.append(Sentence(tuple(words), start, stop))
        start = stop
    return found


def unshared(first: str, second: str) -> tuple[str, str] | None:
    """Both texts with spaces for the sentences and lines that they share, or None if they share none."""
    if "\n" not in first and "\n" not in second and _pieces(first).isdisjoint(_pieces(second)):
        return None
    ours, theirs = _sentences(first), _sentences(second)
    if len(ours) != len(theirs) and [w for one in ours for w in one.words] == [w for one in theirs for w in one.words]:
        return "", ""
    left = _cancelled(ours, theirs)
    shared = len(left[0]) < len(ours)
    if "\n" in first or "\n" in second:
        ours, theirs = (
            [line for one in rest for line in _sentences(text, _LINE_END, one.start, one.end)]
            for text, rest in zip((first, second), left, strict=True)
        )
        left = _cancelled(ours, theirs)
        shared = shared or len(left[0]) < len(ours)
    return (_only(first, left[0]), _only(second, left[1])) if shared else None


def _pieces(text: str) -> set[str]:
    """A quick first look, which spares most pairs the rest."""
    return set("".join(text.casefold().split()).rstrip(".").split("."))


def _cancelled(ours: list[Sentence], theirs: list[Sentence]) -> tuple[list[Sentence], list[Sentence]]:
    if {one.words for one in ours}.isdisjoint([one.words for one in theirs]):
        return ours, theirs
    return _lacking(ours, theirs), _lacking(theirs, ours)


def _lacking(ours: list[Sentence], theirs: list[Sentence]) -> list[Sentence]:
    held = Counter(one.words for one in theirs)
    rest = []
    for one in ours:
        held[one.words] -= 1
        if held[one.words] < 0:
            rest.append(one)
    return rest


def _only(text: str, kept: list[Sentence]) -> str:
    """Each kept sentence stays at its place, so that a span is one of the whole text."""
    pieces, done = [], 0
    for one in kept:
        pieces += [" " * (one.start - done), text[one.start : one.end]]
        done = one.end
    return "".join(pieces)
