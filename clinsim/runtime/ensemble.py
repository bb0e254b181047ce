"""A bundle of two bundles that both score every pair. A cross-encoder and two towers err differently."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from clinsim.clinical.comparison import Conflict
from clinsim.data.pairs import Pair, Scale, fingerprint
from clinsim.errors import ClinsimError
from clinsim.runtime.composite import CompositeManifest
from clinsim.runtime.deadline import Reading
from clinsim.runtime.index import Index
from clinsim.runtime.inputs import Texts, checked_pairs
from clinsim.runtime.likeness import Likeness
from clinsim.runtime.model import Model
from clinsim.runtime.pipeline import Reached, Role, Scored
from clinsim.runtime.ranking import Ranking, Request, rank
from clinsim.runtime.scorer import Scorer, Side

_MEMBERS = """\
Both models read every pair, and the score is their weighted mean. The weights were chosen on dev.

| Folder | Model | Reads | Weight |
|:--|:--|:--|--:|
| `cross/` | {cross} | both sentences together | {rest:.2f} |
| `towers/` | {towers} | each sentence apart | {weight:.2f} |

Each is a bundle, whose own card gives its limits and what it holds. The ensemble has no vectors and no index."""

_NO_VECTORS = (
    "An ensemble holds a cross-encoder, which reads both sentences together, so it has no {}. "
    "Use score or rerank, or load its folder towers/ alone."
)


class EnsembleManifest(CompositeManifest):
    parts = ("cross", "towers")
    purpose = "Scores a pair of texts by the weighted mean of two models."

    kind: Literal["ensemble"] = "ensemble"
    weight: float = Field(gt=0, lt=1)  # of the two towers

    def card_sections(self, labels: Sequence[str]) -> dict[str, str]:
        return {"Members": _MEMBERS.format(cross=labels[0], towers=labels[1], weight=self.weight, rest=1 - self.weight)}


def blend(cross: np.ndarray, towers: np.ndarray, weight: float) -> np.ndarray:
    """Rounding never takes it outside the two scores, and so never off their scale."""
    return (cross + weight * (towers - cross)).astype(np.float32)


class Ensemble(Scorer):
    scale: Scale

    def __init__(self, cross: Model, towers: Model, weight: float, label: str = "") -> None:
        if cross.scale is None or cross.scale != towers.scale:
            raise ClinsimError("An ensemble's two models must score on one scale. Take both from the same study.")
        self._cross, self._towers, self._weight = cross, towers, weight
        self.identity, self.label = fingerprint([cross.identity, towers.identity, weight]), label
        self.scale, self.max_length = cross.scale, min(cross.max_length, towers.max_length)
        self.windows, self.strictness = cross.windows, cross.strictness
        self.selects, self.max_tokens_per_doc = cross.selects, cross.max_tokens_per_doc

    def score_counted(self, pairs: Iterable[Sequence[str]]) -> Scored:
        checked = checked_pairs(pairs)
        scores, cut = self._blended(self._cross.score_each(checked), self._towers.score_each(checked))
        return Scored(scores, int(cut.sum()))

    def conflicts(self, a: str, b: str) -> list[Conflict]:
        return self._cross.conflicts(a, b)

    def truncate(self, text: str, max_tokens: int, side: Side = "right") -> str:
        return self._cross.truncate(text, max_tokens, side)

    def truncate_pair(self, query: str, text: str, side: Side = "right") -> Pair:
        return self._towers.truncate_pair(*self._cross.truncate_pair(query, text, side), side)

    def encode_counted(self, texts: Iterable[str], role: Role = "default") -> tuple[np.ndarray, int]:
        raise ClinsimError(_NO_VECTORS.format("vector for one text"))

    def index(self, candidates: Iterable[str]) -> Index:
        raise ClinsimError(_NO_VECTORS.format("index"))

    def _likeness(self) -> Likeness:
        return self._towers._likeness()

    def _own(self, index: Index) -> Index:
        raise ClinsimError(_NO_VECTORS.format("index"))

    def _rank(self, request: Request, candidates: Texts | Index) -> Ranking:
        assert not isinstance(candidates, Index)
        return rank(self.reach(request, candidates), len(candidates), request.top_k, lowest=self.scale[0])

    def reach(self, request: Request, candidates: Texts) -> Reached:
        """Both models read each chunk, so a deadline leaves no candidate with half a score."""
        cross, towers = (model.reading(request, candidates) for model in (self._cross, self._towers))

        def score_range(start: int, stop: int) -> Reached:
            return self._blended(cross.score_range(start, stop), towers.score_range(start, stop))

        def score_opening(place: int, share: float) -> Reached:
            assert cross.openings and towers.openings
            return self._blended(cross.openings.score(place, share), towers.openings.score(place, share))

        def cost_of(place: int) -> float:  # the towers read all the windows of a text from which the other selects
            return max(cross.cost_of(place), towers.cost_of(place))

        openings = cross.openings._replace(score=score_opening, least_cost=None) if cross.openings else None
        return Reading(score_range, cost_of, openings).until(request, len(candidates))

    def _blended(self, cross: Reached, towers: Reached) -> Reached:
        return Reached(blend(cross.scores, towers.scores, self._weight), cross.cut | towers.cut)
