"""Where one text denies what the other affirms."""

from clinsim.clinical.alignment import MOST_RIVALS
from clinsim.clinical.reading import Reading
from clinsim.clinical.terms import AFFIRMED, Denial, Evidence, Term

_DENIABLE = ("findings", "drugs", "procedures")


def denied_by(ours: Reading, theirs: Reading) -> list[Evidence]:
    """The first text's denials that the second contradicts."""
    if not ours.denials:
        return []
    here, there = _polarities(ours), _polarities(theirs)
    # A denial with no counterpart here may be ours in other words.
    reworded = {
        theirs.segments[denial.cue.segment].sentence
        for denial in theirs.denials
        if not any(term.key in here for term in denial.core)
    }
    softened = {theirs.segments[cue.segment].sentence for cue in theirs.softeners[len(ours.softeners) :]}
    delayed = {cue.segment for cue in theirs.softeners if cue.key == "delayed"}
    found = []
    for denial in ours.denials:
        if _has_opposite(denial, theirs):
            continue
        own = [term for term in denial.core if here[term.key] != "both"]
        affirmed = [term for term in own if there.get(term.key) == "affirmed"]
        agreed = [term for term in own if there.get(term.key) == "denied"]
        named = [term for term in affirmed if term.category in _DENIABLE]
        if named and not any(term.category in _DENIABLE for term in agreed):
            rule = "denied finding"
        elif agreed:
            continue
        elif affirmed:
            rule = "denied words" if len(affirmed) == len(own) else "denied in part"
        else:
            rule = "denied loosely"
            wider = [term for term in denial.around if term.key in there]
            affirmed = [term for term in wider if there[term.key] == "affirmed"]
            if not affirmed or len(affirmed) < len(wider) or any(term.key in there for term in own):
                continue
        twin = theirs.by_key[affirmed[0].key][0]
        sentence = theirs.segments[twin.segment].sentence
        whole = len(own) == sum(there.get(term.key) == "affirmed" for term in own)
        if twin.segment in delayed:
            continue
        if sentence in reworded or (sentence in softened and not whole):
            rule = "denied, maybe reworded" if whole else "denied, likely reworded"
        elif rule == "denied finding" and own[-1].key not in there:
            rule = "denied in part"
        found.append(_evidence(rule, denial, twin, theirs.by_key[affirmed[-1].key][0]))
    return found


def _polarities(reading: Reading) -> dict[str, str]:
    states: dict[str, str] = {}
    for term in reading.terms:
        state = "affirmed" if term.polarity == AFFIRMED else "denied"
        states[term.key] = state if states.get(term.key, state) == state else "both"
    return states


def _has_opposite(denial: Denial, theirs: Reading) -> bool:
    """ "Not rising" is left to be compared with "falling"."""
    return any(
        other.key != term.key
        for term in denial.core
        if term.axis[:1] == "~" and term.key not in theirs.by_key
        for other in theirs.by_axis.get(term.axis, [])[:MOST_RIVALS]
    )


def _evidence(rule: str, denial: Denial, twin: Term, last: Term) -> Evidence:
    cue, core = denial.cue, denial.core
    ours = core[0].start, core[-1].stop
    if cue.segment == core[0].segment:
        ours = min(cue.start, ours[0]), max(cue.stop, ours[1])
    last = last if last.segment == twin.segment else twin
    return Evidence(rule, ours, (min(twin.start, last.start), max(twin.stop, last.stop)), core[0].segment, twin.segment)
