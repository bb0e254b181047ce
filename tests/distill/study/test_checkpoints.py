"""Getting checkpoints: from a hub, from a fetched folder, or by a stand-in."""

import shutil

import pytest

from clinsim import ClinsimError
from clinsim_torch.checkpoints.catalog import CHECKPOINTS, MINILM
from clinsim_torch.checkpoints.hub import fetched_folder, from_folder
from distill import StudyConfig
from distill.entry import check_study
from distill.study.planning.plan import plan_study
from tests.mock_hub import serving, using_hub


@pytest.fixture
def on_hub(command, tmp_path):
    def run(line, endpoint):
        with using_hub(endpoint, tmp_path):
            return command(line, tmp_path)

    return run


@pytest.fixture
def public(checkpoints):
    """Only the stand-ins' repositories."""
    return {
        "google-bert/bert-base-cased": checkpoints["biobert"],
        "google-bert/bert-base-uncased": checkpoints["bluebert"],
        MINILM: checkpoints["minilm"],
    }


def test_fetch_gathers_only_the_files_that_a_study_needs(on_hub, checkpoints, tmp_path):
    with serving({named.hub_id: checkpoints[name] for name, named in CHECKPOINTS.items()}) as (endpoint, downloads):
        done = on_hub("distill fetch --teacher clinicalbert --to carried", endpoint)
    assert done.returncode == 0, done.stderr
    assert not any("ckpt" in name for name in downloads)
    for name in ("clinicalbert", "tinybert", "minilm"):
        fetched = from_folder(fetched_folder(tmp_path / "carried", CHECKPOINTS[name].hub_id))
        assert fetched.identity == from_folder(checkpoints[name]).identity
    assert on_hub("distill fetch --offline --to from-cache", endpoint).returncode == 0


def test_a_cut_download_is_not_kept(on_hub, public, tmp_path):
    with serving(public, cut=["model.safetensors"]) as (endpoint, _):
        done = on_hub("distill fetch --teacher minilm --student none --to carried", endpoint)
    assert done.returncode == 2
    assert "downloading model.safetensors failed" in done.stderr
    assert list((tmp_path / "carried").iterdir()) == []


def test_an_unreachable_checkpoint_stops_the_run_with_commands_that_work(on_hub, public, checkpoints, tiny, own_store):
    with serving(public) as (endpoint, downloads):
        stopped = on_hub(f"distill run --effort quick --data {tiny['data']}", endpoint)
        assert (stopped.returncode, stopped.stdout, own_store.exists()) == (2, "", False)
        assert "model.safetensors" not in downloads
        quick, stand_in, own = (line.strip() for line in stopped.stderr.splitlines() if line.startswith("    distill"))
        assert quick == f"distill run --teacher minilm --effort quick --stand-in --data {tiny['data']}"
        for name in ("clinicalbert", "tinybert"):
            own = own.replace(f"{name}=DIR", f"{name}={checkpoints[name]}")
        swapped, copied = (on_hub(f"{line} --dry-run", endpoint) for line in (stand_in, own))
    assert (swapped.returncode, copied.returncode) == (0, 0)
    assert "Stand-in: bert-base-cased (stand-in for ClinicalBERT)" in swapped.stderr
    assert "Stand-in" not in copied.stderr


def test_stand_ins_replace_only_what_is_missing_and_twins_are_shown_once(
    public, checkpoints, tiny, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    for hub_id, folder in (public | {CHECKPOINTS["bluebert"].hub_id: checkpoints["bluebert"]}).items():
        shutil.copytree(folder, fetched_folder(tmp_path / "models", hub_id))
    values = tiny | {"models": tmp_path / "models", "baseline": ["biobert", "bluebert"], "seeds": 2}
    with pytest.raises(ClinsimError, match="--stand-in"):
        check_study(StudyConfig(**values))
    config = StudyConfig(**values, stand_in=True)
    plan = plan_study(config, check_study(config))
    assert [(series.name, series.label, series.role, len(series.seeds)) for series in plan.series] == [
        ("clinicalbert", "bert-base-cased (stand-in for ClinicalBERT)", "teacher", 2),
        ("bluebert", "BlueBERT", "baseline", 2),
        ("bilstm", "BiLSTM, 2 × 16 units", "student", 2),
        ("bilstm-control", "BiLSTM, 2 × 16 units, control", "control", 2),
        ("bilstm-assistant-control", "BiLSTM, 2 × 16 units, control taught by all-MiniLM-L6-v2 alone", "control", 2),
        ("tinybert", "2 layers of all-MiniLM-L6-v2 (stand-in for TinyBERT)", "student", 2),
        ("tinybert-control", "2 layers of all-MiniLM-L6-v2 (stand-in for TinyBERT), control", "control", 2),
    ]
    assert "BioBERT has the same stand-in" in plan.notes[0]
    assert "Stand-in: 2 layers of all-MiniLM-L6-v2 (stand-in for TinyBERT)\n" in capsys.readouterr().err


def test_a_folder_teaches_as_what_it_is(checkpoints, tiny, tmp_path):
    teachers = [
        shutil.copytree(checkpoints[source], tmp_path / name)
        for source, name in (("minilm", "bilstm"), ("biobert", "My BERT"))
    ]
    config = StudyConfig(**tiny, teacher=teachers, student="tinybert")
    plan = plan_study(config, check_study(config))
    assert [(series.name, series.seeds[0].family, series.teachers) for series in plan.series[:3]] == [
        ("bilstm-own", "towers", ()),
        ("my-bert", "cross-encoder", ()),
        ("tinybert", "tinybert-towers", ("bilstm-own", "my-bert")),
    ]
