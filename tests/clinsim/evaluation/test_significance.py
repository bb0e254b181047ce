from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from clinsim.evaluation.significance import rank_sum_p, summarize, summarize_metrics
from distill.analysis.statistics import compare_models
from tests.distill.report import studies


def test_a_summary_has_the_sample_sd_and_none_for_one_value():
    values = [0.81, 0.85, 0.84]
    summary = summarize(values)
    assert (summary.mean, summary.sd, summary.max) == pytest.approx((np.mean(values), stats.tstd(values), 0.85))
    assert summarize([0.8]).sd is None


def test_the_p_value_is_that_of_counting_every_ranking():
    first, second = [0.81, 0.83, 0.86, 0.80, 0.79], [0.84, 0.85, 0.87, 0.82]
    ranks = stats.rankdata(first + second)
    gaps = [abs(sum(chosen) - 25) for chosen in combinations(ranks, 5)]
    assert rank_sum_p(first, second) == pytest.approx(np.mean(np.array(gaps) >= abs(ranks[:5].sum() - 25)))


@pytest.mark.parametrize("shift", [0, 0.5, 1, 3])
def test_ten_seeds_agree_with_scipys_large_sample_test(shift):
    first, second = np.random.default_rng(0).normal([[0], [shift]], size=(2, 10)).tolist()
    assert rank_sum_p(first, second) == pytest.approx(stats.ranksums(first, second).pvalue, abs=0.035)


@pytest.mark.parametrize(("sizes", "testable"), [((3, 3), False), ((1, 10), False), ((4, 4), True), ((2, 10), True)])
def test_too_few_runs_give_no_p_value(sizes, testable):
    p = rank_sum_p(list(range(sizes[0])), list(range(100, 100 + sizes[1])))
    assert p < 0.05 if testable else p is None


def test_equal_runs_are_not_told_apart():
    assert rank_sum_p([0.8] * 5, [0.8] * 5) == 1


def test_each_model_is_tested_at_its_nearest_rung_against_the_best_single_model():
    def seeded(series, role, pearson, speeds):
        runs = summarize_metrics([studies.metrics(pearson + seed / 1000) for seed in range(5)])
        ladder = studies.variants_of(series, series, role, pearson, speeds, 1)
        return [point.model_copy(update={"over_seeds": runs}) for point in ladder]

    points = [
        *seeded("cnn", "baseline", 0.75, [60, 290, 330, 560]),
        *seeded("bilstm", "student", 0.8, [40, 50, 900]),
        *seeded("ensemble", "ensemble", 0.9, [1, 2, 3, 4]),
    ]
    first, *_, last = compare_models(points)
    assert (first.best, first.fastest, last.fastest) == ("bilstm-torch", "cnn-as-published", "bilstm-int8")
    assert [(one.point, one.pearson_p) for one in first.standings] == [
        ("ensemble-as-published", pytest.approx(2 / 252)),
        ("bilstm-torch", None),
        ("cnn-as-published", pytest.approx(2 / 252)),
    ]


def test_a_model_that_is_only_ever_int8_is_not_ranked_before_export():
    points = studies.variants_of("bert", "bert", "teacher", 0.8, [4, 5, 15], 400)
    first, *_, last = compare_models(points + studies.variants_of("small", "small", "pruned", 0.79, [45], 50))
    assert [one.point for one in first.standings] == ["bert-torch"]
    assert [one.point for one in last.standings] == ["bert-int8", "small-int8"]
