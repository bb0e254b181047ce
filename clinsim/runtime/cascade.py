"""A bundle of two bundles: a fast model ranks every candidate, and a slow one ranks the best of them again."""

import math
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from clinsim.clinical.comparison import Conflict
from clinsim.data.pairs import Scale, fingerprint
from clinsim.runtime.cascade_manifest import STAGES, Split, read_cascade
from clinsim.runtime.index import Index
from clinsim.runtime.inputs import Texts
from clinsim.runtime.pipeline import Scored
from clinsim.runtime.ranking import Ranking, Reached, Request, rank, ranking_seconds
from clinsim.runtime.scorer import Scorer

_FEWEST_RESCORED = 2  # one alone has no order to change
_MOST_RESCORED = 1000
_LOWEST = 1e-12  # of the slow model's scores, which leaves room below them


class Cascade(Scorer):
    """Scores run from 0 to 1. `score` gives the slow model's, and so does `rerank` for the candidates that it reached.

    The other candidates follow in the fast model's order, with its scores shrunk to lie below those.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str],
        threads: int = 1,
        *,
        exact: bool = False,
        windows: bool = False,
        strictness: float | None = None,
    ) -> None:
        manifest = read_cascade(Path(bundle))
        self._label, self._split = manifest.origin.label, manifest.split
        self._fast, self._slow = (
            Scorer(Path(bundle, stage), threads, exact=exact, windows=windows, strictness=own)
            for stage, own in zip(STAGES, (None, strictness), strict=True)
        )
        self._identity = fingerprint([self._fast.identity, self._slow.identity, self._split.model_dump()])

    @classmethod
    def of(cls, fast: Scorer, slow: Scorer, split: Split) -> "Cascade":
        """One that has no folder yet, for a study to time."""
        cascade = cls.__new__(cls)
        cascade._fast, cascade._slow, cascade._split = fast, slow, split
        cascade._label = f"{fast.label}, then {slow.label}"
        return cascade

    @property
    def label(self) -> str:
        return self._label

    @property
    def scale(self) -> Scale:
        return 0.0, 1.0

    @property
    def max_length(self) -> int:
        """The shorter of its two models' limits."""
        return min(self._fast.max_length, self._slow.max_length)

    @property
    def two_towers(self) -> bool:
        return False

    @property
    def strictness(self) -> float | None:
        return self._slow.strictness

    def conflicts(self, a: str, b: str) -> list[Conflict]:
        return self._slow.conflicts(a, b)

    def score_counted(self, pairs: Iterable[Sequence[str]]) -> Scored:
        scores, truncated = self._slow.score_counted(pairs)
        return Scored(to_unit(scores, self._slow.scale).astype(np.float32), truncated)

    def _rank(self, request: Request, candidates: Texts | Index) -> Ranking:
        assert not isinstance(candidates, Index)
        budget, least = request.budget_seconds, _FEWEST_RESCORED * self._split.candidate_ms / 1000
        # A budget too short to share goes whole to the fast model.
        share = self._split.share if (1 - self._split.share) * budget > least else 1.0
        fast = self._fast._reach(request._replace(budget_seconds=share * budget), candidates)
        scores, cut = to_unit(fast.scores, self._fast.scale), fast.cut.copy()

        budget -= ranking_seconds(len(scores), request.top_k)
        best = np.argsort(-scores, kind="stable")[: self._split.depth if budget == math.inf else _MOST_RESCORED]
        if request.started + budget - time.perf_counter() < least:
            best = best[:0]  # a model takes its first candidate whatever the time left
        texts = Texts([candidates[place] for place in best.tolist()], "candidate")
        slow = self._slow._reach(request._replace(budget_seconds=budget), texts)
        again = best[: len(slow.scores)]
        if len(again):
            rescored = np.maximum(to_unit(slow.scores, self._slow.scale), _LOWEST)
            scores *= 0.999 * rescored.min()
            scores[again], cut[again] = rescored, slow.cut
        return rank(Reached(scores, cut), len(candidates), request.top_k, later_depths=(len(again),))


def to_unit(scores: np.ndarray, scale: Scale | None) -> np.ndarray:
    """On 0 to 1, in double precision. Scores with no bounds are taken for logits."""
    values = scores.astype(np.float64)
    if scale is None:
        return np.exp(-np.logaddexp(0, -values))
    return ((values - scale[0]) / (scale[1] - scale[0])).clip(0, 1)
