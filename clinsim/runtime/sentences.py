"""Splits a text into the pieces among which passage selection chooses: sentences, or else runs of words."""

import re
from collections.abc import Iterator

Span = tuple[int, int]  # characters, from the first to just past the last

_LONGEST = 320  # characters; a longer sentence is split at a clause
_SHORTEST = 12  # a shorter piece, such as "1." or "Methods.", belongs with what follows
_END = re.compile(r"""[.!?।؟]["'”’)\]]*(?=\s|[A-Z][a-z])|[。！？]|\n""")
_ABBREVIATION = re.compile(
    r"""(?:^|[\s(\["'/-])(?:[a-z]|(?:[a-z]{1,2}\.){1,4}[a-z]|al|approx|ca|cf|dr|drs|eq|figs?|hx|inc|jr|mr|mrs|ms|mt"""
    r"|prof|pt|ref|resp|sp|spp|sr|st|var|viz|vol|vs)\Z",
    re.IGNORECASE,
)
_VISIBLE = re.compile(r"\S")
_BREAKS = (("; ", ": ", "；"), (", ", "，", "、"), (" ", "\n", "\t"))  # the best first


def sentence_spans(text: str) -> list[Span]:
    """In order. Only white space lies between them."""
    spans: list[Span] = []
    start = 0
    for mark in _END.finditer(text):
        if mark.end() - start >= _SHORTEST and _ends_sentence(text, mark):
            spans += _pieces(text, start, mark.end())
            start = mark.end()
    return [*spans, *_pieces(text, start, len(text))]


def _ends_sentence(text: str, mark: re.Match[str]) -> bool:
    at = mark.start()
    if text[at] == "\n":  # a line that goes on in small letters was only wrapped
        return not text[at + 1 : at + 2].islower()
    return text[at] != "." or not _ABBREVIATION.search(text, max(0, at - 12), at)


def _pieces(text: str, start: int, stop: int) -> Iterator[Span]:
    while first := _VISIBLE.search(text, start, stop):
        start, end = first.start(), stop
        if stop - start > _LONGEST:
            end = _clause_end(text, start + _LONGEST // 4, start + 2 * _LONGEST // 3)
        yield start, start + len(text[start:end].rstrip())
        start = end


def _clause_end(text: str, low: int, high: int) -> int:
    for marks in _BREAKS:
        if (found := max(text.rfind(mark, low, high) for mark in marks)) >= 0:
            return found + 1
    return high
