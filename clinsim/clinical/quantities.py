"""Reading numbers with their units, and frequencies, into amounts that compare after conversion."""

import re
import unicodedata
from math import isclose

from clinsim.clinical.lexicon import Item, Meaning
from clinsim.clinical.terms import Amount

STARTS = frozenset({"digits", "number", "every", "frequency", "repeat", "article", "per"})
LOOKAHEAD = 8  # the items that must follow a text, so that no look ahead runs off its end

_FRACTIONS = {"1/2": 0.5, "1/4": 0.25, "3/4": 0.75, "1/3": 1 / 3, "2/3": 2 / 3, "1/8": 0.125}
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?![0-9])")
_OTHER_NOTATION = re.compile(r"[,·⁄][0-9]|[¼-¾⅐-⅞]")
_SCALES = ("mass", "area")  # a dose for each kilogram or square metre is never the dose itself
_DISSOLVED = ("mass", "units", "moles", "equivalents")
_LITRE = Meaning("unit", "volume", size=1000.0)
_STANDARD_AREA = 1.73  # m², which a filtration rate implies
_SHORTHAND_HOURS = {"7": 24.0, "52": 168.0, "12": 730.5, "24": 1.0}  # 3/7 is three days, and 2/52 two weeks
_LONGEST_NUMBER = 6  # words
_DAY = 24.0
_SINGLE_DOSE = 1e6  # hours, as in the list of frequencies
_MORNING = "time of day: morning"


def read_amounts(items: list[Item], at: int) -> tuple[list[Amount], int]:
    """The amounts that start at this item, which may be none, and the item after them."""
    meaning, following = items[at][0], items[at + 1][0]
    role = meaning.role
    if role == "frequency":
        return [_every(meaning.size)], at + 1
    if role == "every":
        return _read_interval(items, at + 1)
    if role in ("article", "per"):
        if role == "per" and _is_plain_number(following) and items[at + 2][0].key == "time":  # per 24 h
            return _read_interval(items, at + 1)
        if following.role != "unit":
            return [], at + 1
        lasting = items[at - 1][0].role in ("preposition", "link", "verb", "break") or items[at + 2][0].role == "mark"
        if following.key == "time" and (role == "per" or not (lasting or items[at + 2][0].role == "link")):
            return [_every(following.size)], at + 2
        return _with_unit([1.0], items, at + 1) if role == "article" else ([], at + 1)
    if role == "repeat":
        if following.key in ("to", "or") and (rates := _read_rates(meaning.size, items, at + 2)):
            return rates
        period, after = _read_period(items, at + 1)
        if period:
            return [_every(period / meaning.size)], after
        before = items[at - 1][0]
        if meaning.size == 1 and following.role == "break" and (before.role == "unit" or before.axis):
            return [_every(_SINGLE_DOSE)], at + 1
        return ([Amount(meaning.size)] if meaning.size > 1 or following.role == "break" else []), at + 1
    if role == "digits" and meaning.key not in _FRACTIONS and ("/" in meaning.key or ":" in meaning.key):
        return _read_compound(meaning.key, items, at + 1)
    number, after = _read_number(items, at)
    numbers = [-number if items[at - 1][0].role == "minus" else number]
    joined = after + (items[after][0].key in ("to", "or"))
    if number > 0 and (joined > after or number < 6) and (rates := _read_rates(number, items, joined, joined > after)):
        return rates
    if _is_plain_number(items[joined][0]) and items[at - 1][0].key != "from":
        upper, end = _read_number(items, joined)
        if number < upper <= 4 * number or joined > after:
            numbers, after = [number, upper], end
    if len(meaning.key) == 4 and meaning.key[0] == "0" and meaning.key.isdigit():
        return [Amount(number, "clock", number // 100 + number % 100 / 60)], after
    return _with_unit(numbers, items, after)


def same_amount(first: Amount, second: Amount) -> bool:
    if not (first.dimension and second.dimension):
        bare, other = (second, first) if first.dimension else (first, second)
        if other.dimension == "share" and isclose(100 * bare.number, other.number):
            return True
        if other.dimension == "temperature" and isclose(_celsius(bare.number), other.value, rel_tol=0.004):
            return True
        if other.dimension == "clock" and bare.number // 100 + bare.number % 100 / 60 == other.value:
            return True
        return bare.number == other.number and other.dimension != "interval"
    if first.dimension != second.dimension:
        return any(_is_shorthand(one, other) for one, other in ((first, second), (second, first)))
    if first.charge and second.charge and first.charge != second.charge:  # only one text names the ion
        first = first._replace(value=first.value * first.charge / second.charge)
    tolerance = 1e-6
    if first.rough != second.rough or (first.rough and first.value * second.number != second.value * first.number):
        tolerance = {"temperature": 0.004, "time": 0.09, "interval": 0.09}.get(first.dimension, 0.03)
    if first.per and second.per:
        ours, theirs = first.value / first.divisor, second.value / second.divisor
        return first.per == second.per and isclose(ours, theirs, rel_tol=tolerance)
    # "2 L" of oxygen is "2 L/min", but "5 mg" is not "5 mg/kg".
    scaled = any(dimension in first.per + second.per for dimension in _SCALES)
    return not scaled and isclose(first.value, second.value, rel_tol=tolerance)


def with_numerals(items: list[Item], tokens: list[str]) -> list[Item]:
    """The items, with numbers in one notation: "0,5", "0·5", "1,000" and "½" are 0.5, 0.5, 1000 and 1/2."""
    if not _OTHER_NOTATION.search(" ".join(tokens)):
        return items
    return [
        (Meaning("digits", _numeral(tokens[start])), start, stop)
        if stop == start + 1
        and _OTHER_NOTATION.search(tokens[start])
        and (meaning.role == "digits" or len(tokens[start]) == 1)
        else (meaning, start, stop)
        for meaning, start, stop in items
    ]


def _numeral(token: str) -> str:
    plain = unicodedata.normalize("NFKC", token).replace("⁄", "/").replace("·", ".")
    if len(token) == 1 and plain not in _FRACTIONS:
        return f"{unicodedata.numeric(token):g}"
    return plain.replace(",", "" if _THOUSANDS.match(plain) else ".")


def _celsius(degrees: float) -> float:
    """For a temperature with no scale."""
    return (degrees - 32) / 1.8 if degrees > 60 else degrees


def _read_rates(least: float, items: list[Item], at: int, joined: bool = True) -> tuple[list[Amount], int] | None:
    """Both ends of "once or twice a day", from the item after "or"."""
    meaning, start, stop = items[at]
    if meaning.role == "frequency" and meaning.size < _DAY and stop - start > 1 and (joined or stop - start > 2):
        return [_every(_DAY / least), _every(meaning.size)], at + 1  # "twice daily" is listed as one phrase
    if joined and (meaning.role == "repeat" or (_is_plain_number(meaning) and items[at + 1][0].role == "times")):
        most = meaning.size if meaning.role == "repeat" else _size(meaning)
        period, after = _read_period(items, at + 1 + (meaning.role != "repeat"))
        if period and most:
            return [_every(period / least), _every(period / most)], after
    return None


def _is_shorthand(ratio: Amount, span: Amount) -> bool:
    hours = _SHORTHAND_HOURS.get(f"{ratio.divisor:g}") if ratio.dimension == "ratio" else None
    return bool(hours and span.dimension == "time" and isclose(ratio.number * hours, span.value, rel_tol=0.09))


def _every(hours: float) -> Amount:
    return Amount(hours, "interval", hours, rough=hours > 700)


def _is_plain_number(meaning: Meaning) -> bool:
    if meaning.role == "digits":
        return meaning.key in _FRACTIONS or not ("/" in meaning.key or ":" in meaning.key)
    return meaning.role == "number"


def _size(meaning: Meaning) -> float:
    if meaning.role == "number":
        return meaning.size
    return _FRACTIONS.get(meaning.key) or float(meaning.key)


def _read_number(items: list[Item], at: int) -> tuple[float, int]:
    """Joins "two hundred and fifty", "1 1/2" and "one and a half"."""
    total, spelled = _size(items[at][0]), items[at][0].role == "number"
    at += 1
    for _ in range(_LONGEST_NUMBER):
        place = at + (items[at][0].key == "and")
        place += items[place][0].role == "article"
        meaning = items[place][0]
        if not _is_plain_number(meaning):
            break
        size, word = _size(meaning), meaning.role == "number"
        if place == at and len(meaning.key) == 3 and meaning.key.startswith("00") and not word:  # 50 000
            total = total * 1000 + size
        elif word and size >= 100 and place == at:
            total = total - total % size + (total % size or 1) * size if total > size else total * size
        elif size < 1 and (word or meaning.key in _FRACTIONS) and total >= 1:
            total = total * size if word and place == at else total + size
        elif spelled and word and total >= 20 and size < (100 if total % 100 == 0 else 10) and total % 10 == 0:
            total += size
        else:
            break
        at = place + 1
    return total, at


def _read_period(items: list[Item], at: int) -> tuple[float, int]:
    """The hours of "daily", "a week" or "per day", or 0."""
    meaning, following = items[at][0], items[at + 1][0]
    if meaning.role == "frequency":
        return meaning.size, at + 1
    if meaning.role in ("article", "per", "every") and following.role == "unit" and following.key == "time":
        return following.size, at + 2
    if meaning.role == "every":
        amounts, after = _read_interval(items, at + 1)
        return (amounts[0].value, after) if amounts else (0.0, at)
    return 0.0, at


def _read_interval(items: list[Item], at: int) -> tuple[list[Amount], int]:
    numbers, after = [], at
    for _ in range(2):
        if _is_plain_number(items[after][0]):
            number, after = _read_number(items, after)
            numbers.append(number)
            after += items[after][0].key in ("to", "or") and _is_plain_number(items[after + 1][0])
    after += items[after][0].role == "ordinal"
    unit = items[after][0]
    if unit.role == "frequency" or (unit.role == "unit" and unit.key == "time"):
        return [_every(number * unit.size) for number in numbers or [1.0]], after + 1
    if unit.axis == "time of day" or unit.axis == "weekday":
        return [_every((numbers or [1.0])[0] * (_DAY if unit.axis == "time of day" else 7 * _DAY))], after
    return [_every(number) for number in numbers], after  # q6 is every six hours


def _read_compound(written: str, items: list[Item], at: int) -> tuple[list[Amount], int]:
    """A time of day, or a ratio such as a blood pressure or a score out of ten."""
    parts = [float(part) for part in written.replace(":", "/").split("/")]
    following = items[at][0]
    if ":" in written and parts[0] < 24 and parts[1] < 60 and len(written.split(":")[1]) == 2:
        hours = parts[0] + parts[1] / 60
        if following.key in ("clock", "am", _MORNING) and parts[0] <= 12:
            hours, at = hours % 12 + following.size, at + 1
        return [Amount(parts[0], "clock", hours)], at
    if len(parts) == 2 and parts[1] in (5, 6, 7, 10, 12, 15, 24, 30, 52) and following.role != "unit":
        return [Amount(parts[0], "ratio", parts[0], per="of", divisor=parts[1])], at
    return _with_unit(parts, items, at)


def _with_unit(numbers: list[float], items: list[Item], at: int) -> tuple[list[Amount], int]:
    unit = items[at][0]
    if numbers[0] < 1:  # half of a tablet
        place = at + (unit.key == "of")
        place += items[place][0].role == "article"
        if items[place][0].role == "unit":
            unit, at = items[place][0], place
    if unit.role == "ordinal":
        return [Amount(number) for number in numbers], at + 1
    if counted := _read_cell_count(numbers, items, at):
        return counted
    if (unit.role == "outof" or (unit.key == "of" and numbers[0] >= 1)) and _is_plain_number(items[at + 1][0]):
        whole, after = _read_number(items, at + 1)
        if items[after][0].role != "unit":
            return [Amount(number, "ratio", number, per="of", divisor=whole or 1.0) for number in numbers], after
    if unit.key in ("am", _MORNING) and 1 <= numbers[0] <= 12:
        unit = Meaning("unit", "clock")
    elif unit.role == "times" or unit.key == "dose" or unit.axis == "time of day" or unit.size == _DAY:
        period, after = _read_period(items, at + 1)
        if period and all(numbers) and (unit.role == "times" or unit.key == "dose" or period > _DAY):
            return [_every(period / number) for number in numbers], after
        if unit.role == "times":
            return [Amount(number) for number in numbers], at + 1
    if unit.role == "frequency" and unit.size == 1:  # six hourly
        return [_every(number) for number in numbers], at + 1
    unit = _as_unit(unit)
    if unit.role != "unit":
        return [Amount(number) for number in numbers], at
    dimension, _, implied = unit.key.partition("/")  # mM is mmol/L
    per, divisor, at = _read_divisors(dimension, items, at + 1)
    if implied:
        unit, per = unit._replace(key=dimension), [*per, implied]
        divisor /= 60 if implied == "time" else 1  # such a unit's size is for a minute
    elif not per and dimension in _DISSOLVED:
        if items[at][0].key == "share":  # mg% is mg/dL
            per, divisor, at = ["volume"], 100.0, at + 1
        elif items[at][0].key == "in" and _is_plain_number(items[at + 1][0]):
            # "10 mg in 5 mL" is a strength, and its volume is left to be read as an amount too.
            solvent = _as_unit(items[at + 2][0])
            if solvent.key == "volume" and _size(items[at + 1][0]):
                per, divisor = ["volume"], _size(items[at + 1][0]) * solvent.size
    return [_converted(number, unit, " ".join(["", *sorted(per)]), divisor) for number in numbers], at


def _as_unit(meaning: Meaning) -> Meaning:
    return _LITRE if meaning.role == "letter" and meaning.key == "L" else meaning


def _read_cell_count(numbers: list[float], items: list[Item], at: int) -> tuple[list[Amount], int] | None:
    """ "5 x 10^9/L", "5 K/µL" and "5,000 cells/mm3"."""
    scale = 1.0
    if items[at][0].role == "times" and items[at + 1][0].key == "10":
        power = unicodedata.normalize("NFKC", items[at + 2][0].key).removeprefix("e")
        if not (power.isdecimal() and len(power) < 3):
            return None
        scale, at = 10.0 ** int(power), at + 3
    elif items[at][0].key in ("cell", "cel", "copy", "cop", "potassium"):
        scale, at = 1000.0 if items[at][0].key == "potassium" else 1.0, at + 1
    if items[at][0].role != "per" or (volume := _as_unit(items[at + 1][0])).key != "volume":
        return None
    return [Amount(number, "cells", number * scale, per=" volume", divisor=volume.size) for number in numbers], at + 2


def _read_divisors(dimension: str, items: list[Item], at: int) -> tuple[list[str], float, int]:
    """Their dimensions and their product, as of "/kg/h" or "/5 mL". A day or longer is left to be a frequency."""
    per: list[str] = []
    divisor = 1.0
    for _ in range(2):
        if items[at][0].role == "frequency" and items[at][0].size == 1 and per:  # per kg hourly
            return [*per, "time"], divisor, at + 1
        if items[at][0].role not in ("per", "article"):
            break
        numbered = items[at][0].role == "per" and _is_plain_number(items[at + 1][0])
        number = _size(items[at + 1][0]) if numbered else 1.0
        unit = _as_unit(items[at + 1 + numbered][0])
        if unit.role != "unit" or number * unit.size <= 0 or (unit.key == "time" and number * unit.size >= _DAY):
            break
        # "5 mg/325 mg" is two drugs, and "5 mg/2 tablets" two ways to say a dose.
        if numbered and (unit.key not in ("volume", "time", "area", "mass") or unit.key == dimension):
            break
        if number != _STANDARD_AREA:
            per.append(unit.key)
            divisor *= number * unit.size
        at += 2 + numbered
    return per, divisor, at


def _converted(number: float, unit: Meaning, per: str, divisor: float) -> Amount:
    if unit.key == "clock":
        return Amount(number, "clock", number % 12 + unit.size)
    if unit.key == "temperature":
        celsius = number * unit.size + float(unit.category or 0) if unit.size else _celsius(number)
        return Amount(number, unit.key, celsius, rough=celsius != number)
    return Amount(number, unit.key, number * unit.size, per=per, divisor=divisor, rough=bool(unit.category))
