"""A study's ensemble bundles. Tiny models gain nothing together, so the choice of the pair is set here."""

import shutil

import pytest
import yaml

import clinsim
from clinsim.data import load_dataset
from distill import StudyConfig, run_study
from distill.analysis.blending import Blend
from distill.report.speedup import stages
from distill.results import read_results
from distill.study.measuring.run_folder import read_predictions
from distill.tasks.retime import retime_run
from tests.shortcuts import blank_figures, set_timer


def set_blends(members, *_):
    students = {one.id.partition("-")[0]: one for one in members if not one.id.startswith("clinicalbert")}
    return [Blend(students["tinybert"], students["bilstm"], weight=0.25, quality=1)]


@pytest.fixture(scope="module")
def run(cross_study, once):
    def build(root):
        shutil.copytree(cross_study.store, root / "store")
        values = yaml.safe_load(cross_study.config.read_bytes()) | {"clinical": True, "out": root / "run"}
        with set_timer(), blank_figures(), pytest.MonkeyPatch.context() as patch:
            patch.setenv("CLINSIM_STORE", str(root / "store"))
            patch.setattr("distill.tasks.ensembles.worthwhile_blends", set_blends)
            assert run_study(StudyConfig(**values)).failures == ()

    return once("ensembles", build) / "run"


@pytest.mark.parametrize("kind", ["", "-clinical"])
def test_the_bundle_gives_the_scores_that_were_reported(run, tiny, kind):
    results = read_results(run)
    point, test = results.point(f"blend{kind}-int8"), load_dataset(tiny["data"]).test
    assert (point.members, point.weight) == ([f"tinybert{kind}-int8", f"bilstm{kind}-int8"], 0.25)
    assert point.plain == ("blend" if kind else None) and point.fits
    reported = read_predictions(results, run)[point.id][0]
    assert clinsim.load(run / point.bundle).score_counted(test.texts).scores == pytest.approx(reported, abs=1e-4)
    times = [1 / results.point(name).pairs_in_budget for name in point.members]
    assert 1 / point.pairs_in_budget == pytest.approx(sum(times))


def test_the_report_and_the_card_name_both_members(run, command, tmp_path):
    results = read_results(run)
    point = results.point("blend-int8")
    assert [change.against for change in point.from_members] == point.members
    assert stages(results.updated(recommended=point.id))[-1].name == "second model"
    assert "What an ensemble added" in (run / "report.md").read_text()
    card = (run / point.bundle / "README.md").read_text()
    assert all(results.point(name).label in card for name in point.members) and "Pearson on test" in card
    assert "is a bundle already" in command(f"distill export onnx {run}:blend-int8 --out again", tmp_path).stderr


def test_it_is_timed_again_as_one_bundle(run, tiny, tmp_path):
    with set_timer() as jobs, blank_figures():
        retime_run(read_results(run), run, load_dataset(tiny["data"]), tmp_path / "here")
    assert "blend-int8" in [point.id for point in jobs[0].points]
    assert read_results(tmp_path / "here").point("blend-int8").fits
    copied, first = (clinsim.load(folder / "bundles/blend-int8") for folder in (tmp_path / "here", run))
    assert (copied.identity, copied.label) == (first.identity, first.label)
