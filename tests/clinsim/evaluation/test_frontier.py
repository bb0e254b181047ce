import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from clinsim.evaluation.frontier import Contender, on_frontier, recommend

GOLD = np.random.default_rng(0).uniform(0, 5, 300)


def contender(name, noise, speed, seed):
    return Contender(name, GOLD + np.random.default_rng(seed).normal(0, noise, len(GOLD)), speed)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 6), st.integers(-3, 3)), max_size=12))
def test_the_frontier_matches_brute_force(points):
    beaten = [
        any(other != point and other[0] >= point[0] and other[1] >= point[1] for other in points) for point in points
    ]
    assert on_frontier(points) == [not lost for lost in beaten]


def test_the_best_bundle_that_fits_is_recommended():
    field = [contender("slow", 0.2, 5, 1), contender("good", 0.8, 200, 2), contender("fast", 2.0, 900, 3)]
    assert recommend(field, GOLD, None, lambda name: name != "slow") == ("good", "good")
    assert recommend(field, GOLD, None, lambda name: False) is None


def test_of_two_that_dev_cannot_tell_apart_the_faster_wins():
    field = [contender("best", 0.80, 200, 2), contender("near", 0.83, 900, 1), contender("poor", 2.0, 2000, 3)]
    field.sort(key=lambda one: one.id)
    choice, leader = recommend(field, GOLD, None, lambda name: True)
    assert (choice, leader) == ("near", "best")
    assert recommend(field, GOLD, None, lambda name: name != "near") == ("best", "best")


def test_noise_in_speed_does_not_outvote_dev():
    field = [contender("student", 0.80, 200, 2), contender("control", 0.83, 204, 1)]
    assert recommend(field, GOLD, None, lambda name: True) == ("student", "student")


def test_a_constant_model_is_never_best_and_losers_are_never_timed():
    asked = []
    field = [Contender("flat", np.ones(len(GOLD)), 9000), contender("good", 0.5, 200, 2), contender("poor", 2, 900, 3)]
    assert recommend(field, GOLD, None, lambda name: asked.append(name) or True) == ("good", "good")
    assert set(asked) == {"good"}
