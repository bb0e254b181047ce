import dataclasses

import onnx
import pytest

import clinsim
from clinsim.data import sample_pairs
from clinsim.evaluation.metrics import pearson
from export import guard
from export.compare import quantize_and_compare
from export.int8 import matrix_products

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


def test_the_command_tries_both_kinds_and_prints_before_and_after(source, distill, tiny, tmp_path):
    done = distill(f"distill export quantize {source} --out small --data {tiny['data']} --max-drop 0.5", tmp_path)
    assert "dynamic int8:" in done.stderr and "static int8:" in done.stderr
    assert all(part in done.stdout for part in ("Size:", "Pairs in 300 ms", "95% interval"))
    assert float_products(tmp_path / "small") == 0
    assert all(path.is_file() for path in (tmp_path / "small").iterdir())


def test_a_tight_limit_keeps_layers_in_float_and_holds(source, own_scores, tmp_path):
    guard.fastest_within(source, tmp_path, own_scores, 0.5)
    limit = 0.9 * min(drop(tmp_path / f"{kind}-0", own_scores) for kind in ("dynamic", "static"))
    lines = list(quantize_and_compare(source, tmp_path / "out", own_scores, limit))
    assert "in float" in lines[0]
    assert 0 < float_products(tmp_path / "out") < float_products(source)
    assert drop(tmp_path / "out", own_scores) <= limit


def test_a_limit_that_nothing_meets_writes_nothing(source, own_scores, tmp_path):
    with pytest.raises(clinsim.ClinsimError, match="Deploy the float bundle"):
        list(quantize_and_compare(source, tmp_path / "out", own_scores, 0))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("pairs", "limit"), [(None, 0.005), (PAIRS, -1), (PAIRS, 5), (PAIRS, float("nan"))])
def test_a_limit_needs_data_and_a_sensible_value(source, tmp_path, pairs, limit):
    with pytest.raises(clinsim.ClinsimError, match="--max-drop is a loss of Pearson"):
        list(quantize_and_compare(source, tmp_path / "out", pairs, limit))
