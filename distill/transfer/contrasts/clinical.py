"""The contrasts that train a conflict head: the model-written triples, and more kinds of rule-made change."""

import re
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from random import Random

from clinsim.clinical.word_lists import built_in_lists, parse
from clinsim.data.pairs import sentence_key
from distill.transfer.contrasts import Contrast, make_contrasts
from distill.transfer.contrasts.changes import Change, Changer, Edited
from distill.transfer.contrasts.rewording import lowered
from distill.transfer.contrasts.words import (
    any_of,
    groups,
)

_WRITTEN = Path(__file__).with_name("written.tsv")

_RELATIVES = ("mother", "father", "sister", "brother", "aunt", "uncle", "son", "daughter", "grandmother", "cousin")
_ROUTES = groups("by mouth, orally, PO; IV, intravenously; IM, intramuscularly; subcutaneously, under the skin")
_PATIENT = r"(?:The patient|Patient|Pt|He|She)"
_ABOUT_PATIENT = re.compile(rf"{_PATIENT} ((?:has|had|takes|was diagnosed with|underwent|developed) (?!no\b|not\b).+)")
_HAS = re.compile(rf"({_PATIENT}) has (?!(?:no|not|never|been|had|also|to|\w+ed|an? (?:\w+ )?history)\b)(.+)")
_TAKES = re.compile(rf"({_PATIENT}) (?:takes|is taking|is on) (.+)")
_SHOWS = re.compile(r"(.{3,40}) (?:shows|showed|reveals|revealed|demonstrates) (?!no\b|normal\b|that\b)(.+)")
_DOSE = re.compile(r"\d ?(?:mg|mcg|units)\b(?!/)(?!.*(?:mouth|oral|PO|IV|IM|subcut|inject|tablet))")

# Sentences that a rule turns into nonsense, or leaves meaning the same. benchmarks/vet_contrasts.py finds them.
_NEGATED = r"\b(?:no|not|never|denies|without)\b"
_CLAUSE = r"\b(?:is|are|was|were|has|have|had|that|he|she|patient)\b"
_UNFIT = {
    "_add_negation": _NEGATED,
    "_add_and_change_dose": rf"{_NEGATED}|\d|\bdose\b",
    "_reverse_direction": r"\b(?:rang|var)(?:e|es|ed|ies|ied|ing)\b",
    "_reverse_relation": _CLAUSE,
    "_cross_clauses": r"^\D*$|\b(?:he|she|patient|there|it)\b",
    "_order_events": r"",  # its two statements are seldom events
    "_change_person": r".\b(?:he|she|him|his|her)\b",
    "_change_time": r",|\b(?:who|which|but)\b",
    "_change_certainty": r"\b(?:also|and|but)\b",
    "_change_route": r"\d ?m?c?g-|inhal",
    "_change_to_opposite": rf"{_NEGATED}|\bif\b",
}


def written_contrasts(held_out: Collection[str] = ()) -> list[Contrast]:
    """The model-written triples, less any with a sentence whose key is `held_out`."""
    lines = _WRITTEN.read_text(encoding="utf-8").splitlines()[1:]
    return _without([Contrast(*line.split("\t")[1:]) for line in lines], held_out)


@cache
def written_keys() -> frozenset[str]:
    return frozenset(sentence_key(text) for one in written_contrasts() for text in one)


def rule_made_contrasts(sentences: Sequence[str], count: int, held_out: Collection[str] = ()) -> list[Contrast]:
    return _without(make_contrasts(sentences, count, ClinicalChanger), held_out)


def _without(contrasts: list[Contrast], held_out: Collection[str]) -> list[Contrast]:
    return [one for one in contrasts if not (held_out and any(sentence_key(text) in held_out for text in one))]


def _fit_for(change: Change, pool: Sequence[str]) -> Sequence[str]:
    unfit = _UNFIT.get(change.__name__)
    return pool if unfit is None else [sentence for sentence in pool if not re.search(unfit, sentence, re.IGNORECASE)]


class ClinicalChanger(Changer):
    """Adds changes of person, time, certainty and route, and draws drugs and opposites from the word lists."""

    def __init__(self, sentences: Sequence[str], chance: Random) -> None:
        super().__init__(sentences, chance)
        self._clauses = list(_fit_for(self._cross_clauses, self._clauses))
        entries = parse(built_in_lists())
        drugs = [entry for entry in entries if entry.section == "drugs" and entry.headword]
        # A brand that implies a salt or a release form, written in braces, is no paraphrase of the generic.
        self._brands = {headword: names[0] for _, headword, names in drugs if "{" not in headword}
        self._generic = re.compile(any_of(self._brands), re.IGNORECASE)
        firsts = [[group[0].lstrip("=") for group in entry.groups] for entry in entries if entry.section == "opposites"]
        self._opposites = {word: other for pair in firsts for word, other in (pair, pair[::-1])}
        self._opposable = re.compile(any_of(self._opposites))

    def kinds(self) -> list[tuple[Sequence[str], Change]]:
        added: list[tuple[Sequence[str], Change]] = [
            (self._matching(_ABOUT_PATIENT), self._change_person),
            (self._matching(_HAS) + self._matching(_TAKES), self._change_time),
            (self._matching(_HAS) + self._matching(_SHOWS), self._change_certainty),
            (self._having(_DOSE), self._change_route),
            (self._having(self._generic), self._change_listed_drug),
            (self._having(self._opposable), self._change_to_opposite),
        ]
        kinds = [(_fit_for(change, pool), change) for pool, change in super().kinds() + added]
        return [(pool, change) for pool, change in kinds if pool]

    def _matching(self, pattern: re.Pattern[str]) -> list[str]:
        return [sentence for sentence in self._sentences if pattern.fullmatch(sentence)]

    def _forms(self, found: re.Match[str] | None, same: Sequence[str], other: Sequence[str]) -> Edited:
        """Two forms that agree and one that does not, whichever way round."""
        assert found is not None
        same, other = self._chance.sample((same, other), 2)
        first, second, changed = map(found.expand, (*self._chance.sample(same, 2), self._chance.choice(other)))
        return first, second, changed

    def _change_person(self, sentence: str) -> Edited:
        relative = self._chance.choice(_RELATIVES)
        own = (r"The patient \1", rf"Per the {relative}, the patient \1", rf"The {relative} says the patient \1")
        theirs = (rf"The patient's {relative} \1", rf"{relative.title()} \1", rf"Family history: {relative} \1")
        return self._forms(_ABOUT_PATIENT.fullmatch(sentence), own, theirs)

    def _change_time(self, sentence: str) -> Edited:
        if found := _TAKES.fullmatch(sentence):
            now, past = (r"\1 takes \2", r"\1 is currently on \2"), (r"\1 used to take \2", r"\1 was formerly on \2")
            return self._forms(found, now, past)
        now, past = (r"\1 now has \2", r"\1 currently has \2"), (r"\1 used to have \2", r"\1 previously had \2")
        return self._forms(_HAS.fullmatch(sentence), now, past)

    def _change_certainty(self, sentence: str) -> Edited:
        if found := _SHOWS.fullmatch(sentence):
            return self._forms(
                found, (r"\1 shows \2", r"\1 confirms \2"), (r"\1 may show \2", r"\1 is suspicious for \2")
            )
        sure, unsure = (r"\1 has \2", r"\1 definitely has \2"), (r"\1 may have \2", r"\1 possibly has \2")
        return self._forms(_HAS.fullmatch(sentence), sure, unsure)

    def _change_route(self, sentence: str) -> Edited:
        same, other = self._chance.sample(_ROUTES, 2)
        routes = (*self._chance.sample(same, 2), self._chance.choice(other))
        first, second, changed = (_DOSE.sub(rf"\g<0> {route}", sentence, count=1) for route in routes)
        return first, second, changed

    def _change_listed_drug(self, sentence: str) -> Edited:
        found = self._generic.search(sentence)
        assert found is not None
        name = found[0].lower()
        other = self._other(name, list(self._brands))
        names = self._chance.choice(self._brands.get(name, [name])), self._chance.choice((other, *self._brands[other]))
        kept, changed = (sentence[: found.start()] + one + sentence[found.end() :] for one in names)
        return sentence, kept, changed

    def _change_to_opposite(self, sentence: str) -> Edited:
        return self._replace(lowered(sentence), self._opposable, lambda found: self._opposites[found[0]])
