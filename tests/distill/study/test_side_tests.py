import pytest

from clinsim import ClinsimError
from clinsim.data import load_dataset, sentence_key
from clinsim.evaluation.probes import load_probes
from distill import StudyConfig
from distill.entry import check_study
from distill.study.planning.plan import plan_study

OTHER = "Left knee is swollen.\tThe left knee has swelling.\t4\nNo rash seen.\tStarted on insulin.\t0\n"


def test_probes_and_other_test_sets_stay_out_of_the_transfer_set(tiny, tmp_path):
    probe = load_probes()[0]
    (tmp_path / "other.tsv").write_text(OTHER)
    (tmp_path / "text.txt").write_text(f"{probe.same}\nno rash seen\nGait is steady.\n")
    inputs = check_study(StudyConfig(**tiny, text=tmp_path / "text.txt", also_test=tmp_path / "other.tsv"))
    assert {sentence_key(probe.same), "no rash seen"} <= inputs.held_out
    assert "gait is steady" not in inputs.held_out


def test_another_test_set_retrains_nothing_and_its_overlap_is_counted(tiny, tmp_path):
    def steps(config):
        return {step.key: step.kind for step in plan_study(config, check_study(config)).steps}

    other = tmp_path / "other.tsv"
    other.write_text(OTHER)
    plain, more = steps(StudyConfig(**tiny)), steps(StudyConfig(**tiny, also_test=other))
    assert {kind for key, kind in more.items() if key not in plain} == {"score-pairs"}
    other.write_text(OTHER + f"{load_dataset(tiny['data']).train.texts[0][0]}\tNo rash seen.\t1\n")
    (warning,) = check_study(StudyConfig(**tiny, also_test=other)).side_tests.warnings
    assert warning == "1 of the 3 pairs of other.tsv have a sentence of the training split."


@pytest.mark.parametrize(("content", "words"), [(None, "other.tsv"), (OTHER.replace("4\n", "0\n"), "same score")])
def test_an_unusable_test_set_stops_the_run_before_training(tiny, tmp_path, content, words):
    if content:
        (tmp_path / "other.tsv").write_text(content)
    with pytest.raises(ClinsimError, match=f"--also-test: .*{words}"):
        check_study(StudyConfig(**tiny, also_test=tmp_path / "other.tsv"))
