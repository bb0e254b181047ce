"""The real `datasets` library on look-alikes: it takes a local folder with a set's id before it asks the hub."""

import shutil

import pyarrow
import pyarrow.parquet
import pytest

from clinsim.data import ReadOptions, fetch_dataset, load_dataset
from clinsim.errors import ClinsimError


@pytest.fixture
def publish(tmp_path, monkeypatch):
    import datasets

    monkeypatch.delenv("CLINSIM_DATA", raising=False)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "hub").mkdir()
    monkeypatch.chdir(tmp_path / "hub")

    def publish(address, **splits):
        folder = tmp_path / "hub" / address / "data"
        folder.mkdir(parents=True)
        for split, records in splits.items():
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), folder / f"{split}-00000-of-00001.parquet")
        return folder

    return publish


def records(start, stop):
    return [{"sentence1": f"Day {n}", "sentence2": f"Week {n}", "score": n % 6 * 0.19} for n in range(start, stop)]


def test_hub_stsb_comes_out_on_0_to_5_and_fetches_unchanged(publish, tmp_path):
    folder = publish(
        "sentence-transformers/stsb", train=records(0, 30), validation=records(30, 36), test=records(36, 42)
    )
    dataset = load_dataset("stsb")
    assert (dataset.scale, dataset.dev.scores) == ((0, 5), (0, 0.95, 1.9, 2.85, 3.8, 4.75))
    fetch_dataset("stsb", tmp_path / "models")
    shutil.rmtree(folder)
    assert load_dataset("stsb", models=tmp_path / "models", offline=True) == dataset


def test_hub_mqp_is_split_by_first_question(publish):
    rows = [{"dr_id": 1, "question_1": f"Why {n // 2}?", "question_2": f"How {n}?", "label": n % 2} for n in range(100)]
    publish("curaihealth/medical_questions_pairs", train=rows)
    splits = load_dataset("mqp").splits.values()
    assert [(len(pairs), len({first for first, _ in pairs.texts})) for pairs in splits] == [(64, 32), (16, 8), (20, 10)]


def test_a_fetched_set_keeps_the_columns_that_flags_name(publish, tmp_path):
    publish("ward/pairs", train=[{"tags": ["a"], "patient": n // 2, **row} for n, row in enumerate(records(0, 50))])
    options = ReadOptions(columns="4,3,score", group_by="patient")
    dataset = load_dataset("hf:ward/pairs", options)
    fetch_dataset("hf:ward/pairs", tmp_path / "models")
    assert [path.name for path in (tmp_path / "models/data").iterdir()] == ["hf--ward--pairs"]
    assert load_dataset("hf:ward/pairs", options, models=tmp_path / "models", offline=True) == dataset


def test_a_failed_fetch_gives_the_ways_out_and_leaves_nothing(publish, tmp_path):
    publish("ward/empty")
    with pytest.raises(ClinsimError, match=r"cannot load ward/empty from the hub .* `distill fetch --to DIR`"):
        fetch_dataset("hf:ward/empty", tmp_path / "models")
    assert list((tmp_path / "models/data").iterdir()) == []


def test_a_local_named_set_comes_first_and_is_fetched_as_it_is(tmp_path, write, tsv, monkeypatch):
    write(tsv(50), "sets/stsb/train.tsv")
    other = write(tsv(60), "models/data/stsb/train.csv")
    monkeypatch.setenv("CLINSIM_DATA", str(tmp_path / "sets"))
    dataset = load_dataset("stsb", models=tmp_path / "models", offline=True)
    assert len(dataset.test) == 10
    with pytest.raises(ClinsimError, match="holds other files"):
        fetch_dataset("stsb", tmp_path / "models")
    assert other.read_text() == tsv(60)
    other.unlink()
    for _ in range(2):
        fetch_dataset("stsb", tmp_path / "models")
    monkeypatch.delenv("CLINSIM_DATA")
    assert load_dataset("stsb", models=tmp_path / "models", offline=True) == dataset


def test_offline_without_a_copy_names_the_fetch_command(monkeypatch):
    monkeypatch.delenv("CLINSIM_DATA", raising=False)
    with pytest.raises(ClinsimError, match="distill fetch --data stsb --to DIR"):
        load_dataset("stsb", offline=True)


def test_local_data_and_the_sample_need_no_fetching(tmp_path, write, tsv):
    for source in ("sample", str(write(tsv(5)))):
        fetch_dataset(source, tmp_path / "models")
    assert not (tmp_path / "models").exists()
