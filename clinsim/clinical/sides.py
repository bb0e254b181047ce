"""Telling a side of the body from the other senses of "left", "right", "both", "L" and "OD"."""

from clinsim.clinical.lexicon import TERM, Item, Meaning
from clinsim.clinical.words import stem

LEFT, RIGHT, BOTH = (Meaning(TERM, f"side: {side}", "", "side") for side in ("leftward", "rightward", "bilateral"))

_NO_SIDE = Meaning("skip")
_ONCE_DAILY = Meaning("frequency", size=24.0)
_NEAR = 8  # items
_OF_EYES = frozenset(map(stem, ("eye", "vision", "cornea", "retina", "cataract", "glaucoma", "pupil", "lens", "drop")))
_OF_EARS = frozenset(map(stem, ("ear", "hearing", "cerumen", "wax", "tinnitus", "otitis", "eardrum", "snhl", "canal")))


def side_meant(items: list[Item], at: int) -> Meaning:
    """The side that this item names, or what else it means here."""
    word, before, after = items[at][0].key, items[at - 1][0], items[at + 1][0]
    if word not in ("left", "right"):
        return _by_letter(items, at)
    side = LEFT if word == "left" else RIGHT
    if after.category in ("body", "findings", "procedures") or before.key in ("the", "owner"):
        return side
    if before.key == "subject" or after.key in ("the", "owner", "before", "after") or after.role == "article":
        return _NO_SIDE  # she left, left the ward, right after
    if side is LEFT and before.role not in ("preposition", "link") and after.role != TERM:
        verb = before.category == "people" or before.key == "count" or after.role == "preposition"
        return _NO_SIDE if verb else side  # two tablets left, left in place
    return _NO_SIDE if after.key == "query" and before.key == "comma" else side  # ", right?"


def _by_letter(items: list[Item], at: int) -> Meaning:
    letter, before, after = items[at][0].key, items[at - 1][0], items[at + 1][0]
    if letter == "both":
        near = [item[0] for item in items[at + 1 : at + 5]]
        if any(one.key == "and" for one in near[:3]) and near[0].category != "body":  # both fever and cough
            return _NO_SIDE
        return BOTH if any(one.category == "body" for one in near) or before.key == "in" else _NO_SIDE
    near_by = [item[0] for item in items[max(0, at - _NEAR) : at + _NEAR]]
    if letter in ("AD", "AS"):
        return (RIGHT if letter == "AD" else LEFT) if any(one.key in _OF_EARS for one in near_by) else _NO_SIDE
    if letter == "OD":
        if any(one.key in _OF_EYES or one.key == LEFT.key for one in near_by):
            return RIGHT
        return _ONCE_DAILY if before.role == "unit" or before.axis in ("drug", "route") else RIGHT
    if before.role == "per" and after.role != TERM:
        return _NO_SIDE
    return LEFT if letter == "L" else RIGHT
