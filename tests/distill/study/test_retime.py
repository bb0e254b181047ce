import json
import shutil

import pytest

from clinsim import ClinsimError
from clinsim.data import load_dataset
from distill.results import read_results
from distill.tasks.retime import retime_run


@pytest.fixture
def carried(towers_study, tmp_path):
    """The run folder as another machine made it, with speeds that this one cannot have."""
    run = shutil.copytree(towers_study.out, tmp_path / "run")
    results = json.loads((run / "results.json").read_text())
    results["machine"]["cpu"], results["recommended"] = "Other CPU", None
    results["points"] = [point for point in results["points"] if point["model"] == "bilstm"]
    for point in results["points"]:
        point |= {"pairs_in_budget": 1e-6, "rerank_in_budget": 0}
    (run / "results.json").write_text(json.dumps(results))
    return run


def test_bundles_are_timed_and_chosen_again_with_no_store(carried, tiny, command, quickly, own_store, tmp_path):
    before = read_results(carried)
    done = command(f"distill report run --retime --data {tiny['data']} --out here", tmp_path)
    assert done.returncode == 0, done.stderr
    after = read_results(tmp_path / "here")
    assert read_results(carried) == before and not own_store.exists()
    assert [point.id for point in after.points] == [point.id for point in before.points if point.bundle]
    assert after.machine.cpu != "Other CPU" and after.point(after.recommended).rerank_in_budget >= after.candidates
    int8, fp32 = after.point("bilstm-int8"), after.point("bilstm-onnx")
    assert (int8.test, int8.probes, int8.seeds) == (before.point(int8.id).test, before.point(int8.id).probes, [0, 1])
    assert int8.from_parent.speed == pytest.approx(int8.pairs_in_budget / fp32.pairs_in_budget)
    assert (fp32.parent, fp32.from_parent) == (None, None)
    assert not any("scores differently" in note for note in after.notes)
    assert 0 <= float(command(done.stdout.splitlines()[-1], tmp_path).stdout) <= 5


@pytest.mark.parametrize(
    ("fault", "words"),
    [("data", "not the data of this run"), ("out", "own folder"), ("bundles", "lacks the bundles"), ("csv", "damaged")],
)
def test_a_mistake_is_refused_before_any_timing(carried, tiny, tmp_path, fault, words):
    if fault == "bundles":
        shutil.rmtree(carried / "bundles")
    if fault == "csv":
        (carried / "predictions.csv").write_text("bilstm-onnx@0\n1\n")
    dataset = load_dataset("sample" if fault == "data" else tiny["data"])
    with pytest.raises(ClinsimError, match=words):
        retime_run(read_results(carried), carried, dataset, carried if fault == "out" else tmp_path / "here")
    assert not (tmp_path / "here").exists()


def test_the_flags_go_together(carried, command, tmp_path):
    done = command("distill report run --retime", tmp_path)
    assert done.returncode == 2 and "go together" in done.stderr
