"""Ranking an index as its texts would be ranked: by vectors first, then by the whole model where that can matter."""

from collections.abc import Callable

import numpy as np

from clinsim.runtime.deadline import ranking_seconds, score_until
from clinsim.runtime.index import Index
from clinsim.runtime.inputs import Texts
from clinsim.runtime.pipeline import BLOCK, Pipeline, Reached
from clinsim.runtime.ranking import Ranking, Request, best_first, rank
from clinsim.runtime.unreadable import is_unreadable
from clinsim.runtime.windows import Embedded, against_one_window, is_query

_STEP = 256  # a dot product is cheaper than planning for it, so candidates are planned in blocks
_VECTORS_SHARE = 0.5  # of a deadline, where texts are to be read afterwards
_FEWEST_UNDER_HEAD = 128  # texts read before judging how far a head can raise a score
_SPREAD = 32  # more of them, from the whole index, since a head raises a poor match further than a good one
_LIFT_MARGIN = 1.25
_BATCH_NOISE = 0.01  # of the spread of the scores


def rank_index(
    index: Index,
    request: Request,
    pipeline: Pipeline,
    *,
    read: Callable[[Request, Texts], Reached],
    lowest: float,
) -> Ranking:
    """`read` scores texts in the order given, until the request's deadline."""
    query = pipeline.embed([request.query], "query")
    share = _VECTORS_SHARE if index.holds_text else 1.0
    scores, cut = _by_vectors(index, query, pipeline, request._replace(budget_seconds=share * request.budget_seconds))
    final = _final_by_vectors(index, request.query, query, pipeline)[: len(scores)]
    if is_unreadable(request.query, pipeline.featurizer):
        cut[:], final[:] = True, not index.holds_text  # only an equal text, which would be held, scores higher
        if not index.holds_text:
            scores[:] = lowest
    if index.holds_text:
        budget = request.budget_seconds - 2 * ranking_seconds(len(scores), request.top_k)
        _read_best(index, request._replace(budget_seconds=budget), pipeline, read, Reached(scores, cut), final, lowest)
    return rank(
        Reached(scores, cut),
        len(index),
        request.top_k,
        lowest=lowest,
        scored_by=lambda place: "model" if final[place] else "index",
    )


def needs_texts(pipeline: Pipeline) -> bool:
    """Whether the model's score is more than the cosine of two vectors."""
    return bool(pipeline.clinical or _has_head(pipeline))


def _has_head(pipeline: Pipeline) -> bool:
    return bool(pipeline.comparison and pipeline.comparison.head)


def _by_vectors(index: Index, query: Embedded, pipeline: Pipeline, request: Request) -> Reached:
    """Each candidate's best pair of windows. Only a head can raise a score above that."""
    assert pipeline.comparison is not None
    cosine, edges = pipeline.comparison.cosine, index._edges

    def score_range(start: int, stop: int) -> Reached:
        rows = index._vectors[edges[start] : edges[stop]]
        by_window = np.stack([cosine.score(vector[None], rows) for vector in query.vectors])  # [query's, rows]
        scores = by_window.max(axis=0)
        if index._windows is not None:
            scores = np.maximum.reduceat(scores, edges[start:stop] - edges[start])
        elif len(by_window) > 1 and index._lengths is not None and not index.holds_text:
            scores = against_one_window(by_window, query.lengths, len(request.query), index._lengths[start:stop])
        return Reached(scores, index._truncated[start:stop] | query.cut)

    def cost_of(start: int) -> float:
        return float(edges[min(start + _STEP, len(index))] - edges[start])

    return score_until(score_range, cost_of, min(len(index), request.depth_or(len(index))), request, step=_STEP)


def _final_by_vectors(index: Index, text: str, query: Embedded, pipeline: Pipeline) -> np.ndarray:
    """Which candidates have the model's own score already."""
    if needs_texts(pipeline) or (len(query.vectors) > 1 and index.holds_text):
        return np.zeros(len(index), bool)
    final = ~index._truncated if index.holds_text else np.ones(len(index), bool)
    if index._windows is not None and index._lengths is not None:
        final &= (index._windows == 1) | is_query(len(text), index._lengths)
    return final


def _read_best(
    index: Index,
    request: Request,
    pipeline: Pipeline,
    read: Callable[[Request, Texts], Reached],
    reached: Reached,
    final: np.ndarray,
    lowest: float,
) -> None:
    """Puts the model's scores in place of the vectors', best first, until no other text could enter the top."""
    (scores, cut), texts = reached, index._texts
    assert texts is not None
    top_k = len(scores) if request.top_k is None else request.top_k
    pending = np.flatnonzero(~final)
    if not (top_k and len(pending)):
        return
    head, noise, lift = _has_head(pipeline), _BATCH_NOISE * float(np.ptp(scores)), 0.0
    size, floor = max(min(2 * top_k, BLOCK), _FEWEST_UNDER_HEAD if head else 0), -np.inf
    spread = pending[:: -(-len(pending) // _SPREAD)] if head else pending[:0]
    while len(pending):
        places = pending[best_first(scores[pending], size)]
        places = np.concatenate([places, np.setdiff1d(spread[~final[spread]], places)])
        again = read(request._replace(depth=None), Texts([texts[place] for place in places.tolist()], "candidate"))
        done = places[: len(again.scores)]
        if head:
            lift = max(lift, _LIFT_MARGIN * float((again.scores - scores[done]).max(initial=0)))
        scores[done], cut[done], final[done] = again.scores, again.cut, True
        best = np.sort(scores[final])[-top_k:]
        floor = best[0] if len(best) else np.inf
        pending = pending[~final[pending]]
        if len(done) < len(places):
            break
        if len(best) == top_k:
            pending = pending[scores[pending] + lift + noise >= floor]
        size *= 2
    if len(pending) and (highest := scores[pending].max()) >= floor:
        # The deadline came. What was left unread keeps its order, below what was read.
        rest = ~final
        scores[rest] = lowest + (scores[rest] - lowest) * (0.999 * (floor - lowest) / max(highest - lowest, 1e-12))
