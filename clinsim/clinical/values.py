"""Where two texts give one thing different values: its amount, frequency, route, side, drug or direction."""

import re
from collections.abc import Callable
from math import isclose

from clinsim.clinical.alignment import MOST_RIVALS, Alignment
from clinsim.clinical.quantities import same_amount
from clinsim.clinical.reading import Reading
from clinsim.clinical.shorthand import BOTH, LEFT, RIGHT
from clinsim.clinical.terms import DENIED, NEAR_DENIAL, Evidence, Term, between, mirrored

Rule = Callable[[Term, Term], str | None]

_RULES = {"side": "side", "drug": "drug", "class": "drug class", "route": "route", "relative": "other relative"}
_SHORT = 6  # terms: two such texts with one value each are taken to be about one thing
_LONG = 60  # terms: such a text speaks of many things, and holds most words of a short one by chance
_OWNERS = {"side": ("body",), "drug": ("findings",)}  # an amount or a route belongs to a measure or a drug
_NEGATING = re.compile(r"(?:in|im|ir|il|dis|de|mal|ab|an?)(?=[a-z]{5})")


def differing_values(aligned: Alignment) -> list[Evidence]:
    first, second = aligned.first, aligned.second
    found = _amounts(aligned) if any(aligned.spare_amounts) else []
    for axis, ours in first.by_axis.items():
        theirs = second.by_axis.get(axis)
        if theirs is None or axis == "amount":
            continue
        if axis == "side" and _says_both(first) and _says_both(second):
            continue
        if axis[0] == "~" and _compares(first) and _compares(second):  # which is the larger is a matter of order
            continue
        if axis in ("drug", "relative"):  # naming one twice says no more
            ours = [term for term in ours if term.key not in second.by_key]
            theirs = [term for term in theirs if term.key not in first.by_key]
        else:
            ours, theirs = aligned.surplus(axis)
        if ours and theirs:
            found += _paired(aligned, ours, theirs, _word_rule)
        if axis in ("side", "route") and (ours or theirs):
            found += _taken_by_others(aligned, ours, theirs, _word_rule)
    return found + _prefixed(aligned)


def _prefixed(aligned: Alignment) -> list[Evidence]:
    """An unlisted word against itself with a negating prefix: "inconsolable" and "consolable"."""
    found = []
    for ours, theirs in ((aligned.first, aligned.second), (aligned.second, aligned.first)):
        for key, terms in ours.by_key.items():
            if key[0] in "idam" and key not in theirs.by_key and (prefix := _NEGATING.match(key)):
                rest = key[prefix.end() :]
                if rest in theirs.by_key and rest not in ours.by_key:
                    term, twin = terms[0], theirs.by_key[rest][0]
                    if term.polarity == twin.polarity:
                        evidence = between("prefix", term, twin)
                        found.append(evidence if ours is aligned.first else mirrored(evidence))
    return found


def _says_both(reading: Reading) -> bool:
    """ "Left and right" is "bilateral"."""
    sides = reading.by_axis["side"]
    keys = {term.key for term in sides}
    return keys == {BOTH.key} or (len(sides) == 2 and keys == {LEFT.key, RIGHT.key})


def _compares(reading: Reading) -> bool:
    return any(link.key in ("more", "less") for link in reading.links)


def _word_rule(ours: Term, theirs: Term) -> str | None:
    if ours.key == theirs.key:
        return None
    if ours.axis[0] == "~":
        agree = (ours.polarity == DENIED) != (theirs.polarity == DENIED)
        if agree or (NEAR_DENIAL in (ours.polarity, theirs.polarity) and ours.polarity != theirs.polarity):
            return None
        return "opposite"
    if (ours.polarity == DENIED) != (theirs.polarity == DENIED) and ours.axis != "side":
        return None  # "stop aspirin" and "start heparin" can both be true
    if ours.axis.startswith("form "):  # a drug's salt or release form
        return "drug"
    if "relative: family" in (ours.key, theirs.key):
        return None
    return _RULES.get(ours.axis) or ("time of day" if ours.axis in ("time of day", "weekday", "month") else "contrast")


def _amounts(aligned: Alignment) -> list[Evidence]:
    ours, theirs = aligned.spare_amounts
    found = _times_of_day(ours, aligned.first, aligned.second)
    found += map(mirrored, _times_of_day(theirs, aligned.second, aligned.first))
    if ours and theirs and not _same_total(aligned):
        found += _paired(aligned, ours, theirs, _amount_rule)
    return found + _taken_by_others(aligned, ours, theirs, _amount_rule)


def _taken_by_others(aligned: Alignment, ours: list[Term], theirs: list[Term], rule_of: Rule) -> list[Evidence]:
    """ "Warfarin 5 mg" against "amlodipine 5 mg, warfarin 10 mg", where both texts have the 5 mg."""
    found = []
    for spare, here, there in ((ours, aligned.first, aligned.second), (theirs, aligned.second, aligned.first)):
        for value in spare:
            if value.key in there.by_key or not (owners := _owners(value, here)):
                continue
            mentions = [term for owner in sorted(owners) for term in there.by_key.get(owner, [])[:MOST_RIVALS]]
            for rival in (term for mention in mentions for term in there.segment_terms(mention.segment)):
                if rival.axis != value.axis or rival.key not in here.by_key or _owners(rival, there) != owners:
                    continue
                others = [_owners(term, here) for term in here.by_key[rival.key][:MOST_RIVALS]]
                rule = rule_of(value, rival)
                if rule and rule != "number and quantity" and all(one and one.isdisjoint(owners) for one in others):
                    evidence = between(rule, value, rival)
                    found.append(evidence if here is aligned.first else mirrored(evidence))
                    break
    return found


def _owners(value: Term, reading: Reading) -> set[str]:
    kinds = _OWNERS.get(value.axis, ("measures", "drugs"))
    return {term.key for term in reading.segment_terms(value.segment) if term.category in kinds}


def _times_of_day(spare: list[Term], ours: Reading, theirs: Reading) -> list[Evidence]:
    """ "Twice daily" against "at bedtime"."""
    times = theirs.by_axis.get("time of day")
    if not times or "time of day" in ours.by_axis or any(map(_hours, theirs.by_axis.get("amount", ()))):
        return []
    return [between("frequency", term, times[0]) for term in spare if 0 < _hours(term) < 24 / len(times)]


def _hours(term: Term) -> float:
    return term.amount.value if term.amount and term.amount.dimension == "interval" else 0.0


def _amount_rule(first: Term, second: Term) -> str | None:
    ours, theirs = first.amount, second.amount
    if ours is None or theirs is None or same_amount(ours, theirs):
        return None
    if ours.dimension == theirs.dimension:
        return {"interval": "frequency", "": "number"}.get(ours.dimension, "quantity")
    if "interval" in (ours.dimension, theirs.dimension):
        return None
    if ours.dimension and theirs.dimension:
        return "unit" if ours.number == theirs.number else None
    return "number and quantity"


def _same_total(aligned: Alignment) -> bool:
    """Two 50 mg tablets are 100 mg, and 500 mg twice daily is 1 g a day in divided doses."""
    divided = any(cue.key == "total" for reading in (aligned.first, aligned.second) for cue in reading.softeners)
    totals = []
    for reading in (aligned.first, aligned.second):
        amounts = [term.amount for term in reading.by_axis["amount"] if term.amount]
        doses = [amount for amount in amounts if amount.dimension in ("mass", "volume", "units")]
        if len(doses) != 1:
            return False
        total = doses[0].value
        for amount in amounts:
            if amount.dimension in ("", "count"):
                total *= amount.number
        hours = min((amount.value for amount in amounts if amount.dimension == "interval" and amount.value), default=24)
        if divided:  # the text that says so gives the day's total already
            total = doses[0].value if any(cue.key == "total" for cue in reading.softeners) else total * 24 / hours
        totals.append((total, doses[0].dimension, doses[0].per, doses[0].divisor))
    others = {term.amount.dimension for terms in aligned.spare_amounts for term in terms if term.amount}
    reschedules = not divided and all(any(map(_hours, terms)) for terms in aligned.spare_amounts)
    if reschedules or not others <= {"", "count", "interval", totals[0][1]} or totals[0][1] not in others:
        return False
    return totals[0][1:] == totals[1][1:] and isclose(totals[0][0], totals[1][0])


def _paired(aligned: Alignment, ours: list[Term], theirs: list[Term], rule_of: Rule) -> list[Evidence]:
    """Pairs each value with the rival that has most neighbours in common, if they have the same owner."""
    rivals = [
        (aligned.common(one.segment, other.segment), rule, one, other)
        for one, other in aligned.rivals(ours, theirs)
        if (rule := rule_of(one, other))
    ]
    rivals.sort(key=lambda rival: (-rival[0], rival[1] == "number and quantity"))
    found, used = [], set()
    for common, rule, one, other in rivals:
        if one in used or other in used:
            continue
        if not common and not _same_subject(aligned, one, other):
            rule = "values apart"
        used |= {one, other}
        found.append(between(rule, one, other))
    return found


def _same_subject(aligned: Alignment, one: Term, other: Term) -> bool:
    """For two values with no neighbour in common."""
    if max(len(aligned.first.terms), len(aligned.second.terms)) > _LONG:
        return not aligned.first.keys_near(one.segment).isdisjoint(aligned.second.keys_near(other.segment))
    if aligned.most_share >= 0.5:
        return True
    owners = [
        {term.category for term in reading.segment_terms(value.segment) if term is not value}
        for reading, value in ((aligned.first, one), (aligned.second, other))
    ]
    if any(owner in owners[0] and owner in owners[1] for owner in _OWNERS.get(one.axis, ("measures", "drugs"))):
        return False
    if one.axis in _OWNERS and max(len(aligned.first.terms), len(aligned.second.terms)) <= _SHORT:
        return True
    return aligned.most_share >= 0.25 or not (owners[0] and owners[1])
