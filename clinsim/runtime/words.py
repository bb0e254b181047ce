"""Cutting text into words, for the models that read words and not subword tokens."""

import re

_WORD = re.compile(r"[^\W_]+(?:(?:-|(?<=\d)[,:](?=\d))[^\W_]+)*")
_NEGATED = re.compile(r"(?:\b(ca|wo)n|n)['’]t\b")
_CHARACTERS_PER_WORD = 20

NEGATIONS = frozenset({"no", "not", "nor", "never", "none", "neither", "without", "denies", "denied", "negative"})

_STOP_LIST = """
    a about after again all am an and any are as at be because been before being between both but by can could d did do
    does doing during each few for from further had has have having he her here hers herself him himself his how i if
    in into is it its itself just ll m me more most my myself now of on once only or other our ours own re s same she
    should so some such t than that the their theirs them themselves then there these they this those through to too
    until ve very was we were what when where which while who whom why will with would you your yours yourself
"""
STOP_WORDS = frozenset(_STOP_LIST.split())


def clipped(text: str, max_words: int) -> tuple[str, bool]:
    """Text that a tokenizer accepts and that costs no more than `max_words` long words, and whether any was cut."""
    limit = max_words * _CHARACTERS_PER_WORD
    if len(text) > limit:
        text = " ".join(text.split(maxsplit=limit))
    return text[:limit].encode(errors="replace").decode(), len(text) > limit


def split_words(text: str) -> list[str]:
    """As BioSentVec's tutorial cuts text: lower case, no punctuation, hyphens kept. "n't" becomes "not"."""
    return _WORD.findall(_NEGATED.sub(_spelt_out, text.lower()))


def content_words(words: list[str]) -> list[str]:
    """Negations are kept: "no pain" is not "pain"."""
    return [word for word in words if word not in STOP_WORDS]


def _spelt_out(contraction: re.Match[str]) -> str:
    return {"ca": "can not", "wo": "will not"}.get(contraction[1], " not")
