"""The most candidates that one query can be ranked against within the budget, found by running it."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from clinsim.data.pairs import Pair
from clinsim.results import INDEXED_LIMIT
from clinsim.runtime import Index, Scorer
from clinsim.timing.throughput import spread_sample

_QUERIES = 20  # the fewest that have a 95th percentile
_CLOSE_ENOUGH = 0.05
_STALL_RETRIES = 2
_TOP_K = 10


def rerank_p95_ms(scorer: Scorer, pairs: Sequence[Pair], count: int) -> float:
    queries, pool = _queries(pairs), _candidate_pool(pairs)
    # Each query meets other candidates, as it would in a search engine.
    lists = [[pool[(turn * count + n) % len(pool)] for n in range(count)] for turn in range(len(queries))]
    return _p95_ms(scorer, queries, lists)


def rerank_capacity(scorer: Scorer, pairs: Sequence[Pair], budget_ms: float, pairs_in_budget: float) -> int:
    guess = int(pairs_in_budget * (1.7 if scorer.two_towers else 0.7))
    return largest_within(partial(rerank_p95_ms, scorer, pairs), budget_ms, guess)


def indexed_capacity(scorer: Scorer, pairs: Sequence[Pair], budget_ms: float) -> int | None:
    """The same with the candidates encoded beforehand; None for a model that cannot do that."""
    if not scorer.two_towers:
        return None
    queries = _queries(pairs)
    seed = scorer.index(queries)

    def p95_ms(count: int) -> float:
        # A dot product costs the same whatever the vector holds, so a few real ones are repeated.
        rows = np.arange(count) % len(seed)
        index = Index(seed._vectors[rows], seed._truncated[rows], seed._model)
        return _p95_ms(scorer, queries, [index] * len(queries))

    return largest_within(p95_ms, budget_ms, guess=INDEXED_LIMIT, most=INDEXED_LIMIT)


def largest_within(p95_ms: Callable[[int], float], budget_ms: float, guess: int, most: int = 10**7) -> int:
    """Always a count that was run and passed (or 0), and within 5% of one that fails or would."""
    passed, failed, count = 0, most + 1, max(1, guess)
    passed_ms, retries = budget_ms, _STALL_RETRIES
    while True:
        took = p95_ms(count)
        if took <= budget_ms:
            passed, passed_ms = count, took
            if took >= budget_ms * (1 - _CLOSE_ENOUGH):
                return passed
        else:
            failed = count
        if failed - passed <= max(1, _CLOSE_ENOUGH * passed):
            # A failure that the pace just below it cannot explain was a stall of the machine, and sets no limit.
            stalled = failed <= most and passed_ms * failed < budget_ms * (1 - _CLOSE_ENOUGH) * passed
            if not (stalled and retries):
                return passed
            failed, count, took, retries = most + 1, passed, passed_ms, retries - 1
        count = int(count * budget_ms / took * (1 - _CLOSE_ENOUGH / 2))
        if not passed < count < failed:
            count = passed + 1 if count == passed else (passed + failed) // 2


def _p95_ms(scorer: Scorer, queries: Sequence[str], lists: Sequence[Sequence[str] | Index]) -> float:
    times = []
    for query, candidates in zip(queries, lists, strict=True):
        started = time.perf_counter()
        scorer.rerank(query, candidates, top_k=_TOP_K)
        times.append((time.perf_counter() - started) * 1000)
    return float(np.percentile(times, 95))


def _queries(pairs: Sequence[Pair]) -> list[str]:
    sample = spread_sample(pairs, _QUERIES)
    return [sample[turn % len(sample)][0] for turn in range(_QUERIES)]


def _candidate_pool(pairs: Sequence[Pair]) -> list[str]:
    # Shuffled, because files are often sorted by source, and so by length.
    return [pairs[place][1] for place in np.random.default_rng(0).permutation(len(pairs))]
