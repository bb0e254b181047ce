import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from clinsim.data import Pairs
from clinsim.evaluation.metrics import mean_metrics, measure, pearson_difference, pearson_interval
from distill.analysis.statistics import band_errors, worst_pairs


def noisy(count, noise, seed=0):
    generator = np.random.default_rng(seed)
    gold = generator.integers(0, 11, count) / 2
    return gold, np.round(gold + generator.normal(0, noise, count), 1)


def test_metrics_match_scipy_and_scikit_learn_with_ties():
    gold, predicted = noisy(300, 1.0)
    ours = measure(gold, predicted)
    assert ours.pearson == pytest.approx(stats.pearsonr(gold, predicted)[0])
    assert ours.spearman == pytest.approx(stats.spearmanr(gold, predicted)[0])
    assert ours.r2 == pytest.approx(metrics.r2_score(gold, predicted))
    assert ours.mse == pytest.approx(metrics.mean_squared_error(gold, predicted))
    assert ours.auc is None
    assert measure(gold > 2, predicted).auc == pytest.approx(metrics.roc_auc_score(gold > 2, predicted))


def test_constant_scores_have_no_correlation_and_stay_valid_json():
    constant = measure([1, 2, 3], [0.1, 0.1, 0.1])
    assert (constant.pearson, constant.spearman) == (None, None)
    assert "NaN" not in mean_metrics([constant, measure([1, 2, 3], [1, 2, 4])]).model_dump_json()


def test_the_interval_agrees_with_scipys_bootstrap():
    gold, predicted = noisy(400, 1.0)
    method = stats.BootstrapMethod(n_resamples=2000, method="percentile", rng=1)
    expected = stats.pearsonr(gold, predicted).confidence_interval(method=method)
    assert pearson_interval(gold, predicted[None]) == pytest.approx(tuple(expected), abs=0.005)


def test_copies_within_a_group_do_not_narrow_the_interval():
    gold, predicted = noisy(60, 1.0)
    copies = np.repeat(gold, 9), np.repeat(predicted, 9)[None]
    alone = np.ptp(pearson_interval(gold, predicted[None]))
    assert np.ptp(pearson_interval(*copies, [f"{n // 9:02}" for n in range(540)])) == pytest.approx(alone)
    assert np.ptp(pearson_interval(*copies)) < alone / 2


def test_a_paired_difference_sees_a_small_steady_gain():
    gold, worse = noisy(200, 1.0)
    better = 0.98 * worse + 0.02 * gold
    change, (low, high) = pearson_difference(gold, better[None], worse[None])
    assert 0 < low < change < high < np.ptp(pearson_interval(gold, worse[None])) / 4


def test_seeds_that_disagree_widen_a_difference():
    gold, _ = noisy(500, 1.0)
    base, good, bad = (gold + np.random.default_rng(1).normal(0, noise, 500) for noise in (1.0, 0.6, 1.3))
    assert pearson_difference(gold, good[None], base[None])[1][0] > 0
    assert pearson_difference(gold, np.stack([good, bad]), base[None])[1][0] < 0


def test_bands_put_boundary_scores_in_the_higher_band():
    gold = [0, 0.2, 0.6, 0.8, 1.0]
    bands = band_errors(gold, np.array([gold]) + np.array([1, 2, 3, 0, 2]), (0, 1))
    assert [band.count for band in bands] == [1, 1, 0, 1, 2]
    assert [band.mse for band in bands] == pytest.approx([1, 4, None, 9, 2])


def test_worst_pairs_carry_sentences_only_when_asked():
    test = Pairs((("a", "b"), ("c", "d"), ("e", "f"), ("g", "h")), (0.0, 0.5, 2.5, 5.0))
    hidden, shown = (worst_pairs(test, np.array([1.0, 4.0, 0.0, 2.0]), (0, 5), show) for show in (False, True))
    assert [(miss.similarity, miss.row, miss.sentences) for miss in hidden] == [
        ("low", 2, None),
        ("low", 1, None),
        ("high", 4, None),
    ]
    assert shown[0].sentences == ("c", "d")
