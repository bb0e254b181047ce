from clinsim.report import recommendation
from clinsim.report.advice import cautions
from clinsim.results import Margin, Metrics, Verdict
from tests.clinsim.report import studies
from tests.clinsim.report.studies import BERT, TINY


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
    results = studies.edited(studies.crowded(), "static-int8", teacher="minilm+clinicalbert")
    assert "214 times as fast as the teacher, all-MiniLM-L6-v2," in recommendation(results)


def test_a_recommended_teacher_is_compared_with_its_own_torch_rung() -> None:
    assert recommendation(studies.awkward()).endswith("runs 2.2 times as fast as the same teacher in PyTorch.")


def test_a_study_without_a_teacher_claims_no_speed_up() -> None:
    results = studies.study(studies.ladder("forest", "Forest", "baseline", 0.73, [190, 240], 12), "forest-int8")
    assert recommendation(results).endswith("0.728 and reranks 216 candidates in 300 ms (100 required).")


def test_nothing_fits_names_the_student_even_when_noise_puts_its_control_ahead() -> None:
    results = studies.edited(studies.nothing_fits(), "bilstm-control-int8", rerank_in_budget=1450)
    assert recommendation(results) == (
        "Nothing fits: no bundle reranks 20,000 candidates in 300 ms; the nearest is bilstm-int8, BiLSTM, "
        "which reranks 1,440 candidates with a test Pearson of 0.810."
    )


def test_nothing_fits_copes_with_unmeasured_reranking_and_constant_scores() -> None:
    constant = Metrics(pearson=None, spearman=None, r2=None, mse=2.0)
    results = studies.study(studies.ladder("forest", "Forest", "baseline", 0.73, [24], 12), None)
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


def test_a_shared_core_a_winning_control_and_a_small_dev_stand_beside_the_verdict() -> None:
    winner = "bilstm-control-int8"
    margin = Margin(against="bilstm-int8", difference=0.001, interval=(-0.02, 0.022))
    verdict = Verdict(recommended=winner, best=winner, from_best=None, from_rival=margin, undecided=True)
    results = studies.study(studies.typical().points, winner, verdict=verdict, core_shared=True)
    shared, control, small = cautions(results)
    assert shared.startswith("The core was shared") and control.startswith("Distillation bought nothing")
    assert "at 400 pairs, is too small to choose between it and bilstm-int8: the recommended bundle's dev" in small
    assert "+0.0010; 95% interval -0.0200 to +0.0220" in small
