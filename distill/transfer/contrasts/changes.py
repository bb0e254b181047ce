"""Edits that change a sentence's meaning: its negation, a number, a side, a drug, or the order of its parts."""

import re
from collections.abc import Callable, Sequence
from random import Random

from distill.transfer.contrasts.rewording import lowered
from distill.transfer.contrasts.words import (
    DRUG_NAME,
    FREQUENCIES,
    NUMBER_WORDS,
    OPPOSITES,
    PAIRED_PARTS,
    UNITS,
    any_of,
)

Edited = tuple[str, str, str] | None  # a sentence, the same meaning (perhaps in the same words), a changed one
Change = Callable[[str], Edited]


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE | re.ASCII)


_DENIALS: dict[str, list[str]] = {}
for _claim, _denial in OPPOSITES:
    _DENIALS.setdefault(_claim, []).append(_denial)
    _DENIALS.setdefault(_denial, []).append(_claim)

_NEGATOR = _pattern(r"\b(?:no longer|no|not|never) ")
_OPPOSED = _pattern(any_of(_DENIALS.keys() - {"any", "no", "with", "has"}))
_VERB = _pattern(
    r"\b(?:(is|are|was|were|will|should|does|did|can|(?:has|have|had)(?= been| \w+ed\b))"
    r"|(has|have|had|shows|showed|reveals|reports|with)(?: an?| some)?) "
)
_DOSE = _pattern(r"\d ?(?:mg|mcg|ml|g|units)\b")
_NUMBER = _pattern(rf"(?<![\w.,])\d{{1,4}}(?:\.\d+)?(?![\w,.]*\d)|{any_of(list(NUMBER_WORDS.values())[1:])}")
_UNIT = _pattern(rf"(?<=\d ){any_of(unit for group in UNITS for unit in group)}")
_FREQUENCY = _pattern(any_of(phrase for group in FREQUENCIES for phrase in group))
_SIDE = _pattern(r"\b(?:left|right|bilateral|both(?= \w+s\b))\b(?! (?:away|now|after|to|for|untreated)\b)")
_PARTS = [part for group in PAIRED_PARTS for part in group]
_PART = _pattern(rf"(?<=\b(?:the|his|her) ){any_of(_PARTS)}")
_ONE_PART = _pattern(rf"\b(?:the |his |her )?(?:left|right) ({any_of(_PARTS)})")
_DRUG = _pattern(DRUG_NAME)
_PHRASE = r"((?:the |a |his |her )?[\w/.-]+(?: [\w/.-]+)??)"
_FROM_TO = _pattern(rf"\bfrom {_PHRASE} to {_PHRASE}(?=$|[,;]| (?:in|at|on|for|and|with|today)\b)")
_RELATION = _pattern(r"(.{8,}?),? (before|after|followed by|prior to|and then|because of|due to|rather than) (.{5,})")
_CONVERSES = {"before": "after", "prior to": "after", "after": "before", "followed by": "after", "and then": "after"}
_CLAUSE = _pattern(r"(.{3,40}? (?:is|are|was|were|has|had|shows|measures|of) )([^,;:]{1,25})")
_AMOUNTS = (0.25, 0.5, 1, 2, 2.5, 4, 5, 8, 10, 12.5, 15, 20, 25, 30, 40, 50, 60, 75, 80, 100, 150, 200, 250, 300, 500)


class Changer:
    def __init__(self, sentences: Sequence[str], chance: Random) -> None:
        self._sentences, self._chance = sentences, chance
        self._bodies = [sentence.rstrip(". ") for sentence in sentences]
        self._clauses = [body for body in self._bodies if len(body) < 55 and _CLAUSE.fullmatch(body)]
        self._with_drug = self._having(_DRUG)
        self._drugs = sorted({name.lower() for sentence in self._with_drug for name in _DRUG.findall(sentence)})

    def kinds(self) -> list[tuple[Sequence[str], Change]]:
        """Each rule with the sentences that it can edit. A rule listed twice is drawn twice as often."""
        sided = self._having(_SIDE)
        kinds: list[tuple[Sequence[str], Change]] = [
            (self._having(_NEGATOR), self._drop_negation),
            (self._having(_VERB), self._add_negation),
            *[(self._having(_OPPOSED), self._oppose)] * 2,
            (self._having(_NUMBER), self._change_amount),
            (self._having(_DOSE), self._change_amount),
            (self._having(_FREQUENCY), self._change_amount),
            (self._with_drug, self._add_and_change_dose),
            (sided, self._change_side),
            (self._having(_PART), self._add_and_change_side),
            *[(self._with_drug if len(self._drugs) > 1 else [], self._change_drug)] * 2,
            ([body for body in self._bodies if _FROM_TO.search(body)], self._reverse_direction),
            ([body for body in self._bodies if _RELATION.fullmatch(body)], self._reverse_relation),
            *[(self._clauses, self._cross_clauses)] * 2,
            (self._clauses, self._order_events),
        ]
        return [(pool, change) for pool, change in kinds if pool]

    def _having(self, pattern: re.Pattern[str]) -> list[str]:
        return [sentence for sentence in self._sentences if pattern.search(sentence)]

    def _replace(self, sentence: str, pattern: re.Pattern[str], other: Callable[[re.Match[str]], str]) -> Edited:
        matches = list(pattern.finditer(sentence))
        if not matches:
            return None
        found = self._chance.choice(matches)
        return sentence, sentence, sentence[: found.start()] + other(found) + sentence[found.end() :]

    def _other(self, word: str, choices: Sequence[str]) -> str:
        return self._chance.choice([choice for choice in choices if choice != word.lower()])

    def _drop_negation(self, sentence: str) -> Edited:
        return self._replace(sentence, _NEGATOR, lambda _: "")

    def _add_negation(self, sentence: str) -> Edited:
        adverb = "never" if self._chance.random() < 0.15 else "not"
        return self._replace(sentence, _VERB, lambda found: f"{found[1]} {adverb} " if found[1] else f"{found[2]} no ")

    def _oppose(self, sentence: str) -> Edited:
        return self._replace(sentence, _OPPOSED, lambda found: self._chance.choice(_DENIALS[found[0].lower()]))

    def _change_amount(self, sentence: str) -> Edited:
        rules = [(_NUMBER, self._other_number), (_FREQUENCY, self._other_frequency), (_UNIT, self._other_unit)]
        usable = [rule for rule in (rules[0], *rules) if rule[0].search(sentence)]
        return self._replace(sentence, *self._chance.choice(usable)) if usable else None

    def _other_number(self, found: re.Match[str]) -> str:
        if found[0].isalpha():
            return self._other(found[0], list(NUMBER_WORDS.values()))
        scaled = (float(found[0]) or 1) * self._chance.choice((0.1, 0.25, 0.5, 2, 2, 3, 4, 5, 10))
        return f"{round(scaled) if scaled > 3 else scaled:g}"

    def _other_frequency(self, found: re.Match[str]) -> str:
        return self._chance.choice(self._chance.choice([one for one in FREQUENCIES if found[0].lower() not in one]))

    def _other_unit(self, found: re.Match[str]) -> str:
        return self._other(found[0], next(group for group in UNITS if found[0].lower() in group))

    def _add_and_change_dose(self, sentence: str) -> Edited:
        unit = self._chance.choice(("mg", "mg", "mg", "mcg", "g", "mL", "units"))
        often = f" {self._chance.choice(self._chance.choice(FREQUENCIES))}"
        often = often if self._chance.random() < 0.7 else ""
        dose = f"{self._chance.choice(_AMOUNTS):g} {unit}{often}"
        return self._change_amount(_DRUG.sub(rf"\g<0> {dose}", sentence, count=1))

    def _add_and_change_side(self, sentence: str) -> Edited:
        return self._change_side(_PART.sub(rf"{self._chance.choice(('left', 'right'))} \g<0>", sentence, count=1))

    def _change_side(self, sentence: str) -> Edited:
        def other(found: re.Match[str]) -> str:
            one_side = found[0].lower() in ("left", "right")
            return self._other(found[0], ["left", "right"] * 3 + (["bilateral"] if one_side else []))

        if _ONE_PART.search(sentence) and self._chance.random() < 0.25:
            return self._replace(sentence, _ONE_PART, lambda found: f"both {found[1]}s")
        return self._replace(sentence, _SIDE, other)

    def _change_drug(self, sentence: str) -> Edited:
        def other(found: re.Match[str]) -> str:
            # Half are names that look alike, which share word pieces and so are the hardest to tell apart.
            name = found[0].lower()
            alike = [drug for drug in self._drugs if drug != name and (drug[:3] == name[:3] or drug[-4:] == name[-4:])]
            return self._other(name, alike if alike and self._chance.random() < 0.5 else self._drugs)

        return self._replace(sentence, _DRUG, other)

    def _reverse_direction(self, body: str) -> Edited:
        kept, changed = (_FROM_TO.sub(form, body, count=1) for form in (r"to \2 from \1", r"from \2 to \1"))
        return f"{body}.", f"{self._chance.choice((kept, body))}.", f"{changed}."

    def _reverse_relation(self, body: str) -> Edited:
        found = _RELATION.fullmatch(body)
        assert found is not None
        return self._related(lowered(found[1]), found[2].lower(), found[3])

    def _order_events(self, body: str) -> Edited:
        second = lowered(self._chance.choice(self._clauses))
        return self._related(lowered(body), self._chance.choice(list(_CONVERSES)), second)

    def _related(self, first: str, relation: str, second: str) -> Edited:
        kept, changed = [f"{first} {relation} {second}."], [f"{second} {relation} {first}."]
        if relation not in ("followed by", "and then"):
            kept.append(f"{relation} {second}, {first}.")
        if converse := _CONVERSES.get(relation):
            kept.append(f"{second} {converse} {first}.")
            changed.append(f"{first} {converse} {second}.")
        return kept[0], self._chance.choice(kept), self._chance.choice(changed)

    def _cross_clauses(self, body: str) -> Edited:
        """Two statements joined: they may swap places, but not what each says of its subject."""
        ours, theirs = (_CLAUSE.fullmatch(lowered(one)) for one in (body, self._chance.choice(self._clauses)))
        assert ours is not None and theirs is not None
        values = [ours[2], theirs[2]]
        if self._chance.random() < 0.3:
            values = [str(number) for number in self._chance.sample(range(1, self._chance.choice((12, 300))), 2)]
        if ours[1] == theirs[1] or values[0].lower() == values[1].lower():
            return None
        right = [ours[1] + values[0], theirs[1] + values[1]]
        crossed = [ours[1] + values[1], theirs[1] + values[0]]
        self._chance.shuffle(crossed)
        return f"{' and '.join(right)}.", f"{' and '.join(reversed(right))}.", f"{' and '.join(crossed)}."
