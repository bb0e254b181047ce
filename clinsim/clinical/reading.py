"""One text, read in one pass into the terms, cues and segments that the rules compare."""

import re
from collections.abc import Callable
from functools import cached_property

from clinsim.clinical.expansion import Spelled
from clinsim.clinical.lexicon import CLINICAL, TERM, Item, Lexicon, Meaning
from clinsim.clinical.quantities import LOOKAHEAD, STARTS, read_amounts, with_numerals
from clinsim.clinical.questions import OPENERS, mark_questions
from clinsim.clinical.scope import Scope
from clinsim.clinical.shorthand import DENIED_BY_ANSWER, charge, side_meant, with_answers, with_symbols
from clinsim.clinical.terms import Amount, Cue, Segment, Term

_LONGEST_SEGMENT = 24  # terms; it bounds the work of every rule on text with no punctuation
_END: list[Item] = [(Meaning("break", "stop"), 0, 0)] * LOOKAHEAD
_LABELS = ("measures", "drugs")

_PAST_TENSE = re.compile(r"[a-z]{2}ed\b", re.IGNORECASE)


class Reading:
    """Comparing it changes nothing that it says, so one query's reading serves every candidate."""

    def __init__(self, text: str | Spelled, lexicon: Lexicon) -> None:
        spelled = lexicon.expander.spell(text) if isinstance(text, str) else text
        self.text, self.tokens, self.lexicon = spelled.text, spelled.tokens, lexicon
        self.asks = False  # anywhere, where `question` is at its end
        self.terms: list[Term] = []
        self.marks: list[Term] = []  # of time and certainty
        self.negations: list[Cue] = []
        self.links: list[Cue] = []  # of order, cause and comparison
        self.reports: list[Cue] = []  # "says", "per": a relative beside one only tells of the patient
        self.softeners: list[Cue] = []  # "normal", "only": they may deny something in other words
        self._parse(spelled)
        self.denials = (
            Scope(self.terms, self.segments, self.negations, self.marks, spelled.lowered).denials
            if self.negations
            else []
        )
        last = self.segments[self.terms[-1].segment if self.terms else 0]
        self.question = self.asks and (last.asked or self.text.rstrip().endswith("?"))
        self._keys: dict[int, set[str]] = {}
        self.by_key: dict[str, list[Term]] = {}
        self.by_axis: dict[str, list[Term]] = {}
        clinical = bool(spelled.replacements)
        for term in self.terms:
            self.by_key.setdefault(term.key, []).append(term)
            if term.axis:
                self.by_axis.setdefault(term.axis, []).append(term)
            clinical = clinical or term.category in CLINICAL
        self.clinical = clinical or "patient" in self.by_key

    @cached_property
    def past_tense(self) -> bool:
        return bool(_PAST_TENSE.search(self.text))

    def sentence_of(self, part: Term | Cue) -> int:
        return self.segments[part.segment].sentence

    def segment_terms(self, segment: int) -> list[Term]:
        stretch = self.segments[segment]
        return self.terms[stretch.at : stretch.end]

    def segment_keys(self, segment: int) -> set[str]:
        if (keys := self._keys.get(segment)) is None:
            keys = self._keys[segment] = {term.key for term in self.segment_terms(segment)}
        return keys

    def keys_near(self, segment: int) -> set[str]:
        """Those of a segment, and of the two beside it in its sentence."""
        beside = self.segments[max(segment - 1, 0) : segment + 2]
        near = [one for one in beside if one.sentence == self.segments[segment].sentence]
        return {term.key for term in self.terms[near[0].at : near[-1].end]}

    def _parse(self, spelled: Spelled) -> None:
        tokens, lowered = spelled.tokens, spelled.lowered
        items = with_numerals(self.lexicon.items(spelled), tokens)
        items = with_answers(with_symbols(items, tokens, lowered), tokens, lowered)
        self._current = Segment(joiner="stop", sentence=0, at=0, item=0)
        self.segments = [self._current]
        self._items, self._lowered = items + _END, lowered
        self._segment = self._phrase = self._next = 0  # the last is the item after the one being handled
        self._frame = ""
        self._sentence = 0  # its first segment
        self._may_ask = not OPENERS.isdisjoint(lowered) or "’" in spelled.text
        self._doubts = _doubts(spelled) if "?" in tokens else set()
        self._labelled = False  # the segment has had a label and then its value, as in "Na 137 K 4.1"
        self._lesser = False  # it has had a word such as "smaller", which turns its "than" round
        for place, (meaning, start, stop) in enumerate(items, 1):
            if place > self._next and (handle := _HANDLERS.get(meaning.role)):
                self._next = place
                handle(self, meaning, start, stop)
        self._current.end = len(self.terms)
        self._end_sentence("")

    def _end_sentence(self, ending: str) -> None:
        if ending == "?" or (self._may_ask and ending != "answer"):
            mark_questions(self.segments[self._sentence :], self._items, self._lowered, ending)
            self.asks = self.asks or self._current.asked
        self._sentence = len(self.segments)

    def _new_segment(self, joiner: str) -> None:
        self._current.end = count = len(self.terms)
        self._current = Segment(joiner, self._current.sentence + (joiner == "stop"), count, self._next)
        self.segments.append(self._current)
        self._segment += 1
        self._phrase += 1
        self._frame, self._labelled, self._lesser = "", False, False

    def _here(self, key: str, category: str, axis: str, start: int, stop: int) -> Term:
        return Term(key, category, axis, start, stop, self._segment, self._phrase, self._frame)

    def _cue(self, key: str, start: int, stop: int) -> Cue:
        return Cue(key, len(self.terms), self._segment, self._phrase, start, stop)

    def _term(self, meaning: Meaning, start: int, stop: int) -> None:
        _, key, category, axis, _ = meaning
        held = len(self.terms) - self._current.at
        if held >= _LONGEST_SEGMENT or (self._labelled and category in _LABELS):
            self._new_segment("comma")
        elif held and self.terms[-1].key == key:  # "at night, at bedtime" says it once
            return
        self.terms.append(Term(key, category, axis, start, stop, self._segment, self._phrase, self._frame))

    def _letter(self, _: Meaning, start: int, stop: int) -> None:
        meaning = side_meant(self._items, self._next - 1)
        if meaning.role == TERM:
            self._term(meaning, start, stop)
        elif meaning.role == "frequency":
            self._items[self._next - 1] = meaning, start, stop
            self._amounts(meaning, start, stop)

    def _break(self, meaning: Meaning, start: int, stop: int) -> None:
        if meaning.key == "stop":
            self._end_sentence(self.tokens[start].strip())
        self._new_segment(meaning.key)

    def _answer(self, meaning: Meaning, start: int, stop: int) -> None:
        denied = self.negations and self.negations[-1].segment == self._segment  # "No fever? No."
        if meaning is DENIED_BY_ANSWER and not denied:
            asked = "?" in self.tokens[max(start - 4, 0) : start]
            self.negations.append(self._cue("reply" if asked else "answer", start, stop))
        self._end_sentence("answer")
        self._new_segment("stop")

    def _preposition(self, meaning: Meaning, start: int, stop: int) -> None:
        # "High sodium with low potassium" is two statements, but "no pain with exertion" is one.
        denying = self.negations and self.negations[-1].segment >= self._sentence
        if meaning.key == "with" and not denying and any(term.axis for term in self.terms[self._current.at :]):
            self._new_segment("with")
        self._phrase += 1
        self._frame = meaning.key

    def _verb(self, meaning: Meaning, start: int, stop: int) -> None:
        word, segment = self._lowered[start], self._current
        inside = len(self.terms) > segment.at
        # "Alcohol use" and "trouble getting up" name things.
        if word == "use" and (inside or self._items[self._next][0].key == "of"):
            return
        if word.endswith("ing") and not segment.has_verb:
            segment.gerund = not inside
            segment.has_verb = not inside
        else:
            segment.has_verb, segment.gerund = True, False
        self._frame = ""
        self._phrase += 1

    def _amounts(self, meaning: Meaning, start: int, stop: int) -> None:
        terms = self.terms
        if len(terms) - self._current.at >= _LONGEST_SEGMENT:
            self._new_segment("comma")
        if meaning.role == "article" and self._items[self._next][0].role != "unit":  # as most are
            return
        amounts, self._next = read_amounts(self._items, self._next - 1)
        if meaning.role == "per" and not amounts:
            if self.tokens[start] == "/":
                self._new_segment("slash")
            else:
                self.reports.append(self._cue("before", start, stop))
        elif _is_a_past_time(meaning, amounts):
            self.marks.append(self._here("dated", "mark", "", start, stop))
        if amounts and len(terms) > self._current.at and terms[-1].category in _LABELS and not self._frame:
            self._labelled = True
        stop = max(stop, self._items[self._next - 1][2])
        for amount in amounts:
            if amount.dimension == "equivalents":
                ions = charge(self._lowered, start, stop)
                amount = amount._replace(dimension="moles", value=amount.value / ions, charge=ions)
            key = f"{(amount.value or amount.number) / amount.divisor:.6g} {amount.dimension}{amount.per}"
            terms.append(self._here(key, "amount", "amount", start, stop))
            terms[-1].amount = amount

    def _unit(self, meaning: Meaning, start: int, stop: int) -> None:
        """A unit with no number: "PM", "week", "tablet"."""
        if meaning.key == "clock" and meaning.size:
            self.terms.append(self._here("time of day: evening", "", "time of day", start, stop))
        elif meaning.key in ("time", "count") and len(self.terms) - self._current.at < _LONGEST_SEGMENT:
            self.terms.append(self._here(f"{meaning.key} {meaning.size:g}", "", "", start, stop))

    def _mark(self, meaning: Meaning, start: int, stop: int) -> None:
        last, closing = self.negations[-1] if self.negations else None, self._items[self._next][0].role == "break"
        if meaning.key == "past" and closing and last and last[:3] == ("list", len(self.terms), self._segment):
            self.terms.append(self._here("history", "findings", "", start, stop))  # "no past medical history"
        elif meaning.key != "query":
            self.marks.append(self._here(meaning.key, "mark", "", start, stop))
        elif self._items[self._next][0].role == TERM and start in self._doubts:
            self.marks.append(self._here("doubt", "mark", "", start, stop))
        else:
            self._end_sentence("?")
            self._new_segment("stop")

    def _link(self, meaning: Meaning, start: int, stop: int) -> None:
        key = meaning.key
        if key == "than":
            key = "less" if self._lesser else "more"
        elif key == "until":
            key, last = "before", self.negations[-1] if self.negations else None
            if last and last.segment == self._segment and last.key in ("verb", "list"):  # "not X until Y" is X after Y
                key = "after"
                self.softeners.append(self.negations.pop()._replace(key="delayed"))
        self.links.append(self._cue(key, start, stop))
        self._phrase += 1
        self._frame = key

    def _comparative(self, meaning: Meaning, start: int, stop: int) -> None:
        self._lesser = True

    def _plain_cue(self, meaning: Meaning, start: int, stop: int) -> None:
        cues = {"deny": self.negations, "report": self.reports, "soft": self.softeners}[meaning.role]
        cues.append(self._cue(meaning.key, start, stop))


# By role. The others carry nothing by themselves.
_HANDLERS: dict[str, Callable[[Reading, Meaning, int, int], None]] = {
    TERM: Reading._term,
    "letter": Reading._letter,
    "break": Reading._break,
    "answer": Reading._answer,
    "preposition": Reading._preposition,
    "verb": Reading._verb,
    **dict.fromkeys(STARTS, Reading._amounts),
    "unit": Reading._unit,
    "mark": Reading._mark,
    "link": Reading._link,
    "lesser": Reading._comparative,
    **dict.fromkeys(("deny", "report", "soft"), Reading._plain_cue),
}


def _doubts(spelled: Spelled) -> set[int]:
    """The question marks that belong to the word after them: "?PE" is a doubt, but "PE? Started heparin" asks."""
    places = (place for place, token in enumerate(spelled.tokens) if token == "?")
    text, doubts = spelled.text, set()
    for place, mark in zip(places, re.finditer(r"\?", text), strict=True):
        attached = text[mark.start() - 1 : mark.start()].isalnum()
        opening = not place or not spelled.tokens[place - 1][-1].isalnum()
        following = text[mark.end() : mark.end() + 3]
        if opening or not (attached or (following[:1].isspace() and following.istitle())):
            doubts.add(place)
    return doubts


def _is_a_past_time(meaning: Meaning, amounts: list[Amount]) -> bool:
    """A year, or the "once" of "she once smoked"."""
    if meaning.role == "repeat":
        return not amounts
    return len(meaning.key) == 4 and "1930" < meaning.key < "2100" and bool(amounts) and not amounts[0].dimension
