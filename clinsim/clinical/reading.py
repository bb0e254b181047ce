"""Reading one text, once, into the terms and cues that the rules compare."""

import re
from functools import cached_property

from clinsim.clinical.expansion import replaced
from clinsim.clinical.lexicon import CLINICAL, TERM, Item, Lexicon, Meaning
from clinsim.clinical.quantities import LOOKAHEAD, STARTS, read_amounts
from clinsim.clinical.scope import find_denials
from clinsim.clinical.sides import side_meant
from clinsim.clinical.terms import Amount, Cue, Denial, Segment, Term
from clinsim.clinical.words import TOKEN

_LONGEST_SEGMENT = 24  # terms; it bounds the work of every rule on text with no punctuation
_END: list[Item] = [(Meaning("break", "stop"), 0, 0)] * LOOKAHEAD
_PAST_TENSE = re.compile(r"[a-z]{2}ed\b")
_LABELS = ("measures", "drugs")


class Reading:
    """Nothing changes it once it is made, so one query's reading serves every candidate."""

    def __init__(self, text: str, lexicon: Lexicon) -> None:
        self.text = text
        self.terms: list[Term] = []
        self.marks: list[Term] = []  # of time and certainty
        self.segments = [Segment("stop", 0, 0)]
        self.links: list[Cue] = []  # of order, cause and comparison
        self.reports: list[Cue] = []  # "says", "per": a relative beside one only tells of the patient
        self.softeners: list[Cue] = []  # "normal", "only": they may deny something in other words
        self.tokens = TOKEN.findall(text)
        items, self._replacements = lexicon.items(self.tokens)
        negations = self._read(items + _END, len(items))
        self.denials: list[Denial] = find_denials(negations, self.terms, self.segments) if negations else []
        self.question = text.rstrip().endswith("?")
        self.by_key: dict[str, list[Term]] = {}
        self.by_axis: dict[str, list[Term]] = {}
        self.clinical = bool(self._replacements)
        for term in self.terms:
            self.by_key.setdefault(term.key, []).append(term)
            if term.axis:
                self.by_axis.setdefault(term.axis, []).append(term)
            if term.category in CLINICAL or term.key == "patient":
                self.clinical = True

    @property
    def expanded(self) -> str:
        """The text as a model reads it."""
        return replaced(self.text, self._replacements)

    @cached_property
    def past_tense(self) -> bool:
        return bool(_PAST_TENSE.search(self.text))

    def segment_terms(self, segment: int) -> list[Term]:
        stretch = self.segments[segment]
        return self.terms[stretch.at : stretch.end]

    def _read(self, items: list[Item], count: int) -> list[Cue]:
        terms, segments = self.terms, self.segments
        negations: list[Cue] = []
        cues = {"deny": negations, "report": self.reports, "soft": self.softeners}
        current, segment, phrase, frame, at = segments[0], 0, 0, "", 0
        lesser = -1  # the last segment with a word such as "smaller", which turns its "than" round
        labelled = False  # the segment has a label and then its value, as in "Na 137 K 4.1"
        while at < count:
            meaning, start, stop = items[at]
            role, joiner = meaning.role, ""
            at += 1
            if role == "skip":
                continue
            if role == "letter":
                meaning = side_meant(items, at - 1)
                role = meaning.role
                if role == "frequency":
                    items[at - 1] = meaning, start, stop
            if role == TERM:
                if (labelled and meaning.category in _LABELS) or len(terms) - current.at >= _LONGEST_SEGMENT:
                    joiner, at = "comma", at - 1
                elif len(terms) == current.at or terms[-1].key != meaning.key:  # not "at night, at bedtime" twice
                    terms.append(Term(meaning.key, meaning.category, meaning.axis, start, stop, segment, phrase, frame))
            elif role == "break":
                joiner = meaning.key
            elif role == "preposition":
                # "High sodium with low potassium" is two statements, but "no pain with exertion" is one.
                if meaning.key == "with" and not negations and any(term.axis for term in terms[current.at :]):
                    joiner = "with"
                phrase, frame = phrase + 1, meaning.key
            elif role == "verb":
                current.has_verb, phrase, frame = True, phrase + 1, ""
            elif role in STARTS:
                if len(terms) - current.at >= _LONGEST_SEGMENT:
                    joiner, at = "comma", at - 1
                else:
                    amounts, at = read_amounts(items, at - 1)
                    if role == "per" and not amounts and self.tokens[start] == "/":
                        joiner = "slash"
                    elif role == "per" and not amounts:
                        self.reports.append(Cue("before", len(terms), segment, phrase, start, stop))
                    elif _is_a_past_time(meaning, amounts):
                        self.marks.append(Term("dated", "mark", "", start, stop, segment, phrase, frame))
                    if amounts and len(terms) > current.at and terms[-1].category in _LABELS and not frame:
                        labelled = True
                    for amount in amounts:
                        key = f"{(amount.value or amount.number) / amount.divisor:.6g} {amount.dimension}{amount.per}"
                        term = Term(key, "amount", "amount", start, max(stop, items[at - 1][2]), segment, phrase, frame)
                        term.amount = amount
                        terms.append(term)
            elif role == "mark":
                if meaning.key != "query" or items[at][0].role == TERM:  # "?PE" is a doubt, and "PE?" a question
                    key = "doubt" if meaning.key == "query" else meaning.key
                    self.marks.append(Term(key, "mark", "", start, stop, segment, phrase, frame))
                else:
                    joiner = "stop"
            elif role == "link":
                link = ("less" if lesser == segment else "more") if meaning.key == "than" else meaning.key
                if link == "until":  # "not X until Y" is X after Y
                    delayed = bool(negations) and negations[-1].segment == segment
                    link = "after" if delayed and negations[-1].key in ("verb", "list") else "before"
                    if link == "after":
                        self.softeners.append(negations.pop()._replace(key="delayed"))
                self.links.append(Cue(link, len(terms), segment, phrase, start, stop))
                phrase, frame = phrase + 1, link
            elif role == "lesser":
                lesser = segment
            elif role in cues:
                cues[role].append(Cue(meaning.key, len(terms), segment, phrase, start, stop))
            elif role == "unit" and meaning.key == "clock" and meaning.size:  # "PM" with no hour
                terms.append(Term("time of day: evening", "", "time of day", start, stop, segment, phrase, frame))
            elif role == "unit" and meaning.key in ("time", "count"):
                terms.append(Term(f"{meaning.key} {meaning.size:g}", "", "", start, stop, segment, phrase, frame))
            if joiner:
                current.end = len(terms)
                current = Segment(joiner, current.sentence + (joiner == "stop"), len(terms))
                segments.append(current)
                segment, phrase, frame, labelled = segment + 1, phrase + 1, joiner * (joiner == "with"), False
        current.end = len(terms)
        return negations


def _is_a_past_time(meaning: Meaning, amounts: list[Amount]) -> bool:
    """A year, or the "once" of "she once smoked"."""
    if meaning.role == "repeat":
        return not amounts
    return len(meaning.key) == 4 and "1930" < meaning.key < "2100" and bool(amounts) and not amounts[0].dimension
