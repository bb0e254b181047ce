"""Pairs scored in a second, which the budget turns into the paper's figure.

A shared machine slows down in spells. So models take short turns in shuffled order, a turn is counted in CPU time, and
a model's speed is the median of its turns once each round's own slowness is taken out.
"""

import math
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from clinsim.data.pairs import Pair
from clinsim.progress import track
from clinsim.records import Interval, Record

ScoreCall = Callable[[Sequence[Pair]], object]

SLICE_SECONDS = 0.03  # a turn: long enough for the clock, and short enough that a round sees one state of the machine
_FEWEST_ROUNDS = 3
_GROUP_PERIOD_SECONDS = 1.5
_RESAMPLES = 200


class Throughput(Record):
    rate: float  # pairs a second
    draws: list[float]  # that rate in each resample of the rounds; models timed together share their resamples
    rates: list[float]  # that rate in each period of the timing
    cpu_share: float  # CPU time over wall time: above 1 means more than one core was used
    pairs: int

    def in_budget(self, budget_ms: float) -> float:
        return self.rate * budget_ms / 1000

    def spread(self, budget_ms: float) -> tuple[float, float]:
        return min(self.rates) * budget_ms / 1000, max(self.rates) * budget_ms / 1000

    def interval(self, budget_ms: float) -> Interval:
        return _interval(np.array(self.draws) * budget_ms / 1000, self.in_budget(budget_ms))

    def ratio_interval(self, other: "Throughput") -> Interval:
        """Of this rate over another's from the same timing."""
        return _interval(np.divide(self.draws, other.draws), self.rate / other.rate)


def in_turn(parts: Sequence[Throughput]) -> Throughput:
    """Of running each of these on every pair, as an ensemble does."""

    def joined(name: str) -> list[float]:
        return (1 / np.sum([1 / np.array(getattr(part, name)) for part in parts], axis=0)).tolist()

    rates = {name: joined(name) for name in ("rate", "draws", "rates")}
    return Throughput.model_validate(rates | {"cpu_share": max(part.cpu_share for part in parts), "pairs": 0})


@dataclass(frozen=True)
class Workload:
    score: ScoreCall
    pairs: Sequence[Pair]  # of one turn
    cpu_clock: Callable[[], float] = time.process_time  # of the process that does the work
    group: str | None = None  # those that are compared most closely take their turns next to each other


def spread_sample(pairs: Sequence[Pair], count: int) -> list[Pair]:
    """A fixed sample, evenly spaced by length so that it costs what the whole set does, in the set's own order."""
    if count >= len(pairs):
        return list(pairs)
    by_length = sorted(range(len(pairs)), key=lambda place: len(pairs[place][0]) + len(pairs[place][1]))
    return [pairs[place] for place in sorted(by_length[int((n + 0.5) * len(pairs) / count)] for n in range(count))]


def size_workload(
    score: ScoreCall, pairs: Sequence[Pair], fewest: int, cpu_clock: Callable[[], float] = time.process_time
) -> Workload:
    """Warms a model up, and gives it the pairs for one turn: `fewest`, doubled until they last a slice."""
    count = min(fewest, len(pairs))
    probe = Workload(score, spread_sample(pairs, max(1, count // 8)), cpu_clock)
    score(probe.pairs[:2])
    if take_turn(probe)[0] * count / len(probe.pairs) < 2 * SLICE_SECONDS:
        while (
            count < len(pairs) and take_turn(Workload(score, spread_sample(pairs, count), cpu_clock))[0] < SLICE_SECONDS
        ):
            count *= 2
    return Workload(score, spread_sample(pairs, count), cpu_clock)


def take_turn(workload: Workload, passes: int = 1) -> tuple[float, float]:
    """The CPU seconds and the wall seconds of one pass over its pairs, as the mean of `passes`."""
    wall, cpu = time.perf_counter(), workload.cpu_clock()
    for _ in range(passes):
        workload.score(workload.pairs)
    return max(workload.cpu_clock() - cpu, 1e-9) / passes, (time.perf_counter() - wall) / passes


def period_of(period_seconds: float, grouped: bool) -> float:
    """A student and its control are read against each other, and one round's ratio can be off by a tenth."""
    return max(period_seconds, min(4 * period_seconds, _GROUP_PERIOD_SECONDS)) if grouped else period_seconds


def interleave(
    workloads: Mapping[str, Workload], periods: int, period_seconds: float, by_wall: bool = False
) -> dict[str, Throughput]:
    """Times each workload for about `period_seconds` in each period, or for one turn if that takes longer.

    `by_wall` is for a model on several threads, whose CPU time says nothing of its speed.
    """
    names, generator = list(workloads), np.random.default_rng(0)
    groups = [workloads[name].group or name for name in names]
    first = np.array([take_turn(workloads[name])[0] for name in track(names, "warming up")])
    slice_seconds = min(SLICE_SECONDS, period_seconds)
    passes = np.maximum(slice_seconds / first, 1).round().astype(int)
    seconds = np.array([period_of(period_seconds, groups.count(own) > 1) for own in groups])
    wanted = np.maximum(seconds / (passes * first), math.ceil(_FEWEST_ROUNDS / periods))
    # A group shares its rounds, so that what disturbs one of them disturbs the others.
    turns = [round(np.median(wanted[[group == own for group in groups]])) for own in groups]
    in_period = max(turns)
    times = np.full((2, len(names), periods * in_period), np.nan)  # [CPU and wall, workloads, rounds]
    for number in track(range(periods * in_period), "timing"):
        places = dict(zip(sorted(set(groups)), generator.random(len(set(groups))), strict=True))
        for row in sorted(generator.permutation(len(names)), key=lambda row: places[groups[row]]):
            if (number + 1) * turns[row] // in_period > number * turns[row] // in_period:
                times[:, row, number] = take_turn(workloads[names[row]], passes[row])
    pairs = [len(workloads[name].pairs) for name in names]
    shares = np.nansum(times[0], axis=1) / np.nansum(times[1], axis=1)
    return dict(zip(names, throughputs(times[int(by_wall)], pairs, shares, periods), strict=True))


def throughputs(seconds: np.ndarray, pairs: Sequence[int], shares: np.ndarray, periods: int) -> list[Throughput]:
    """`seconds` is [workloads, rounds], and NaN where a workload sat a round out."""
    logs = np.log(np.array(pairs)[:, None] / seconds)
    rounds, generator = logs.shape[1], np.random.default_rng(0)
    rates = _rates(logs)
    draws = np.array([_rates(logs[:, generator.integers(rounds, size=rounds)]) for _ in range(_RESAMPLES)])
    draws = np.where(np.isnan(draws), rates, draws)  # a resample can miss every turn of a slow model
    by_period = np.array([_rates(part) for part in np.split(logs, periods, axis=1)])
    return [
        Throughput(rate=rate, draws=drawn.tolist(), rates=each.tolist(), cpu_share=share, pairs=count)
        for rate, drawn, each, share, count in zip(rates, draws.T, by_period.T, shares, pairs, strict=True)
    ]


def _rates(logs: np.ndarray) -> np.ndarray:
    """The median of each workload's ratio to its round, at the speed of the median round."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of a workload with no turn
        rounds = np.nanmean(logs - np.nanmedian(logs, axis=1, keepdims=True), axis=0)
        return np.exp(np.nanmedian(logs - rounds, axis=1) + np.median(rounds))


def _interval(draws: np.ndarray, estimate: float) -> Interval:
    low, high = np.percentile(draws, [2.5, 97.5])
    return min(float(low), estimate), max(float(high), estimate)
