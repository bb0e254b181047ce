import numpy as np
import pytest

from distill.analysis.verdict import PROBE_LOSS, Contender, decide, good_enough, with_spare
from tests.distill.report import studies


def bundle(name, quality, speed=200, size=20):
    return Contender(name, name.partition("-")[0], quality, speed, size)


def verdict(*field, within):
    """`within` is half the width of every paired interval."""
    return decide(field, lambda a, b: (a.quality - b.quality - within, a.quality - b.quality + within))


def test_nothing_that_fits_gives_no_verdict():
    assert verdict(within=0) is None


def test_a_wide_interval_does_not_hand_the_win_to_the_fastest():
    found = verdict(bundle("fast", 0.804, 2505), bundle("good", 0.818, 1783), within=0.03)
    assert (found.recommended, found.best, found.from_best) == ("good", "good", None)
    assert found.undecided and found.from_rival.against == "fast"
    assert found.from_rival.interval == pytest.approx((-0.016, 0.044))


@pytest.mark.parametrize(
    ("other", "within", "replaces"),
    [
        (bundle("a-int8", 0.849, speed=400), 0.001, True),
        (bundle("a-int8", 0.849, size=5), 0.001, True),
        (bundle("a-int8", 0.849, speed=400), 0.0025, False),  # it may be 0.0035 worse
        (bundle("a-int8", 0.846, speed=400), 0.0001, False),
        (bundle("control", 0.8499, speed=208), 0.0001, False),  # only noise puts it ahead
    ],
)
def test_only_a_lighter_bundle_that_is_shown_to_be_as_good_replaces_the_best(other, within, replaces):
    found = verdict(bundle("a-onnx", 0.85), other, within=within)
    assert (found.recommended, found.best) == (other.id if replaces else "a-onnx", "a-onnx")
    assert (found.from_best is not None) == replaces


def test_of_several_that_are_as_good_the_fastest_wins_and_then_the_smallest():
    field = [bundle("a", 0.85), bundle("b", 0.8495, 300), bundle("c", 0.849, 900), bundle("d", 0.8485, 880, 5)]
    assert verdict(*field, within=0.001).recommended == "d"


def test_a_clear_lead_is_not_undecided():
    assert not verdict(bundle("a", 0.85), bundle("b", 0.80, 900), within=0.02).undecided


def test_a_tenth_to_spare():
    assert [with_spare(count) for count in (1, 10, 100, 1000)] == [2, 11, 110, 1100]


def probed(name, quality, probes, plain=None):
    return Contender(name, name, quality, 200, 20, probes, plain)


@pytest.mark.parametrize(
    ("field", "recommended", "passed_over", "below_chance"),
    [
        ([probed("a", 0.9, 0.49), probed("b", 0.892, 0.5)], "b", "a", False),
        ([probed("a", 0.9, 0.49), probed("b", 0.888, 0.9)], "a", None, True),
        ([probed("a", 0.9, 0.4), probed("b", 0.892, 0.6), probed("b-clinical", 0.889, 0.9, "b")], "b", "a", False),
        ([probed("a", 0.9, 0.3), probed("b", 0.7, 0.4)], "a", None, True),
        ([probed("a", 0.9, None), probed("b", 0.7, None)], "a", None, False),
        ([probed("a", 0.9, 0.6), probed("a-clinical", 0.896, 0.9, "a")], "a-clinical", "a", False),
        ([probed("a", 0.9, 0.6), probed("a-clinical", 0.894, 0.9, "a")], "a", None, False),
        ([probed("a", 0.9, 0.6), probed("a-clinical", 0.899, 0.6, "a")], "a", None, False),
        ([probed("a", 0.9, 0.6), probed("b-clinical", 0.899, 0.9, "b")], "a", None, False),
    ],
)
def test_probes_rule_out_a_bundle_below_chance_or_with_a_cheap_conflict_head(
    field, recommended, passed_over, below_chance
):
    found = verdict(*field, within=0.001)
    assert (found.recommended, found.below_chance) == (recommended, below_chance)
    assert (found.from_passed_over and found.from_passed_over.against) == passed_over


def test_a_far_worse_bundle_does_not_win_by_its_probes_but_is_named():
    found = verdict(probed("teacher", 0.81, 0.35), probed("student", 0.66, 0.9), within=0.02)
    assert (found.recommended, found.from_above_chance.against) == ("teacher", "student")
    assert found.from_above_chance.difference == pytest.approx(0.15)


def test_no_field_of_bundles_makes_the_choice_cost_more_than_the_stated_loss():
    generator = np.random.default_rng(0)
    for _ in range(500):
        field = [
            Contender(
                name, name, generator.uniform(0.78, 0.8), *generator.uniform(5, 500, 2), generator.random(), plain
            )
            for name, plain in (("a", None), ("b", None), ("c", None), ("a+", "a"), ("b+", "b"), ("c+", "c"))
        ]
        quality = {one.id: one.quality for one in field}
        assert quality[verdict(*field, within=0).recommended] >= max(quality.values()) - PROBE_LOSS


@pytest.mark.parametrize(
    ("teacher", "student", "kept"),
    [
        (0.8, 0.6, {"big", "small"}),
        (0.8, 0.5, {"big"}),
        (0.8, -0.3, {"big"}),
        (0.1, 0.7, {"small"}),
        (-0.1, -0.3, set()),
    ],
)
def test_a_bundle_must_keep_most_of_the_best_model_and_beat_a_guess(teacher, student, kept):
    points = studies.variants_of("big", "Big", "teacher", teacher, [3, 4, 8], 400)
    points += studies.variants_of("small", "Small", "student", student, [300, 400, 800], 20)
    assert {point.series for point in good_enough(points, "pearson")} == kept


@pytest.mark.parametrize(("quality", "probes", "wins"), [(0.795, 0.8, True), (0.78, 1, False), (0.81, 0.4, False)])
def test_a_verified_bundle_wins_unless_it_is_far_worse_or_below_chance(quality, probes, wins):
    verified = Contender("verified", "verified", quality, 20, 100, probes, "plain", verified=True)
    found = verdict(probed("plain", 0.8, 0.6), probed("clinical", 0.802, 0.9, "plain"), verified, within=0)
    assert found.recommended == ("verified" if wins else "clinical")
