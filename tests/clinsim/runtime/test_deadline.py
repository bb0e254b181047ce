"""The deadline, against a clock that only scoring moves."""

import numpy as np
import pytest

from clinsim.runtime.deadline import Openings, ranking_seconds, score_until, text_tokens, token_cost
from clinsim.runtime.pipeline import Reached
from clinsim.runtime.ranking import Request, rank

BUDGET = 0.3


@pytest.fixture
def simulate(clock):
    def run(seconds, guesses=None, budget=BUDGET, spent=0.0, chunk_seconds=sum, top_k=None, step=1):
        """Candidate n takes seconds[n], and the planner believes guesses[n]. Gives the count scored, and the time."""
        clock.now, reached = spent, 0

        def score_range(start, stop):
            nonlocal reached
            assert start == reached and stop <= len(seconds)
            clock.now, reached = clock.now + chunk_seconds(seconds[start:stop]), stop
            return Reached(*np.zeros((2, stop - start)))

        request = Request("", top_k, 0.0, budget)
        scores, _ = score_until(score_range, (guesses or seconds).__getitem__, len(seconds), request, step=step)
        assert len(scores) == reached
        return reached, clock.now

    return run


@pytest.mark.parametrize(
    ("windows", "cut", "least_read"),
    [
        ([10**6, 3, 2], [True, False, False], 60),
        ([2, 10**6, 3], [False, True, False], 60),
        ([150], [False], 150),
        ([10**6], [True], 150),
        ([20, 20], [False, False], 40),
    ],
)
def test_a_huge_candidate_is_read_as_far_as_leaves_time_for_the_others(clock, windows, cut, least_read):
    def read(count, partly):
        clock.now += count * 1e-3
        return Reached(np.array([count]), np.array([partly]))

    read_windows, was_cut = score_until(
        lambda start, stop: Reached.of([read(count, False) for count in windows[start:stop]]),
        windows.__getitem__,
        len(windows),
        Request("", None, 0.0, BUDGET),
        openings=Openings(lambda place, share: read(share * windows[place], True), window_cost=1),
    )
    assert was_cut.tolist() == cut and read_windows.sum() >= least_read and clock.now <= BUDGET


@pytest.mark.parametrize("each", [2e-5, 1e-4, 3e-3, 0.025])
def test_20000_candidates_fill_the_budget_without_passing_it(simulate, each):
    scored, took = simulate([each] * 20_000, top_k=10)
    assert took <= BUDGET
    assert scored >= 0.9 * BUDGET / each


def test_a_list_that_fits_is_scored_whole(simulate):
    assert simulate([1e-3] * 250) == (250, pytest.approx(0.25))


def test_a_long_candidate_that_arrives_late_is_not_started(simulate):
    assert simulate([1e-3] * 250 + [0.1] + [1e-3] * 100) == (250, pytest.approx(0.25))


def test_a_long_candidate_that_arrives_in_time_is_scored(simulate):
    scored, took = simulate([1e-3] * 50 + [0.1] + [1e-3] * 1000)
    assert scored > 170 and took <= BUDGET


@pytest.mark.parametrize("turn", [1, 9, 80, 700, 1500, 2700])
def test_text_that_turns_four_times_slower_than_it_looks_still_ends_in_time(simulate, turn):
    _, took = simulate([1e-4] * turn + [4e-4] * 20_000, guesses=[1.0] * (turn + 20_000), top_k=10)
    assert 0.9 * BUDGET < took <= BUDGET


def test_a_slow_first_call_does_not_waste_the_budget(simulate):
    scored, took = simulate([0.03] + [1e-4] * 20_000, guesses=[1.0] * 20_001, top_k=10)
    assert scored > 2400 and took <= BUDGET


def test_the_last_small_chunks_are_not_expected_to_gain_from_threads(simulate):
    scored, took = simulate([0.02] * 500, chunk_seconds=lambda chunk: 0.02 * -(-len(chunk) // 8))
    assert scored > 14 and took <= BUDGET


def test_nothing_is_scored_once_the_budget_is_spent(simulate):
    assert simulate([1e-3] * 10, spent=BUDGET) == (0, BUDGET)


def test_time_is_kept_back_to_rank_a_long_list_of_cheap_scores(simulate):
    scored, took = simulate([1e-7] * 100_000, guesses=[1.0] * 100_000, budget=0.02, step=256)
    assert scored > 8000 and took + ranking_seconds(scored, None) <= 0.02


def test_a_last_step_may_be_short(simulate):
    assert simulate([1e-7] * 1000, guesses=[1.0] * 1000, step=256)[0] == 1000


@pytest.mark.parametrize("dense", ["患者否认胸痛", "Болей нет", "1.5/2,7;"])
def test_other_scripts_and_figures_cost_more_than_english_of_the_same_length(dense):
    english = text_tokens(("Denies chest pain " * 10)[:90], 128)
    assert text_tokens((dense * 20)[:90], 128) > 2.5 * english


def test_a_long_text_costs_by_its_length_only_if_it_is_read_whole():
    tokens = [text_tokens("pain " * count, 128) for count in (1000, 100_000)]
    whole, cut = ([token_cost(count, 128, windows=windows) for count in tokens] for windows in (True, False))
    assert whole[1] == pytest.approx(100 * whole[0], rel=0.01) and cut[0] == cut[1]


@pytest.mark.parametrize("top_k", [None, 0, 2, 4, 6, 99])
def test_ties_keep_their_order_and_the_unscored_follow_as_given(top_k):
    reached = Reached(np.array([1.0, 3.0, 2.0, 3.0, 3.0]), np.array([1, 0, 0, 1, 1], bool))
    ranking = rank(reached, 7, top_k, lowest=0.5)
    expected = [(1, 3, True), (3, 3, True), (4, 3, True), (2, 2, True), (0, 1, True), (5, 0.5, False), (6, 0.5, False)]
    assert [(hit.index, hit.score, hit.scored) for hit in ranking] == expected[:top_k]
    assert ranking[::-1] == tuple(ranking[-place] for place in range(1, len(ranking) + 1)) == tuple(ranking)[::-1]
    assert (ranking.scored, ranking.offered, ranking.truncated, ranking.cut) == (5, 7, 3, (0, 3, 4))
