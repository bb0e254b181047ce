"""The quality of rankings as trec_eval defines it."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

METRICS = {"ndcg10": "nDCG@10", "mrr": "MRR", "recall10": "recall@10", "recall100": "recall@100"}


def ndcg10(ranking: Sequence[int], grades: Mapping[int, float]) -> float:
    """The gain is the grade itself. An unjudged document has none."""
    ideal = _discounted(sorted(grades.values(), reverse=True)[:10])
    return _discounted([grades.get(document, 0) for document in ranking[:10]]) / ideal if ideal else 0.0


def query_metrics(rankings: Sequence[Sequence[int]], judgments: Sequence[Mapping[int, int]]) -> dict[str, np.ndarray]:
    """Each of `METRICS`, with a value for each query."""
    rows = []
    for ranking, grades in zip(rankings, judgments, strict=True):
        ranks = [rank for rank, document in enumerate(ranking, 1) if grades.get(document, 0) > 0]
        relevant = max(1, sum(grade > 0 for grade in grades.values()))
        recalls = [sum(rank <= cutoff for rank in ranks) / relevant for cutoff in (10, 100)]
        rows.append([ndcg10(ranking, grades), 1 / ranks[0] if ranks else 0.0, *recalls])
    return dict(zip(METRICS, np.array(rows).T, strict=True))


def reranked(hits: Sequence[int], order: Sequence[int]) -> list[int]:
    """`order` holds the places of the first hits, best first. The hits that it did not reach follow as they were."""
    return [*(hits[place] for place in order), *hits[len(order) :]]


def _discounted(gains: Sequence[float]) -> float:
    return sum(max(gain, 0) / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))
