"""Pairs scored in a second, which the budget turns into the paper's figure."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from clinsim.data.pairs import Pair
from clinsim.progress import track
from clinsim.results import Record

ScoreCall = Callable[[Sequence[Pair]], object]

SHORTEST_ROUND_SECONDS = 0.25  # a fast model repeats its pairs until the clock can be trusted


class Throughput(Record):
    rates: list[float]  # pairs a second, one for each round
    cpu_share: float  # CPU time over wall time: above 1 means more than one core was used
    pairs: int

    def in_budget(self, budget_ms: float) -> float:
        return statistics.median(self.rates) * budget_ms / 1000

    def spread(self, budget_ms: float) -> tuple[float, float]:
        return min(self.rates) * budget_ms / 1000, max(self.rates) * budget_ms / 1000


@dataclass(frozen=True)
class Workload:
    score: ScoreCall
    pairs: Sequence[Pair]
    cpu_clock: Callable[[], float] = time.process_time  # of the process that does the work


def spread_sample(pairs: Sequence[Pair], count: int) -> list[Pair]:
    """A fixed sample, evenly spaced by length so that it costs what the whole set does, in the set's own order."""
    if count >= len(pairs):
        return list(pairs)
    by_length = sorted(range(len(pairs)), key=lambda place: len(pairs[place][0]) + len(pairs[place][1]))
    return [pairs[place] for place in sorted(by_length[int((n + 0.5) * len(pairs) / count)] for n in range(count))]


def size_workload(score: ScoreCall, pairs: Sequence[Pair], seconds: float, fewest: int) -> Workload:
    """Warms a model up, and gives it as many of the pairs as it scores in about `seconds`."""
    probe = spread_sample(pairs, max(1, fewest // 8))
    score(probe[:2])
    affordable = int(seconds * rate_of(Workload(score, probe), shortest=min(0.05, seconds))[0])
    return Workload(score, spread_sample(pairs, max(fewest, affordable)))


def rate_of(workload: Workload, shortest: float = SHORTEST_ROUND_SECONDS) -> tuple[float, float]:
    """Pairs a second, and CPU time over wall time."""
    wall, cpu, passes = time.perf_counter(), workload.cpu_clock(), 0
    while not passes or time.perf_counter() - wall < shortest:
        workload.score(workload.pairs)
        passes += 1
    used, elapsed = workload.cpu_clock() - cpu, time.perf_counter() - wall
    return passes * len(workload.pairs) / elapsed, used / elapsed


def interleave(
    workloads: Mapping[str, Workload], rounds: int, shortest: float = SHORTEST_ROUND_SECONDS
) -> dict[str, Throughput]:
    """Each round visits every model, so that a slow spell of the machine falls on all of them."""
    seen: dict[str, list[tuple[float, float]]] = {name: [] for name in workloads}
    for name in track(list(workloads) * rounds, "timing"):
        seen[name].append(rate_of(workloads[name], shortest))
    return {
        name: Throughput(
            rates=[rate for rate, _ in runs],
            cpu_share=statistics.mean(share for _, share in runs),
            pairs=len(workloads[name].pairs),
        )
        for name, runs in seen.items()
    }
