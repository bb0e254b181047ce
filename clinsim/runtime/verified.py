"""A bundle of two bundles: one finds the pairs that share a topic, and an inference model reads whether they agree."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from pydantic import NonNegativeFloat

from clinsim.clinical.alignment import Alignment
from clinsim.clinical.comparison import RULES, Conflict, find_evidence, located
from clinsim.clinical.relation import BY_RULE, Relation, decided_by_rule, in_common_terms, probabilities, relation
from clinsim.clinical.terms import Evidence
from clinsim.data.pairs import Pair, Scale, fingerprint
from clinsim.errors import ClinsimError
from clinsim.runtime.clinical import TextReader
from clinsim.runtime.composite import CompositeManifest
from clinsim.runtime.deadline import ranking_seconds, score_until
from clinsim.runtime.index import Index
from clinsim.runtime.inputs import Texts, checked_pairs
from clinsim.runtime.likeness import NEAR_IN_SPAN, Likeness
from clinsim.runtime.model import Model
from clinsim.runtime.passages import passage_text
from clinsim.runtime.pipeline import BLOCK, Reached, Role, Scored
from clinsim.runtime.ranking import Hit, Ranking, Request, best_first
from clinsim.runtime.scorer import Scorer, Side
from clinsim.runtime.verifier import Verifier

VERIFIED_HITS = 10  # a deadline keeps time for so many, and no unread candidate then comes before them
_USUAL_DEPTH = 100  # with a `top_k` and no deadline
_MOST_TIMED = 1000
_ALIGNED = 512  # pairs whose readings are held at once
_MARGIN = 1.5  # on the guessed time of a first pair, for which this call has no pace yet

# In logits, chosen on the dev probes and the dev splits of STS-B and MQP.
_TEMPERATURE = 10.0
_DECIDED, _MOST_WHEN_DECIDED = 12.0, -4.0  # for a rule that decides: more than a sure entailment
_DOUBTED = 5.0  # for any other rule: less than that, so the score of a pair that the model clears still rises
USUAL_STRICTNESS = 0.8
_RAMP = 0.1  # of the span

_CARD = """\
| Folder | Model | Does |
|:--|:--|:--|
| `base/` | {base} | Scores every pair |
| `verifier/` | {verifier} | Reads the pairs that it scores above {low:.2f}, as entailed, neutral or contradicted |

A pair's score rises where the texts agree, and falls where they conflict. Rules decide doses, frequencies, routes,
sides and drug names, and the verifier decides the rest. Its strictness is {strictness:g}; `clinsim.load(...,
strictness=)` sets another, and `distill score --explain` names the conflicts. `rerank` verifies the best candidates
first, while its deadline lasts, and those hits have `scored_by == "verifier"`.

Each folder is a bundle, whose own card gives its limits and what it holds. Vectors from `encode` show no conflict.
The verifier and the rules are **English only**, miss conflicts and raise false alarms. **This is no safety device:**
never rely on it to catch a wrong drug, dose or side."""


class VerifiedManifest(CompositeManifest):
    parts = ("base", "verifier")
    purpose = "Scores how alike two sentences are in meaning, and checks whether they agree."

    kind: Literal["verified"] = "verified"
    strictness: NonNegativeFloat
    span: tuple[float, float]  # from the score above which two texts share a topic, to that of a paraphrase

    def card_sections(self, labels: Sequence[str]) -> dict[str, str]:
        text = _CARD.format(base=labels[0], verifier=labels[1], low=self.span[0], strictness=self.strictness)
        return {"Verification": text}


class Examined(NamedTuple):
    """What the verifier and the rules make of pairs."""

    agreement: np.ndarray  # from -1 for a conflict, through 0 where neither can tell, to 1 for a paraphrase
    cut: np.ndarray


class _Compared(NamedTuple):
    """A pair as the rules leave it."""

    aligned: Alignment
    found: list[Evidence]
    inputs: Pair  # the verifier's premise and hypothesis


def _compared(pairs: Sequence[Pair], reader: TextReader) -> Iterator[_Compared]:
    expanded, spelled = reader.spell_inputs(pairs)
    for pair, texts, readings in zip(pairs, expanded, reader.read(spelled), strict=True):
        aligned = Alignment(*readings)
        # A text can entail only what says no more than it does. So a pair is also read alike in either order.
        shorter = int((len(texts[0]), texts[0]) >= (len(texts[1]), texts[1]))
        reworded = in_common_terms(aligned, pair, shorter)
        hypothesis = texts[shorter] if reworded == pair[shorter] else reader.spell(reworded)[0]
        yield _Compared(aligned, find_evidence(aligned), (texts[1 - shorter], hypothesis))


def examine(pairs: Sequence[Pair], reader: TextReader, verifier: Verifier, *, timed: bool = False) -> Examined:
    kinds, inputs = [], []
    for compared in _compared(pairs, reader):
        kinds.append({RULES[one.rule] for one in compared.found} - {None})
        inputs.append(compared.inputs)
    margins, cut = verifier.read(inputs, timed=timed)
    margin = margins[:, 0] - _DOUBTED * np.array([bool(found - BY_RULE) for found in kinds])
    decided = np.array([bool(found & BY_RULE) for found in kinds], bool)
    margin[decided] = np.minimum(margin[decided] - _DECIDED, _MOST_WHEN_DECIDED)
    return Examined(np.tanh(margin / _TEMPERATURE), cut)


def verified_scores(scores: np.ndarray, agreement: np.ndarray, span: Scale, strictness: float) -> np.ndarray:
    """Agreement takes a score that share of its way to the top of `span`, and conflict to the bottom."""
    low, high = span
    height, room = (scores - low).clip(min=0), (high - scores).clip(min=0)
    # A rise fades towards the edge of the topic, so that no rounding there makes a score jump.
    way = np.where(agreement > 0, room * (height / (_RAMP * (high - low))).clip(max=1), height)
    return (scores + (strictness * agreement).clip(-1, 1) * way).astype(np.float32)


def _as_read(text: str, request: Request) -> str:
    """Its best sentences, where the base model read only those."""
    return passage_text(text, request.documents.read.get(text) if request.documents else None)


class Verified(Scorer):
    strictness: float
    verifies = True

    def __init__(self, base: Model, verifier: Model, span: Scale, strictness: float, label: str = "") -> None:
        """`base` is a clinical bundle at strictness 0, which spells names out and leaves conflicts to this one."""
        reader = base.pipeline().clinical
        if reader is None:
            raise ClinsimError("A verified bundle's base must be a clinical bundle, which has the word lists.")
        self._base, self._verifier, self._reader, self.span = base, Verifier(verifier), reader.reader, span
        self.identity, self.label = fingerprint([base.identity, verifier.identity, span]), label
        self.scale, self.max_length, self.windows = base.scale, base.max_length, base.windows
        self.two_towers, self.strictness = base.two_towers, strictness
        self.selects, self.max_tokens_per_doc = base.selects, base.max_tokens_per_doc

    def score_counted(self, pairs: Iterable[Sequence[str]]) -> Scored:
        checked = checked_pairs(pairs)
        scores, cut = self._base.score_each(checked)
        places = np.flatnonzero(scores > self.span[0]) if self.strictness else np.empty(0, int)
        for start in range(0, len(places), BLOCK):
            block = places[start : start + BLOCK]
            scores[block], unread = self._verify([checked[place] for place in block], scores[block])
            cut[block] |= unread
        return Scored(scores, int(cut.sum()))

    def conflicts(self, a: str, b: str) -> list[Conflict]:
        """The rules' conflicts that the verifier does not clear, or else its own."""
        pairs = checked_pairs([(a, b)])
        aligned, found, inputs = next(_compared(pairs, self._reader))
        on_topic = self._base.score_each(pairs).scores[0] > self.span[0]
        if not (found or on_topic):
            return []
        inferred = probabilities(self._verifier.read([inputs]).margins)[0]
        return list(relation(aligned, found, inferred, on_topic=on_topic).conflicts)

    def relations(self, pairs: Iterable[Sequence[str]], *, mutual: bool = False) -> list[Relation]:
        checked = checked_pairs(pairs)
        blocks = (checked[start : start + _ALIGNED] for start in range(0, len(checked), _ALIGNED))
        return [one for block in blocks for one in self._relations(block, mutual)]

    def examine(self, pairs: Sequence[Pair], *, timed: bool = False) -> Examined:
        return examine(pairs, self._reader, self._verifier, timed=timed)

    def truncate(self, text: str, max_tokens: int, side: Side = "right") -> str:
        return self._base.truncate(text, max_tokens, side)

    def truncate_pair(self, query: str, text: str, side: Side = "right") -> Pair:
        return self._base.truncate_pair(query, text, side)

    def encode_counted(self, texts: Iterable[str], role: Role = "default") -> tuple[np.ndarray, int]:
        return self._base.encode_counted(texts, role)

    def encode_raw(self, texts: Iterable[str], role: Role = "default") -> tuple[np.ndarray, int]:
        return self._base.encode_raw(texts, role)

    def index(self, candidates: Iterable[str]) -> Index:
        return self._base.index(candidates)

    def load_index(self, path: str | os.PathLike[str]) -> Index:
        return self._base.load_index(path)

    def _likeness(self) -> Likeness:
        likeness = self._base._likeness()
        if likeness.scale != self.scale:  # it goes by a raw cosine, and the span is of scores
            return likeness
        low, high = (min(end, likeness.top) for end in self.span)
        return replace(likeness, usual_threshold=low + NEAR_IN_SPAN * (high - low))

    def _own(self, index: Index) -> Index:
        return self._base._own(index)

    def _relations(self, pairs: Sequence[Pair], mutual: bool) -> list[Relation]:
        compared = list(_compared(pairs, self._reader))
        # What a rule has decided is spared the verifier, which costs far more.
        found = {
            place: Relation("conflict", tuple(located(one.aligned, ruled)))
            for place, one in enumerate(compared)
            if (ruled := decided_by_rule(one.found))
        }
        places = [place for place in range(len(pairs)) if place not in found]
        for backwards in (False, True) if mutual else (False,):
            ordered = (compared[place].inputs for place in places)
            margins = self._verifier.read([(b, a) if backwards else (a, b) for a, b in ordered]).margins
            for place, inferred in zip(places, probabilities(margins), strict=True):
                found[place] = relation(compared[place].aligned, compared[place].found, inferred)
            places = [place for place in places if found[place].label == "agree"]
        return [found[place] for place in range(len(pairs))]

    def _verify(self, pairs: Sequence[Pair], scores: np.ndarray, timed: bool = False) -> Reached:
        examined = self.examine(pairs, timed=timed)
        return Reached(verified_scores(scores, examined.agreement, self.span, self.strictness), examined.cut)

    def _rank(self, request: Request, candidates: Texts | Index) -> Ranking:
        if not self.strictness:
            return self._base._rank(request._replace(depth=None), candidates)
        top_k, budget, usual = request.top_k, request.budget_seconds, _MARGIN * self._verifier.usual_seconds
        depth = request.depth_or(_MOST_TIMED if request.timed else len(candidates) if top_k is None else _USUAL_DEPTH)
        # A budget too short to share goes whole to the base model.
        kept_back = min(VERIFIED_HITS * usual, budget / 2) if budget / 2 > usual else 0
        wanted = None if top_k is None else max(top_k, depth)
        first = self._base._rank(
            request._replace(top_k=wanted, budget_seconds=budget - kept_back, depth=None), candidates
        )

        texts = candidates._texts if isinstance(candidates, Index) else candidates
        assert texts is not None  # a clinical bundle's index keeps them
        hits, low = first.ranked, self.span[0]
        scores = np.array([hit.score for hit in hits], np.float32)
        on_topic = int((scores > low).sum())
        pairs = [(request.query, _as_read(texts[hit.index], request)) for hit in hits[: min(depth, on_topic)]]
        left = budget - 2 * ranking_seconds(len(hits), top_k)
        read = self._read_best(request._replace(budget_seconds=left), pairs, scores)

        count = len(read.scores)
        scores[:count], unread = read.scores, scores[count:on_topic]
        if count >= VERIFIED_HITS and len(unread) and unread[0] >= (tenth := np.sort(read.scores)[-VERIFIED_HITS]):
            unread[:] = low + (unread - low) * (0.999 * (tenth - low) / (unread[0] - low))
        order = best_first(scores, top_k).tolist()
        ranked = tuple(
            Hit(hits[at].index, score, "verifier" if at < count else "fast" if at < on_topic else hits[at].scored_by)
            for at, score in zip(order, scores[order].tolist(), strict=True)
        )
        cut = tuple(sorted({*first.cut, *(hits[at].index for at in np.flatnonzero(read.cut))}))
        stop = first.offered if top_k is None else min(top_k, first.offered)
        return replace(
            first,
            ranked=ranked,
            truncated=len(cut),
            cut=cut,
            depths=(first.scored, count),
            unscored=range(first.scored, stop),
        )

    def _read_best(self, request: Request, pairs: Sequence[Pair], scores: np.ndarray) -> Reached:
        """Verifies `pairs`, which are best first, until the deadline or until no other could enter the top."""
        top_k = len(pairs) if request.top_k is None else request.top_k
        ceilings = verified_scores(scores[: len(pairs)], np.ones(len(pairs)), self.span, self.strictness)
        read, stop = Reached.of([]), min(top_k, len(pairs))
        while (start := len(read.scores)) < stop:
            read = Reached.of([read, self._read_until(request, pairs[start:stop], scores[start:stop])])
            if len(read.scores) < stop:
                break
            stop = min(2 * stop, int((ceilings >= np.sort(read.scores)[-top_k:][0]).sum()))
        return read

    def _read_until(self, request: Request, pairs: Sequence[Pair], scores: np.ndarray) -> Reached:
        if request.started + request.budget_seconds - time.perf_counter() < _MARGIN * self._verifier.seconds(pairs[0]):
            return Reached.of([])  # `score_until` takes its first pair whatever the time left
        return score_until(
            lambda start, stop: self._verify(pairs[start:stop], scores[start:stop], request.timed),
            lambda place: self._verifier.cost(pairs[place]),
            len(pairs),
            request,
        )
