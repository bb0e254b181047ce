"""Edits made by rule, which teach what no teacher here knows: that a small change can reverse a sentence's meaning."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from distill.transfer.contrasts.changes import Changer
from distill.transfer.contrasts.rewording import reword

_LONGEST = 160  # characters: in a long sentence one edit matters less, and costs more to learn from
_TRIES = 4
_REWORDED_CHANGE = 0.4  # or any rewording would give away which edit keeps the meaning
_REWORDED_START = 0.3


class Contrast(NamedTuple):
    sentence: str
    kept: str  # means the same
    changed: str


def make_contrasts(sentences: Sequence[str], count: int, changer: type[Changer] = Changer) -> list[Contrast]:
    """Up to `count`, in equal shares of each kind of change that the text has room for."""
    chance = random.Random(0)
    short = [sentence for sentence in sentences if len(sentence) <= _LONGEST]
    kinds = changer(short, chance).kinds() if count else []
    made: dict[Contrast, None] = {}
    for _ in range(_TRIES * count if kinds else 0):
        pool, change = chance.choice(kinds)
        edited = change(chance.choice(pool))
        if edited is None:
            continue
        sentence, kept, changed = edited
        if kept == sentence and chance.random() < 0.5:  # so that no word is a sign of change by itself
            sentence, kept, changed = changed, changed, sentence
        kept = reword(kept, chance)
        changed = reword(changed, chance) if chance.random() < _REWORDED_CHANGE else changed
        sentence = reword(sentence, chance) if chance.random() < _REWORDED_START else sentence
        if len({sentence.lower(), kept.lower(), changed.lower()}) == 3:
            made[Contrast(sentence, kept, changed)] = None
        if len(made) == count:
            break
    return list(made)
