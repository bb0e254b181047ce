"""Reading the shorthand of notes, whose meaning depends on where it stands.

Answers on forms: "Nausea: no", "Wheeze? N", "HIV-", and lists that run over several lines.
Sides of the body, apart from the other senses of "left", "right", "both", "L" and "OD".
Units: "38 C" is a temperature, "2 MG/HR" a rate, and 2 mEq of calcium is 1 mmol.
"""

from collections.abc import Iterable
from functools import cache

from clinsim.clinical.lexicon import TERM, Item, Meaning
from clinsim.clinical.word_lists import built_in_lists, parse
from clinsim.clinical.words import stem

DENIED_BY_ANSWER, DENIED_BY_SIGN = Meaning("answer", "no"), Meaning("deny", "sign")
_AFFIRMED = Meaning("answer", "yes")
_COMMA, _BUT, _STOP = (Meaning("break", joiner) for joiner in ("comma", "but", "stop"))
_ANSWERS = {
    **dict.fromkeys(("no", "n", "nope", "none", "nil", "never", "false", "denies", "denied"), DENIED_BY_ANSWER),
    **dict.fromkeys(("negative", "neg", "absent", "-"), DENIED_BY_ANSWER),
    **dict.fromkeys(("yes", "y", "yeah", "yep", "true", "positive", "pos", "present"), _AFFIRMED),
}
_DASHES = frozenset("-−–—")
_SEPARATORS = _DASHES | {":", "?"}
_SIGNS = frozenset({"+", "-", "−", "–", "(+)", "(-)"})
_MARKS = _SEPARATORS | {"\n", "(", "(-)", "(+)"}
# These name a test and never a problem, so no plan follows their dash as it may in "HIV - on treatment".
_MARKERS = frozenset({"her2", "rh", "rhd", "hbsag", "hbeag", "ana", "anca", "ppd", "brca", "brca1", "brca2", "alk"})
_LONGEST_LABEL = 5  # items
_PADDING: list[Item] = [(_STOP, -1, -1)] * (_LONGEST_LABEL + 4)

LEFT, RIGHT, BOTH = (Meaning(TERM, f"side: {side}", axis="side") for side in ("leftward", "rightward", "bilateral"))

_NO_SIDE = Meaning("skip")
_ONCE_DAILY = Meaning("frequency", size=24.0)
_NEAR = 8  # items
_OF_EYES = frozenset(map(stem, ("eye", "vision", "cornea", "retina", "cataract", "glaucoma", "pupil", "lens", "drop")))
_OF_EARS = frozenset(map(stem, ("ear", "hearing", "cerumen", "wax", "tinnitus", "otitis", "eardrum", "snhl", "canal")))

_BODY_TEMPERATURES = {"c": (25, 45), "f": (93, 112)}
_TEMPERATURE_WORDS = frozenset(
    {"t", "temp", "temperature", "tmax", "fever", "fevers", "febrile", "afebrile", "pyrexia"}
)
_CHARGES = {
    **dict.fromkeys(("calcium", "ca", "ical", "cacl2", "magnesium", "mag", "mgso4", "mgcl2", "zinc"), 2),
    **dict.fromkeys(("sodium", "na", "nacl", "potassium", "k", "kcl", "lithium", "li", "bicarbonate", "hco3"), 1),
}
_ION_REACH = 10  # tokens


def with_answers(items: list[Item], tokens: list[str], lowered: list[str]) -> list[Item]:
    """The items, with each answer or sign as one cue for the label before it."""
    if _MARKS.isdisjoint(tokens):
        return items
    count, items = len(items), items + _PADDING
    words = [lowered[start] if stop == start + 1 else "" for _, start, stop in items]
    read: list[Item] = []
    at, leading = 0, False  # signs come before their findings, as in "(+) cough (-) fever"
    while at < count:
        item, word = items[at], words[at]
        at += 1
        if word in ("(+)", "(-)") and (leading or not read or read[-1][0].role != TERM):
            leading = True
            read += [(_BUT, *item[1:]), item]
            continue
        leading = leading and item[0] != _STOP
        if word not in _MARKS or word == "(+)" or not read:
            read.append(item)
            continue
        last = read[-1][0]
        if word == "\n":
            if not _runs_on(last, items[at][0]):
                read.append(item)
        elif word != "(-)" and last.role != "break" and (answer := _answer(items, words, tokens, at, last)):
            _, start, stop = items[answer]
            read.append((_ANSWERS[words[answer]], start, stop))
            at = answer + 1
            while items[at][1] == start:  # the word's other meanings
                at += 1
        elif word == ":" and any(one[0][:2] == ("deny", "list") and one[2] == item[1] for one in read[-3:]):
            at = _read_bullets(items, words, at, count, read)  # "Denies: fever, chills"
        elif word == ":" and last.category in ("body", "measures") and read[-2:][0][0].category == "findings":
            read[-1:] = [(_BUT, *item[1:]), read[-1], item]  # "no wheeze Heart: regular"
        elif word in _SIGNS and last.role in (TERM, "article") and _is_sign(items, words, tokens, at):
            read += [(DENIED_BY_SIGN, *item[1:]), (_COMMA, *item[1:])]
        else:
            read.append(item)
    return read


def _runs_on(last: Meaning, following: Meaning) -> bool:
    """Whether a line break is only where the text was wrapped."""
    if last.role == "break":
        return last.key in ("comma", "and", "or")
    if following.role == "break":
        return following.key in ("and", "or")
    return last.role == "preposition" or (last.role == "digits" and following.role == "unit")


def _answer(items: list[Item], words: list[str], tokens: list[str], at: int, label: Meaning) -> int | None:
    """The place of the yes or no that follows a separator."""
    separator = words[at - 1]
    if separator == "(":  # "Fever (no)"
        return at if words[at] in _ANSWERS and ")" in words[at + 1 : at + 3] and len(words[at]) > 1 else None
    if words[at] == "-":  # "Fever: - Cough: +", but no bullet
        ends = items[at + 1][0].role == "break" or (words[at + 2] == ":" and words[at + 3] in _SIGNS)
        return at if separator == ":" and ends and words[at + 1] != "-" else None
    at += words[at] == "\n"
    if separator == "?" and items[at][0].category == "people" and words[at + 1] == ":":  # "Patient: No."
        at += 2
    word = words[at]
    normal = word == "n" and label.category in ("body", "measures")  # "Lungs: N"
    if word not in _ANSWERS or word == "-" or normal:
        return None
    after = at + 1
    while items[after][1] == items[at][1]:
        after += 1
    if items[after][0].role == "break" or (_ANSWERS[word] is _AFFIRMED and word[0] == "y" and len(word) > 1):
        return at
    # With no stop between fields, "Nausea: no Chest pain: yes" must be told from "Lungs: no wheeze Heart: regular".
    for end in range(after + 1, min(after + _LONGEST_LABEL + 1, len(items) - 1)):
        if words[end] in _SEPARATORS:
            alone = items[end - 1][1] == items[after][1] and words[end] not in _DASHES
            capital = tokens[items[after][1]].istitle() and words[end] not in _DASHES
            answered = words[end + 1] in _ANSWERS and (label.category not in ("body", "") or words[end + 1][0] == "y")
            return at if alone or capital or answered or len(word) == 1 else None
        if items[end][0].role == "break":
            break
    return None


def _read_bullets(items: list[Item], words: list[str], at: int, count: int, read: list[Item]) -> int:
    """Adds the lines that start with a dash as one list, and returns the place after them."""
    first = True
    while words[at] == "\n" and words[at + 1] in _DASHES:
        if not first:
            read.append((_COMMA, *items[at][1:]))
        first, at = False, at + 2
        while at < count and words[at] != "\n":
            read.append(items[at])
            at += 1
    return at


def _is_sign(items: list[Item], words: list[str], tokens: list[str], at: int) -> bool:
    """Whether the minus before this item is a result, and not the dash of "HTN - continue lisinopril"."""
    following, label = items[at][0], tokens[items[at - 1][1] - 1]
    signed = next((end for end in (at + 1, at + 2, at + 3) if words[end] in _SIGNS), None)
    if words[at - 1] == "(-)":  # but not that of "ROS (-) fever"
        return following.role != TERM or signed is not None or items[at - 2][0].category == "findings"
    if label.lower() in _MARKERS and words[at - 1] != "–" and not words[at][:1].isdigit():
        return True
    if words[at] == "\n":  # a heading may end in a dash
        return items[at - 2][0].category == "findings" or (label.isupper() and len(label) <= 5 and words[at + 1] != "-")
    if following.role in ("break", "per") or following.category == "people" or following.axis == "male":
        return words[at] not in _DASHES
    if signed is None:
        return words[at - 1] == "−"  # a true minus sign is never a dash
    # "ER- PR+": the next word has a sign of its own
    return all(item[0].role == TERM for item in items[at:signed]) and (
        words[signed] in ("+", "(+)") or items[signed + 1][0].role == "break" or words[signed + 2] in _SIGNS
    )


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


@cache
def _symbols() -> tuple[dict[str, Meaning], dict[str, Meaning]]:
    """As written, and in lower case. Only its capital tells mM from mm, or MIU from mIU."""
    exact: dict[str, Meaning] = {}
    for section, headword, groups in parse(built_in_lists()):
        if section == "symbols":
            dimension, size, *note = headword.split()
            exact |= dict.fromkeys(groups[0], Meaning("unit", dimension, "".join(note), size=float(size)))
    folded: dict[str, Meaning] = {}
    for symbol, meaning in exact.items():
        if symbol != "pM":
            folded.setdefault(symbol.lower(), meaning)
    return exact, folded


def with_symbols(items: list[Item], tokens: list[str], lowered: list[str]) -> list[Item]:
    """The items, with a symbol read as its unit where it follows a number, or a unit and a slash."""
    exact, folded = _symbols()
    if folded.keys().isdisjoint(lowered) and "pM" not in tokens:
        return items
    read: list[Item] = []
    done = 0
    for item in items:
        meaning, start, stop = item
        if start < done:
            continue
        unit = exact.get(tokens[start]) or folded.get(lowered[start])
        if unit and read and stop == start + 1 and meaning.role != "letter":
            last = read[-1][0].role
            if last == "per" and len(read) > 1 and read[-2][0].role in ("unit", "digits"):
                if stop < len(tokens) and (powered := folded.get(lowered[start] + lowered[stop])):  # m^2
                    unit, stop = powered, stop + 1
                item, done = (unit, start, stop), stop
            elif last in ("digits", "number") and _is_unit(meaning, lowered, start):
                if lowered[stop : stop + 1] == ["/"] and unit.key == "units":  # no blood test is in millions of units
                    unit = folded[lowered[start]]
                item, done = (unit, start, stop), stop
        read.append(item)
    return read


def _is_unit(otherwise: Meaning, lowered: list[str], at: int) -> bool:
    """For a symbol after a number."""
    word, following = lowered[at], "".join(lowered[at + 1 : at + 2])
    if otherwise.role != "unit" and word in ("hr", "c", "f") and (following[:1].isdigit() or following == ":"):
        return word != "hr" and _is_temperature(lowered, at)  # "BP 120/80 HR 72"
    if word in _BODY_TEMPERATURES:
        return _is_temperature(lowered, at)
    return word != "m" or (at > 1 and lowered[at - 2] not in ("a", "an", ".", ":", "\n"))  # "a 45 M" is a man


def _is_temperature(lowered: list[str], at: int) -> bool:
    """ "14 F" is a catheter, and "45 F" a woman."""
    if not _TEMPERATURE_WORDS.isdisjoint(lowered[max(0, at - 4) : at]):
        return True
    low, high = _BODY_TEMPERATURES[lowered[at]]
    whole = lowered[at - 1].replace(",", ".").partition(".")[0]
    return whole.isdecimal() and low <= int(whole) <= high


def charge(lowered: list[str], start: int, stop: int) -> int:
    """Of the ion that these tokens measure: the one named before them, or else after. Most have a charge of 1."""
    before = lowered[max(0, start - _ION_REACH) : start]
    if before[-1:] == ["mg"] and not "".join(before[-2:-1])[:1].isdigit():
        return 2
    after = lowered[stop : stop + _ION_REACH]
    if after[:1] == ["of"] and (named := _first_charge(after)):
        return named
    return _first_charge(reversed(before)) or _first_charge(after) or 1


def _first_charge(words: Iterable[str]) -> int:
    for word in words:
        if word in _CHARGES:
            return _CHARGES[word]
        if word in (".", ";", "\n", "meq", "mmol"):
            break
    return 0
