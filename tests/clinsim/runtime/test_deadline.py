"""The deadline, against a clock that only scoring moves."""

import numpy as np
import pytest

from clinsim.runtime.ranking import Reached, rank, ranking_seconds, score_until, text_cost

BUDGET = 0.3


def simulate(seconds, guesses=None, budget=BUDGET, spent=0.0, chunk_seconds=sum, **options):
    """Candidate n takes seconds[n], and the planner believes guesses[n]. Gives the count scored and the time taken."""
    now, reached = spent, 0

    def score_range(start, stop):
        nonlocal now, reached
        assert start == reached and stop <= len(seconds)
        now, reached = now + chunk_seconds(seconds[start:stop]), stop
        return Reached(*np.zeros((2, stop - start)))

    cost_of = (guesses or seconds).__getitem__
    chunks = score_until(score_range, cost_of, len(seconds), 0.0, budget, clock=lambda: now, **options)
    assert sum(len(chunk.scores) for chunk in chunks) == reached
    return reached, now


@pytest.mark.parametrize("each", [2e-5, 1e-4, 3e-3, 0.025])
def test_20000_candidates_fill_the_budget_without_passing_it(each):
    scored, took = simulate([each] * 20_000, top_k=10)
    assert took <= BUDGET
    assert scored >= 0.9 * BUDGET / each


def test_a_list_that_fits_is_scored_whole():
    assert simulate([1e-3] * 250) == (250, pytest.approx(0.25))


def test_a_long_candidate_that_arrives_late_is_not_started():
    assert simulate([1e-3] * 250 + [0.1] + [1e-3] * 100) == (250, pytest.approx(0.25))


def test_a_long_candidate_that_arrives_in_time_is_scored():
    scored, took = simulate([1e-3] * 50 + [0.1] + [1e-3] * 1000)
    assert scored > 170 and took <= BUDGET


@pytest.mark.parametrize("turn", [1, 9, 80, 700, 1500, 2700])
def test_text_that_turns_four_times_slower_than_it_looks_still_ends_in_time(turn):
    _, took = simulate([1e-4] * turn + [4e-4] * 20_000, guesses=[1.0] * (turn + 20_000), top_k=10)
    assert 0.9 * BUDGET < took <= BUDGET


def test_a_slow_first_call_does_not_waste_the_budget():
    scored, took = simulate([0.03] + [1e-4] * 20_000, guesses=[1.0] * 20_001, top_k=10)
    assert scored > 2400 and took <= BUDGET


def test_the_last_small_chunks_are_not_expected_to_gain_from_threads():
    scored, took = simulate([0.02] * 500, chunk_seconds=lambda chunk: 0.02 * -(-len(chunk) // 8))
    assert scored > 14 and took <= BUDGET


def test_nothing_is_scored_once_the_budget_is_spent():
    assert simulate([1e-3] * 10, spent=BUDGET) == (0, BUDGET)


def test_time_is_kept_back_to_rank_a_long_list_of_cheap_scores():
    scored, took = simulate([1e-7] * 100_000, guesses=[1.0] * 100_000, budget=0.02, step=256)
    assert scored > 8000 and took + ranking_seconds(scored, None) <= 0.02


def test_a_last_step_may_be_short():
    assert simulate([1e-7] * 1000, guesses=[1.0] * 1000, step=256)[0] == 1000


@pytest.mark.parametrize("dense", ["患者否认胸痛", "Болей нет", "1.5/2,7;"])
def test_other_scripts_and_figures_cost_more_than_english_of_the_same_length(dense):
    english = text_cost(("Denies chest pain " * 10)[:90], 128)
    assert text_cost((dense * 20)[:90], 128) > 2.5 * english


def test_text_past_what_the_tokenizer_reads_costs_no_more():
    assert text_cost("pain " * 100, 128) < text_cost("pain " * 1000, 128) == text_cost("pain " * 100_000, 128)


@pytest.mark.parametrize(
    ("top_k", "order"), [(None, [1, 3, 4, 2, 0]), (2, [1, 3]), (4, [1, 3, 4, 2]), (99, [1, 3, 4, 2, 0]), (0, [])]
)
def test_only_scored_candidates_are_ranked_and_ties_keep_their_order(top_k, order):
    ranking = rank(Reached(np.array([1.0, 3.0, 2.0, 3.0, 3.0]), np.array([1, 0, 0, 1, 1], bool)), 40, top_k)
    assert [hit.index for hit in ranking] == order
    assert (ranking.scored, ranking.offered, ranking.truncated, ranking.cut) == (5, 40, 3, (0, 3, 4))
