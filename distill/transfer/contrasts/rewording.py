"""Edits that keep a sentence's meaning."""

import re
from random import Random

from distill.transfer.contrasts.words import NUMBER_WORDS, SYNONYMS, THOUSANDTHS, any_of

_ALTERNATIVES = {word: [other for other in group if other != word] for group in SYNONYMS for word in group}
_ALTERNATIVES |= {digits: [word] for digits, word in NUMBER_WORDS.items()}
_ALTERNATIVES |= {word: [digits] for digits, word in NUMBER_WORDS.items()}
_REPLACEABLE = re.compile(rf"(?<![./,:]){any_of(_ALTERNATIVES)}(?![./,:]\d)", re.IGNORECASE | re.ASCII)
_AMOUNT = re.compile(r"(?<![\w.,/])(\d{1,4}(?:\.\d{1,3})?) ?(g|mg|mcg|l|ml)\b", re.IGNORECASE | re.ASCII)
_SIDE = re.compile(r"\b(the |a |his |her )?(left|right) (?!side|and\b|or\b)(\w+)", re.IGNORECASE)
_LAST_PHRASE = re.compile(r"(.{12,}) ((?:in|at|on|during|since|after|before|for|today|yesterday|last)\b[^,;:]{0,40})")
_LISTED = re.compile(r"\b(\w{4,}) (and|or) (\w{4,})(?=$|[,;]| (?:in|at|on|for|since|without)\b)")
_FILLER = re.compile(r"\b(?:the|a|an|also|that|currently|some) ", re.IGNORECASE)
_OPENINGS = ("It is noted that ", "Of note, ", "Per the record, ", "At this time ", "On review, ", "Reportedly ")
_RULE_CHANCE = 0.45


def reword(sentence: str, chance: Random) -> str:
    """Applies several rules, since a real paraphrase differs in more ways than a change of meaning does."""
    body = sentence.rstrip(". ")
    body = _REPLACEABLE.sub(lambda found: _synonym(found[0], chance), body)
    for rule in _RULES:
        if chance.random() < _RULE_CHANCE:
            body = rule(body, chance)
    return body + sentence[len(sentence.rstrip(". ")) :]


def _synonym(word: str, chance: Random) -> str:
    return chance.choice(_ALTERNATIVES[word.lower()]) if chance.random() < 0.7 else word


def _convert_unit(body: str, chance: Random) -> str:
    larger = {small: large for large, small in THOUSANDTHS.items()}

    def converted(found: re.Match[str]) -> str:
        amount, unit = float(found[1]), found[2].lower()
        if unit in THOUSANDTHS and amount <= 2:
            return f"{amount * 1000:g} {THOUSANDTHS[unit]}"
        return f"{amount / 1000:g} {larger[unit]}" if unit in larger and amount >= 50 else found[0]

    return _AMOUNT.sub(converted, body)


def _move_side(body: str, chance: Random) -> str:
    forms = (r"\1\2-sided \3", r"\1\3 on the \2", r"\1\3 on the \2 side")
    return _SIDE.sub(chance.choice(forms), body, count=1)


def _front_last_phrase(body: str, chance: Random) -> str:
    found = _LAST_PHRASE.fullmatch(body)
    return f"{found[2].capitalize()}, {lowered(found[1])}" if found else body


def _swap_listed(body: str, chance: Random) -> str:
    return _LISTED.sub(r"\3 \2 \1", body, count=1)


def _drop_fillers(body: str, chance: Random) -> str:
    return _FILLER.sub(lambda found: found[0] if chance.random() < 0.5 else "", body)


def _name_the_patient(body: str, chance: Random) -> str:
    return re.sub(r"^(?:He|She) ", "The patient ", body)


def _add_opening(body: str, chance: Random) -> str:
    return chance.choice(_OPENINGS) + lowered(body) if chance.random() < 0.25 else body


def lowered(text: str) -> str:
    """For a sentence that becomes part of another. An abbreviation keeps its capitals."""
    return text if text[:2].isupper() and text[:2] != "A " else text[:1].lower() + text[1:]


_RULES = (_convert_unit, _move_side, _swap_listed, _name_the_patient, _front_last_phrase, _drop_fillers, _add_opening)
