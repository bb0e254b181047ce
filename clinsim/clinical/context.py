"""Where two texts put one finding in different contexts, as ConText has them: whose it is, when, and how sure."""

from clinsim.clinical.reading import Reading
from clinsim.clinical.terms import Evidence, Term, between

# For a mark: the marks that agree with it, those that contradict it, and its rules for that and for silence.
_MARKS = {
    "past": ({"past", "dated", "done", "earlier"}, {"present", "future"}, "other time", "past or not"),
    "dated": ({"past", "dated", "done", "earlier", "was"}, {"present"}, "other time", None),
    "was": ({"past", "dated", "done", "was"}, {"present", "is"}, "other tense", None),
    "future": ({"future", "if"}, {"done", "dated", "was"}, "planned or done", "planned or not"),
    "doubt": ({"doubt", "if"}, {"sure"}, "doubted or sure", "doubted or not"),
    "unsure": ({"doubt", "unsure", "if"}, {"sure"}, "doubted or sure", None),
    "if": ({"if", "doubt", "future"}, {"sure", "present", "done"}, "supposed or actual", "supposed or not"),
}
_REACH = 2  # tokens between a relative and the cue that makes them an informant


def other_context(ours: Reading, theirs: Reading, clinical: bool) -> list[Evidence]:
    """The first text's marks and relatives that the second does not give to the same findings.

    Everyday text drops such words freely, so outside a clinical text only a contrary mark counts.
    """
    found: list[Evidence] = []
    relatives = ours.by_axis.get("relative")
    marked = [mark for mark in ours.marks if mark.key in _MARKS]
    if not (marked or relatives):
        return found
    here, there = _marks_by_sentence(ours), _marks_by_sentence(theirs)
    done: set[tuple[int, str]] = set()
    held = {mark.key for mark in theirs.marks}
    for mark in marked:
        agreeing, opposed, contradicted, unmarked = _MARKS[mark.key]
        if (mark.segment, mark.key) in done or (not (unmarked and clinical) and opposed.isdisjoint(held)):
            continue
        done.add((mark.segment, mark.key))
        if not (twin := _twin(mark, ours, theirs)):
            continue
        marks, own = there.get(_sentence(twin, theirs), {}), here[_sentence(mark, ours)]
        if not agreeing.isdisjoint(marks):
            continue
        rival = next((marks[key] for key in marks if key in opposed and key not in own), None)
        if mark.key in ("was", "unsure") and not own.keys().isdisjoint({"past", "dated", "doubt", *opposed}):
            continue
        if rival:
            found.append(between(contradicted, mark, rival))
        elif unmarked and clinical and opposed.isdisjoint(marks) and not (mark.key == "past" and relatives):
            if mark.key == "past" and ("was" in marks or theirs.links or theirs.past_tense):
                unmarked = "past or past tense"
            elif mark.key == "doubt" and ("unsure" in marks or theirs.question):
                unmarked = "doubted or asked"
            found.append(between(unmarked, mark, twin))
    if relatives and (clinical or ours.question):
        named, subjects = _relatives(theirs)
        told = bool(theirs.reports) and (_patient_informs(ours) or _only_names_patient(theirs, ours))
        for relative in _relatives(ours)[1].values():
            if twin := _twin(relative, ours, theirs):
                sentence = _sentence(twin, theirs)
                if sentence not in named:
                    found.append(between("relative or patient", relative, twin))
                elif sentence not in subjects:
                    rule = "relative or informant" if told else "relative in another role"
                    found.append(between(rule, relative, named[sentence]))
    return found


def _sentence(term: Term, reading: Reading) -> int:
    return reading.segments[term.segment].sentence


def _marks_by_sentence(reading: Reading) -> dict[int, dict[str, Term]]:
    marks: dict[int, dict[str, Term]] = {}
    for mark in reading.marks:
        marks.setdefault(_sentence(mark, reading), {}).setdefault(mark.key, mark)
    return marks


def _twin(mark: Term, ours: Reading, theirs: Reading) -> Term | None:
    """The other text's term for what the mark concerns: in its segment, or else in the next or the last."""
    for segment in (mark.segment, mark.segment + 1, mark.segment - 1):
        if 0 <= segment < len(ours.segments) and ours.segments[segment].sentence == _sentence(mark, ours):
            shared = [
                term for term in ours.segment_terms(segment) if term.key in theirs.by_key and term.category != "people"
            ]
            if shared:
                named = next((term for term in shared if term.category in ("findings", "procedures")), shared[0])
                return theirs.by_key[named.key][0]
    return None


def _informants(reading: Reading) -> set[int]:
    """The tokens at which a person would be telling of another."""
    places: set[int] = set()
    for cue in reading.reports:
        if cue.key == "after":
            places.update(range(cue.start - _REACH, cue.start + 1))
        inverted = cue.at == reading.segments[cue.segment].at and reading.tokens[cue.start] in ("says", "said")
        if cue.key == "before" or inverted:
            places.update(range(cue.stop, cue.stop + _REACH + 1))
    return places


def _patient_informs(reading: Reading) -> bool:
    return not _informants(reading).isdisjoint(term.start for term in reading.by_key.get("patient", ()))


def _only_names_patient(reading: Reading, other: Reading) -> bool:
    return "patient" in reading.by_key and "patient" not in other.by_key


def _relatives(reading: Reading) -> tuple[dict[int, Term], dict[int, Term]]:
    """For each sentence, a relative that it names, and one that it is about."""
    informing = _informants(reading)
    named: dict[int, Term] = {}
    subjects: dict[int, Term] = {}
    for relative in reading.by_axis.get("relative", ()):
        sentence = _sentence(relative, reading)
        named.setdefault(sentence, relative)
        if relative.start not in informing and relative.frame not in ("with", "by", "to", "from"):
            subjects.setdefault(sentence, relative)
    return named, subjects
