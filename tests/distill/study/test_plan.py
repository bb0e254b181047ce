import dataclasses
import shutil
from pathlib import Path

import pytest

from clinsim import ClinsimError
from distill import StudyConfig, run_study
from distill.entry import check_study
from distill.families import STUDENTS
from distill.presets import preset
from distill.study.planning.plan import plan_study
from tests.conftest import TINY_SETTINGS


def keys(config, inputs=None):
    return {step.title: step.key for step in plan_study(config, inputs or check_study(config)).steps}


def retrained(before, after):
    return [
        title.split()[1].strip(",") for title in before if title.startswith("Train") and before[title] != after[title]
    ]


def test_test_labels_reach_no_step(tiny):
    config = StudyConfig(**tiny)
    inputs = check_study(config)
    relabelled = dataclasses.replace(inputs.dataset.test, scores=inputs.dataset.test.scores[::-1])
    assert keys(config) == keys(
        config, dataclasses.replace(inputs, dataset=dataclasses.replace(inputs.dataset, test=relabelled))
    )


def test_a_change_retrains_exactly_what_it_touches(tiny, checkpoints, tmp_path):
    def after(**changes):
        return retrained(keys(StudyConfig(**tiny)), keys(StudyConfig(**tiny | changes)))

    (tmp_path / "more.txt").write_text("Gait is steady.\n")
    original = Path(tiny["data"]).read_text()
    (tmp_path / "notes.tsv").write_text(original.replace("\t5.0\n", "\t4.9\n"))
    assert after(budget_ms=50, seeds=3, device="cpu") == []
    assert after(text=tmp_path / "more.txt") == [
        "assistant",
        "bilstm",
        "bilstm-control",
        "bilstm-assistant-control",
        "tinybert",
    ]
    assert after(settings=TINY_SETTINGS | {"bilstm": TINY_SETTINGS["bilstm"] | {"hidden": 8}}) == [
        "bilstm",
        "bilstm-control",
        "bilstm-assistant-control",
    ]
    assert after(settings=TINY_SETTINGS | {"substitution": {"copies": 2}}) == ["bilstm", "bilstm-assistant-control"]
    assert after(path={"clinicalbert": checkpoints["biobert"]}) == ["clinicalbert", "assistant", "bilstm", "tinybert"]
    assert len(after(data=tmp_path / "notes.tsv")) == 8


def test_text_can_be_a_folder(tiny, tmp_path):
    with pytest.raises(ClinsimError, match=r"no \.txt file"):
        check_study(StudyConfig(**tiny, text=tmp_path))
    for name, line in (("b.txt", "Gait is steady."), ("a.txt", "No rash."), ("README.md", "Not text.")):
        (tmp_path / name).write_text(line)
    assert check_study(StudyConfig(**tiny, text=tmp_path)).text == ("No rash.", "Gait is steady.")


@pytest.mark.parametrize(("most", "told"), [(2, "2 of the 3 lines"), (3, "3 lines")])
def test_the_report_says_how_much_of_the_text_is_used(tiny, tmp_path, most, told):
    (tmp_path / "more.txt").write_text("Gait is steady.\nNo rash.\nSleep is poor.\n")
    settings = TINY_SETTINGS | {"transfer": {"max_text": most}}
    config = StudyConfig(**tiny | {"text": tmp_path / "more.txt", "settings": settings})
    assert f"The transfer set draws on {told} of unlabelled text." in plan_study(config, check_study(config)).notes


def series_of(config):
    return {series.name: series for series in plan_study(config, check_study(config)).series}


def test_nothing_of_the_bert_reaches_the_assistants_control(tiny):
    series = series_of(StudyConfig(**tiny))
    bert = series["clinicalbert"].seeds[0].key
    assert bert in {step.key for step in series["bilstm"].steps}
    assert bert not in {step.key for step in series[series["bilstm"].assistant_control].steps}


def test_a_control_gets_the_contrasts_and_no_teacher_and_can_be_left_out(tiny):
    student, control = (series_of(StudyConfig(**tiny))[name].seeds[0] for name in ("bilstm", "bilstm-control"))
    assert not control.teachers and control.contrasts.key == student.contrasts.key
    assert control.settings.teaching.contrast_weight == student.settings.teaching.contrast_weight > 0
    assert list(series_of(StudyConfig(**tiny, controls=False))) == ["clinicalbert", "bilstm", "tinybert"]


def test_a_control_can_have_fewer_seeds_than_its_student_or_none(tiny):
    series = series_of(StudyConfig(**tiny, seeds=3, model_seeds={"bilstm-control": 1, "bilstm-assistant-control": 0}))
    counts = {"clinicalbert": 1, "bilstm": 3, "bilstm-control": 1, "tinybert": 3, "tinybert-control": 3}
    assert {name: len(one.seeds) for name, one in series.items()} == counts
    assert (series["bilstm"].control, series["bilstm"].assistant_control) == ("bilstm-control", None)
    with pytest.raises(ClinsimError, match="only a control may have"):
        StudyConfig(**tiny, model_seeds={"bilstm": 0})


@pytest.mark.parametrize("effort", ["quick", "standard", "full"])
@pytest.mark.parametrize("student", STUDENTS)
def test_every_control_trains_until_dev_stops_improving(student, effort):
    assert preset(student, effort).as_control().teaching.scores.patience


def test_named_students_have_their_own_teachers_and_share_a_control(tiny):
    named = {"by-bert": {"student": "bilstm", "teacher": "clinicalbert"}}
    named["by-both"] = {"student": "bilstm", "teacher": ["minilm", "clinicalbert"], "settings": {"hidden": 8}}
    series = series_of(StudyConfig(**tiny, teacher="minilm", student="bilstm", named_students=named))
    described = {name: (one.model, one.teachers, one.control) for name, one in series.items() if one.role == "student"}
    assert described == {
        "bilstm": ("bilstm", ("minilm",), "bilstm-control"),
        "by-bert": ("bilstm", ("clinicalbert",), "bilstm-control"),
        "by-both": ("bilstm", ("minilm", "clinicalbert"), "by-both-control"),
    }
    assert series["by-bert"].assistant_control == "bilstm"
    assert len(series["by-both"].seeds[0].teachers) == 2


@pytest.mark.parametrize(
    ("named", "cause"),
    [
        ({"tower": {"student": "tower"}}, "cannot name a student"),
        ({"../up": {"student": "tower"}}, "cannot name a student"),
        ({"mine": {"student": "lstm"}}, "Choose from: bilstm"),
        ({"mine": {"student": "tower", "settings": {"layer": 2}}}, "Did you mean 'layers'"),
    ],
)
def test_a_bad_named_student_is_refused(named, cause):
    with pytest.raises(ClinsimError, match=cause):
        StudyConfig(named_students=named)


def test_bad_settings_are_reported_together():
    with pytest.raises(ClinsimError) as raised:
        StudyConfig(effort="max", student="lstm", budgetms=3, seeds=0, settings={"bilstm": {"hiden": 1}})
    for part in (
        "5 things",
        "'quick', 'standard' or 'full'",
        "Choose from: bilstm, tinybert",
        "Did you mean 'budget_ms'?",
        "seeds is 0",
        "Did you mean 'hidden'?",
    ):
        assert part in str(raised.value)


def test_bad_inputs_are_reported_together_with_exit_2_and_nothing_touched(command, models, own_store, tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "report.html").write_text("mine")
    done = command(
        f"distill run --data no.csv --text no.txt --path tinybert=nowhere --out thesis --models {models} --offline",
        tmp_path,
    )
    assert (done.returncode, done.stdout, own_store.exists()) == (2, "", False)
    assert done.stderr.startswith("error: 4 things need fixing")
    assert all(name in done.stderr for name in ("no.csv", "no.txt", "nowhere", "--out thesis"))
    assert (tmp_path / "thesis" / "report.html").read_text() == "mine"


def test_a_students_broken_checkpoint_shows_before_the_teacher_trains(tiny, checkpoints, own_store, tmp_path):
    broken = shutil.copytree(checkpoints["tinybert"], tmp_path / "broken")
    (broken / "pytorch_model.bin").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ClinsimError, match="cannot be loaded"):
        run_study(StudyConfig(**tiny, path={"tinybert": broken}, out=tmp_path / "run"))
    assert not own_store.exists()


def test_flags_override_the_config(tmp_path):
    (tmp_path / "study.yaml").write_text(
        "effort: full\nbudget-ms: 50\nscale: 0-4\nteacher: minilm\npath: {minilm: a, biobert: b}\n"
    )
    config = StudyConfig.from_file(tmp_path / "study.yaml", effort="quick", path={"minilm": "c"})
    assert (config.effort, config.budget_ms, config.scale, config.teacher) == ("quick", 50, (0, 4), ("minilm",))
    assert config.path == {"minilm": Path("c"), "biobert": Path("b")}


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a: [", "not valid YAML at line 1"), ("- a", "must be a mapping"), ("format: 2", "newer clinsim")],
)
def test_a_bad_config_file_names_its_fault(tmp_path, text, cause):
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(ClinsimError, match=cause):
        StudyConfig.from_file(tmp_path / "study.yaml")


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[3].glob("configs/*.yaml")), ids=lambda path: path.stem)
def test_each_config_is_valid_and_opens_with_its_command_and_cost(path):
    command, cost = path.read_text().splitlines()[:2]
    assert command.startswith("# distill ") and f" --config configs/{path.name}" in command
    assert cost.startswith("# Cost: ")
    assert StudyConfig.from_file(path).format == 1
