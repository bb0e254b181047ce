from dataclasses import replace

import numpy as np
import pytest

from clinsim.data import Pairs
from clinsim.evaluation.criteria import PEARSON
from clinsim.evaluation.metrics import pearson
from distill.analysis.blending import Member, fitted_weight, worthwhile_blends

GOLD = np.random.default_rng(0).uniform(0, 5, 600)
DEV = Pairs(tuple((str(row), "") for row in range(len(GOLD))), tuple(GOLD))


def member(name, error, speed, seed):
    scores = GOLD + error * np.random.default_rng(seed).normal(size=len(GOLD))
    return Member(name, scores, speed, two_towers=name.startswith("towers"), scale=(0, 5))


CROSS, TOWERS = member("cross", 0.6, speed=10, seed=1), member("towers", 0.9, speed=100, seed=2)


def chosen(*members, dev=DEV):
    return [(one.cross.id, one.towers.id) for one in worthwhile_blends(members, dev, PEARSON)]


def test_the_weight_is_the_best_of_its_grid():
    grid = np.arange(1, 20) / 20
    best = max(grid, key=lambda weight: pearson(GOLD, (1 - weight) * CROSS.scores + weight * TOWERS.scores))
    assert fitted_weight(GOLD, CROSS.scores, TOWERS.scores) == pytest.approx(best)


@pytest.mark.parametrize("towers", [np.full(600, 2.0), -TOWERS.scores, member("noise", 60, 1, seed=3).scores])
def test_a_model_that_adds_nothing_gets_no_weight(towers):
    assert fitted_weight(GOLD, CROSS.scores, towers) is None


def test_the_best_pair_is_first_and_is_one_of_each_kind():
    small = member("small", 0.7, speed=30, seed=3)
    assert chosen(small, TOWERS, CROSS) == [("cross", "towers"), ("small", "towers")]
    assert chosen(small, CROSS) == chosen(TOWERS, member("towers too", 0.9, speed=50, seed=4)) == []


def test_one_model_that_is_as_good_and_as_fast_is_preferred():
    rival = member("towers on another scale", 0.3, speed=10, seed=5)
    assert chosen(CROSS, TOWERS, replace(rival, scale=(0, 1))) == []
    assert chosen(CROSS, TOWERS, replace(rival, scale=(0, 1), speed=5)) == [("cross", "towers")]


def test_scores_with_no_bounds_are_not_averaged():
    assert chosen(replace(CROSS, scale=None), replace(TOWERS, scale=None)) == []


def test_a_gain_that_dev_is_too_small_to_show_is_not_offered():
    cross, towers = (replace(one, scores=one.scores[:30]) for one in (CROSS, TOWERS))
    assert fitted_weight(GOLD[:30], cross.scores, towers.scores)
    assert chosen(cross, towers, dev=DEV.take(range(30))) == []
