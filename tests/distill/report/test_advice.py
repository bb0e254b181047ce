from pathlib import Path

import pytest

from clinsim.evaluation.metrics import Metrics
from distill.points import point_of
from distill.report import presenter_of
from distill.report.presenter import remarks, speed_gaps
from distill.results import Margin, Verdict, read_results
from tests.distill.report import studies
from tests.distill.report.studies import BERT, TINY, before_after, cautions, recommendation


def test_recommendation_gives_bundle_accuracy_reach_and_speed_against_the_fair_teacher() -> None:
    assert recommendation(studies.typical()) == (
        f"Deploy tinybert-int8: this model, {TINY}, has a test Pearson of 0.844, reranks 129 candidates in 300 ms "
        f"(100 required) and runs 22 times as fast as the teacher, {BERT}, in PyTorch."
    )


def test_several_seeds_give_the_bundles_own_score_beside_the_mean() -> None:
    assert "0.793 (mean of 3 seeds: 0.788)" in recommendation(studies.crowded())


def test_speed_is_compared_with_the_students_own_teacher() -> None:
    assert "214 times as fast as the teacher, all-MiniLM-L6-v2," in recommendation(studies.crowded())


def test_a_student_of_several_teachers_is_compared_with_the_first() -> None:
    results = studies.edited(studies.crowded(), "static-int8", teachers=["minilm", "clinicalbert"])
    assert "214 times as fast as the teacher, all-MiniLM-L6-v2," in recommendation(results)


def test_a_recommended_teacher_is_compared_with_its_own_torch_variant() -> None:
    assert recommendation(studies.awkward()).endswith("runs 2.2 times as fast as the same teacher in PyTorch.")


def test_a_study_without_a_teacher_claims_no_speed_up() -> None:
    results = studies.study(studies.variants_of("forest", "Forest", "baseline", 0.73, [190, 240], 12), "forest-int8")
    assert recommendation(results).endswith("0.728 and reranks 216 candidates in 300 ms (100 required).")


def test_nothing_fits_names_the_student_even_when_noise_puts_its_control_ahead() -> None:
    results = studies.edited(studies.nothing_fits(), "bilstm-control-int8", rerank_in_budget=1450)
    assert recommendation(results) == (
        "Nothing fits: no bundle reranks 20,000 candidates in 300 ms with a tenth to spare; the nearest is "
        "bilstm-int8, BiLSTM, which reranks 1,440 candidates with a test Pearson of 0.810."
    )


def test_nothing_fits_copes_with_unmeasured_reranking_and_constant_scores() -> None:
    constant = Metrics(pearson=None, spearman=None, r2=None, mse=2.0)
    results = studies.study(studies.variants_of("forest", "Forest", "baseline", 0.73, [24], 12), None)
    results = studies.edited(results, "forest-int8", rerank_in_budget=None, test=constant, bundle_test=constant)
    assert recommendation(results).endswith(
        "scores 24 pairs with a test Pearson of no value (its scores are constant)."
    )


def test_a_run_where_everything_failed_says_so() -> None:
    assert recommendation(studies.all_failed()) == "Nothing fits: the run made no bundle to deploy."


def test_passing_over_the_best_on_dev_is_explained() -> None:
    assert cautions(studies.typical()) == []
    (explanation,) = cautions(studies.crowded())
    assert explanation.startswith("static-onnx") and "0.808 against 0.810" in explanation


def test_a_shared_core_a_winning_control_and_a_small_dev_are_all_reported() -> None:
    winner = "bilstm-control-int8"
    margin = Margin(against="bilstm-int8", difference=0.001, interval=(-0.02, 0.022))
    verdict = Verdict(recommended=winner, best=winner, from_best=None, from_rival=margin, undecided=True)
    results = studies.study(studies.typical().points, winner, verdict=verdict, core_shared=True)
    shared, control, small = cautions(results)
    assert shared.startswith("The core was shared") and control.startswith("Distillation bought nothing")
    assert "at 400 pairs, is too small to choose between it and bilstm-int8: the recommended bundle's dev" in small
    assert "+0.0010; 95% interval -0.0200 to +0.0220" in small


def test_at_most_three_cautions_open_a_report_and_the_rest_follow(monkeypatch) -> None:
    presenter = presenter_of(studies.crowded().model_copy(update={"core_shared": True}))
    shared, untested = presenter.cautions()[0]
    assert shared.command is None and untested.command.endswith("--search DIR")
    monkeypatch.setattr(presenter, "doubts", lambda: iter("abcd"))
    assert [one.text[:8] for one in presenter.cautions()[0]] == ["The core", "a", "b"]
    later = next(section.items for section in remarks(presenter) if section.name == "grounds")
    assert later[:2] == ["c", "d"] and later[2].endswith("--search DIR") and later[3].startswith("static-onnx")


def test_a_bundle_that_the_probes_favour_at_too_high_a_price_is_named_with_that_price() -> None:
    margin, chosen = Margin(against="bilstm-int8", difference=0.034, interval=(0.02, 0.05)), "tinybert-int8"
    grounds = {"from_best": None, "from_rival": None, "undecided": False, "from_above_chance": margin}
    verdict = Verdict(recommended=chosen, best=chosen, below_chance=True, **grounds)
    results = studies.study(studies.typical().points, chosen, verdict=verdict)
    assert recommendation(results).startswith("Deploy tinybert-int8 only with care")
    (line,) = cautions(results)
    assert line.startswith("bilstm-int8 also fits") and "at most 0.01 on dev" in line and "+0.0340" in line


def test_where_only_a_useless_bundle_fits_the_report_says_what_would() -> None:
    sentence = recommendation(studies.nothing_good_enough())
    assert sentence.startswith("Nothing good enough fits: the best bundle that reranks 100 candidates")
    assert "good enough is clinicalbert-int8" in sentence and sentence.endswith("a --budget-ms of about 6600.")


def test_where_nothing_fits_a_useless_bundle_is_not_the_nearest() -> None:
    results = studies.nothing_good_enough()
    slow = [point.model_copy(update={"fits": False}) for point in results.points]
    assert "the nearest is clinicalbert-int8" in recommendation(results.model_copy(update={"points": slow}))


@pytest.mark.parametrize(
    ("given", "headline"),
    [
        ({}, "Deploy matcher-cascade"),
        ({"judged": (True, False)}, "Deploy matcher-cascade"),
        ({"judged": (False, True)}, "matcher-cascade agrees best with the teacher"),
        ({"judged": (False, False)}, "matcher-cascade agrees best with the teacher"),
        ({"recommended": None, "judged": (False, False)}, "Nothing that fits follows the teacher"),
        ({"recommended": None, "queries": 30, "interval": (-0.09, 0.15)}, "Too few queries to tell"),
        ({"recommended": None, "queries": 6, "interval": (0, 0)}, "Too few queries to tell"),
        ({"recommended": None, "queries": 30, "interval": (-0.2, -0.05)}, "Do not rerank"),
        ({"recommended": None, "interval": (-0.012, 0.008)}, "Do not rerank"),
    ],
)
def test_a_search_verdict_claims_what_its_queries_can_show(given, headline) -> None:
    assert recommendation(studies.search(**given)).partition(":")[0] == headline


@pytest.mark.parametrize(("judged", "claims"), [((False, False), 0), ((True, False), 4), ((True, True), 6)])
def test_a_gain_over_the_first_stage_is_given_only_by_judgments(judged, claims) -> None:
    results = studies.search(judged=judged)
    tables = studies.tables(results)
    texts = [
        recommendation(results),
        *(fact.after for fact in before_after(results).facts),
        *presenter_of(results).card(results.point("matcher-cascade")).values(),
        *(" ".join(table.groups[0][0].texts) for table in tables if table.groups),
    ]
    assert sum("+0.100" in text for text in texts) == claims


@pytest.mark.parametrize(
    ("methods", "reason"),
    [
        (("static int8", "dynamic int8"), "The first is static int8, and the second dynamic int8."),
        (("static int8", "static int8"), "the timing's own error"),
    ],
)
def test_one_network_at_two_speeds_is_explained(methods, reason) -> None:
    results = studies.typical()
    assert speed_gaps(results) == []
    faster = results.point("tinybert-int8").from_control.model_copy(update={"speed": 1.2, "speed_interval": (1.1, 1.3)})
    results = studies.edited(results, "tinybert-int8", from_control=faster, quantization=methods[0])
    (line,) = speed_gaps(studies.edited(results, "tinybert-control-int8", quantization=methods[1]))
    assert line.startswith("tinybert-int8 and tinybert-control-int8 are one network") and reason in line


def test_a_run_that_stored_no_method_of_quantizing_is_explained_by_its_sizes() -> None:
    results = studies.typical()
    faster = results.point("bilstm-int8").from_control.model_copy(update={"speed": 1.2, "speed_interval": (1.1, 1.3)})
    (line,) = speed_gaps(studies.edited(results, "bilstm-int8", from_control=faster, size_mb=10.495))
    assert "quantized in different ways" in line


def test_a_stored_cascade_is_read_with_its_own_speed(tmp_path: Path) -> None:
    (tmp_path / "results.json").write_text(studies.search().model_copy(update={"format": 1}).model_dump_json())
    results = read_results(tmp_path)
    assert [point.pairs_in_budget for point in results.points] == pytest.approx([40, 1200, 120])
    cascade, matcher = results.point("matcher-cascade"), results.point("matcher-int8")
    assert cascade.test_seconds.mean == pytest.approx(10 * matcher.test_seconds.mean)
    (tmp_path / "results.json").write_text(results.model_dump_json())
    assert read_results(tmp_path) == results


def test_a_point_has_only_the_fields_of_its_role_but_is_written_with_every_key() -> None:
    teacher, student = (studies.typical().point(name) for name in ("clinicalbert-int8", "bilstm-int8"))
    written = teacher.model_dump()
    assert written.keys() == student.model_dump().keys()
    assert (written["control"], written["members"], student.model_dump()["teacher"]) == (None, [], "clinicalbert")
    with pytest.raises(TypeError, match="no field control"):
        teacher.updated(control="bilstm-control")
    with pytest.raises(ValueError, match="teacher has no control"):
        point_of(written | {"control": "bilstm-control"})
    with pytest.raises(ValueError, match="size_mb"):
        teacher.updated(size_mb=float("nan"))
