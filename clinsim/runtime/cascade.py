"""A bundle of two bundles: a fast model ranks every candidate, and a slow one ranks the best of them again."""

import time
from collections.abc import Iterable, Sequence

import numpy as np

from clinsim.clinical.comparison import Conflict
from clinsim.data.pairs import Pair, Scale, fingerprint
from clinsim.runtime.cascade_manifest import Split
from clinsim.runtime.deadline import ranking_seconds
from clinsim.runtime.index import Index
from clinsim.runtime.inputs import Texts
from clinsim.runtime.model import Model
from clinsim.runtime.pipeline import Reached, Scored
from clinsim.runtime.ranking import Ranking, Request, best_first, rank
from clinsim.runtime.scorer import Scorer, Side

_FEWEST_RESCORED = 2  # one alone has no order to change
_MOST_RESCORED = 1000
_LOWEST = 1e-12  # of the slow model's scores, which leaves room below them


class Cascade(Scorer):
    """Scores run from 0 to 1. `score` gives the slow model's, and so does `rerank` for a hit scored by "slow".

    The other candidates follow in the fast model's order, with its scores shrunk to lie below those.
    """

    def __init__(self, fast: Model, slow: Model, split: Split, label: str = "") -> None:
        self._fast, self._slow, self._split = fast, slow, split
        self.identity, self.label = (
            fingerprint([fast.identity, slow.identity, split.model_dump(exclude_defaults=True)]),
            label,
        )
        self.scale, self.max_length = (0.0, 1.0), min(fast.max_length, slow.max_length)
        self.windows, self.strictness = slow.windows, slow.strictness
        self.selects, self.max_tokens_per_doc = slow.selects, slow.max_tokens_per_doc

    def conflicts(self, a: str, b: str) -> list[Conflict]:
        return self._slow.conflicts(a, b)

    def truncate(self, text: str, max_tokens: int, side: Side = "right") -> str:
        return self._slow.truncate(text, max_tokens, side)

    def truncate_pair(self, query: str, text: str, side: Side = "right") -> Pair:
        return self._slow.truncate_pair(query, text, side)

    def score_counted(self, pairs: Iterable[Sequence[str]]) -> Scored:
        scores, truncated = self._slow.score_counted(pairs)
        return Scored(to_unit(scores, self._slow.scale).astype(np.float32), truncated)

    def _rank(self, request: Request, candidates: Texts | Index) -> Ranking:
        assert not isinstance(candidates, Index)
        budget, least = request.budget_seconds, _FEWEST_RESCORED * self._split.candidate_ms / 1000
        # A budget too short to share goes whole to the fast model.
        share = self._split.share if (1 - self._split.share) * budget > least else 1.0
        fast = self._fast.reach(
            request._replace(budget_seconds=share * budget, depth=None, max_tokens=None), candidates
        )
        scores, cut = to_unit(fast.scores, self._fast.scale), fast.cut.copy()
        if self._split.first_stage_weight:
            scores = with_first_stage(fast.scores, self._split.first_stage_weight)

        budget -= ranking_seconds(len(scores), request.top_k)
        best = best_first(scores, request.depth_or(self._depth(request)))
        if request.started + budget - time.perf_counter() < least:
            best = best[:0]  # a model takes its first candidate whatever the time left
        texts = Texts([candidates[place] for place in best.tolist()], "candidate")
        slow = self._slow.reach(request._replace(budget_seconds=budget), texts)
        again = best[: len(slow.scores)]
        if len(again):
            rescored = np.maximum(to_unit(slow.scores, self._slow.scale), _LOWEST)
            scores *= 0.999 * rescored.min()
            scores[again], cut[again] = rescored, slow.cut
        by_slow = set(again.tolist())
        return rank(
            Reached(scores, cut),
            len(candidates),
            request.top_k,
            lowest=0.0,
            scored_by=lambda place: "slow" if place in by_slow else "fast",
            later_depths=(len(again),),
        )

    def _depth(self, request: Request) -> int:
        """A deadline is a limit. It is spent to the end only where reading further may still gain."""
        if request.timed and not self._split.enough:
            return _MOST_RESCORED
        return max(self._split.depth, request.top_k or 0)


def with_first_stage(scores: np.ndarray, weight: float) -> np.ndarray:
    """On 0 to 1, from each candidate's rank by these scores and its place in the order given."""
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    return 1 / ((1 + ranks) * np.arange(1.0, len(scores) + 1) ** weight)


def to_unit(scores: np.ndarray, scale: Scale | None) -> np.ndarray:
    """On 0 to 1, in double precision. Scores with no bounds are taken for logits."""
    values = scores.astype(np.float64)
    if scale is None:
        return np.exp(-np.logaddexp(0, -values))
    return ((values - scale[0]) / (scale[1] - scale[0])).clip(0, 1)
