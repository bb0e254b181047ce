"""Where two texts have the same terms in other roles: values that swapped owners, or events that swapped places."""

import re
from itertools import combinations

from clinsim.clinical.alignment import MOST_RIVALS, Alignment
from clinsim.clinical.reading import Reading
from clinsim.clinical.terms import Cue, Evidence, Term

Pair = tuple[Term, Term]  # one term, in the first text and in the second
Places = dict[Term, list[tuple[int, str, int]]]  # a term's relations: a number, the kind, and the end that it is at

# A link's kind of relation, and the end that its following words are at. Causes, sources and the earlier come first.
_LINKS = {
    "before": ("sequence", 1),
    "after": ("sequence", 0),
    "causes": ("cause", 1),
    "because": ("cause", 0),
    "to": ("direction", 1),
    "from": ("direction", 0),
    "more": ("comparison", 0),
    "less": ("comparison", 1),
}
_TIMES = {"past": 0, "earlier": 0, "present": 1, "future": 1, "later": 1}
_VERB = re.compile(r"(?:ing|[^su]s|struck|hit|bit|bitten)$")
_MOST_RELATIONS = 3  # that one term is followed through
_EXCHANGED = ("people", "body", "drugs", "findings", "procedures", "measures", "amount")


def swapped(aligned: Alignment) -> list[Evidence]:
    if not aligned.pairs:
        return []
    if len(aligned.pairs) == 1:
        return _reversed_links(aligned) if aligned.first.links and aligned.second.links else []
    found = _crossed_owners(aligned) if len(aligned.first.segments) > 1 < len(aligned.second.segments) else []
    return found or _reversed_links(aligned) or _exchanged(aligned) or _turned(aligned)


def _evidence(rule: str, one: Pair, other: Pair) -> Evidence:
    first, second = ((min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(one, other, strict=True))
    return Evidence(rule, first, second, one[0].segment, one[1].segment)


def _crossed_owners(aligned: Alignment) -> list[Evidence]:
    """Two segments of one text each have a term in the same two segments of the other: "A 1, B 2" and "A 2, B 1"."""
    cells: dict[int, dict[int, list[Pair]]] = {}
    for pair in (*aligned.pairs, *_paired_marks(aligned)):
        cells.setdefault(pair[0].segment, {}).setdefault(pair[1].segment, []).append(pair)
    split: dict[tuple[int, int], int] = {}
    found = []
    for segment, row in cells.items():
        for left, right in combinations(sorted(row)[:MOST_RIVALS], 2):
            earlier = split.setdefault((left, right), segment)
            if earlier == segment:
                continue
            above = cells[earlier]
            diagonals = ((above[left], row[right]), (above[right], row[left]))
            if any(_only_listed(aligned, *diagonal) for diagonal in diagonals):
                continue
            alike = [
                (one, other)
                for ones, others in diagonals
                for one in ones
                for other in others
                if (one[0].axis, one[0].category) == (other[0].axis, other[0].category)
                and (one[0].axis or one[0].category)
            ]
            one, other = alike[0] if alike else (above[right][0], row[left][0])
            found.append(_evidence("swapped owners" if alike else "swapped words", one, other))
    return found


def _paired_marks(aligned: Alignment) -> list[Pair]:
    if not (aligned.first.marks and aligned.second.marks):
        return []
    once: list[dict[str, Term | None]] = [{}, {}]
    for marks, reading in zip(once, (aligned.first, aligned.second), strict=True):
        for mark in reading.marks:
            seen = marks.get(mark.key, mark)
            marks[mark.key] = mark if seen and seen.segment == mark.segment and mark.key not in ("was", "is") else None
    return [(mark, twin) for key, mark in once[0].items() if mark and (twin := once[1].get(key))]


def _only_listed(aligned: Alignment, ones: list[Pair], others: list[Pair]) -> bool:
    """Whether these are only two items of a list that changed places: "new cough and fever today"."""
    if (ones[0][0].start < others[0][0].start) == (ones[0][1].start < others[0][1].start):
        return False
    for side, reading in enumerate((aligned.first, aligned.second)):
        early, late = sorted(([pair[side] for pair in pairs] for pairs in (ones, others)), key=lambda t: t[0].start)
        first, second = reading.segments[early[0].segment], reading.segments[late[0].segment]
        if first.end != second.at or second.joiner not in ("and", "or", "comma") or not 0 < second.at < second.end:
            return False
        if reading.terms[first.end - 1] not in early or reading.terms[second.at] not in late:
            return False
    return not any(pair[0].amount or pair[0].axis not in ("", "drug") for pair in (*ones, *others))


def _reversed_links(aligned: Alignment) -> list[Evidence]:
    if not all(reading.links or reading.marks for reading in (aligned.first, aligned.second)):
        return []
    here, there = _places(aligned.first), _places(aligned.second)
    if not (here and there):
        return []
    ends: dict[tuple[int, str, int, str], list[list[Pair]]] = {}
    for pair in aligned.pairs:
        for ours, kind, end in here.get(pair[0], ())[:_MOST_RELATIONS]:
            for theirs, other_kind, other_end in there.get(pair[1], ())[:_MOST_RELATIONS]:
                if (kind == "comparison") == (other_kind == "comparison"):
                    cells = ends.setdefault((ours, kind, theirs, other_kind), [[], [], [], []])
                    cells[2 * end + other_end].append(pair)
    kept = {pair[0] for cells in ends.values() if cells[0] and cells[3] for pair in cells[0] + cells[3]}
    steady = {pair[0] for cells in ends.values() for pair in cells[0] + cells[3]}
    found: dict[tuple[int, int], Evidence] = {}
    for (_, kind, _, other_kind), (early, delayed, advanced, late) in ends.items():
        moved = [pair for pair in delayed + advanced if pair[0] not in kept]
        if not moved or len(delayed) + len(advanced) < len(early) + len(late):
            continue
        loose = "loose" in (kind, other_kind)
        if delayed and advanced:
            rule = "reversed loosely" if loose and kind != other_kind else "reversed"
            evidence = _evidence(rule, delayed[-1], advanced[0])
        elif kind == other_kind and not (loose or early or late or moved[0][0] in steady):
            evidence = _evidence("reversed at one end", moved[0], moved[0])
        else:
            continue
        found.setdefault((evidence.first_segment, evidence.second_segment), evidence)
    return list(found.values())


def _places(reading: Reading) -> Places:
    places: Places = {}
    links = reading.links
    for number, link in enumerate(links):
        kind, end = _LINKS[link.key]
        last, following = links[number - 1] if number else None, links[number + 1] if number + 1 < len(links) else None
        until = following if kind == "direction" or (following and following.key == link.key) else None
        after = _following(reading, link, until)
        if kind == "direction":
            partner = next((one for one in (following, last) if one and _completes(reading, link, one)), None)
            if partner:
                for term in after:
                    places.setdefault(term, []).append((min(link.start, partner.start), kind, end))
                continue
            kind = "loose"
        before = _preceding(reading, link)
        if not after and kind == "sequence":  # "2 afterwards" is the later one
            after, before = before, []
            end = 1 - end
        for terms, place in ((after, end), (before, 1 - end)):
            for term in terms:
                places.setdefault(term, []).append((link.start, kind, place))
    for segment, later in _segments_in_time(reading).items():
        for term in reading.segment_terms(segment):
            places.setdefault(term, []).append((-1 - reading.segments[segment].sentence, "sequence", later))
    return places


def _segments_in_time(reading: Reading) -> dict[int, int]:
    """0 for a segment that a mark makes the earlier, and 1 for the later. One beside a marked segment is the other."""
    times = {mark.segment: _TIMES[mark.key] for mark in reading.marks if mark.key in _TIMES}
    for mark in reading.marks:
        if mark.key in ("past", "earlier", "later"):
            for segment in (mark.segment - 1, mark.segment + 1):
                exists = 0 <= segment < len(reading.segments)
                if exists and reading.segments[max(segment, mark.segment)].joiner != "stop":
                    times.setdefault(segment, 1 - _TIMES[mark.key])
    return times if len(set(times.values())) == 2 else {}


def _completes(reading: Reading, link: Cue, other: Cue) -> bool:
    return reading.sentence_of(link) == reading.sentence_of(other) and {link.key, other.key} == {"from", "to"}


def _following(reading: Reading, link: Cue, until: Cue | None) -> list[Term]:
    end = reading.segments[link.segment].end
    terms = reading.terms[link.at : min(end, until.at) if until else end]
    return [term for term in terms if term.phrase == terms[0].phrase] if link.key in ("to", "from") else terms


def _preceding(reading: Reading, link: Cue) -> list[Term]:
    """What the link's words are related to: the start of its segment, or the segment before, or the one after."""
    segment = reading.segments[link.segment]
    if link.at == segment.at + 1 and link.segment and reading.terms[segment.at].axis == "~increase":  # ", up from"
        return reading.segment_terms(link.segment - 1)
    if link.at > segment.at:
        return reading.terms[segment.at : link.at]
    if segment.joiner not in ("stop", "but") or (link.key in ("before", "causes") and link.segment):
        return reading.segment_terms(link.segment - 1)
    later = link.segment + 1
    return reading.segment_terms(later) if later < len(reading.segments) else []


def _exchanged(aligned: Alignment) -> list[Evidence]:
    """Two terms of one kind that took each other's preposition."""
    groups: dict[tuple[int, int, str], list[Pair]] = {}
    for pair in aligned.pairs:
        term, twin = pair
        if term.category in _EXCHANGED or term.axis[:1] not in ("", "~"):
            sentences = aligned.first.sentence_of(term), aligned.second.sentence_of(twin)
            groups.setdefault((*sentences, term.category or term.axis), []).append(pair)
    found = []
    for pairs in groups.values():
        for one, other in combinations(pairs[:MOST_RIVALS], 2):
            (a, a2), (b, b2) = one, other
            if a.phrase == b.phrase and a.stop >= b.start:
                continue
            if a.amount and b.amount and a.amount.dimension != b.amount.dimension:
                continue
            if a.frame == b2.frame != b.frame == a2.frame:
                found.append(_evidence("swapped roles", one, other))
                break
    return found


def _is_verb(term: Term, reading: Reading) -> bool:
    word = reading.tokens[term.start].lower()
    return word.endswith("ed") or term.axis == "~improve" or (not term.category and bool(_VERB.search(word)))


def _turned(aligned: Alignment) -> list[Evidence]:
    """A verb whose subject became its object: "the goiter compresses the trachea"."""
    groups: dict[tuple[int, int], list[Pair]] = {}
    for pair in aligned.pairs:
        groups.setdefault((pair[0].segment, pair[1].segment), []).append(pair)
    found = []
    for pairs in groups.values():
        for verb, twin in pairs if len(pairs) > 2 else ():
            if not _is_verb(verb, aligned.first):
                continue
            subjects = [pair for pair in pairs if pair[0].stop <= verb.start and not pair[0].frame]
            objects = [pair for pair in pairs if pair[0].start >= verb.stop and pair[0].frame in ("", "by")]
            if not (subjects and objects and _is_verb(twin, aligned.second)):
                continue
            one, other = subjects[-1], objects[0]
            passive = (other[0].frame == "by") != ("by" in (one[1].frame, other[1].frame))
            early, late = (one[1], other[1]) if passive else (other[1], one[1])
            if early.start < twin.start < late.start and not early.frame and late.frame in ("", "by"):
                found.append(_evidence("swapped places", one, other))
                break
    return found
