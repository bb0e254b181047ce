"""The one step that spells out abbreviations and brand names, for training, for scoring and for the rules.

The rules get the likeliest meaning of every listed name, in any letter case. A model's text is changed only where the
meaning is sure, since a name that is left alone costs little, and a wrong one makes two texts differ or agree falsely.
"""

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from clinsim.clinical.word_lists import AMBIGUOUS, EXPANDED, PRODUCTS, Entry
from clinsim.clinical.words import TOKEN

# Cues that a word list may give besides words
UNIT = "<unit>"  # 24 hr, mg/hr, ng/mL
_RATIO = "<ratio>"  # HR 0.75
_VALUE = "<value>"  # HR 75
_DOSE = "<dose>"  # HCT 25 mg
_DRUG = "<drug>"  # metformin ER
_LABEL = "<label>"  # the name's own number counts nothing: Tylenol 3 for pain
_HASH = "<hash>"  # Tylenol #3
_POSTCODE = "<postcode>"  # MI 48201

_VOWELS = frozenset("AEIOUY")
_NEAR = 4  # tokens
_FILLERS = frozenset({":", "(", "<", ">", "of", "is", "was"})
_BEFORE_A_UNIT = frozenset({"/", "per", "every", "q", "one", "two"})
_TITLES = frozenset({"dr", "mr", "mrs", "ms", "miss"})
_NUMBER = re.compile(r"[0-9]*\.?[0-9]")
_SMALL_DECIMAL = re.compile(r"1?[0-9]?\.[0-9]+")
_COUNTED = re.compile(
    r"mg|mcg|gm?|grams?|ml|x|times|to|or|-|–|(?:tab|tablet|cap|capsule|caplet|pill|dose|min|minute|h|hr|hour|day|week|"
    r"month|year|night)s?|[ap]\.?m\.?|[0-9].*"
)
# Makers sell other ingredients under a known brand by adding one of these.
_BRAND_EXTENSION = re.compile(
    r"[ds]|pm|dm|pe|hct|ac|af|co|plus|mix|duo|dual|max|ultra|multi|complete|severe|advanced|cold|flu|cough|sinus|"
    r"congestion|allergy|headache|night|nighttime|daytime|liquid|soft|stool|less|non|all|fast|saline|om"
)
_JOINED_BEFORE = re.compile(r"\w[-‐‑–.@]?$")
_JOINED_AFTER = re.compile(r"[-‐‑–.@]?\w")

_IMPLIED = re.compile(r"\s*\{.*?\}")  # words of a meaning that only the rules read
_MAY_BE_A_WORD = re.compile(r"[A-Z]{1,2}|(?=.*[AEIOUY])[A-Z]+")  # or a unit


class Surroundings:
    """What the text around a listed name tells of its meaning. Names are given as ranges of tokens."""

    def __init__(self, text: str, tokens: list[str], lowered: list[str]) -> None:
        self.text, self.tokens, self.lowered = text, tokens, lowered

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        return [token.span() for token in TOKEN.finditer(self.text)]

    @cached_property
    def defined(self) -> set[str]:
        """Words that stand alone in brackets, as in "computer-aided detection (CAD)": the text gives their meaning."""
        words = self.lowered
        return {words[at + 1] for at in range(len(words) - 2) if words[at] == "(" and words[at + 2] in (")", ";")}

    @cached_property
    def _all_capitals(self) -> bool:
        return self.text.isupper()

    def is_whole_word(self, start: int, stop: int) -> bool:
        """Not the end of "G-CSF", nor a part of an address."""
        begins, ends = self.spans[start][0], self.spans[stop - 1][1]
        if _JOINED_BEFORE.search(self.text, max(0, begins - 2), begins):
            return False
        return self.tokens[stop - 1].endswith("/") or not _JOINED_AFTER.match(self.text, ends)

    def in_capitals(self, start: int, stop: int) -> bool:
        return "".join(self.tokens[start:stop]).isupper()

    def stands_out(self, start: int, stop: int, named: set[int]) -> bool:
        """Whether it is in capitals while the words near it are not. The tokens in `named` are abbreviations too."""
        if self._all_capitals or not self.in_capitals(start, stop):
            return False
        near = (*range(max(0, start - 2), start), *range(stop, min(stop + 2, len(self.tokens))))
        words = [self.tokens[at] for at in near if at not in named]
        return not any(len(word) > 2 and word.isupper() and not _VOWELS.isdisjoint(word) for word in words)

    def is_a_person(self, at: int) -> bool:
        title = self.word(at - 2) if self.word(at - 1) == "." else self.word(at - 1)
        return title in _TITLES and self.tokens[at].istitle()

    def cues(self, start: int, stop: int, drug_words: set[str]) -> set[str]:
        """The words near a name, and the marks of what it stands between. Letter case and spacing change none."""
        found = {*self.lowered[max(0, start - _NEAR) : start], *self.lowered[stop : stop + _NEAR]}
        before, after, at = self.word(start - 1), self.word(stop), stop
        while at < stop + 2 and self.word(at) in _FILLERS:
            at += 1
        number, counted = _NUMBER.match(self.word(at)), _COUNTED.fullmatch(self.word(at + 1))
        value = bool(number) and not (counted and counted[0].isalpha() and counted[0] not in ("to", "or"))
        marks = {
            _VALUE: value,
            _RATIO: value and _SMALL_DECIMAL.fullmatch(self.word(at)),
            _DOSE: number and self.word(at + 1) == "mg",
            _DRUG: before in drug_words or before == "mg",
            UNIT: before in _BEFORE_A_UNIT or (_NUMBER.match(before) and not value),
            _LABEL: not (_COUNTED.fullmatch(after) or after in ("a", "per", "/")),
            _HASH: stop - start > 1 and "#" in self.text[self.spans[stop - 2][1] : self.spans[stop - 1][0]],
            _POSTCODE: len(after) == 5 and after.isdigit(),
        }
        return found | {mark for mark, holds in marks.items() if holds}

    def word(self, at: int) -> str:
        return self.lowered[at] if 0 <= at < len(self.lowered) else ""


class Rewrite(Enum):
    """Where a model reads a name's meaning in its place. It is always as a whole word."""

    ALWAYS = auto()
    BRAND = auto()  # unless the next word may make it another product
    CAPITALS = auto()  # only where its capitals stand out, since it is also an ordinary word
    NEVER = auto()


class Sense(NamedTuple):
    """One meaning of a name."""

    text: str  # for a model
    tokens: list[str]  # for the rules
    rewrite: Rewrite
    cues: frozenset[str]  # one of these must be near it, if there are any
    any_case: bool


class Replacement(NamedTuple):
    start: int  # tokens
    stop: int
    sense: Sense


class Spelled(NamedTuple):
    """A text's tokens, and those of them that the rules read spelled out."""

    text: str
    tokens: list[str]
    lowered: list[str]
    replacements: list[Replacement]

    @property
    def expanded(self) -> str:
        """The text as a model reads it."""
        if not self.replacements:
            return self.text
        around = Surroundings(self.text, self.tokens, self.lowered)
        named = {place for one in self.replacements for place in range(one.start, one.stop)}
        pieces, done = [], 0
        for one in self.replacements:
            if _is_sure(one, around, named):
                begins, ends = around.spans[one.start][0], around.spans[one.stop - 1][1]
                pieces += [self.text[done:begins], one.sense.text]
                if self.text[ends : ends + 1].isalnum():  # "w/food"
                    pieces.append(" ")
                done = ends
        return "".join(pieces) + self.text[done:]


def _is_sure(one: Replacement, around: Surroundings, named: set[int]) -> bool:
    rewrite = one.sense.rewrite
    if rewrite is Rewrite.NEVER or not around.is_whole_word(one.start, one.stop) or around.is_a_person(one.start):
        return False
    if rewrite is Rewrite.BRAND:
        return not _BRAND_EXTENSION.fullmatch(around.word(one.stop))
    if around.lowered[one.start] in around.defined:
        return False
    return rewrite is Rewrite.ALWAYS or around.stands_out(one.start, one.stop, named)


class Expander:
    def __init__(self, entries: Iterable[Entry]) -> None:
        """A later entry wins. One in capitals counts only in capitals, but for the rules in [ambiguous]."""
        self._senses: dict[tuple[str, ...], list[Sense]] = {}  # by the name in lower case, in the order to try
        self._lengths: dict[str, list[int]] = {}  # of the names that start with a word, longest first
        self._rarest: set[str] = set()  # each name's longest word, which spares most texts the search
        self._drug_words: set[str] = set()
        for section, headword, groups in entries:
            if section in ("drugs", PRODUCTS):
                words = TOKEN.findall(" ".join([_IMPLIED.sub("", headword), *groups[0]]).lower())
                self._drug_words.update(word for word in words if len(word) > 4)
            if section in EXPANDED and headword:
                cues = frozenset(groups[1] if len(groups) > 1 else ())
                for name in groups[0]:
                    self._add(section, name, headword, cues)

    def _add(self, section: str, name: str, meaning: str, cues: frozenset[str]) -> None:
        key = tuple(TOKEN.findall(name.lower()))
        earlier = self._senses.get(key, [])
        if name.isupper() and (section == AMBIGUOUS or _MAY_BE_A_WORD.fullmatch(name)):
            rewrite = Rewrite.CAPITALS
        else:
            rewrite = {AMBIGUOUS: Rewrite.NEVER, "abbreviations": Rewrite.ALWAYS}.get(section, Rewrite.BRAND)
        # A name that had a meaning in any case is no ordinary word, whatever it is now said to mean.
        any_case = section == AMBIGUOUS or not name.isupper() or any(not one.cues and one.any_case for one in earlier)
        sense = Sense(_IMPLIED.sub("", meaning), TOKEN.findall(meaning), rewrite, cues, any_case)
        if cues:
            self._senses[key] = sorted([*earlier, sense], key=lambda one: not one.cues)
        else:  # it replaces the other meanings, but a unit stays one
            self._senses[key] = [*(one for one in earlier if UNIT in one.cues), sense]
        self._rarest.add(max(key, key=lambda token: len(token) + (not token.isalpha()) / 2))
        self._lengths[key[0]] = sorted({*self._lengths.get(key[0], ()), len(key)}, reverse=True)

    def spell(self, text: str) -> Spelled:
        tokens = TOKEN.findall(text)
        lowered = list(map(str.lower, tokens))
        seen = not self._rarest.isdisjoint(lowered)
        return Spelled(text, tokens, lowered, self._find(Surroundings(text, tokens, lowered)) if seen else [])

    def _find(self, around: Surroundings) -> list[Replacement]:
        found: list[Replacement] = []
        lowered, free = around.lowered, 0
        for start, lengths in enumerate(map(self._lengths.get, lowered)):
            if lengths and start >= free:
                for length in lengths:
                    stop = min(start + length, len(lowered))
                    name = lowered[start:stop]
                    if (senses := self._senses.get(tuple(name))) and (one := self._choose(senses, around, start, stop)):
                        if one.tokens != name:  # a name that is listed as itself only shields the shorter ones in it
                            found.append(Replacement(start, stop, one))
                        free = stop
                        break
        return found

    def _choose(self, senses: list[Sense], around: Surroundings, start: int, stop: int) -> Sense | None:
        near = around.cues(start, stop, self._drug_words) if senses[0].cues else set()
        for sense in senses:
            if sense.cues and sense.cues.isdisjoint(near):
                continue
            if sense.any_case or (
                around.stands_out(start, stop, named=set())
                if sense.rewrite is Rewrite.CAPITALS
                else around.in_capitals(start, stop)
            ):
                return sense
        return None
