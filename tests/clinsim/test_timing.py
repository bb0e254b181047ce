import pytest

from clinsim.data import sample_pairs
from clinsim.timing.capacity import largest_within
from clinsim.timing.throughput import Throughput, Workload, interleave, spread_sample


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


def test_every_round_visits_every_model():
    order = []
    workloads = {
        name: Workload(lambda pairs, name=name: order[-1:] == [name] or order.append(name), [("a", "b")])
        for name in "xy"
    }
    measured = interleave(workloads, rounds=2)
    assert order == ["x", "y", "x", "y"]
    assert len(measured["x"].rates) == 2


def test_the_budget_figure_is_the_median_round():
    assert Throughput(rates=[10, 1000, 20], cpu_share=1, pairs=8).in_budget(300) == 6
