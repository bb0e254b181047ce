"""The most candidates that one query can be ranked against within the budget, found by running it.

A deadline is kept by the clock, so this is in wall time. Models take their queries in turns, so that a slow spell of
the machine falls on all of them.
"""

import time
from collections.abc import Callable, Generator, Mapping, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from clinsim.data.pairs import Pair
from clinsim.records import Interval, Record
from clinsim.runtime import Index, Scorer
from clinsim.runtime.cascade import Cascade
from clinsim.runtime.verified import VERIFIED_HITS, Verified
from clinsim.timing.throughput import spread_sample

INDEXED_LIMIT = 100_000
_QUERIES = 20  # the fewest that have a 95th percentile
_CLOSE_ENOUGH = 0.05
_STALL_RETRIES = 2
_TOP_K = 10
_INDEXED_TEXTS = 300
_OWN_CORE = 0.9  # CPU time over wall time; below it, something else had the core
_MOST = 10**7

Key = TypeVar("Key")
Query = Callable[[int], object]  # runs the query of that number
Search = Generator[int, float, int]  # yields a count to try, is sent its 95th percentile, and returns the answer


class Capacity(Record):
    candidates: int
    interval: Interval | None  # from resampling the queries of the trial that passed


class Trials:
    """Runs queries against the clock, and keeps account of whether they had the core to themselves."""

    def __init__(self, budget_ms: float, clock: Callable[[], float] = time.perf_counter) -> None:
        self._budget_ms, self._clock = budget_ms, clock
        self._generator = np.random.default_rng(0)
        self._cpu = self._wall = 0.0

    @property
    def core_shared(self) -> bool:
        return self._cpu < _OWN_CORE * self._wall

    def times_ms(self, queries: Mapping[str, Query], count: int = _QUERIES) -> dict[str, list[float]]:
        """A model stops at its second late query, which already puts its 95th percentile over the budget."""
        times: dict[str, list[float]] = {name: [] for name in queries}
        for number in range(count):
            for name in self._generator.permutation(list(queries)).tolist():
                if sum(took > self._budget_ms for took in times[name]) < 2:
                    wall, cpu, started = time.perf_counter(), time.process_time(), self._clock()
                    queries[name](number)
                    times[name].append((self._clock() - started) * 1000)
                    self._cpu += time.process_time() - cpu
                    self._wall += time.perf_counter() - wall
        return times

    def fitting(self, scorers: Mapping[str, Scorer], pairs: Sequence[Pair], count: int) -> set[str]:
        """Those that rerank `count` candidates within the budget."""
        times = self.times_ms({name: _reranking(scorer, pairs, count) for name, scorer in scorers.items()})
        return {name for name, took in times.items() if _p95(took) <= self._budget_ms}

    def search(self, searches: Mapping[str, tuple[Search, Callable[[int], Query]]]) -> dict[str, Capacity]:
        ran: dict[tuple[str, int], list[float]] = {}

        def trial(counts: Mapping[str, int]) -> dict[str, float]:
            times = self.times_ms({name: searches[name][1](count) for name, count in counts.items()})
            ran.update({(name, counts[name]): took for name, took in times.items()})
            return {name: _p95(took) for name, took in times.items()}

        found = search_together({name: search for name, (search, _) in searches.items()}, trial)
        return {name: Capacity(candidates=n, interval=_reach(n, ran.get((name, n)))) for name, n in found.items()}

    def rerank_capacities(
        self,
        scorers: Mapping[str, Scorer],
        pairs: Sequence[Pair],
        pairs_in_budget: Mapping[str, float],
        known: Mapping[str, tuple[int, int]] | None = None,
    ) -> dict[str, Capacity]:
        """`known` holds, for a model that was tried before, a count that passed and the most that could."""
        searches = {}
        for name, scorer in scorers.items():
            guess = int(pairs_in_budget[name] * (1.5 if scorer.two_towers else 0.7))
            if scorer.verifies:  # its time for a pair is mostly the verifier's, which reads only the best
                guess = self._extrapolated(scorer, pairs)
            search = search_largest(self._budget_ms, guess, *(known or {}).get(name, (0, _MOST)))
            searches[name] = (search, partial(_reranking, scorer, pairs))
        return self.search(searches)

    def _extrapolated(self, scorer: Scorer, pairs: Sequence[Pair]) -> int:
        """A first guess where a query has a fixed cost, beside that of each candidate."""
        few, many = VERIFIED_HITS, 10 * VERIFIED_HITS
        while True:
            times = self.times_ms({str(count): _reranking(scorer, pairs, count) for count in (few, many)}, count=3)
            short, long = (float(np.median(times[str(count)])) for count in (few, many))
            if long > min(2 * short, self._budget_ms) or many > _MOST / 8:
                return int(few + (many - few) * max(self._budget_ms - short, 0) / max(long - short, 1e-3))
            many *= 8

    def indexed_capacities(self, scorers: Mapping[str, Scorer], pairs: Sequence[Pair]) -> dict[str, Capacity]:
        """The same with the candidates encoded beforehand, for the models that can do that."""
        return self.search(
            {
                name: (search_largest(self._budget_ms, INDEXED_LIMIT, 0, INDEXED_LIMIT), _indexed(one, pairs))
                for name, one in scorers.items()
                if one.two_towers
            }
        )


def search_together(
    searches: Mapping[Key, Search], trial: Callable[[Mapping[Key, int]], dict[Key, float]]
) -> dict[Key, int]:
    """Advances every search by one trial at a time. `trial` gives the 95th percentile of each count."""
    counts, found = {key: next(search) for key, search in searches.items()}, {}
    while counts:
        for key, took in trial(counts).items():
            try:
                counts[key] = searches[key].send(took)
            except StopIteration as end:
                del counts[key]
                found[key] = end.value
    return found


def search_largest(budget_ms: float, guess: int, passed: int = 0, most: int = _MOST) -> Search:
    """Ends on a count that was run and passed (or `passed`), and within 5% of one that fails or would."""
    failed, count = most + 1, min(max(passed + 1, guess), most)
    passed_ms, retries = budget_ms, _STALL_RETRIES
    while True:
        took = yield count
        if took <= budget_ms:
            passed, passed_ms = count, took
            if took >= budget_ms * (1 - _CLOSE_ENOUGH):
                return passed
        else:
            failed = count
        if failed - passed <= max(1, _CLOSE_ENOUGH * passed):
            # A failure that the speed just below it cannot explain was a stall of the machine, and sets no limit.
            stalled = failed <= most and passed_ms * failed < budget_ms * (1 - _CLOSE_ENOUGH) * passed
            if not (stalled and retries):
                return passed
            failed, count, took, retries = most + 1, passed, passed_ms, retries - 1
        count = int(count * budget_ms / took * (1 - _CLOSE_ENOUGH / 2))
        if not passed < count < failed:
            count = passed + 1 if count == passed else (passed + failed) // 2


def _p95(times: Sequence[float]) -> float:
    return float(np.percentile(times, 95))


def _reach(count: int, times: Sequence[float] | None) -> Interval | None:
    """The counts that the trial's speed would allow at the ends of its 95th percentile's interval."""
    if not times:
        return None
    draws = np.percentile(np.random.default_rng(0).choice(times, (200, len(times))), 95, axis=1)
    low, high = count * _p95(times) / np.percentile(draws, [97.5, 2.5])
    return float(low), float(high)


def _reranking(scorer: Scorer, pairs: Sequence[Pair], count: int) -> Query:
    # Shuffled, because files are often sorted by source, and so by length.
    queries, pool = _queries(pairs), [pairs[place][1] for place in np.random.default_rng(0).permutation(len(pairs))]
    # Each query meets other candidates, as it would in a search engine.
    lists = [[pool[(number * count + n) % len(pool)] for n in range(count)] for number in range(_QUERIES)]
    # A cascade's slow model reads at least `top_k`, and is to be timed at the depth that was chosen for it.
    top_k = 1 if isinstance(scorer, Cascade) else _TOP_K
    return lambda number: _rerank(scorer, queries[number], lists[number], top_k, pool)


def _rerank(scorer: Scorer, query: str, candidates: Sequence[str] | Index, top_k: int, pool: Sequence[str]) -> None:
    """A verified bundle must also verify its ten best, though few of a sample's texts share the query's topic."""
    if not isinstance(scorer, Verified):
        scorer.rerank(query, candidates, top_k=top_k)
        return
    read = scorer.rerank(query, candidates, top_k=top_k, depth=VERIFIED_HITS).depths[-1] if scorer.strictness else 0
    scorer.examine([(query, text) for text in pool[: min(VERIFIED_HITS, len(candidates)) - read]])


def _indexed(scorer: Scorer, pairs: Sequence[Pair]) -> Callable[[int], Query]:
    # Real texts, repeated: a head or the rules read the best of them again, and how many depends on the texts.
    queries, texts = _queries(pairs), [second for _, second in spread_sample(pairs, _INDEXED_TEXTS)]
    seed = scorer.index(texts)

    def with_count(count: int) -> Query:
        index = seed._repeated(count)
        return lambda number: _rerank(scorer, queries[number], index, _TOP_K, texts)

    return with_count


def _queries(pairs: Sequence[Pair]) -> list[str]:
    sample = spread_sample(pairs, _QUERIES)
    return [sample[number % len(sample)][0] for number in range(_QUERIES)]
