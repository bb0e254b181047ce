import dataclasses

import onnx
import pytest
from safetensors.torch import load_file, save_file

import clinsim
from clinsim.data import sample_pairs
from clinsim.evaluation.metrics import pearson
from clinsim.runtime.manifest import Origin
from clinsim_torch.imported import import_trained
from export import guard
from export.fp32 import export_bundle
from export.guard import quantize_and_compare
from export.int8 import matrix_products, quantize_bundle
from tests.lookalikes import write_cross_encoder

PAIRS = sample_pairs().take(range(1, 900, 12))


@pytest.fixture
def source(bundles):
    return bundles["minilm-onnx"]


@pytest.fixture
def own_scores(source):
    """Labelled by the float bundle itself, so that any int8 is a loss."""
    return dataclasses.replace(PAIRS, scores=tuple(clinsim.load(source).score(PAIRS.texts).tolist()))


def drop(bundle, pairs):
    return 1 - pearson(pairs.scores, clinsim.load(bundle).score(pairs.texts))


def float_products(bundle):
    """An attention's three projections count as one."""
    return len({name.partition("#")[0] for name in matrix_products(onnx.load(bundle / "model.onnx").graph)})


def test_the_command_tries_both_kinds_and_prints_before_and_after(source, command, tiny, tmp_path):
    done = command(f"distill export quantize {source} --out small --data {tiny['data']} --max-drop 0.5", tmp_path)
    assert "dynamic int8:" in done.stderr and "static int8:" in done.stderr
    assert all(part in done.stdout for part in ("Size:", "Pairs in 300 ms", "95% interval"))
    assert float_products(tmp_path / "small") == 0
    assert all(path.is_file() for path in (tmp_path / "small").iterdir())


def test_a_tight_limit_keeps_layers_in_float_and_holds(source, own_scores, tmp_path):
    guard.quantize_within(source, tmp_path, own_scores, 0.5, try_static=True)
    limit = 0.9 * min(drop(tmp_path / f"{kind}-0", own_scores) for kind in ("dynamic", "static"))
    lines = list(quantize_and_compare(source, tmp_path / "out", own_scores, limit))
    assert "in float" in lines[0]
    assert 0 < float_products(tmp_path / "out") < float_products(source)
    assert drop(tmp_path / "out", own_scores) <= limit


def test_a_limit_that_nothing_meets_writes_nothing(source, own_scores, tmp_path):
    with pytest.raises(clinsim.ClinsimError, match="Deploy the float bundle"):
        list(quantize_and_compare(source, tmp_path / "out", own_scores, 0))
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def fragile(tmp_path):
    """A float bundle with one huge channel before its first feed-forward output, which sets int8's step for all."""
    folder = write_cross_encoder(tmp_path / "theirs")
    weights = load_file(folder / "model.safetensors")
    weights["bert.encoder.layer.0.intermediate.dense.bias"][0] = 500
    weights["bert.encoder.layer.0.output.dense.weight"][:, 0] = 0
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (bundle := tmp_path / "float").mkdir()
    export_bundle(import_trained(folder), Origin(label="theirs", family="imported"), bundle)
    return bundle


def test_int8_is_guarded_when_no_limit_is_asked_for(fragile, tmp_path):
    pairs = dataclasses.replace(PAIRS, scores=tuple(clinsim.load(fragile).score(PAIRS.texts).tolist()))
    (unguarded := tmp_path / "unguarded").mkdir()
    quantize_bundle(fragile, unguarded)
    assert drop(unguarded, pairs) > 0.02
    for name, dev in (("by data", pairs), ("by agreement", None)):
        list(quantize_and_compare(fragile, tmp_path / name, dev))
        assert drop(tmp_path / name, pairs) <= 0.005


@pytest.mark.parametrize("limit", [-1, 5, float("nan")])
def test_a_limit_needs_a_sensible_value(source, tmp_path, limit):
    with pytest.raises(clinsim.ClinsimError, match="--max-drop is a loss of Pearson"):
        list(quantize_and_compare(source, tmp_path / "out", PAIRS, limit))
