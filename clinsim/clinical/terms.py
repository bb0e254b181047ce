"""What a text is read into: terms that carry its content, and cues that say how they relate."""

from typing import NamedTuple

AFFIRMED, NEAR_DENIAL, DENIED = 0, 1, 2


class Amount(NamedTuple):
    number: float  # as written
    dimension: str = ""  # "" for a bare number; "interval" for a frequency, in hours
    value: float = 0.0  # in the dimension's base unit
    per: str = ""  # the dimensions that it is divided by
    divisor: float = 1.0
    rough: bool = False  # its unit converts to others only roughly
    charge: int = 0  # of its ion, where it was written in equivalents


class Term:
    """A word or phrase with content, a quantity, or a mark of time or certainty."""

    polarity = AFFIRMED
    amount: Amount | None = None

    def __init__(
        self, key: str, category: str, axis: str, start: int, stop: int, segment: int, phrase: int, frame: str
    ) -> None:
        self.key, self.category, self.axis = key, category, axis
        self.start, self.stop = start, stop  # tokens
        self.segment = segment  # the stretch between two commas, conjunctions or stops
        self.phrase = phrase  # the stretch between two prepositions or verbs
        self.frame = frame  # the preposition that governs it


class Cue(NamedTuple):
    key: str
    at: int  # how many terms come before it
    segment: int
    phrase: int
    start: int  # tokens
    stop: int


class Segment:
    has_verb = False
    gerund = False  # its only verb starts it and ends in -ing, so it may be an item of a list
    asked = False  # it is part of a question, and asserts nothing

    def __init__(self, joiner: str, sentence: int, at: int, item: int) -> None:
        self.joiner = joiner  # what sets it apart from the one before: stop, but, comma, colon, and, or
        self.sentence = sentence
        self.at = self.end = at  # its terms
        self.item = item  # the first of its meanings


class Denial(NamedTuple):
    """One thing that a text denies. Each item of a negated list is its own."""

    cue: Cue
    core: list[Term]
    around: list[Term]  # its subject and its circumstances


class Evidence(NamedTuple):
    """What one rule found. A side is a range of tokens."""

    rule: str
    first: tuple[int, int]
    second: tuple[int, int]
    first_segment: int
    second_segment: int


def between(rule: str, first: Term, second: Term) -> Evidence:
    return Evidence(rule, (first.start, first.stop), (second.start, second.stop), first.segment, second.segment)


def mirrored(evidence: Evidence) -> Evidence:
    rule, first, second, first_segment, second_segment = evidence
    return Evidence(rule, second, first, second_segment, first_segment)
