"""One contract for every family's bundles, including each fault that users of other tools have reported."""

import dataclasses
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import clinsim
from clinsim.data import sample_pairs
from clinsim.runtime.manifest import Origin, read_manifest
from clinsim.runtime.model import open_pipeline
from clinsim_torch.training.model import TorchModel
from distill.families import load_trained
from distill.study.store import Store
from export import int8
from export.fp32 import export_bundle

PAIRS = sample_pairs().texts[1::9]
LONG = ("pain " * 2000, "fever " * 2000)
MODELS = [("cross_study", name) for name in ("clinicalbert", "tinybert", "bilstm")] + [
    ("towers_study", name) for name in ("minilm", "tinybert", "tower", "static")
]
pytestmark = pytest.mark.filterwarnings("ignore::clinsim.TruncationWarning")


class Ladder:
    def __init__(self, study, name):
        self.name = name
        self.trained = load_trained(Store(study.store).folder(study.points[f"{name}-torch"]["trained_key"]))
        self.float, self.int8 = (study.out / "bundles" / f"{name}-{variant}" for variant in ("onnx", "int8"))


@pytest.fixture(params=MODELS, ids="-".join)
def ladder(request):
    return Ladder(request.getfixturevalue(request.param[0]), request.param[1])


@pytest.mark.parametrize("batch_size", [1, 3, 100])
def test_the_float_bundle_gives_the_models_absolute_scores_in_any_shape(ladder, batch_size):
    pairs = [("pain " * words, "no fever") for words in (7, 128, 1, 40, 0)] + list(PAIRS)
    exported = open_pipeline(ladder.float, read_manifest(ladder.float), threads=1, exact=False)
    expected = ladder.trained.pipeline(batch_size=1).score(pairs).scores
    assert np.ptp(expected) > 0.02
    for pad_to in (None, 128):
        scores = dataclasses.replace(exported, batch_size=batch_size, pad_to=pad_to).score(pairs).scores
        np.testing.assert_allclose(scores, expected, atol=1e-3, rtol=0)


def test_padding_as_published_leaves_the_scores_alone(ladder):
    padded, packed = (ladder.trained.pipeline(32, pad_to).score(PAIRS).scores for pad_to in (128, None))
    np.testing.assert_allclose(padded, packed, atol=1e-4)


@pytest.mark.parametrize("name", ["minilm-onnx", "minilm-int8", "tower-int8"])
def test_onnx_runtime_does_not_bring_back_its_slow_fused_norm(bundles, tmp_path, name):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "loaded.onnx"), 3
    onnxruntime.InferenceSession(bundles[name] / "model.onnx", options, providers=["CPUExecutionProvider"])
    operators = {node.op_type for node in onnx.load(tmp_path / "loaded.onnx").graph.node}
    assert {"Sum", "LayerNormalization"} <= operators and "SkipLayerNormalization" not in operators
    assert operators & {"Attention", "MultiHeadAttention"}


def test_int8_weights_have_seven_bits_and_tables_are_quantized(ladder):
    graph = onnx.load(ladder.int8 / "model.onnx").graph
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    kinds = ("MatMulIntegerToFloat", "DynamicQuantizeLSTM")
    products = [node for node in graph.node if node.op_type in kinds]
    weights = [
        arrays[name] for node in products for name in node.input[1:3] if name in arrays and arrays[name].ndim > 1
    ]
    assert len(weights) >= 4 or ladder.name == "static"  # which is all table
    assert all(weight.dtype == np.int8 and np.abs(weight.astype(int)).max() <= 64 for weight in weights)
    assert max(arrays.values(), key=np.size).dtype == np.int8
    assert "ConvInteger" not in {node.op_type for node in graph.node}


def test_int8_stays_near_the_float_scores(ladder):
    np.testing.assert_allclose(
        clinsim.load(ladder.int8).score(PAIRS), clinsim.load(ladder.float).score(PAIRS), atol=0.15
    )


def test_an_int8_score_hardly_depends_on_its_batch_mates(ladder):
    model = clinsim.load(ladder.int8)
    alone = np.array([model.score([pair])[0] for pair in PAIRS])
    np.testing.assert_allclose(model.score(PAIRS), alone, atol=0.05)
    np.testing.assert_allclose([model.score([pair, LONG])[0] for pair in PAIRS[:10]], alone[:10], atol=0.05)


def test_a_calibrated_bundle_computes_no_scale_at_run_time_and_keeps_its_batches(bundles):
    operators = {node.op_type for node in onnx.load(bundles["tower-int8"] / "model.onnx").graph.node}
    assert "QuantizeLinear" in operators and not operators & {"DynamicQuantizeLinear", "Reciprocal"}
    assert read_manifest(bundles["tower-int8"]).batch_size > 1


@pytest.mark.parametrize(("drift", "recurrence"), [(0.0, "DynamicQuantizeLSTM"), (1.0, "LSTM")])
def test_a_bilstm_gives_up_int8_before_its_batches(bundles, tmp_path, monkeypatch, drift, recurrence):
    monkeypatch.setattr(int8, "_batch_drift", lambda *_: drift)
    int8.quantize_bundle(bundles["bilstm-onnx"], tmp_path)
    operators = {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
    assert operators & {"DynamicQuantizeLSTM", "LSTM"} == {recurrence}
    assert read_manifest(tmp_path).batch_size == read_manifest(bundles["bilstm-onnx"]).batch_size
    np.testing.assert_allclose(
        clinsim.load(tmp_path).score(PAIRS), clinsim.load(bundles["bilstm-onnx"]).score(PAIRS), atol=0.15
    )


def test_the_static_score_is_the_same_both_ways_round(bundles):
    model = clinsim.load(bundles["static-onnx"])
    np.testing.assert_allclose(model.score(PAIRS), model.score([pair[::-1] for pair in PAIRS]), atol=1e-5)


def test_the_graph_is_fused(ladder):
    operators = Counter(node.op_type for node in onnx.load(ladder.float / "model.onnx").graph.node)
    if ladder.name == "bilstm":
        assert operators["LSTM"] == 2
    elif ladder.name != "static":
        layers = ladder.trained.network.encoder.config.num_hidden_layers
        pooling = int(ladder.name == "tower")  # the weights of its head's tokens
        assert (operators["Attention"], operators["BiasGelu"], operators["Softmax"]) == (layers, layers, pooling)


def test_casing_survives_export(bundles):
    cased, uncased = (
        clinsim.load(bundles[name]).score([("ALL", "pain"), ("all", "pain")])
        for name in ("clinicalbert-onnx", "minilm-onnx")
    )
    assert cased[0] != cased[1]
    assert uncased[0] == pytest.approx(uncased[1], abs=1e-6)


@pytest.mark.parametrize(
    "fault",
    [
        lambda forward, feeds: forward(**feeds | {"token_type_ids": feeds["token_type_ids"] * 0}),
        lambda forward, feeds: forward(**feeds | {"attention_mask": feeds["attention_mask"] * 0 + 1}),
        lambda forward, feeds: forward(**feeds) * 1.01,
    ],
    ids=["token types dropped", "padding not masked", "scale off"],
)
def test_an_unfaithful_graph_fails_the_export(cross_study, tmp_path, fault):
    class Unfaithful(TorchModel):
        def write_onnx(self, path, example):
            forward = self.network.forward
            self.network.forward = lambda **feeds: fault(forward, feeds)
            graph = super().write_onnx(path, example)
            del self.network.forward
            return graph

    model = Ladder(cross_study, "clinicalbert").trained
    with pytest.raises(clinsim.ClinsimError, match="differs from the trained model"):
        export_bundle(Unfaithful(model.network, model.featurizer, model.scale), Origin(label="x", family="x"), tmp_path)
    assert not (tmp_path / "manifest.json").exists()
