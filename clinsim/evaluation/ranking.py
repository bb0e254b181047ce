"""The quality of rankings as trec_eval defines it, and its uncertainty over queries."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from clinsim.results import Interval

METRICS = {"ndcg10": "nDCG@10", "mrr": "MRR", "recall10": "recall@10", "recall100": "recall@100"}

_RESAMPLES = 2000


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


def mean_interval(values: np.ndarray) -> Interval:
    """By resampling queries. Given each query's difference between two rankers, it is their paired interval."""
    generator = np.random.default_rng(0)
    means = [values[generator.integers(len(values), size=len(values))].mean() for _ in range(_RESAMPLES)]
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)


def reranked(hits: Sequence[int], order: Sequence[int]) -> list[int]:
    """`order` holds the places of the first hits, best first. The hits that it did not reach follow as they were."""
    return [*(hits[place] for place in order), *hits[len(order) :]]


def _discounted(gains: Sequence[float]) -> float:
    return sum(max(gain, 0) / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))
