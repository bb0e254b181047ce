"""The real sets, which may not be copied into the project."""

import os
from pathlib import Path

import pytest

from clinsim.data import load_dataset, load_scored
from clinsim.data.sources import read_source
from clinsim.errors import ClinsimError

ROOT = os.environ.get("CLINSIM_DATA")
pytestmark = pytest.mark.skipif(not ROOT, reason="CLINSIM_DATA does not name a folder with the published sets")


def rows(source):
    return [
        (" ".join(first.split()), " ".join(second.split()), None if score is None else round(score, 3))
        for pairs in read_source(source).parts.values()
        for (first, second), score in zip(pairs.texts, pairs.scores or [None] * len(pairs), strict=True)
    ]


def clean_rows(name):
    """Read without the reader, so that a fault in it cannot hide on both sides."""
    files = [file for split in ("train", "dev", "test") for file in Path(ROOT, name).glob(f"{split}.tsv")]
    lines = [line.split("\t") for file in files for line in file.read_text("utf-8").rstrip("\n").split("\n")[1:]]
    return [(" ".join(a.split()), " ".join(b.split()), round(float(score), 3)) for a, b, score in lines]


@pytest.mark.parametrize(
    ("folder", "twin"), [("stsb-2017", "stsb"), ("stsb-csv", "stsb"), ("biosses", "biosses"), ("mqp", "mqp")]
)
def test_a_download_reads_as_its_clean_twin(folder, twin):
    assert sorted(rows(f"{ROOT}/as-published/{folder}")) == sorted(clean_rows(twin))


def test_glue_reads_as_its_clean_twin_without_test_scores():
    clean = clean_rows("stsb")
    assert rows(f"{ROOT}/as-published/stsb-glue") == clean[:-1379] + [(a, b, None) for a, b, _ in clean[-1379:]]


def test_stsb_keeps_its_splits_and_warns_of_their_overlap():
    dataset = load_dataset("stsb", offline=True)
    assert rows("stsb") == clean_rows("stsb")
    assert [len(pairs) for pairs in dataset.splits.values()] == [5749, 1500, 1379]
    assert "The test split shares with train: 12 pairs, 256 sentences." in dataset.warnings


def test_mqp_is_grouped_by_first_question():
    pairs, scale = load_scored("mqp")
    assert (len(pairs), len(set(pairs.groups)), scale) == (600, 300, (0, 1))


def test_biosses_is_for_evaluation_only():
    pairs, scale = load_scored("biosses")
    assert (len(pairs), scale) == (100, (0, 4))
    with pytest.raises(ClinsimError, match="distill evaluate BUNDLE --data biosses"):
        load_dataset("biosses")
