"""Kills, full disks, damage and failures, against the real command."""

import json
import os
import shutil
import signal
import time

import pytest

from clinsim.data import load_dataset
from clinsim.runtime.manifest import read_manifest
from distill import StudyConfig, run_study
from distill.results import read_results
from distill.study.store import Store
from tests.commands import start, status
from tests.conftest import TINY_SETTINGS
from tests.shortcuts import set_timer

pytestmark = pytest.mark.usefixtures("quickly")


def again(study, out):
    return f"distill run --config {study.config} --out {out}"


def finished(store):
    """Each entry, with a mark that changes if it is made again."""
    return {path.parent.name: path.stat().st_mtime_ns for path in store.glob("entries/*/entry.json")}


def same_scores(out, study):
    return (out / "predictions.csv").read_text() == (study.out / "predictions.csv").read_text()


@pytest.fixture
def warm_store(small_study, own_store):
    return shutil.copytree(small_study.store, own_store)


def test_the_small_study_is_well_above_a_guess(small_study):
    assert small_study.points[small_study.results["recommended"]]["dev"]["pearson"] > 0.3


def test_a_run_killed_at_several_stages_ends_with_the_same_scores(small_study, own_store, tmp_path):
    log, out, done = tmp_path / "log", tmp_path / "run", {}
    stages = [
        (signal.SIGKILL, lambda: any(own_store.glob("partial/*/work/gold.safetensors"))),
        (signal.SIGKILL, lambda: "Score the transfer set" in log.read_text()),
        (signal.SIGINT, lambda: any(own_store.glob("partial/*/work/layers.safetensors"))),
        (signal.SIGKILL, lambda: "Export tinybert-control" in log.read_text()),
        (signal.SIGKILL, lambda: "keep the machine idle" in log.read_text()),
    ]
    for sent, reached in stages:
        process = start(again(small_study, out), log)
        while not reached():
            assert process.is_alive(), log.read_text()
            time.sleep(0.002)
        os.kill(process.pid, sent)
        assert status(process) == (130 if sent == signal.SIGINT else -sent)
        assert "Traceback" not in log.read_text()
        assert not (out / "results.json").exists()
        assert done.items() <= finished(own_store).items()
        done = finished(own_store)
    assert status(start(again(small_study, out), log)) == 0
    assert done.items() <= finished(own_store).items()
    assert same_scores(out, small_study)


def test_two_runs_share_one_store(small_study, tmp_path):
    runs = [start(again(small_study, tmp_path / name), tmp_path / f"{name}.log") for name in "ab"]
    assert [status(run) for run in runs] == [0, 0]
    assert same_scores(tmp_path / "a", small_study) and same_scores(tmp_path / "b", small_study)
    assert sum((tmp_path / f"{name}.log").read_text().count("\n  dev Pearson") for name in "ab") == 3


def test_a_full_disk_stops_the_run_and_leaves_no_entry(small_study, own_store, tmp_path):
    log = tmp_path / "log"
    assert status(start(again(small_study, tmp_path / "run"), log, largest_file=300_000)) == 2
    assert "Free some space" in log.read_text() and "Traceback" not in log.read_text()
    assert (finished(own_store), (tmp_path / "run").exists()) == ({}, False)


def test_the_same_study_from_python_redoes_nothing_and_spares_the_users_files(small_study, warm_store, tmp_path):
    before, out = finished(warm_store), shutil.copytree(small_study.out, tmp_path / "run")
    (out / "bundles" / "mine.txt").write_text("mine")
    outcome = run_study(StudyConfig.from_file(small_study.config, out=out, show_text=True))
    assert (finished(warm_store), outcome.failures) == (before, ())
    assert outcome.recommended == out / "bundles" / read_results(out).recommended
    assert (out / "bundles" / "mine.txt").read_text() == "mine"
    miss = json.loads((out / "results.json").read_text())["points"][0]["misses"][0]
    assert (
        tuple(miss["sentences"])
        == load_dataset(StudyConfig.from_file(small_study.config).data).test.texts[miss["row"] - 1]
    )


def test_a_dry_run_shows_what_is_done_and_writes_nothing(small_study, command, warm_store, tmp_path):
    Store().remove(small_study.points["tinybert-control-torch"]["trained_key"])
    before = finished(warm_store)
    lines = command(f"distill run --config {small_study.config} --out run --dry-run", tmp_path).stdout.splitlines()
    assert [line[16:] for line in lines if line.startswith("to do")] == [
        "Train tinybert-control, seed 0",
        "Time every point on one core",
    ]
    assert lines[-1].startswith("37 steps: 35 done, 2 to do, about ")
    assert (finished(warm_store), (tmp_path / "run").exists()) == (before, False)


def test_only_a_damaged_entry_is_made_again(small_study, warm_store, tmp_path):
    key, before = small_study.points["tinybert-torch"]["trained_key"], finished(warm_store)
    weights = Store().folder(key) / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-64] + bytes(64))
    run_study(StudyConfig.from_file(small_study.config, out=tmp_path / "run"))
    assert [name for name, mark in finished(warm_store).items() if before.get(name) != mark] == [key]
    assert same_scores(tmp_path / "run", small_study)


def test_one_diverging_model_does_not_sink_the_study(small_study, command, warm_store, tmp_path):
    wild = {"teaching": {"scores": {"learning_rate": 1e30}}}
    config = StudyConfig.from_file(
        small_study.config, student="tinybert", settings=TINY_SETTINGS | {"tinybert": TINY_SETTINGS["tinybert"] | wild}
    )
    (tmp_path / "wild.yaml").write_text(config.model_dump_json().replace("1e+30", "1.0e+30"))
    done = command("distill run --config wild.yaml --out run", tmp_path)
    results = json.loads((tmp_path / "run" / "results.json").read_text())
    assert done.returncode == 1
    assert {point["series"] for point in results["points"]} == {"clinicalbert", "tinybert-control"}
    assert [failure["model"] for failure in results["failures"]] == ["tinybert"]
    assert "diverged" in results["failures"][0]["reason"]
    assert "diverged" in (tmp_path / "run" / "report.html").read_text()


def test_a_constant_teacher_fails_clearly_and_an_error_quotes_no_text(tiny, tmp_path, monkeypatch):
    config = StudyConfig(**tiny, student="none", out=tmp_path / "run")
    monkeypatch.setattr(
        "clinsim_torch.transformer.CrossEncoder.forward",
        lambda self, **feeds: self.head[-1].bias.expand(len(feeds["input_ids"]), 1),
    )
    outcome = run_study(config)
    assert outcome.recommended is None
    assert "gives every dev pair the same score" in outcome.failures[0]
    assert json.loads((tmp_path / "run" / "results.json").read_text(), parse_constant=pytest.fail)["points"] == []
    monkeypatch.setattr("distill.study.steps.model.require_varied", lambda dev, *_: {}[dev.texts[0][0]])
    assert run_study(config).failures[0].startswith("clinicalbert: KeyError in test_faults.py, line ")
    assert load_dataset(tiny["data"]).dev.texts[0][0] not in (tmp_path / "run" / "report.md").read_text()


@pytest.mark.parametrize("shared", [True, False])
def test_a_timing_on_a_shared_core_is_told_and_not_kept(small_study, warm_store, tmp_path, shared):
    with set_timer(core_shared=shared) as timed:
        for _ in range(2):
            run_study(StudyConfig.from_file(small_study.config, budget_ms=26, out=tmp_path / "run"))
    assert len(timed) == (4 if shared else 2)
    for name in ("report.html", "report.md"):
        assert ("The core was shared" in (tmp_path / "run" / name).read_text()) == shared


def test_a_renamed_data_file_redoes_nothing_and_the_bundles_name_it(small_study, warm_store, tmp_path):
    before, renamed = (
        finished(warm_store),
        shutil.copy(StudyConfig.from_file(small_study.config).data, tmp_path / "renamed.tsv"),
    )
    outcome = run_study(StudyConfig.from_file(small_study.config, data=renamed, out=tmp_path / "run"))
    assert finished(warm_store) == before and same_scores(tmp_path / "run", small_study)
    assert read_manifest(outcome.recommended).origin.data == "renamed.tsv"
