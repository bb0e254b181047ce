"""The word lists compiled for look-up: what each word or phrase means to the rules."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from clinsim.clinical.expansion import Expander, Replacement, Spelled
from clinsim.clinical.word_lists import NAMED, Entry, built_in_lists, parse
from clinsim.clinical.words import stem

TERM = "term"
CLINICAL = frozenset({"drugs", "findings", "body", "measures", "procedures"})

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
            self._add_heads(entry)
        # A head of several words is read through the single ones, so those come first.
        for section, head, groups in sorted(named, key=lambda entry: " " in entry.head):
            if head:
                meanings = tuple(item[0] for item in self.items(self.expander.spell(head.replace("=", ""))))
                if section != "synonyms" and not any(one.category for one in meanings):
                    meanings = tuple(one._replace(category=section) if one.role == TERM else one for one in meanings)
                for phrase in groups[0]:
                    self._node(phrase)[""] = meanings

    def items(self, spelled: Spelled) -> list[Item]:
        """The meanings of the longest listed phrases, from left to right."""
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
                return (Meaning(TERM, word, "", "spine" if code[1] in "ctls" else f"code {code[1]}"),)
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

    def _spelled(self, phrase: str) -> Iterator[str]:
        _, tokens, _, replacements = self.expander.spell(phrase.replace("=", ""))
        if replacements:
            tokens = _spliced(tokens, replacements)[0]
        for token in tokens:
            word = token if token.isupper() and phrase.isupper() else token.lower()
            yield self._forms.get(word) or self._forms.setdefault(word, word if word.isupper() else stem(word))

    def _node(self, phrase: str) -> dict[str, Any]:
        node = self._phrases
        for form in self._spelled(phrase):
            node = node.setdefault(form, {})
        return node

    def _define(self, phrase: str, meaning: Meaning) -> None:
        """A phrase may be several cues at once, but only one term."""
        node = self._node(phrase)
        others = [one for one in node.get("", ()) if one.role != meaning.role]
        node[""] = (*others, meaning)

    def _add_meanings(self, entry: Entry) -> None:
        section, head, groups = entry
        if section == "endings":
            for ending in groups[0]:
                self._endings.setdefault(ending[-3:], []).append((ending, head))
        elif section == "drugs":
            for name in [head] if head else groups[0]:
                if " and " not in name:  # a combination is read as its parts
                    self._define(name, Meaning(TERM, " ".join(self._spelled(name)), "drugs", "drug"))
        elif section in ("opposites", "contrasts"):
            axis = head or "~" * (section == "opposites") + groups[0][0].lstrip("=")
            category = {"relative": "people", "class": "drugs"}.get(head, "")
            for group in groups:
                for phrase in group:
                    self._define(phrase, Meaning(TERM, f"{axis}: {group[0].lstrip('=')}", category, axis))
        elif section in ("cues", "numbers", "units", "frequencies"):
            meaning = _grammar(section, head)
            for phrase in groups[0]:
                self._define(phrase, meaning)

    def _add_heads(self, entry: Entry) -> None:
        section, head, groups = entry
        category = "" if section == "synonyms" else section
        for name in [head] if head else groups[0]:
            forms = list(self._spelled(name))
            if len(forms) == 1 or not head:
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


def _grammar(section: str, head: str) -> Meaning:
    first, _, rest = head.partition(" ")
    if section == "cues":
        return Meaning(first, size=float(rest)) if first == "repeat" else Meaning(first, rest)
    if section == "units":  # "mass 0.001", or "mass 453.6 rough" where a conversion is usually rounded
        size, _, rough = rest.partition(" ")
        return Meaning("unit", first, rough, size=float(size))
    return Meaning("number" if section == "numbers" else "frequency", rest, size=float(first))


def _spliced(tokens: list[str], replacements: list[Replacement]) -> tuple[list[str], list[tuple[int, int]]]:
    """The tokens once expanded, and the original tokens that each came from."""
    spliced: list[str] = []
    places: list[tuple[int, int]] = []
    done = 0
    for start, stop, _, words in (*replacements, Replacement(len(tokens), len(tokens), "", [])):
        spliced += tokens[done:start] + words
        places += zip(range(done, start), range(done + 1, start + 1), strict=True)
        places += [(start, stop)] * len(words)
        done = stop
    return spliced, places
