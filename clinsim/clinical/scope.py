"""How far a negation reaches, after NegEx and ConText: a cue denies what follows or precedes it, up to a terminator.

Each cue gives a core, which is surely denied, and the words around it, which a paraphrase may put on either side.
"""

from itertools import zip_longest

from clinsim.clinical.lexicon import CLINICAL
from clinsim.clinical.terms import DENIED, NEAR_DENIAL, Cue, Denial, Segment, Term

_LONGEST_ITEM = 3  # terms, where only a comma says that the list goes on
_JOINERS = ("comma", "and", "or", "slash")
# An item described by one of these is asserted, and ends a negated list.
_DESCRIBING = {"amount", "mild", "intermittent", "~normal", "~stable", "~good", "~intact", "~improve", "~awake"}
# These end the name of a complaint, as in "weight loss", where another word would say something of it.
_COMPLAINTS = frozenset({"loss", "gain", "change", "changes", "problem", "problems", "issues", "abuse", "weakness"})
_WELL = {"~normal: normal", "~stable: stable", "~good: good", "~intact: intact", "~improve: improve", "~awake: awake"}
_UNWELL = {"mild: severe", "~normal: abnormal", "~good: bad"}
_CONCEDING = ("some", "only", "just", "still")
_DENYING = ("denies", "denied", "deny", "denying", "negative")  # what follows these is a list, whatever its words


class Scope:
    """Finds a text's denials, and sets each term's polarity."""

    def __init__(
        self, terms: list[Term], segments: list[Segment], negations: list[Cue], marks: list[Term], lowered: list[str]
    ) -> None:
        self._terms, self._segments, self._words = terms, segments, lowered
        # "Pain-free" denies, and "free fluid" does not.
        cues = [c for c in negations if c.key != "free" or (c.at and terms[c.at - 1].stop == c.start)]
        cues = self._without_double_negatives(cues)
        self._cued = {cue.segment for cue in cues if cue.key != "word"}
        self._marked = {mark.segment for mark in marks if mark.key != "past"}
        self._listed: set[tuple[int, bool]] = set()  # each list is walked once, however many cues its segment has
        denials = [denial for cue, following in zip_longest(cues, cues[1:]) for denial in self._of(cue, following)]
        for denial in denials:
            for term in denial.around if denial.cue.key != "word" else ():
                term.polarity = term.polarity or NEAR_DENIAL
            for term in denial.core:
                term.polarity = DENIED
        self.denials = [denial for denial in denials if denial.core]

    def _own(self, segment: Segment) -> list[Term]:
        return self._terms[segment.at : segment.end]

    def _without_double_negatives(self, cues: list[Cue]) -> list[Cue]:
        """ "Do not stop", "not painless" and "cannot walk without a cane" affirm."""
        kept: list[Cue] = []
        for cue in cues:
            last = kept[-1] if kept and kept[-1].segment == cue.segment else None
            if last and last.key in ("verb", "list") and last.at == cue.at:
                if cue.key not in ("verb", "list") or (last.key, cue.key) == ("verb", "list"):
                    kept.pop()
            elif last and last.key == "verb" and self._words[cue.start] == "without" and self._is_action(last):
                kept.pop()
            else:
                kept.append(cue)
        return kept

    def _is_action(self, cue: Cue) -> bool:
        term = self._terms[cue.at]
        return term.category != "findings" and term.frame == "" and not term.axis

    def _of(self, cue: Cue, following: Cue | None) -> list[Denial]:
        segment = self._segments[cue.segment]
        end = following.at if following and following.segment == cue.segment and following.at > cue.at else segment.end
        before, after = self._terms[segment.at : cue.at], self._terms[cue.at : end]
        if cue.key == "word":  # non-tender
            return [Denial(cue, after[:1], before + after[1:])] if after else []
        if cue.key == "free":
            return [Denial(cue, before[-1:], before[:-1] + after)]
        if cue.key in ("answer", "reply"):
            return self._answered(cue)
        if _looks_forward(cue, before, after):
            core = [term for term in after if term.phrase == after[0].phrase]
            return [Denial(cue, core, before + after[len(core) :]), *self._later_items(cue, core)]
        return self._backward(cue, before, after)

    def _first_visit(self, cue: Cue, forward: bool) -> bool:
        seen = (cue.segment, forward) in self._listed
        self._listed.add((cue.segment, forward))
        return not seen

    def _answered(self, cue: Cue) -> list[Denial]:
        """Each item of a label or a question that is answered with "no"."""
        denials = []
        for place in range(cue.segment, -1, -1):
            segment = self._segments[place]
            own = self._own(segment)
            if place < cue.segment and place in self._cued:
                break
            if own:
                named = next((term for term in own if term.category in CLINICAL), own[-1])
                core = [term for term in own if term.phrase == named.phrase and term.category != "people"]
                denials.append(Denial(cue, core, [term for term in own if term not in core]))
            # In "Alert, pain 3/10, nausea: no" a comma starts a field. In a question it only lists.
            listing = cue.key == "reply" or segment.joiner != "comma" or len(denials) > 1 or not own
            if segment.joiner not in _JOINERS or not listing:
                break
        return denials

    def _later_items(self, cue: Cue, first: list[Term]) -> list[Denial]:
        """The rest of "no fever, chills or cough", but not of "no fever, mild cough"."""
        run: list[int] = []
        for place in range(cue.segment + 1, len(self._segments)) if self._first_visit(cue, True) else ():
            segment = self._segments[place]
            if segment.joiner not in _JOINERS or place in self._cued:
                break
            if segment.has_verb and not segment.gerund and segment.joiner not in ("or", "slash"):
                break
            run.append(place)
        closed = max((place for place in run if self._segments[place].joiner in ("or", "slash")), default=-1)
        run = [place for place in run if self._segments[place].at < self._segments[place].end]
        sure = self._words[cue.start] in _DENYING
        named = [place for place in run if self._names_complaint(self._core(place))]
        denials = []
        for place in run:
            segment, core = self._segments[place], self._core(place)
            if segment.gerund and segment.joiner not in ("or", "slash") and place + 2 > closed:
                break  # "No fever, taking aspirin or ibuprofen"
            if place > closed:
                goes_on = bool(named) and place < named[-1]
                if cue.key == "verb" or not self._is_item(place, core, sure, goes_on):
                    break
                lone = segment.joiner == "comma" and place == run[-1] and (len(run) == 1 or closed == place - 1)
                if lone and not (sure or self._is_alike(core, first)):
                    break
            denials.append(Denial(cue, core, self._own(segment)[len(core) :]))
        return denials

    def _core(self, place: int) -> list[Term]:
        own = self._own(self._segments[place])
        return [term for term in own if term.phrase == own[0].phrase]

    def _names_complaint(self, core: list[Term]) -> bool:
        return core[-1].category in CLINICAL or self._words[core[-1].start] in _COMPLAINTS

    def _is_item(self, place: int, core: list[Term], sure: bool, goes_on: bool) -> bool:
        """Whether these words only name something, unlike "on aspirin", "possible flu" or "eating well"."""
        # The number of "type 2 diabetes" measures nothing.
        core = [term for term in core if not term.amount or term.amount.dimension or term in (core[0], core[-1])]
        words = [self._words[term.start] for term in core]
        if core[0].frame or len(core) > _LONGEST_ITEM + sure or self._words[core[0].start - 1] in _CONCEDING:
            return False
        if sure and goes_on:  # "denies fever, poor appetite, cough"
            return not any(term.amount or term.key in _WELL for term in core)
        if place in self._marked:
            return False
        if any(term.axis in _DESCRIBING and not (sure and term.key in _UNWELL) for term in core):
            return False
        if self._names_complaint(core):
            return True
        # An unlisted word may name a complaint too, unless it says something of the word before it.
        describes = any(term.axis or term.category in CLINICAL for term in core) or words[-1].endswith(("ed", "ly"))
        return (sure or goes_on) and not describes and not (len(core) > 1 and words[0].endswith(("ing", "s")))

    def _is_alike(self, core: list[Term], first: list[Term]) -> bool:
        """ "No fever, chills" is a list, and neither "no fracture, sling" nor "no effusion, small pneumothorax" is."""
        if self._words[core[-1].start] in _COMPLAINTS:
            return True
        plain = self._is_one_noun(core) or all(term.axis in ("", "drug") for term in core)
        kinds = {"findings" if self._is_one_noun(terms) else terms[-1].category for terms in (core, first)}
        return plain and len(kinds) == 1

    def _is_one_noun(self, terms: list[Term]) -> bool:
        """ "Hypertension" is read as "high pressure", but names a finding."""
        one_word = len(terms) > 1 and terms[0].start == terms[-1].start and terms[-1].category == "measures"
        return one_word and not self._words[terms[0].start].endswith(("ic", "ive"))

    def _backward(self, cue: Cue, before: list[Term], after: list[Term]) -> list[Denial]:
        place, segments = cue.segment, self._segments
        if not before and place and segments[place].joiner != "stop":  # "Fever: none today"
            place -= 1
            before = self._own(segments[place])
            if segments[place + 1].joiner != "colon":
                return [Denial(cue, [], before)]
        core = [term for term in before if term.phrase == cue.phrase] or before  # "the tumor is HER2 negative"
        if cue.key == "sign":  # in "ER+ PR-" each has its own
            return [Denial(cue, core, [])]
        denials = [Denial(cue, core, [term for term in before if term not in core] + after)]
        if not core or not self._first_visit(cue, False):
            return denials
        earlier: list[Denial] = []
        listed = segments[place].joiner != "comma"  # "HIV and syphilis negative"
        while segments[place].joiner in _JOINERS:
            place -= 1
            own = self._own(segments[place])
            if place in self._cued or segments[place].has_verb or len(own) > _LONGEST_ITEM:
                break
            if any(term.axis in _DESCRIBING for term in own):
                break
            if not listed and not (own and own[-1].category == core[-1].category):
                break
            earlier += [Denial(cue, own, [])] if own else []
        return denials + earlier if listed or len(earlier) > 1 else denials  # "HIV, syphilis, herpes negative"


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
