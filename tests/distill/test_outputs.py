import pytest

from clinsim import ClinsimError
from distill.outputs import Destination, Study, rewriting_report, writing_excerpt
from tests.distill.report import studies
from tests.distill.report.test_files import contents

RESULTS = studies.typical()
SITE_A = Study(effort="quick", inputs="a", models={"minilm", "bilstm"})


def write(writing, *names, text="ours"):
    with writing as draft:
        for name in names:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text)


def run(folder, study, given=True, bundle="bilstm"):
    destination = Destination(folder, study, given)
    write(destination.writing(), "results.json", "report.html", "tables/worst.csv", f"bundles/{bundle}/model.onnx")
    return destination.name


@pytest.mark.parametrize("change", [{"inputs": "b"}, {"effort": "full"}, {"models": frozenset({"minilm", "tower"})}])
def test_another_study_takes_a_new_default_name_and_is_refused_a_given_one(tmp_path, change):
    first, other = run(tmp_path / "run", SITE_A), SITE_A.model_copy(update=change)
    before = contents(first)
    with pytest.raises(ClinsimError, match="left alone"):
        run(first, other)
    assert [run(first, other, given=False, bundle="tower").name for _ in range(2)] == ["run-2", "run-2"]
    assert contents(first) == before


def test_a_study_that_finishes_second_does_not_take_the_folder_that_both_chose(tmp_path):
    late = Destination(tmp_path / "run", SITE_A.model_copy(update={"inputs": "b"}), given=False)
    assert late.folder() == run(tmp_path / "run", SITE_A)
    write(late.writing(), "results.json")
    assert late.name.name == "run-2"


def test_the_same_study_with_more_models_replaces_only_its_own_files(tmp_path):
    run(tmp_path, SITE_A)
    (tmp_path / "bundles" / "mine.txt").write_text("mine")
    run(tmp_path, SITE_A.model_copy(update={"models": SITE_A.models | {"tower"}}), bundle="tower")
    assert contents(tmp_path / "bundles") == {"mine.txt": b"mine", "tower/model.onnx": b"ours"}


@pytest.mark.parametrize("mine", ["bundles/tower", "bundles/tower/model.onnx"])
def test_a_users_file_in_the_way_stops_the_whole_write(tmp_path, mine):
    run(tmp_path, SITE_A)
    (tmp_path / mine).parent.mkdir(exist_ok=True)
    (tmp_path / mine).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(ClinsimError, match="was not written by clinsim"):
        run(tmp_path, SITE_A, bundle="tower")
    assert contents(tmp_path) == before


def test_a_folder_that_does_not_name_its_study_is_known_by_its_results(tmp_path):
    (tmp_path / "results.json").write_text(RESULTS.model_dump_json())
    (tmp_path / ".clinsim-run").write_text("results.json\n")
    same = Study.of(RESULTS, SITE_A)
    with pytest.raises(ClinsimError, match="other data"):
        run(tmp_path, same.model_copy(update={"data": "other"}))
    with pytest.raises(ClinsimError, match="other models"):
        run(tmp_path, same.model_copy(update={"series": frozenset({"tower"})}))
    assert run(tmp_path, same) == tmp_path


def test_a_second_report_goes_beside_a_users_files_and_never_over_them(tmp_path):
    (tmp_path / "report.md").write_text("mine")
    with pytest.raises(ClinsimError, match="md was not written by clinsim"):
        write(writing_excerpt(tmp_path, SITE_A), "report.html", "report.md")
    assert contents(tmp_path) == {"report.md": b"mine"}
    write(writing_excerpt(tmp_path, SITE_A), "report.html", "tables/steps.csv")
    (tmp_path / "tables" / "bands.csv").write_text("mine")
    write(writing_excerpt(tmp_path, SITE_A), "report.html", text="again")
    with pytest.raises(ClinsimError, match="other data"):
        write(writing_excerpt(tmp_path, SITE_A.model_copy(update={"inputs": "b"})), "report.html")
    kept = {name: content for name, content in contents(tmp_path).items() if not name.startswith(".")}
    assert kept == {"report.md": b"mine", "tables/bands.csv": b"mine", "report.html": b"again"}


def test_a_rebuilt_report_drops_its_outdated_tables_and_a_failed_one_changes_nothing(tmp_path):
    before = contents(run(tmp_path, SITE_A))
    with pytest.raises(OSError, match="full"), rewriting_report(tmp_path) as draft:
        (draft / "report.html").write_text("half")
        raise OSError("full")
    assert contents(tmp_path) == before
    write(rewriting_report(tmp_path), "report.html", text="again")
    assert before.keys() - contents(tmp_path).keys() == {"tables/worst.csv"}
    assert (tmp_path / "report.html").read_text() == "again"
