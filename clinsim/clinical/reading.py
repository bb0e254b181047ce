"""One text, read once into the terms and cues that the rules compare."""

import re
from functools import cached_property

from clinsim.clinical.expansion import Spelled
from clinsim.clinical.lexicon import CLINICAL, Lexicon
from clinsim.clinical.parsing import Parse
from clinsim.clinical.scope import find_denials
from clinsim.clinical.terms import Term

_PAST_TENSE = re.compile(r"[a-z]{2}ed\b")


class Reading:
    """Nothing changes it once it is made, so one query's reading serves every candidate."""

    def __init__(self, text: str | Spelled, lexicon: Lexicon) -> None:
        spelled = lexicon.expander.spell(text) if isinstance(text, str) else text
        self.text, self.tokens = spelled.text, spelled.tokens
        parse = Parse(lexicon.items(spelled), self.tokens)
        self.terms, self.segments = parse.terms, parse.segments
        self.marks = parse.marks  # of time and certainty
        self.links = parse.links  # of order, cause and comparison
        self.reports = parse.reports  # "says", "per": a relative beside one only tells of the patient
        self.softeners = parse.softeners  # "normal", "only": they may deny something in other words
        self.denials = find_denials(parse.negations, self.terms, self.segments) if parse.negations else []
        self.question = self.text.rstrip().endswith("?")
        by_key: dict[str, list[Term]] = {}
        by_axis: dict[str, list[Term]] = {}
        clinical = bool(spelled.replacements)
        for term in self.terms:
            by_key.setdefault(term.key, []).append(term)
            if term.axis:
                by_axis.setdefault(term.axis, []).append(term)
            clinical = clinical or term.category in CLINICAL
        self.by_key, self.by_axis, self.clinical = by_key, by_axis, clinical or "patient" in by_key

    @cached_property
    def past_tense(self) -> bool:
        return bool(_PAST_TENSE.search(self.text))

    def segment_terms(self, segment: int) -> list[Term]:
        stretch = self.segments[segment]
        return self.terms[stretch.at : stretch.end]
