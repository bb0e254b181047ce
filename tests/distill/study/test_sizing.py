import pytest

from distill import StudyConfig
from distill.entry import check_study
from distill.students.bilstm import BiLstmSettings
from distill.study.running.runner import Runner
from distill.study.steps import sizing


def fitted(tiny, **changes):
    values = tiny | {"teacher": "minilm", "student": "bilstm", "effort": "standard", "settings": {}}
    config = StudyConfig(**values | changes)
    runner = Runner(config, check_study(config))
    runner.store.create()
    runner.run_first()
    shapes = {one.seeds[0].settings.hidden for one in runner.plan.series if one.model == "bilstm"}
    return shapes, " ".join(runner.plan.notes)


def test_a_roomy_budget_gets_the_largest_shape(tiny):
    shapes, notes = fitted(tiny, budget_ms=1e6)
    assert shapes == {BiLstmSettings.shapes[0]["hidden"]} and "the largest of its shapes" in notes


def test_a_hopeless_budget_gets_the_smallest_and_says_so(tiny):
    shapes, notes = fitted(tiny, budget_ms=1e-6)
    assert shapes == {BiLstmSettings.shapes[-1]["hidden"]} and "none fitted" in notes


def test_the_first_shape_that_fits_is_chosen_and_a_resumed_run_times_nothing(tiny, monkeypatch):
    fitted_in_turn = iter([False, False, False, True])  # each shape is tried as int8, then in float
    monkeypatch.setattr(sizing.Trials, "fitting", lambda *_: next(fitted_in_turn))
    for _ in range(2):
        assert fitted(tiny, budget_ms=1e6)[0] == {BiLstmSettings.shapes[1]["hidden"]}


def test_a_shape_in_the_settings_is_kept(tiny, monkeypatch):
    monkeypatch.setattr(sizing.FitShape, "run", lambda *_: pytest.fail("it was timed"))
    assert fitted(tiny, budget_ms=1e-6, settings={"bilstm": {"hidden": 7}})[0] == {7}
