"""What an earlier release stored still opens, and means the same. Never replace a sample: add one."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import clinsim
from clinsim.data import load_dataset
from clinsim.report import write_report
from clinsim.results import RESULTS_FORMAT, read_results
from clinsim.runtime.index import INDEX_FORMAT
from clinsim.runtime.manifest import BUNDLE_FORMAT
from clinsim.store import STORE_FORMAT, Store
from distill import StudyConfig
from distill.config import CONFIG_FORMAT
from distill.families import load_trained
from distill.study.entry import check_study
from distill.study.measuring.predictions import read_predictions
from distill.study.planning.plan import plan_study
from distill.study.steps.step import is_done

SAMPLES = Path(__file__).parent


@pytest.fixture(params=["v1", "v1-students", "v2"])
def stored(request, tmp_path, monkeypatch):
    with tarfile.open(SAMPLES / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_each_current_format_has_a_sample():
    assert (BUNDLE_FORMAT, {CONFIG_FORMAT, INDEX_FORMAT, RESULTS_FORMAT, STORE_FORMAT}) == (2, {1})


def test_bundles_and_trained_models_give_the_scores_that_they_gave(stored):
    results, test = read_results(stored / "run"), load_dataset("pairs.tsv").test.texts
    predictions = read_predictions(results, stored / "run")
    assert {point.model for point in results.points} >= {
        "minilm",
        "bilstm",
        "clinicalbert",
        "cnn",
        "biosentvec",
        "forest",
    }
    for point in results.points:
        if point.bundle:
            scores = clinsim.load(stored / "run" / point.bundle).score_counted(test).scores
        else:
            scores = load_trained(Store().folder(point.trained_key)).pipeline().score(test).scores
        np.testing.assert_allclose(scores, predictions[point.id][0], atol=0.05 if point.variant == "int8" else 1e-3)


def test_the_config_finds_its_trained_teachers_and_baselines_in_the_store(stored):
    """They are what takes hours. Students and bundles whose making has changed since are made again."""
    config = StudyConfig.from_file("study.yaml")
    series = [one for one in plan_study(config, check_study(config)).series if one.role in ("teacher", "baseline")]
    assert len(series) >= 5 and all(is_done(step, Store()) for one in series for step in one.seeds)


def test_the_run_folder_gives_its_report_again(stored):
    results = read_results(stored / "run")
    write_report(results, stored / "run")
    assert (stored / "run" / "report.md").read_text().startswith(f"**Deploy {results.recommended}**")


def test_the_index_gives_the_same_ranking(stored):
    model = clinsim.load(next((stored / "run" / "bundles").glob("*bilstm-onnx")))
    hits = [(hit.index, hit.score) for hit in model.rerank("No chest pain.", model.load_index("candidates.index"))]
    np.testing.assert_allclose(hits, json.loads((stored / "hits.json").read_text()), atol=1e-3)
