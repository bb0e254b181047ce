"""Where two texts assert one finding differently, as ConText has it: whether it is denied, whose, when and how sure."""

from clinsim.clinical.alignment import MOST_RIVALS, counterparts
from clinsim.clinical.reading import Reading
from clinsim.clinical.terms import AFFIRMED, Denial, Evidence, Term, between

Moods = tuple[bool, ...]  # the values of `Segment.asked` that are compared

_DENIABLE = ("findings", "drugs", "procedures")

# For a mark: the marks that agree with it, those that contradict it, and its rules for that and for silence.
_MARKS = {
    "past": ({"past", "dated", "done", "earlier"}, {"present", "future"}, "other time", "past or not"),
    "dated": ({"past", "dated", "done", "earlier", "was"}, {"present"}, "other time", None),
    "was": ({"past", "dated", "done", "was"}, {"present", "is"}, "other tense", None),
    "future": ({"future", "if"}, {"done", "dated", "was"}, "planned or done", None),
    "doubt": ({"doubt", "if"}, {"sure"}, "doubted or sure", "doubted or not"),
    "unsure": ({"doubt", "unsure", "if"}, {"sure"}, "doubted or sure", None),
    "if": ({"if", "doubt", "future"}, {"sure", "present", "done"}, "supposed or actual", None),
}
_INFORMANT_WINDOW = 2  # tokens between a relative and the cue that makes them an informant


def denied_by(ours: Reading, theirs: Reading, apart: bool) -> list[Evidence]:
    """The first text's denials that the second contradicts. `apart` compares questions only with questions."""
    found = _signed_apart(ours, theirs) if "+" in theirs.tokens and "-" in ours.tokens else []
    for asked in ((False,), (True,)) if apart else ((False, True),):
        if denials := [one for one in ours.denials if ours.segments[one.core[0].segment].asked in asked]:
            found += _contradicted(denials, ours, theirs, asked)
    return found


def _signed_apart(ours: Reading, theirs: Reading) -> list[Evidence]:
    """The dash of "HIV- on admission" may be punctuation, but not where the other text has "HIV+"."""
    minus, plus = _signed(ours, "-"), _signed(theirs, "+")
    agreed = _signed(ours, "+").keys() | _signed(theirs, "-").keys()
    return [between("denied finding", minus[key], plus[key]) for key in minus if key in plus and key not in agreed]


def _signed(reading: Reading, sign: str) -> dict[str, Term]:
    terms = (term for term in reading.terms if term.polarity == AFFIRMED and not term.amount)
    return {term.key: term for term in terms if reading.tokens[term.stop : term.stop + 1] == [sign]}


def _contradicted(denials: list[Denial], ours: Reading, theirs: Reading, asked: Moods) -> list[Evidence]:
    here, there = _polarities(ours, asked), _polarities(theirs, asked)
    # A denial with no counterpart here may be ours in other words.
    unmatched = [denial for denial in theirs.denials if not any(term.key in here for term in denial.core)]
    reworded = {theirs.sentence_of(denial.cue) for denial in unmatched}
    # That of another finding, as in "has a cough, no rash", is not.
    vague = {
        theirs.sentence_of(denial.cue)
        for denial in unmatched
        if denial.core[-1].category not in _DENIABLE and denial.cue.key not in ("sign", "answer", "reply")
    }
    softened = {theirs.sentence_of(cue) for cue in theirs.softeners[len(ours.softeners) :]}
    delayed = {cue.segment for cue in theirs.softeners if cue.key == "delayed"}
    found = []
    for denial in denials:
        # "Hold Toprol XL" denies metoprolol, whatever its form, unless the other text names a form too.
        core = [term for term in denial.core if not term.axis.startswith("form ") or term.axis in theirs.by_axis]
        denial = denial._replace(core=core) if 0 < len(core) < len(denial.core) else denial
        if _has_opposite(denial, theirs):
            continue
        if evidence := _affirmed_whole(denial, ours, theirs, here, there):
            found.append(evidence)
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
        twin = _mention(affirmed[0].key, theirs, asked)
        sentence = theirs.sentence_of(twin)
        whole = len(own) == sum(there.get(term.key) == "affirmed" for term in own)
        doubtful = vague if whole and rule == "denied finding" else reworded
        if twin.segment in delayed or sentence in doubtful or (sentence in softened and not whole):
            continue
        if rule == "denied finding" and (own[-1].key not in there or _at_other_sites(own[-1], twin, ours, theirs)):
            rule = "denied in part"
        found.append(_evidence(rule, denial, twin, _mention(affirmed[-1].key, theirs, asked)))
    return found


def _at_other_sites(denied: Term, affirmed: Term, ours: Reading, theirs: Reading) -> bool:
    """Whether each text puts the finding in a part of the body that the other never names: chest pain and knee pain."""
    for term, own, other in ((denied, ours, theirs), (affirmed, theirs, ours)):
        sites = {one.key for one in own.segment_terms(term.segment) if one.category == "body"}
        if not sites or not sites.isdisjoint(other.by_key):
            return False
    return True


def _affirmed_whole(
    denial: Denial, ours: Reading, theirs: Reading, here: dict[str, str], there: dict[str, str]
) -> Evidence | None:
    """ "Chest pain" denied in one text and affirmed in the other, though one also has "pain" the other way round."""
    keys = [term.key for term in denial.core]
    if len(keys) < 2 or denial.core[-1].category not in _DENIABLE or not all(key in there for key in keys):
        return None
    if not any("both" in (here[key], there[key]) for key in keys):
        return None
    twins = _phrases(keys, theirs)
    if not twins or any(term.polarity != AFFIRMED for phrase in twins for term in phrase):
        return None
    if any(phrase[-1].polarity == AFFIRMED for phrase in _phrases(keys, ours)):
        return None
    return _evidence("denied finding", denial, twins[0][0], twins[0][-1])


def _phrases(keys: list[str], reading: Reading) -> list[list[Term]]:
    """The places where one segment has all of these terms."""
    rarest = min((reading.by_key[key] for key in keys), key=len)
    segments = (term.segment for term in rarest[:MOST_RIVALS] if reading.segment_keys(term.segment).issuperset(keys))
    return [[term for term in reading.segment_terms(segment) if term.key in keys] for segment in segments]


def _mention(key: str, reading: Reading, asked: Moods) -> Term:
    mentions = reading.by_key[key]
    return next((one for one in mentions[:MOST_RIVALS] if reading.segments[one.segment].asked in asked), mentions[0])


def _polarities(reading: Reading, asked: Moods) -> dict[str, str]:
    states: dict[str, str] = {}
    for term in reading.terms:
        if reading.segments[term.segment].asked not in asked:
            continue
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
        twins = _twins(mark, ours, theirs)
        if not twins or any(not agreeing.isdisjoint(there.get(theirs.sentence_of(one), ())) for one in twins):
            continue
        twin = twins[0]
        marks, own = there.get(theirs.sentence_of(twin), {}), here[ours.sentence_of(mark)]
        rival = next((marks[key] for key in marks if key in opposed and key not in own), None)
        if mark.key in ("was", "unsure") and not own.keys().isdisjoint({"past", "dated", "doubt", *opposed}):
            continue
        if rival:
            found.append(between(contradicted, mark, rival))
        elif unmarked and clinical and opposed.isdisjoint(marks) and not (mark.key == "past" and relatives):
            past = "was" in marks or theirs.links or theirs.past_tense
            if not (past if mark.key == "past" else "unsure" in marks or theirs.question):  # said in another way
                found.append(between(unmarked, mark, twin))
    if relatives and (clinical or ours.question):
        named, subjects = _relatives(theirs)
        only_they_name_patient = "patient" in theirs.by_key and "patient" not in ours.by_key
        told = bool(theirs.reports) and (_patient_informs(ours) or only_they_name_patient)
        for relative in _relatives(ours)[1].values():
            if twins := _twins(relative, ours, theirs):
                twin = max(
                    twins, key=lambda one: (theirs.sentence_of(one) in subjects, theirs.sentence_of(one) in named)
                )
                sentence = theirs.sentence_of(twin)
                if sentence not in named:
                    found.append(between("relative or patient", relative, twin))
                elif told and sentence not in subjects:
                    found.append(between("relative or informant", relative, named[sentence]))
    return found


def _marks_by_sentence(reading: Reading) -> dict[int, dict[str, Term]]:
    marks: dict[int, dict[str, Term]] = {}
    for mark in reading.marks:
        marks.setdefault(reading.sentence_of(mark), {}).setdefault(mark.key, mark)
    return marks


def _twins(mark: Term, ours: Reading, theirs: Reading) -> list[Term]:
    """The other text's terms for what the mark concerns: in its segment, or else in the next or the last."""
    for segment in (mark.segment, mark.segment + 1, mark.segment - 1):
        if 0 <= segment < len(ours.segments) and ours.segments[segment].sentence == ours.sentence_of(mark):
            shared = [
                term for term in ours.segment_terms(segment) if term.key in theirs.by_key and term.category != "people"
            ]
            if shared:
                named = next((term for term in shared if term.category in ("findings", "procedures")), shared[0])
                return counterparts(named, ours, theirs)
    return []


def _informants(reading: Reading) -> set[int]:
    """The tokens at which a person would be telling of another."""
    places: set[int] = set()
    for cue in reading.reports:
        if cue.key == "after":
            places.update(range(cue.start - _INFORMANT_WINDOW, cue.start + 1))
        inverted = cue.at == reading.segments[cue.segment].at and reading.tokens[cue.start].lower() in ("says", "said")
        if cue.key == "before" or inverted:
            places.update(range(cue.stop, cue.stop + _INFORMANT_WINDOW + 1))
    return places


def _patient_informs(reading: Reading) -> bool:
    return not _informants(reading).isdisjoint(term.start for term in reading.by_key.get("patient", ()))


def _relatives(reading: Reading) -> tuple[dict[int, Term], dict[int, Term]]:
    """For each sentence, a relative that it names, and one that it is about."""
    informing = _informants(reading)
    # "Denies fever, sick contacts or cough" is about no relative.
    listed = {one.core[0] for one in reading.denials if len(one.core) == 1 and one.core[0].segment > one.cue.segment}
    named: dict[int, Term] = {}
    subjects: dict[int, Term] = {}
    for relative in reading.by_axis.get("relative", ()):
        if relative in listed:
            continue
        sentence = reading.sentence_of(relative)
        named.setdefault(sentence, relative)
        if relative.start not in informing and relative.frame not in ("with", "by", "to", "from"):
            subjects.setdefault(sentence, relative)
    return named, subjects
