import pytest

from clinsim.evaluation.probes import ALL_KINDS, ProbeResult
from tests.distill.report import studies
from tests.distill.report.studies import before_after


def with_probes(results, point_id, wrong):
    total = {"kind": ALL_KINDS, "split": "test", "count": 100, "same_gap": 0, "swap_shift": None}
    return studies.edited(results, point_id, probes=[ProbeResult(**total, right=0.5, bundle_wrong=wrong)])


@pytest.mark.parametrize(
    ("before", "after", "gained", "given_up"), [(70, 10, True, False), (10, 30, False, True), (80, 60, False, False)]
)
def test_probes_are_a_gain_only_above_chance(before, after, gained, given_up):
    change = before_after(
        with_probes(with_probes(studies.typical(), "clinicalbert-torch", before), "tinybert-int8", after)
    )
    phrase = f"on clinical probes ({100 - before}% to {100 - after}% right)"
    assert (phrase in change.gained, phrase in change.given_up) == (gained, given_up)


def test_it_shows_the_kept_seed_against_its_own_teacher():
    change = before_after(studies.crowded())
    assert (change.before.id, change.facts[0].before, change.facts[0].after) == ("minilm-torch", "0.864", "0.793")


def test_a_run_that_recommends_nothing_has_none():
    assert before_after(studies.nothing_fits()) is None
