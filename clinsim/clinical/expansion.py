"""The one step that spells out abbreviations and brand names, for training, for scoring and for the rules."""

from collections.abc import Iterable
from typing import NamedTuple

from clinsim.clinical.word_lists import EXPANDED, Entry
from clinsim.clinical.words import TOKEN


class Replacement(NamedTuple):
    start: int  # tokens
    stop: int
    text: str
    tokens: list[str]


class Spelled(NamedTuple):
    """A text's tokens, and those of them that are to be spelled out."""

    text: str
    tokens: list[str]
    lowered: list[str]
    replacements: list[Replacement]

    @property
    def expanded(self) -> str:
        """The text as a model reads it."""
        return _replaced(self.text, self.replacements) if self.replacements else self.text


class Expander:
    def __init__(self, entries: Iterable[Entry]) -> None:
        """A name in capitals matches only in capitals, and any other in any case. A later entry wins."""
        self._names: dict[tuple[str, ...], tuple[str, list[str]]] = {}
        self._lengths: dict[str, list[int]] = {}  # of the names that start with a word, longest first
        self._rarest: set[str] = set()  # each name's longest word, which spares most texts the search
        for section, head, groups in entries:
            if section in EXPANDED and head:
                meaning = head, TOKEN.findall(head)
                for name in groups[0]:
                    self._add(name, meaning, plural=section == "abbreviations")

    def _add(self, name: str, meaning: tuple[str, list[str]], plural: bool) -> None:
        tokens = TOKEN.findall(name if name.isupper() else name.lower())
        self._names.pop(tuple(map(str.upper, tokens)), None)  # or an earlier entry in capitals would be found first
        spellings = {tuple(tokens): meaning}
        if plural and len(tokens) == 1 and len(name) > 1 and meaning[0][-1] not in "sy":
            spellings[(f"{tokens[0].upper()}s",)] = f"{meaning[0]}s", meaning[1]
        self._names.update(spellings)
        for spelling in spellings:
            self._rarest.add(max(spelling, key=lambda token: len(token) + (not token.isalpha()) / 2).lower())
            first = spelling[0].lower()
            self._lengths[first] = sorted({*self._lengths.get(first, ()), len(spelling)}, reverse=True)

    def spell(self, text: str) -> Spelled:
        tokens = TOKEN.findall(text)
        lowered = list(map(str.lower, tokens))
        seen = not self._rarest.isdisjoint(lowered)
        return Spelled(text, tokens, lowered, self._find(tokens, lowered) if seen else [])

    def _find(self, tokens: list[str], lowered: list[str]) -> list[Replacement]:
        found: list[Replacement] = []
        names, free = self._names, 0
        for start, lengths in enumerate(map(self._lengths.get, lowered)):
            if lengths and start >= free:
                for length in lengths:
                    stop = min(start + length, len(tokens))
                    if meaning := names.get(tuple(tokens[start:stop])) or names.get(tuple(lowered[start:stop])):
                        found.append(Replacement(start, stop, *meaning))
                        free = stop
                        break
        return found


def _replaced(text: str, replacements: list[Replacement]) -> str:
    matches = list(TOKEN.finditer(text))
    pieces, done = [], 0
    for start, stop, spelled, _ in replacements:
        begins, ends = matches[start].start(), matches[stop - 1].end()
        # "2tabs" and "w/food" need a space once they are words.
        before, after = " " * text[begins - 1 : begins].isalnum(), " " * text[ends : ends + 1].isalnum()
        pieces += [text[done:begins], before, spelled, after]
        done = ends
    return "".join(pieces) + text[done:]
