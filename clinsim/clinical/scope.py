"""How far a negation reaches, after NegEx and ConText: a cue denies what follows or precedes it, up to a terminator.

Each cue gives a core, which is surely denied, and the words around it, which a paraphrase may put on either side.
"""

from itertools import zip_longest

from clinsim.clinical.lexicon import CLINICAL
from clinsim.clinical.terms import DENIED, NEAR_DENIAL, Cue, Denial, Segment, Term

_LONGEST_LIST = 16  # items
_LONGEST_ITEM = 3  # terms, where only a comma says that the list goes on
# An item described by one of these is asserted, and ends a negated list.
_DESCRIBING = {"amount", "mild", "intermittent", "~normal", "~stable", "~good", "~intact", "~improve", "~awake"}


def find_denials(cues: list[Cue], terms: list[Term], segments: list[Segment]) -> list[Denial]:
    """Also sets each term's polarity."""
    # "Pain-free" denies, and "free fluid" does not.
    cues = [cue for cue in cues if cue.key != "free" or (cue.at and terms[cue.at - 1].stop == cue.start)]
    cues = _without_double_negatives(cues)
    cued = {cue.segment for cue in cues if cue.key != "word"}
    denials: list[Denial] = []
    for cue, following in zip_longest(cues, cues[1:]):
        segment = segments[cue.segment]
        end = following.at if following and following.segment == cue.segment and following.at > cue.at else segment.end
        before, after = terms[segment.at : cue.at], terms[cue.at : end]
        if cue.key == "word":  # non-tender
            denials += [Denial(cue, after[:1], before + after[1:])] if after else []
        elif cue.key == "free":
            denials.append(Denial(cue, before[-1:], before[:-1] + after))
        elif _looks_forward(cue, before, after):
            core = [term for term in after if term.phrase == after[0].phrase]
            denials.append(Denial(cue, core, before + after[len(core) :]))
            denials += _later_items(cue, terms, segments, cued)
        else:
            denials += _backward(cue, before, after, terms, segments, cued)
    for denial in denials:
        for term in denial.around if denial.cue.key != "word" else ():
            term.polarity = term.polarity or NEAR_DENIAL
        for term in denial.core:
            term.polarity = DENIED
    return [denial for denial in denials if denial.core]


def _without_double_negatives(cues: list[Cue]) -> list[Cue]:
    """ "Do not stop" and "not painless" affirm."""
    kept: list[Cue] = []
    for cue in cues:
        last = kept[-1] if kept else None
        if last and last.key in ("verb", "list") and (last.at, last.segment) == (cue.at, cue.segment):
            if cue.key not in ("verb", "list") or (last.key, cue.key) == ("verb", "list"):
                kept.pop()
        else:
            kept.append(cue)
    return kept


def _looks_forward(cue: Cue, before: list[Term], after: list[Term]) -> bool:
    if not after:
        return False
    if not before or cue.key == "list":
        return True
    if cue.key != "after" and after[0].phrase == cue.phrase and not after[0].amount:
        return True
    if cue.key == "verb":  # in "not seen on the film", the subject is what is denied
        return not after[0].frame or after[0].frame == before[-1].frame or after[0].frame == "to"
    return cue.key == "either" and after[0].phrase <= cue.phrase + 1 and not (after[0].frame or after[0].amount)


def _later_items(cue: Cue, terms: list[Term], segments: list[Segment], cued: set[int]) -> list[Denial]:
    """The rest of "no fever, chills or cough", but not of "no fever, mild cough"."""
    run: list[Segment] = []
    for place in range(cue.segment + 1, min(cue.segment + _LONGEST_LIST, len(segments))):
        segment = segments[place]
        if segment.joiner not in ("comma", "and", "or", "slash") or place in cued:
            break
        if segment.has_verb and segment.joiner not in ("or", "slash"):
            break
        run.append(segment)
    closed = max((place for place, segment in enumerate(run) if segment.joiner in ("or", "slash")), default=-1)
    denials = []
    for place, segment in enumerate(run):
        own = terms[segment.at : segment.end]
        if not own:
            continue
        core = [term for term in own if term.phrase == own[0].phrase]
        if place > closed:
            plain = len(core) <= _LONGEST_ITEM and not any(term.axis in _DESCRIBING for term in core)
            if closed >= 0 or not plain or cue.key == "verb" or core[-1].category not in CLINICAL:
                break
            if segment.joiner == "comma" and len(run) == 1:
                denials.append(Denial(cue, [], own))
                break
        denials.append(Denial(cue, core, own[len(core) :]))
    return denials


def _backward(
    cue: Cue, before: list[Term], after: list[Term], terms: list[Term], segments: list[Segment], cued: set[int]
) -> list[Denial]:
    place = cue.segment
    if not before and place and segments[place].joiner != "stop":  # "Fever: none"
        place -= 1
        before = terms[segments[place].at : segments[place].end]
        if segments[place + 1].joiner != "colon":
            return [Denial(cue, [], before)]
    core = [term for term in before if term.phrase == cue.phrase] or before  # "the tumor is HER2 negative"
    denials = [Denial(cue, core, before[: len(before) - len(core)] + after)]
    listed = False
    for _ in range(_LONGEST_LIST):  # "HIV and syphilis negative"
        listed = segments[place].joiner in ("and", "or", "slash") or (listed and segments[place].joiner == "comma")
        place -= 1
        if not listed or place in cued or segments[place].has_verb:
            break
        own = terms[segments[place].at : segments[place].end]
        if len(own) > _LONGEST_ITEM or any(term.axis in _DESCRIBING for term in own):
            break
        denials.append(Denial(cue, own, []))
    return denials
