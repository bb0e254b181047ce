import json
import shutil

import pytest

from clinsim import ClinsimError
from clinsim.data import load_dataset
from clinsim.evaluation.metrics import pearson_difference
from distill.analysis.statistics import Resamples
from distill.results import read_results
from distill.study.measuring.run_folder import read_predictions
from distill.study.measuring.two_runs import compare_runs


@pytest.fixture
def copy(towers_study, tmp_path):
    return shutil.copytree(towers_study.out, tmp_path / "copy", ignore=shutil.ignore_patterns("bundles"))


def test_the_interval_is_the_paired_one_that_the_labels_give(cross_study, towers_study, tiny, command):
    done = command(f"distill compare {cross_study.out} {towers_study.out} --json")
    found = json.loads(done.stdout)
    assert found["recommended"]["second"] == towers_study.results["recommended"]
    shared = next(one for one in found["shared"] if one["first"] == "tinybert-int8")
    before, after = (
        read_predictions(read_results(one.out), one.out)["tinybert-int8"] for one in (cross_study, towers_study)
    )
    test = load_dataset(tiny["data"]).test
    change, interval = pearson_difference(test.scores, after, before, test.groups)
    assert [shared["change"], *shared["interval"]] == pytest.approx([change, *interval], abs=1e-4)
    speeds = [one.points["tinybert-int8"]["pairs_in_budget"] for one in (cross_study, towers_study)]
    assert shared["speed"] == pytest.approx(speeds[1] / speeds[0])


def test_speeds_from_two_machines_are_not_compared(towers_study, copy):
    other = towers_study.results | {"machine": towers_study.results["machine"] | {"cpu": "Other CPU"}}
    (copy / "results.json").write_text(json.dumps(other))
    comparison = compare_runs(towers_study.out, copy)
    assert {(one.change, one.interval, one.speed) for one in comparison.shared} == {(0, (0, 0), None)}
    assert "different machines" in "\n".join(comparison.lines())


def test_another_test_set_is_refused(towers_study, copy):
    Resamples("another", Resamples.read(copy).figures).save(copy)
    with pytest.raises(ClinsimError, match="different test sets"):
        compare_runs(towers_study.out, copy)


def test_a_run_with_no_resamples_needs_its_data(towers_study, copy, tiny):
    (copy / "resamples.npz").unlink()
    with pytest.raises(ClinsimError, match=r"notes\.tsv, with --data"):
        compare_runs(towers_study.out, copy)
    with pytest.raises(ClinsimError, match="is not the data of"):
        compare_runs(towers_study.out, copy, load_dataset("sample"))
    comparison = compare_runs(towers_study.out, copy, load_dataset(tiny["data"]))
    assert max(abs(end) for one in comparison.shared for end in one.interval) < 1e-3


def test_only_never_writes_over_a_run(copy, command):
    before = (copy / "report.html").read_bytes()
    assert "is a run folder" in command("distill report copy --only bilstm --out copy", copy.parent).stderr
    assert command("distill report copy --only bilstm,minilm-int8 --out few", copy.parent).returncode == 0
    assert len((copy.parent / "few/tables/points.csv").read_text().splitlines()) == 5
    assert (copy / "report.html").read_bytes() == before
