"""One pass over a text's meanings, which sorts them into terms, cues and segments."""

from collections.abc import Callable

from clinsim.clinical.lexicon import TERM, Item, Meaning
from clinsim.clinical.quantities import LOOKAHEAD, STARTS, read_amounts
from clinsim.clinical.sides import side_meant
from clinsim.clinical.terms import Amount, Cue, Segment, Term

_LONGEST_SEGMENT = 24  # terms; it bounds the work of every rule on text with no punctuation
_END: list[Item] = [(Meaning("break", "stop"), 0, 0)] * LOOKAHEAD
_LABELS = ("measures", "drugs")


class Parse:
    def __init__(self, items: list[Item], tokens: list[str]) -> None:
        self.terms: list[Term] = []
        self.marks: list[Term] = []
        self.negations: list[Cue] = []
        self.links: list[Cue] = []
        self.reports: list[Cue] = []
        self.softeners: list[Cue] = []
        self._current = Segment("stop", 0, 0)
        self.segments = [self._current]
        self._items, self._tokens = items + _END, tokens
        self._segment = self._phrase = self._next = 0  # the last is the item after the one being handled
        self._frame = ""
        self._labelled = False  # the segment has had a label and then its value, as in "Na 137 K 4.1"
        self._lesser = False  # it has had a word such as "smaller", which turns its "than" round
        for place, (meaning, start, stop) in enumerate(items, 1):
            if place > self._next and (handle := _HANDLERS.get(meaning.role)):
                self._next = place
                handle(self, meaning, start, stop)
        self._current.end = len(self.terms)

    def _new_segment(self, joiner: str) -> None:
        self._current.end = count = len(self.terms)
        self._current = Segment(joiner, self._current.sentence + (joiner == "stop"), count)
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
        self._new_segment(meaning.key)

    def _preposition(self, meaning: Meaning, start: int, stop: int) -> None:
        # "High sodium with low potassium" is two statements, but "no pain with exertion" is one.
        if meaning.key == "with" and not self.negations and any(term.axis for term in self.terms[self._current.at :]):
            self._new_segment("with")
        self._phrase += 1
        self._frame = meaning.key

    def _verb(self, meaning: Meaning, start: int, stop: int) -> None:
        self._current.has_verb, self._frame = True, ""
        self._phrase += 1

    def _amounts(self, meaning: Meaning, start: int, stop: int) -> None:
        terms = self.terms
        if len(terms) - self._current.at >= _LONGEST_SEGMENT:
            self._new_segment("comma")
        amounts, self._next = read_amounts(self._items, self._next - 1)
        if meaning.role == "per" and not amounts:
            if self._tokens[start] == "/":
                self._new_segment("slash")
            else:
                self.reports.append(self._cue("before", start, stop))
        elif _is_a_past_time(meaning, amounts):
            self.marks.append(self._here("dated", "mark", "", start, stop))
        if amounts and len(terms) > self._current.at and terms[-1].category in _LABELS and not self._frame:
            self._labelled = True
        for amount in amounts:
            key = f"{(amount.value or amount.number) / amount.divisor:.6g} {amount.dimension}{amount.per}"
            terms.append(self._here(key, "amount", "amount", start, max(stop, self._items[self._next - 1][2])))
            terms[-1].amount = amount

    def _unit(self, meaning: Meaning, start: int, stop: int) -> None:
        """A unit with no number: "PM", "week", "tablet"."""
        if meaning.key == "clock" and meaning.size:
            self.terms.append(self._here("time of day: evening", "", "time of day", start, stop))
        elif meaning.key in ("time", "count") and len(self.terms) - self._current.at < _LONGEST_SEGMENT:
            self.terms.append(self._here(f"{meaning.key} {meaning.size:g}", "", "", start, stop))

    def _mark(self, meaning: Meaning, start: int, stop: int) -> None:
        if meaning.key != "query":
            self.marks.append(self._here(meaning.key, "mark", "", start, stop))
        elif self._items[self._next][0].role == TERM and not (start and self._tokens[stop].istitle()):
            # "?PE" is a doubt, but "PE? Started on heparin" has a question.
            self.marks.append(self._here("doubt", "mark", "", start, stop))
        else:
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

    def _negation(self, meaning: Meaning, start: int, stop: int) -> None:
        self.negations.append(self._cue(meaning.key, start, stop))

    def _report(self, meaning: Meaning, start: int, stop: int) -> None:
        self.reports.append(self._cue(meaning.key, start, stop))

    def _softener(self, meaning: Meaning, start: int, stop: int) -> None:
        self.softeners.append(self._cue(meaning.key, start, stop))


# By role. The others carry nothing by themselves.
_HANDLERS: dict[str, Callable[[Parse, Meaning, int, int], None]] = {
    TERM: Parse._term,
    "letter": Parse._letter,
    "break": Parse._break,
    "preposition": Parse._preposition,
    "verb": Parse._verb,
    **dict.fromkeys(STARTS, Parse._amounts),
    "unit": Parse._unit,
    "mark": Parse._mark,
    "link": Parse._link,
    "lesser": Parse._comparative,
    "deny": Parse._negation,
    "report": Parse._report,
    "soft": Parse._softener,
}


def _is_a_past_time(meaning: Meaning, amounts: list[Amount]) -> bool:
    """A year, or the "once" of "she once smoked"."""
    if meaning.role == "repeat":
        return not amounts
    return len(meaning.key) == 4 and "1930" < meaning.key < "2100" and bool(amounts) and not amounts[0].dimension
