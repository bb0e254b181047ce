"""A clinical bundle that an earlier release stored gets today's built-in lists, and keeps its owner's entries."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import clinsim
from clinsim import ClinsimError
from clinsim.cli.benchmark import check_reference
from clinsim.files import checksum
from clinsim.runtime import model
from clinsim.runtime.clinical import LISTS_FILE
from clinsim.runtime.manifest import MANIFEST_FILE, REFERENCE_FILE, write_sealed
from clinsim.runtime.reference import read_reference, write_reference


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).parent / "v2.tar.xz") as archive:
        archive.extractall(folder, [one for one in archive if "/bundles/" in one.name], filter="data")
    return folder / "run" / "bundles"


@pytest.fixture
def bundle(stored, tmp_path):
    return shutil.copytree(stored / "own-tinybert-clinical-onnx", tmp_path / "copy")


def reseal(folder, name):
    """As if the release had written that file so."""
    content = json.loads((folder / MANIFEST_FILE).read_text())
    del content["seal"]
    content["checksums"][name] = checksum(folder / name)
    write_sealed(content, folder)


def add_own(folder, entries):
    with (folder / LISTS_FILE).open("a") as lists:
        lists.write(f"\n# The user's lexicon\n{entries}")
    reseal(folder, LISTS_FILE)


def test_corrections_reach_it_and_its_owners_entries_stay(bundle):
    assert "oxycodone: oxycontin, roxicodone" in (bundle / LISTS_FILE).read_text()
    add_own(bundle, "[drugs]\nzorbex: Zorbol\nquillon\n")
    scorer = clinsim.load(bundle)
    for names in (("OxyContin", "Roxicodone"), ("Zorbol", "quillon")):
        assert [one.kind for one in scorer.conflicts(*(f"On {name}." for name in names))] == ["drug"]
    assert scorer.conflicts("On Zorbol.", "On zorbex.") == []


def test_its_model_reads_capitals_as_the_plain_bundles_does(stored):
    texts = ["REPLACE THE PAD", "Mild CVA tenderness"]
    clinical, plain = (clinsim.load(stored / name) for name in ("own-bilstm-clinical-onnx", "own-bilstm-onnx"))
    assert np.array_equal(clinical.encode(texts), plain.encode(texts))


def test_its_rules_read_to_the_end(bundle):
    start = "Seen in the clinic again. " * 600
    (conflict,) = clinsim.load(bundle).conflicts(f"{start}No CHF.", f"{start}Has congestive heart failure.")
    assert (conflict.kind, conflict.first.start) == ("negation", len(start))


def test_bench_passes_every_one(stored):
    checks = [check_reference(folder) for folder in stored.glob("*-clinical-*")]
    assert len(checks) == 12 and all(check.pairs == 12 for check in checks)


def test_bench_still_fails_one_whose_network_scores_differently(bundle):
    pairs, scores = read_reference(bundle)
    write_reference(bundle, pairs, scores + 0.1 * (np.arange(len(pairs)) == 4))
    reseal(bundle, REFERENCE_FILE)
    with pytest.raises(ClinsimError, match="differently from the one that exported it"):
        check_reference(bundle)
    add_own(bundle, "[abbreviations]\ntelevision: TV\n")  # which that pair has, so it would have been spelled out
    assert check_reference(bundle).pairs == 11


def test_bench_fails_a_machine_that_is_wrong_only_in_batches(bundle, monkeypatch):
    def faulty(path, open_graph=model.open_graph):
        run = open_graph(path)
        return lambda inputs: [output + 0.5 * (len(output) > 1) for output in run(inputs)]

    monkeypatch.setattr(model, "open_graph", faulty)
    with pytest.raises(ClinsimError, match="differently in batches"):
        check_reference(bundle)
