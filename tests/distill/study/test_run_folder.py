"""What a finished study leaves behind. Both studies ran offline, with an empty cache and connections fatal."""

import csv
import json
import shutil

import numpy as np
import pytest
from scipy import stats

import clinsim
from clinsim.data import load_dataset
from clinsim.files import files_under
from tests.conftest import GUARDED_PATH


@pytest.fixture(params=["cross_study", "towers_study"])
def study(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def dataset(tiny):
    return load_dataset(tiny["data"])


def predictions(study):
    with (study.out / "predictions.csv").open() as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, np.array(rows, float).T, strict=True))


def test_the_network_guard_can_fail(distill):
    assert (
        distill("python -c 'import socket; socket.getaddrinfo(\"127.0.0.1\", 1)'", PYTHONPATH=GUARDED_PATH).returncode
        == 99
    )


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_no_native_library_opens_a_connection_either(study):
    assert "AF_INET" not in (study.out.parent / "connections").read_text()


@pytest.mark.parametrize("module", ["clinsim.runtime", "export.int8"])
def test_onnx_runtime_starts_with_its_telemetry_off(distill, tmp_path, module):
    """With it on, ONNX Runtime saves an identifier for the machine as it is imported."""
    line = f"env -u ORT_DISABLE_TELEMETRY python -c 'import {module}, onnxruntime'"
    assert distill(line, HOME=tmp_path, XDG_CACHE_HOME=tmp_path).returncode == 0
    assert list(tmp_path.iterdir()) == []


def test_every_model_is_on_every_rung(cross_study):
    ladders = {"clinicalbert": ["as-published", "torch", "onnx", "int8"]} | {
        f"{name}{kind}": ["torch", "onnx", "int8"] for name in ("bilstm", "tinybert") for kind in ("", "-control")
    }
    ladders["bilstm-assistant-control"] = ladders["bilstm"]
    expected = {
        f"{name}-{rung}": f"{name}-{below}" if below else None
        for name, rungs in ladders.items()
        for below, rung in zip([None, *rungs], rungs, strict=False)
    }
    assert {name: point["parent"] for name, point in cross_study.points.items()} == expected
    student = cross_study.points["bilstm-int8"]
    assert (student["model"], student["role"], student["teacher"], student["stand_in"]) == (
        "bilstm",
        "student",
        "clinicalbert",
        None,
    )
    assert (student["from_control"]["against"], student["from_teacher"]["against"]) == (
        "bilstm-control-int8",
        "clinicalbert-int8",
    )
    assert student["from_assistant_control"]["against"] == "bilstm-assistant-control-int8"
    assert "What the cross-encoder added" in (cross_study.out / "report.md").read_text()
    assert cross_study.results["data"]["rows"] == {"train": 96, "dev": 24, "test": 30}
    assert cross_study.results["failures"] == []


def test_reported_accuracy_is_that_of_the_predictions(study, dataset):
    columns = predictions(study)
    assert list(columns) == [f"{name}@{seed}" for name, point in study.points.items() for seed in point["seeds"]]
    for name, point in study.points.items():
        seeds = [stats.pearsonr(dataset.test.scores, columns[f"{name}@{seed}"])[0] for seed in point["seeds"]]
        assert point["test"]["pearson"] == pytest.approx(np.mean(seeds), abs=1e-4)


def test_the_predictions_are_those_of_the_shipped_bundles(study, dataset):
    columns = predictions(study)
    for name, point in study.points.items():
        if point["bundle"]:
            scores = clinsim.load(study.out / point["bundle"]).score_counted(dataset.test.texts).scores
            np.testing.assert_allclose(scores, columns[f"{name}@{point['bundle_seed']}"], atol=1e-5)


def test_the_kept_seed_is_the_best_on_dev(towers_study):
    point = towers_study.points["bilstm-torch"]
    assert (point["seeds"], towers_study.points["minilm-torch"]["seeds"]) == ([0, 1], [0])
    assert point["bundle_dev"]["pearson"] > point["dev"]["pearson"]


def test_timing_used_one_core_and_only_a_timed_bundle_is_recommended(cross_study):
    assert all(0 < point["cpu_share"] <= 1.05 for point in cross_study.points.values())
    chosen = cross_study.points[cross_study.results["recommended"]]
    assert chosen["bundle"] and chosen["rerank_in_budget"] >= 1.1 * cross_study.results["candidates"]


def test_every_speed_and_ratio_lies_within_its_interval(study):
    for point in study.points.values():
        assert point["pairs_interval"][0] <= point["pairs_in_budget"] <= point["pairs_interval"][1]
        for change in filter(None, (point["from_parent"], point["from_teacher"], point["from_control"])):
            low, high = change["speed_interval"]
            assert low < high and low - 1e-9 <= change["speed"] <= high + 1e-9


def test_the_last_line_is_a_command_that_scores_a_pair(study, command):
    done = command(study.stdout.splitlines()[-1], study.out.parent)
    assert f"bundles/{study.results['recommended']} " in study.stdout.splitlines()[-1]
    assert 0 <= float(done.stdout) <= 5


def test_no_sentence_or_path_is_written_anywhere(study, dataset):
    """The tests' data is drawn from the built-in sample, whose reference pairs are in each bundle by design."""
    files = [path for path in files_under(study.out) if path.name != "reference.json"]
    written = b"\n".join(path.read_bytes() for path in files) + (study.stdout + study.stderr).encode()
    sentences = [sentence for pairs in dataset.splits.values() for sentence in pairs.sentences()]
    assert [sentence for sentence in sentences[::4] if sentence.encode() in written] == []
    assert str(study.out.parent.parent).encode() not in written
    assert not [path for path in files_under(study.store) if path.suffix in (".pt", ".bin", ".pkl")]


def test_the_report_is_rebuilt_from_results_alone(cross_study, command, tmp_path):
    (tmp_path / "copy").mkdir()
    shutil.copy(cross_study.out / "results.json", tmp_path / "copy")
    assert command("distill report copy", tmp_path).returncode == 0
    for name in ("report.html", "report.md", "pareto.svg", "pareto.png"):
        assert (tmp_path / "copy" / name).read_bytes() == (cross_study.out / name).read_bytes()
    (tmp_path / "copy" / "results.json").write_text(json.dumps(cross_study.results | {"format": 99}))
    assert "newer clinsim" in command("distill report copy", tmp_path).stderr
