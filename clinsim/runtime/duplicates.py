"""Groups texts that say the same, and never two that conflict.

A text joins a group by agreeing with its first text, so the first can stand for all. Joining near pairs
transitively would put "in 3 months" and "in 6 months" together, by way of "in a few months".
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from clinsim.clinical.comparison import Conflict
from clinsim.clinical.reading import Reading
from clinsim.clinical.relation import Relation
from clinsim.clinical.sameness import Sameness, sameness
from clinsim.data.pairs import Pair
from clinsim.data.scale import format_scale
from clinsim.errors import ClinsimError
from clinsim.progress import track
from clinsim.runtime.likeness import Likeness
from clinsim.runtime.neighbours import Neighbours

DETAIL, SYMBOLS, UNCONFIRMED = "detail", "symbols", "unconfirmed"

_BLOCK = 512  # texts encoded and searched at once
# These keep a text's cost from growing with the number of texts. Each can only leave a duplicate unmerged.
_RIVALS = 8  # nearest groups that the rules compare it with
_TRIES = 2  # of those, the most that a model then reads it against
_MOST_WORDINGS = 50  # in a group, since it is read against each of them

Verify = Callable[..., list[Relation]]  # as `Scorer.relations`


@dataclass(frozen=True)
class KeptApart:
    """Two texts that are near each other, but in different groups."""

    first: int
    second: int
    score: float  # before conflicts cost anything
    reason: str  # the kinds of its conflicts; or else "detail", "symbols" or "unconfirmed"
    conflicts: tuple[Conflict, ...] = ()


@dataclass(frozen=True)
class Duplicates:
    groups: list[list[int]]  # each of two or more positions, in order
    kept_apart: list[KeptApart]  # those with a conflict first, and then the nearest
    threshold: float
    unreadable: int  # distinct texts in a script that the model cannot read, which only their copies join


class _Rival(NamedTuple):
    place: int
    cosine: float


class _Match(NamedTuple):
    """A text against an earlier one."""

    earlier: int
    place: int
    cosine: float
    rules: Sameness


def find_duplicates(
    texts: Sequence[str], likeness: Likeness, verify: Verify | None, threshold: float | None, *, progress: bool
) -> Duplicates:
    low, high = likeness.scale
    if threshold is not None and not (isinstance(threshold, Real) and low <= float(threshold) <= high):
        raise ClinsimError(
            f"The threshold must be a score on this bundle's scale, {format_scale(likeness.scale)}, not {threshold!r}."
        )
    copies: dict[str, list[int]] = {}
    for place, text in enumerate(texts):
        if key := _copy_key(text):  # an empty text is missing, and no copy of another
            copies.setdefault(key, []).append(place)
    by_first = {places[0]: places for places in copies.values()}
    readable = [place for place in by_first if not likeness.unreadable(texts[place])]

    grouping = _Grouping(texts, likeness, verify, threshold)
    blocks = [readable[start : start + _BLOCK] for start in range(0, len(readable), _BLOCK) if len(readable) > 1]
    for block in track(blocks, f"Comparing texts, {_BLOCK} a step") if progress else blocks:
        grouping.add(block)
    for first, members in grouping.members.items():
        for member in members:
            by_first[first] += by_first.pop(member)
    return Duplicates(
        groups=[sorted(places) for places in by_first.values() if len(places) > 1],
        kept_apart=conflicts_first(grouping.kept_apart),
        threshold=grouping.threshold,
        unreadable=len(copies) - len(readable),
    )


def conflicts_first(pairs: Iterable[KeptApart]) -> list[KeptApart]:
    return sorted(pairs, key=lambda pair: (not pair.conflicts, -pair.score, pair.first, pair.second))


def _copy_key(text: str) -> str:
    """Letter case, spacing and a last full stop do not count. Other punctuation can: "No, pain" is not "No pain"."""
    words = " ".join(normalize("NFC", text).casefold().split())
    return words.removesuffix(".").rstrip() or words


class _Grouping:
    def __init__(
        self, texts: Sequence[str], likeness: Likeness, verify: Verify | None, threshold: float | None
    ) -> None:
        self._texts, self._likeness, self._verify = texts, likeness, verify
        # A score cannot tell a paraphrase from a changed sentence, so it decides alone only if the caller asks.
        self._by_score = threshold is not None
        self.threshold = likeness.usual_threshold if threshold is None else float(threshold)
        self._least_cosine = likeness.least_cosine(self.threshold)
        self._firsts = Neighbours()
        self._readings: dict[int, Reading] = {}
        self._refused: list[tuple[KeptApart, float]] = []  # with their cosines, and not yet scored
        self.members: dict[int, list[int]] = {}  # of each group, after its first
        self.kept_apart: list[KeptApart] = []

    def add(self, block: list[int]) -> None:
        """Settles each text, in rounds whose pairs a model can read as one batch. A group takes one text a round."""
        vectors = self._likeness.vectors([self._texts[place] for place in block])
        waiting = dict(zip(block, self._rivals(block, vectors), strict=True))
        seen, tried = Counter[int](), Counter[int]()
        while waiting:
            asked: dict[int, _Match] = {}
            for place, rivals in list(waiting.items()):
                while rivals and seen[place] < _RIVALS and tried[place] < _TRIES:
                    if rivals[0].place in waiting or rivals[0].place in asked:
                        break
                    first, cosine = rivals.popleft()
                    if first not in self.members or len(self.members[first]) + 1 >= _MOST_WORDINGS:
                        continue
                    seen[place] += 1
                    if self._passes_rules(match := self._match(first, place, cosine)):
                        asked[first] = match
                        break
                else:
                    self.members[place] = []
                    del waiting[place]
            tried.update(match.place for match in asked.values())
            for match in self._fitting(self._agreeing(self._near(list(asked.values())))):
                self.members[match.earlier].append(match.place)
                del waiting[match.place]
        rows = [row for row, place in enumerate(block) if place in self.members]
        self._firsts.add([block[row] for row in rows], vectors[rows])
        self._score_refused()
        self._readings.clear()

    def _rivals(self, block: list[int], vectors: np.ndarray) -> Iterable[deque[_Rival]]:
        """For each text, nearest first: the first texts of earlier groups, and the texts before it in its block."""
        known, to_known = self._firsts.nearest(vectors, _RIVALS)
        places, within = np.array(block), vectors @ vectors.T
        for row in range(len(block)):
            keys = np.concatenate([known[row], places[:row]])
            cosines = np.concatenate([to_known[row], within[row, :row]])
            near = np.flatnonzero(cosines >= self._least_cosine)
            near = near[np.lexsort((keys[near], -cosines[near]))]
            yield deque(map(_Rival, keys[near].tolist(), cosines[near].tolist()))

    def _match(self, earlier: int, place: int, cosine: float) -> _Match:
        for one in {earlier, place} - self._readings.keys():
            self._readings[one] = Reading(self._texts[one], self._likeness.reader.lexicon)
        return _Match(earlier, place, cosine, sameness(self._readings[earlier], self._readings[place]))

    def _conflicts_stand(self, rules: Sameness) -> bool:
        return rules.final if self._verify else bool(rules.conflicts)

    def _passes_rules(self, match: _Match) -> bool:
        if self._conflicts_stand(match.rules):
            self._refuse(match, match.rules.conflicts)
        elif match.rules.other_symbols:
            self._refuse(match, reason=SYMBOLS)
        elif match.rules.other_detail:
            self._refuse(match, match.rules.conflicts, DETAIL)
        elif not (self._verify or self._by_score or match.rules.same_terms):
            self._refuse(match)
        else:
            return True
        return False

    def _near(self, matches: list[_Match]) -> list[_Match]:
        scores = self._scores(self._pairs(matches), [match.cosine for match in matches])
        return [match for match, score in zip(matches, scores, strict=True) if score >= self.threshold]

    def _agreeing(self, matches: list[_Match]) -> list[_Match]:
        if self._verify is None:
            return matches
        agreeing = []
        for mutual in (False, True):
            part = [match for match in matches if match.rules.small_edit != mutual]
            for match, relation in zip(part, self._verify(self._pairs(part), mutual=mutual), strict=True):
                if relation.label == "agree":
                    agreeing.append(match)
                else:
                    self._refuse(match, relation.conflicts)
        return agreeing

    def _fitting(self, matches: list[_Match]) -> list[_Match]:
        """Those that conflict with no other member either."""
        others = [self._match(other, one.place, np.nan) for one in matches for other in self.members[one.earlier]]
        clashes = {one.place: (one, one.rules.conflicts) for one in others if self._conflicts_stand(one.rules)}
        if self._verify:
            others = [one for one in others if one.place not in clashes]
            relations = zip(others, self._verify(self._pairs(others)), strict=True)
            clashes |= {one.place: (one, found.conflicts) for one, found in relations if found.conflicts}
        for one, conflicts in clashes.values():
            ours, theirs = self._likeness.vectors(self._pairs([one])[0])
            self._refuse(one._replace(cosine=float(ours @ theirs)), conflicts)
        return [match for match in matches if match.place not in clashes]

    def _refuse(self, match: _Match, conflicts: tuple[Conflict, ...] = (), reason: str = UNCONFIRMED) -> None:
        kinds = ", ".join(dict.fromkeys(conflict.kind for conflict in conflicts))
        self._refused.append((KeptApart(match.earlier, match.place, np.nan, kinds or reason, conflicts), match.cosine))

    def _score_refused(self) -> None:
        pairs = [(self._texts[pair.first], self._texts[pair.second]) for pair, _ in self._refused]
        scores = self._scores(pairs, [cosine for _, cosine in self._refused])
        scored = (replace(pair, score=score) for (pair, _), score in zip(self._refused, scores, strict=True))
        self.kept_apart += (pair for pair in scored if pair.score >= self.threshold)
        self._refused.clear()

    def _scores(self, pairs: list[Pair], cosines: list[float]) -> list[float]:
        return self._likeness.scores(pairs, np.array(cosines)).tolist() if pairs else []

    def _pairs(self, matches: list[_Match]) -> list[Pair]:
        return [(self._texts[match.earlier], self._texts[match.place]) for match in matches]
