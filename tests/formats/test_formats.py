"""What an earlier release stored still opens, and means the same. Never replace a sample: add one."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import clinsim
from clinsim.data import load_dataset
from clinsim.runtime.index import INDEX_FORMAT
from clinsim.runtime.manifest import BUNDLE_FORMAT
from distill import StudyConfig
from distill.config import CONFIG_FORMAT
from distill.entry import check_study
from distill.families import load_trained
from distill.report import write_report
from distill.results import RESULTS_FORMAT, read_results
from distill.study.measuring.run_folder import read_predictions
from distill.study.planning.plan import plan_study
from distill.study.steps.step import is_done
from distill.study.store import STORE_FORMAT, Store

SAMPLES = Path(__file__).parent


@pytest.fixture(params=["v1", "v1-students", "v2", "v3"])
def stored(request, tmp_path, monkeypatch):
    with tarfile.open(SAMPLES / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_each_current_format_has_a_sample():
    assert (BUNDLE_FORMAT, INDEX_FORMAT, RESULTS_FORMAT, CONFIG_FORMAT, STORE_FORMAT) == (3, 2, 2, 1, 1)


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
        if point.role == "clinical":
            continue  # corrections to the rules reach it: see test_stored_lists.py
        if point.bundle:
            scores = clinsim.load(stored / "run" / point.bundle).score_counted(test).scores
        else:
            scores = load_trained(Store().folder(point.trained_key)).pipeline().score(test).scores
        np.testing.assert_allclose(scores, predictions[point.id][0], atol=0.05 if point.variant == "int8" else 1e-3)


def test_the_config_finds_its_trained_teachers_and_baselines_in_the_store(stored):
    """They are what takes hours. A model whose making has changed since is made again."""
    config = StudyConfig.from_file("study.yaml")
    series = [one for one in plan_study(config, check_study(config)).series if one.role in ("teacher", "baseline")]
    redone = {step.family for one in series for step in one.seeds if not is_done(step, Store())}
    corrected = {"trained-towers", "trained-retriever"}  # they keep their vectors' lengths now
    if read_results(stored / "run").version == "0.1.0":
        # Two of these showed their rare training words, and one was not read as its library reads it.
        corrected |= {"cross-encoder", "cnn", "trained-cross-encoder"}
    assert len(series) >= 5 and redone <= corrected


def test_the_run_folder_gives_its_report_again(stored):
    results = read_results(stored / "run")
    write_report(results, stored / "run")
    assert (stored / "run" / "report.md").read_text().startswith(f"**Deploy {results.recommended}**")


@pytest.mark.filterwarnings("ignore:.*has format 1")
def test_the_index_gives_the_same_ranking(stored):
    model = clinsim.load(next((stored / "run" / "bundles").glob("*bilstm-onnx")))
    hits = [(hit.index, hit.score) for hit in model.rerank("No chest pain.", model.load_index("candidates.index"))]
    np.testing.assert_allclose(hits, json.loads((stored / "hits.json").read_text()), atol=1e-3)


@pytest.mark.parametrize(
    ("sample", "bundle"), [("cascade-v2", "cascade"), ("ensemble-v3", "blend-onnx"), ("verified-v3", "verified-onnx")]
)
def test_a_stored_bundle_of_two_gives_the_same_ranking(tmp_path, sample, bundle):
    with tarfile.open(SAMPLES / f"{sample}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    model = clinsim.load(tmp_path / "run" / "bundles" / bundle)
    hits = model.rerank("No chest pain.", ["Denies chest pain.", "Left knee swollen.", "No fever."])
    stored = json.loads((tmp_path / "hits.json").read_text())
    np.testing.assert_allclose([(hit.index, hit.score) for hit in hits], stored, atol=1e-3)
