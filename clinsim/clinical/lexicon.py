"""The word lists compiled for look-up: what each word or phrase means to the rules."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

from clinsim.clinical.expansion import Expander, Replacement, Rewrite, Spelled
from clinsim.clinical.word_lists import NAMED, Entry, built_in_lists, parse
from clinsim.clinical.words import stem

TERM = "term"
CLINICAL = frozenset({"drugs", "findings", "body", "measures", "procedures"})
FORM = "form"  # the first word of the axis of a drug's salt, release or site of use

_OWNER_REACH = 6  # items between a drug and a form that follows it: "oxycodone 10 mg tablet, extended release"
# After a drug's name, these make it the name of a class or a target.
_OF_A_CLASS = re.compile(r"(?:(?:ant)?agonist|receptor|inhibitor|blocker|analog|analogue|antidote)s?|reuptake|like")
_CODE = re.compile(r"([a-z]{1,4})([0-9]{1,2}[a-d]?)")  # L4, T2, V1
_NEGATING_PREFIX = re.compile(r"non(?=[a-z]{4})|un(?!der|i[^dmn]|t[io]l?$|less|cle|cti)(?=[a-z]{4})")
_PAIRED_PREFIX = re.compile(r"(hyper|tachy|macro|intra|supra|over)|hypo|brady|micro|extra|infra|under")


class Meaning(NamedTuple):
    role: str  # TERM for a word with content, or else the kind of cue
    key: str = ""  # the same for synonyms
    category: str = ""  # the section that lists it
    axis: str = ""  # the same for words that exclude one another; it starts with "~" where denying one gives the other
    size: float = 0.0  # of a number, a unit or a frequency


Item = tuple[Meaning, int, int]  # with the tokens that it starts and stops at
_NON = Meaning("deny", "word")


class Lexicon:
    """Safe to share between threads: reading a text changes nothing."""

    def __init__(self, lists: str) -> None:
        self.lists = lists
        entries = parse(lists)
        self.expander = Expander(entries)
        self._forms: dict[str, str] = {}  # a listed word's stem, or the word itself where only that spelling counts
        self._endings: dict[str, list[tuple[str, str]]] = {}
        self._phrases: dict[str, Any] = {}  # a trie of forms; the key "" holds a phrase's meanings
        for word in re.findall(r"(?<!\S)=([^\s,|]+)", lists):
            self._forms[word] = word
        for entry in entries:
            self._add_meanings(entry)
        named = [entry for entry in entries if entry.section in NAMED]
        for entry in named:
            self._add_headwords(entry)
        # A headword of several words is read through the single ones, so those come first.
        for section, headword, groups in sorted(named, key=lambda entry: " " in entry.headword):
            if headword:
                meanings = tuple(item[0] for item in self._look_up(self.expander.spell(headword.replace("=", ""))))
                if section != "synonyms" and not any(one.category for one in meanings):
                    meanings = tuple(one._replace(category=section) if one.role == TERM else one for one in meanings)
                for phrase in groups[0]:
                    self._node(phrase)[""] = meanings

    def items(self, spelled: Spelled) -> list[Item]:
        """The meanings of the longest listed phrases, from left to right."""
        items = self._look_up(spelled)
        return _with_forms_tied(items) if FORM in [item[0].category for item in items] else items

    def _look_up(self, spelled: Spelled) -> list[Item]:
        _, tokens, lowered, replacements = spelled
        if replacements:
            tokens, places = _spliced(tokens, replacements)
            lowered = list(map(str.lower, tokens))
        known, phrases = self._forms.get, self._phrases
        forms = [known(token) or known(word) or stem(word) for token, word in zip(tokens, lowered, strict=True)]
        forms.append(" ")  # in no phrase, so that every search ends
        items: list[Item] = []
        stop = 0
        for start, word in enumerate(lowered):
            if start < stop:
                continue
            node, stop = phrases.get(forms[start]), start + 1
            meanings, reached = node and node.get(""), stop
            while node and (node := node.get(forms[reached])):
                reached += 1
                if "" in node:
                    meanings, stop = node[""], reached
            for meaning in meanings or self._guess(word, forms[start]):
                if meaning.axis == "drug" and stop < len(lowered) and _OF_A_CLASS.fullmatch(lowered[stop]):
                    meaning = Meaning(TERM, f"as {meaning.key}")
                items.append((meaning, start, stop))
        if replacements:
            items = [(meaning, places[start][0], places[stop - 1][1]) for meaning, start, stop in items]
        return items

    def _guess(self, word: str, form: str) -> tuple[Meaning, ...]:
        """What the shape of an unlisted word tells."""
        if not word.isalpha():
            if word[-1].isdigit() and word[0] in "-.0123456789":
                return (Meaning("digits", word),)
            if code := _CODE.fullmatch(word):
                return (Meaning(TERM, word, axis="spine" if code[1] in "ctls" else f"code {code[1]}"),)
        elif len(word) > 5:
            if word[0] in "nu" and (prefix := _NEGATING_PREFIX.match(word)):
                return (_NON, *self._word(word[prefix.end() :]))
            singular, category = word, ""
            if word[-1] == "s":
                if word.endswith("less"):
                    return (_NON, *self._word(word[:-4]))
                singular = word if word[-2] in "siu" else word[:-1]
            if endings := self._endings.get(singular[-3:]):
                category = next((name for ending, name in endings if singular.endswith(ending)), "")
            if category == "drugs":
                return (Meaning(TERM, form, category, "drug"),)
            prefix = _PAIRED_PREFIX.match(form)
            return (Meaning(TERM, form, category, f"prefixed {form[prefix.end() :]}" if prefix else ""),)
        return (Meaning(TERM, form),)

    def _word(self, word: str) -> tuple[Meaning, ...]:
        form = self._forms.get(word) or stem(word)
        return self._phrases.get(form, {}).get("") or (Meaning(TERM, form),)

    def _spelled(self, phrase: str, term: bool = True) -> Iterator[str]:
        _, tokens, _, replacements = self.expander.spell(phrase.replace("=", ""))
        if not term:  # the unit "hr" is not a heart rate
            replacements = [one for one in replacements if one.sense.rewrite is Rewrite.ALWAYS]
        if replacements:
            tokens = _spliced(tokens, replacements)[0]
        for token in tokens:
            word = token if token.isupper() and phrase.isupper() else token.lower()
            yield self._forms.get(word) or self._forms.setdefault(word, word if word.isupper() else stem(word))

    def _node(self, phrase: str, term: bool = True) -> dict[str, Any]:
        node = self._phrases
        for form in self._spelled(phrase, term):
            node = node.setdefault(form, {})
        return node

    def _define(self, phrase: str, meaning: Meaning) -> None:
        """A phrase may be several cues at once, but only one term."""
        node = self._node(phrase, term=meaning.role == TERM)
        others = [one for one in node.get("", ()) if one.role != meaning.role]
        node[""] = (*others, meaning)

    def _add_meanings(self, entry: Entry) -> None:
        section, headword, groups = entry
        if section == "endings":
            for ending in groups[0]:
                self._endings.setdefault(ending[-3:], []).append((ending, headword))
        elif section == "drugs":
            for name in [headword] if headword else groups[0]:
                if " and " not in name:  # a combination is read as its parts
                    self._define(name, Meaning(TERM, " ".join(self._spelled(name)), "drugs", "drug"))
        elif section in ("opposites", "contrasts"):
            axis = headword or ("~" if section == "opposites" else "") + groups[0][0].lstrip("=")
            category = {"relative": "people", "class": "drugs", FORM: FORM}.get(headword.partition(" ")[0], "")
            for group in groups:
                for phrase in group:
                    self._define(phrase, Meaning(TERM, f"{axis}: {group[0].lstrip('=')}", category, axis))
        elif section in ("cues", "numbers", "units", "frequencies"):
            meaning = _grammar(section, headword)
            for phrase in groups[0]:
                self._define(phrase, meaning)

    def _add_headwords(self, entry: Entry) -> None:
        section, headword, groups = entry
        category = "" if section == "synonyms" else section
        for name in [headword] if headword else groups[0]:
            forms = list(self._spelled(name))
            if len(forms) == 1 or not headword:
                node = self._node(name)
                meanings = node.get("") or (Meaning(TERM, " ".join(forms)),)
                node[""] = tuple(
                    one._replace(category=one.category or category) if one.role == TERM else one for one in meanings
                )


@lru_cache(maxsize=4)
def compiled(lists: str) -> Lexicon:
    """Bundles with the same lists share one lexicon."""
    return Lexicon(lists)


def built_in_lexicon() -> Lexicon:
    return compiled(built_in_lists())


def _grammar(section: str, headword: str) -> Meaning:
    first, _, rest = headword.partition(" ")
    if section == "cues":
        return Meaning(first, size=float(rest)) if first == "repeat" else Meaning(first, rest)
    if section == "units":  # "mass 0.001", or "mass 453.6 rough" where a conversion is usually rounded
        size, _, rough = rest.partition(" ")
        return Meaning("unit", first, rough, size=float(size))
    return Meaning("number" if section == "numbers" else "frequency", rest, size=float(first))


def _with_forms_tied(items: list[Item]) -> list[Item]:
    """Gives each form an axis that names its drug, so that only two forms of one drug conflict."""
    owners = {at: _owner(items, at) for at, item in enumerate(items) if item[0].category == FORM}
    written = {
        (owner, items[at][0].axis)
        for at, owner in owners.items()
        if owner is not None and items[at][1] != items[owner][1]
    }
    tied = []
    for at, (meaning, start, stop) in enumerate(items):
        if at in owners:
            if (owner := owners[at]) is None:
                meaning = meaning._replace(category="", axis=meaning.axis.removeprefix(f"{FORM} "))
            elif start == items[owner][1] and (owner, meaning.axis) in written:
                continue  # the "XR" of "Glucophage XR" overrules what the brand implies
            else:
                drug = items[owner][0].key
                meaning = Meaning(TERM, f"{meaning.key} {drug}", axis=f"{meaning.axis} {drug}")
        tied.append((meaning, start, stop))
    return tied


def _owner(items: list[Item], form: int) -> int | None:
    """The place of the drug next to a form, or else of the last one before it in its sentence."""
    before, after = (
        [at for at in places if 0 <= at < len(items) and items[at][0].category != FORM]
        for places in (range(form - 1, form - _OWNER_REACH - 1, -1), range(form + 1, form + _OWNER_REACH))
    )
    before = list(takewhile(lambda at: items[at][0].key != "stop", before))
    return next((at for at in (*before[:1], *after[:1], *before[1:]) if items[at][0].axis == "drug"), None)


def _spliced(tokens: list[str], replacements: list[Replacement]) -> tuple[list[str], list[tuple[int, int]]]:
    """The tokens once expanded, and the original tokens that each came from."""
    spliced, places = list(tokens), list(pairwise(range(len(tokens) + 1)))
    for start, stop, sense in reversed(replacements):
        spliced[start:stop], places[start:stop] = sense.tokens, [(start, stop)] * len(sense.tokens)
    return spliced, places
