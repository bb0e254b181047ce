"""Text in a script that a vocabulary lacks. Every such text is the same row of unknown tokens to the model."""

import string
from collections.abc import Sequence

import numpy as np

from clinsim.data.pairs import Pair
from clinsim.runtime.featurizer import Featurizer
from clinsim.runtime.pipeline import Reached

_MOST_UNKNOWN = 1 / 3  # of a text's letters. An English vocabulary holds a few common characters of many scripts.
_SAMPLED_PIECES, _PIECE = 8, 250  # characters
_LETTERS = string.ascii_letters.encode()


def is_unreadable(text: str, featurizer: Featurizer) -> bool:
    if text.isascii():
        return False
    if len(text) > _SAMPLED_PIECES * _PIECE:
        starts = np.linspace(0, len(text) - _PIECE, _SAMPLED_PIECES, dtype=int)
        text = " ".join(text[start : start + _PIECE] for start in starts)
    plain = text.encode("ascii", errors="ignore")
    if len(text) - len(plain) <= _MOST_UNKNOWN * (len(plain) - len(plain.translate(None, _LETTERS))):
        return False  # such as an English paragraph with a few Greek letters, which is not worth a look at each
    # Figures and punctuation are read in any script, so they count only where there is nothing else.
    counts = str.isalpha if any(map(str.isalpha, text)) else lambda character: not character.isspace()
    foreign = [counts(character) and not character.isascii() for character in text]
    most = _MOST_UNKNOWN * sum(map(counts, text))
    if sum(foreign) <= most:
        return False
    return sum(sum(foreign[start:stop]) for start, stop, known in featurizer.tokens(text) if not known) > most


def without_guesses(reached: Reached, pairs: Sequence[Pair], featurizer: Featurizer, lowest: float) -> Reached:
    """A pair with an unreadable text counts as cut, and gets the lowest score unless its texts are equal."""
    query, unreadable_query = "", False
    for place, (first, second) in enumerate(pairs):
        if first.isascii() and second.isascii():
            continue
        if first is not query:
            query, unreadable_query = first, is_unreadable(first, featurizer)
        if unreadable_query or is_unreadable(second, featurizer):
            reached.cut[place] = True
            if first.split() != second.split():
                reached.scores[place] = lowest
    return reached
