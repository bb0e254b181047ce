"""The two configs of the paper, run by the commands of its guide at small size, on files in ClinicalSTS's layout."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import clinsim
from clinsim import ClinsimError
from clinsim.data import sample_pairs
from clinsim.evaluation.probes import load_probes, thinned
from distill.config import StudyConfig
from distill.entry import check_study
from distill.report import write_report
from distill.results import read_results
from distill.study.planning.plan import plan_study
from tests.guides import follow
from tests.shortcuts import blank_figures
from tests.vector_lookalikes import sample_words, write_glove_zip, write_sent2vec

CONFIGS = Path(__file__).parents[2] / "configs"
LADDER = ["as-published", "torch", "onnx", "int8"]
PAPER = dict.fromkeys(["cnn", "biosentvec", "biobert", "bluebert", "clinicalbert", "ensemble"], LADDER) | {
    "forest": ["torch", "onnx"]
}
ASSISTED = [name + kind for name in ("bilstm", "tower", "static") for kind in ("", "-control", "-assistant-control")]
STUDENTS = dict.fromkeys(["tinybert", "tinybert-control", *ASSISTED], LADDER[1:])


def write_clinical_sts(folder):
    folder.mkdir()
    pairs = sample_pairs()
    rows = [(*pair, str(score)) for pair, score in zip(pairs.texts, pairs.scores, strict=True)]
    for name, lines in (
        ("train", rows[0::8]),
        ("test", [row[:2] for row in rows[3::24]]),
        ("test.gs.sim", [row[2:] for row in rows[3::24]]),
    ):
        (folder / f"clinicalSTS2019.{name}.txt").write_text("\n".join(map("\t".join, lines)))
    return folder


@pytest.fixture(scope="module")
def runs(once, tiny):
    def run_both(root):
        (root / "terms.txt").write_text("foot drop\n")
        other = sample_pairs().take(range(5, 900, 48))
        rows = [f"{a}\t{b}\t{score / 5}\n" for (a, b), score in zip(other.texts, other.scores, strict=True)]
        (root / "other.tsv").write_text("".join(rows))
        small = {"cnn": {"filters": 32}, "biosentvec": {"dense": [16]}, "forest": {"trees": 5}}
        write_clinical_sts(root / "clinicalsts")
        write_sent2vec(root / "biosentvec.bin", sample_words())
        overrides = tiny | {
            "path": {"glove": str(write_glove_zip(root / "glove.6B.zip")), "lexicon": "terms.txt"},
            "also_test": "other.tsv",
            "seeds": 1,
            "model_seeds": {"forest": 2},
            "settings": tiny["settings"] | small,
        }
        with blank_figures():
            follow("paper", root, overrides)

    return once("paper", run_both) / "runs"


@pytest.mark.parametrize(("name", "expected"), [("paper", PAPER), ("paper-compressed", PAPER | STUDENTS)])
def test_every_model_reaches_every_rung_that_applies(runs, name, expected):
    assert yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())["seeds"] == 10
    results = read_results(runs / name)
    assert results.failures == []
    assert {point.id for point in results.points} == {f"{s}-{rung}" for s, rungs in expected.items() for rung in rungs}
    assert any("forest" in note and "no int8 variant" in note for note in results.notes)
    assert results.point("forest-onnx").seeds == [0, 1]
    assert not any(point.stand_in for point in results.points)


def test_the_ensemble_is_the_mean_of_the_four_best_on_dev_at_their_summed_cost(runs):
    results = read_results(runs / "paper-compressed")
    ensemble = results.point("ensemble-torch")
    singles = [p for p in results.points if p.variant == "torch" and p.role in ("baseline", "teacher")]
    best = sorted(singles, key=lambda point: -point.dev.pearson)[:4]
    assert (ensemble.role, ensemble.bundle, ensemble.members) == ("ensemble", None, [point.id for point in best])
    assert 1 / ensemble.pairs_in_budget == pytest.approx(sum(1 / point.pairs_in_budget for point in best))
    assert ensemble.size_mb == pytest.approx(sum(point.size_mb for point in best))
    for row in csv.DictReader((runs / "paper-compressed" / "predictions.csv").read_text().splitlines()):
        mean = np.mean([float(row[f"{point.id}@0"]) for point in best])
        assert float(row["ensemble-torch@0"]) == pytest.approx(mean, abs=1e-5)


def test_the_real_timer_runs_each_kind_of_baseline_as_published(runs, command, own_store, tmp_path):
    shutil.copytree(runs.parent / "store", own_store)
    flags = "--data clinicalsts --path biosentvec=biosentvec.bin --baseline cnn --baseline biosentvec --baseline forest"
    with blank_figures():
        line = f"distill run --config tiny.yaml {flags} --teacher none --student none --out {tmp_path / 'run'}"
        done = command(line, runs.parent)
    assert done.returncode == 0, done.stderr
    points = read_results(tmp_path / "run").points
    assert len(points) == 10
    assert all(point.pairs_in_budget > 0 and point.size_mb > 0 and point.cpu_share <= 1.05 for point in points)


def test_the_papers_tables_and_figure_are_written_for_print(runs, tmp_path):
    write_report(read_results(runs / "paper"), run := tmp_path)
    for name in ("ranking", "accuracy", "bands", "worst-pairs", "published", "probes", "other-tests"):
        assert (run / "tables" / f"{name}.tex").read_text().count("orest") > 0
    assert (run / "bands.pdf").read_bytes().startswith(b"%PDF")
    ranking = list(csv.DictReader((run / "tables" / "ranking.csv").read_text().splitlines()))
    assert {row["Point"] for row in ranking} == {f"{series}-{rungs[0]}" for series, rungs in PAPER.items()}
    assert sorted(row["Pearson P"] for row in ranking) == ["best"] + ["too few"] * 6
    assert "measured on ClinicalSTS, as this run's were, but on other hardware" in (run / "report.md").read_text()


def test_every_point_is_scored_on_the_other_set_and_the_probes_as_its_bundle_would(runs):
    results = read_results(runs / "paper-compressed")
    assert all(point.probes and point.other_tests[0].name == "other.tsv" for point in results.points)
    point, other = results.point("tinybert-int8"), sample_pairs().take(range(5, 900, 48))
    model = clinsim.load(runs / "paper-compressed" / point.bundle)
    (tested,) = point.other_tests
    assert tested.pearson == pytest.approx(np.corrcoef(other.scores, model.score_counted(other.texts).scores)[0, 1])
    assert tested.interval[0] < tested.pearson < tested.interval[1]
    doses = [probe for probe in thinned(load_probes(), 4) if (probe.kind, probe.split) == ("dose", "test")]
    same = model.score_counted([(probe.sentence, probe.same) for probe in doses]).scores
    changed = model.score_counted([(probe.sentence, probe.changed) for probe in doses]).scores
    (reported,) = (one for one in point.probes if (one.kind, one.split) == ("dose", "test"))
    assert (reported.right, reported.same_gap) == pytest.approx((np.mean(same > changed), 5 - same.mean()), abs=1e-5)


def test_the_forest_keeps_13_features_from_five_families_and_declares_a_lexicon(runs):
    bundle = runs / "paper" / "bundles" / "forest-onnx"
    featurizer = json.loads((bundle / "manifest.json").read_text())["featurizer"]
    assert len(featurizer["features"]) == 13
    families = {name.partition(".")[0] for name in featurizer["features"]}
    assert families == {"token", "character", "sequence", "semantic", "entity"}
    used = "entity.terms" in featurizer["features"]
    assert featurizer["lexicon"] == ["foot drop"] * used
    assert ("lexicon" in (bundle / "README.md").read_text()) == used


def test_biosentvec_is_referred_to_and_not_copied(runs):
    bundle = runs / "paper" / "bundles" / "biosentvec-int8"
    assert json.loads((bundle / "manifest.json").read_text())["featurizer"]["sent2vec"]["path"] == str(
        runs.parent / "biosentvec.bin"
    )
    assert {path.name for path in bundle.iterdir()} == {"manifest.json", "model.onnx", "reference.json", "README.md"}
    assert "CLINSIM_VECTORS" in (bundle / "README.md").read_text()


def test_the_bundles_score_without_a_training_library(runs):
    script = """
import sys, clinsim
for bundle in sys.argv[1:]:
    assert 0 <= clinsim.load(bundle).score([("No chest pain.", "Denies chest pain.")])[0] <= 5
print(sorted({"torch", "sklearn", "scipy", "onnx", "transformers"} & sys.modules.keys()))
"""
    bundles = [runs / "paper" / "bundles" / name for name in ("cnn-int8", "biosentvec-int8", "forest-onnx")]
    assert subprocess.check_output([sys.executable, "-c", script, *bundles], text=True) == "[]\n"


@pytest.fixture
def without_vectors(tiny, monkeypatch):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    return tiny | {"teacher": "none", "baseline": ["cnn", "biosentvec", "forest"]}


def test_missing_vectors_stop_the_run_with_the_ways_out(without_vectors):
    with pytest.raises(ClinsimError) as raised:
        check_study(StudyConfig(**without_vectors), ["distill", "run"])
    assert "never downloaded" in str(raised.value)
    assert "distill run --stand-in" in str(raised.value)
    assert "distill run --path glove=FILE --path biosentvec=FILE" in str(raised.value)


def test_stand_ins_are_named_and_share_one_table(without_vectors):
    config = StudyConfig(**without_vectors, stand_in=True)
    plan = plan_study(config, check_study(config))
    assert [series.label for series in plan.series] == [
        "CNN on all-MiniLM-L6-v2 token table (stand-in for GloVe)",
        "all-MiniLM-L6-v2 token table (stand-in for BioSentVec)",
        "Random forest on all-MiniLM-L6-v2 token table (stand-in for GloVe)",
    ]
    assert [step.kind for step in plan.steps if "table" in step.kind] == ["token-table", "word-table"]


def test_a_changed_vector_file_changes_every_key(without_vectors, tmp_path):
    def keys(seed):
        path = {
            "glove": write_glove_zip(tmp_path / "glove.zip", widths=[8 + seed]),
            "biosentvec": write_sent2vec(tmp_path / "bio.bin", ["pain"], seed=seed),
        }
        config = StudyConfig(**without_vectors, path=path)
        return {step.key for step in plan_study(config, check_study(config)).steps}

    assert keys(0).isdisjoint(keys(1))


def test_an_ensemble_of_one_is_refused():
    with pytest.raises(ClinsimError, match="at least two other models"):
        StudyConfig(baseline="ensemble")
