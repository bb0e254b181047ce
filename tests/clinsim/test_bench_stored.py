import tarfile
from pathlib import Path

import pytest

import clinsim
from clinsim.cli.benchmark import check_reference
from clinsim.runtime.reference import read_reference


@pytest.mark.parametrize("sample", ["v2", "v3"])
def test_bench_passes_a_stored_bundle_whose_reference_pairs_exceed_its_window(sample, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "formats" / f"{sample}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    bundle = tmp_path / "run/bundles/ms-marco-minilm-l6-v2-onnx"
    assert clinsim.load(bundle, windows=False).score_counted(read_reference(bundle)[0]).truncated
    assert check_reference(bundle).largest_gap < 1e-3
