import pytest

from clinsim.evaluation.verdict import Contender, decide, with_spare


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
        ([probed("a", 0.9, 0.49), probed("b", 0.7, 0.5)], "b", "a", False),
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
