import time
from functools import partial

import numpy as np
import pytest

from clinsim.data import sample_pairs
from clinsim.timing.capacity import Trials, search_largest
from clinsim.timing.throughput import Workload, interleave, spread_sample, throughputs


def largest_within(p95_ms, budget_ms, guess, **bounds):
    search = search_largest(budget_ms, guess, **bounds)
    count = next(search)
    try:
        while True:
            count = search.send(p95_ms(count))
    except StopIteration as end:
        return end.value


@pytest.mark.parametrize("guess", [0, 1, 40, 700, 10**6])
@pytest.mark.parametrize(("fixed", "each"), [(0, 0.4), (25, 0.4), (0, 70), (0, 290), (250, 1)])
def test_the_search_returns_a_count_that_it_ran_and_that_fits(guess, fixed, each):
    ran = []
    found = largest_within(lambda count: ran.append(count) or fixed + each * count, 300, guess)
    assert found in ran
    assert fixed + each * found <= 300
    assert fixed + each * (found * 1.06 + 1) > 285


def test_the_search_gives_zero_when_one_candidate_is_too_slow_and_stops_at_its_cap():
    assert largest_within(lambda count: 400.0 * count, 300, guess=5) == 0
    assert largest_within(lambda count: count / 1e4, 300, guess=1000, most=1000) == 1000


@pytest.mark.parametrize("stalled_trial", [1, 2])
def test_one_stalled_trial_does_not_cap_the_search(stalled_trial):
    ran = []

    def p95_ms(count):
        ran.append(count)
        return 900.0 if len(ran) == stalled_trial else 50 + 2.0 * count

    assert 117 <= largest_within(p95_ms, 300, guess=70) <= 125


def test_the_search_ends_below_a_real_cliff():
    assert 76 <= largest_within(lambda count: 900.0 if count > 80 else float(count), 300, guess=70) <= 80


def test_a_timing_sample_costs_what_the_whole_set_does():
    pairs = sample_pairs().texts
    lengths = [
        sum(len(first) + len(second) for first, second in some) / len(some)
        for some in (spread_sample(pairs, 32), pairs)
    ]
    assert lengths[0] == pytest.approx(lengths[1], rel=0.02)


class Clock:
    """Moves only when a model says that it worked."""

    def __init__(self):
        self.now, self.turns = 0.0, []

    def __call__(self):
        return self.now

    def work(self, name, seconds, _):
        self.now += seconds
        self.turns.append(name)


def test_every_round_visits_every_model_in_a_new_order_with_twins_side_by_side():
    clock, groups = Clock(), {"a": "twins", "b": "twins", "c": None, "d": None}
    workloads = {n: Workload(partial(clock.work, n, 0.03), [("", "")] * 3, clock, group) for n, group in groups.items()}
    measured = interleave(workloads, 2, 1.5)
    rounds = ["".join(clock.turns[at : at + 4]) for at in range(4, len(clock.turns), 4)]
    assert len(rounds) == 100 and len(set(rounds)) > 4
    assert all(sorted(one) == list("abcd") and ("ab" in one or "ba" in one) for one in rounds)
    assert measured["a"].rates == pytest.approx([100, 100]) and measured["a"].in_budget(300) == pytest.approx(30)
    clock.turns.clear()
    interleave(workloads, 2, 0.3)  # where periods are short, twins get more turns
    assert [clock.turns.count(name) for name in "abcd"] == [81, 81, 21, 21]


def test_a_slow_model_takes_fewer_turns_and_waiting_is_not_counted():
    clock = Clock()

    def slow(pairs):
        clock.work("slow", 2.0, pairs)
        time.sleep(0.01)

    fast = Workload(partial(clock.work, "fast", 0.03), [("", "")], clock)
    measured = interleave({"slow": Workload(slow, [("", "")], clock), "fast": fast}, 3, 0.3)
    assert (clock.turns.count("slow"), clock.turns.count("fast")) == (4, 31)
    assert measured["slow"].rate == pytest.approx(0.5)


def test_slow_spells_move_no_ratio_and_its_interval_holds_the_truth():
    generator = np.random.default_rng(1)
    spells = np.repeat(generator.uniform(1, 2, 12), 5)
    seconds = np.array([[0.03], [0.03], [0.06]]) * spells * generator.lognormal(0, 0.03, (3, 60))
    seconds[2, 1::2] = np.nan
    first, twin, slow = throughputs(seconds, [10, 10, 10], np.ones(3), 3)
    assert first.rate != twin.rate and first.rate == pytest.approx(twin.rate, rel=0.02)
    low, high = first.ratio_interval(slow)
    assert 1.9 < low < 2 < high < 2.1
    assert np.ptp(first.interval(1000)) / first.rate > (high - low) / 2  # a speed by itself depends on the spells


def test_contenders_rerank_in_turns_and_one_that_is_late_twice_stops():
    clock = Clock()
    costs = {"a": 0.1, "b": 0.1, "late": 0.4}
    times = Trials(300, clock).times_ms({name: partial(clock.work, name, cost) for name, cost in costs.items()})
    assert {name: len(took) for name, took in times.items()} == {"a": 20, "b": 20, "late": 2}
    assert all(sorted(clock.turns[at : at + 2]) == ["a", "b"] for at in range(6, 42, 2))


def test_time_spent_off_the_core_marks_it_as_shared():
    trials = Trials(300)
    assert not trials.core_shared
    trials.times_ms({"waiting": lambda _: time.sleep(0.002)})
    assert trials.core_shared


def test_a_search_keeps_to_what_an_earlier_trial_showed():
    assert largest_within(lambda count: 900.0, 300, guess=50, passed=110) == 110
    assert largest_within(lambda count: 1.0, 300, guess=500, most=109) == 109
