"""The int8 passes, on tiny transformers exported for the purpose."""

import dataclasses
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from onnx import helper

import clinsim
from clinsim.data import sample_pairs
from clinsim.runtime.manifest import Origin, read_manifest, write_manifest
from clinsim_torch.checkpoints.pretrained import load_featurizer
from clinsim_torch.imported import import_cross_encoder
from clinsim_torch.training.model import TorchModel
from clinsim_torch.transformer import sentence_encoder
from export import int8
from export.calibration import centre_norms
from export.fp32 import export_bundle
from export.fusion import narrow_last_layer, split_attention
from export.guard import quantize_guarded
from export.parity import awkward_pairs
from tests.lookalikes import write_sentence_encoder

PAIRS = list(sample_pairs().texts[2::15])
pytestmark = pytest.mark.filterwarnings("ignore::clinsim.TruncationWarning")


def write_floats(root):
    folder = write_sentence_encoder(root / "encoder")
    torch.manual_seed(0)
    classifier = transformers.BertForSequenceClassification.from_pretrained(folder, num_labels=1)
    with torch.no_grad():
        for name, values in classifier.named_parameters():
            if name.endswith("bias"):
                values.normal_(std=0.1)  # they start at zero, which would hide one that is lost
        # As in trained models, one channel is large for every token, and the next layer takes it out again.
        first = classifier.bert.encoder.layer[0]
        classifier.bert.embeddings.LayerNorm.bias[3] += 400
        first.attention.output.dense.bias[3] -= 400
        for linear in (first.attention.self.query, first.attention.self.key, first.attention.self.value):
            linear.bias -= 400 * linear.weight[:, 3]
    classifier.save_pretrained(shutil.copytree(folder, root / "classifier"))
    models = {
        "reranker": import_cross_encoder(root / "classifier", "identity", None),
        "towers": TorchModel(sentence_encoder(folder), load_featurizer(folder, 128), (0, 5)),
    }
    for name, model in models.items():
        (root / name).mkdir()
        export_bundle(model, Origin(label=name, family=name), root / name)


@pytest.fixture(scope="module")
def floats(once):
    return once("int8-floats", write_floats)


def quantized(source, folder, *more):
    folder.mkdir()
    int8.quantize_bundle(source, folder, *more)
    return folder


def error(bundle, source):
    """As a share of how much the scores vary."""
    expected = clinsim.load(source).score(PAIRS)
    return np.sqrt(np.mean((clinsim.load(bundle).score(PAIRS) - expected) ** 2)) / expected.std()


def run(model, bundle):
    featurizer = read_manifest(bundle).featurizer.load(bundle)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, featurizer.collate(featurizer.encode(PAIRS[:5])))


def also_output_last(model, operator):
    name = [node for node in model.graph.node if node.op_type == operator][-1].output[0]
    model.graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))


@pytest.mark.parametrize("name", ["reranker", "towers"])
@pytest.mark.parametrize("static", [False, True])
def test_a_transformer_is_batched_and_its_batch_mates_move_no_score(floats, tmp_path, name, static):
    calibrated = int8.calibrate(floats / name, PAIRS) if static else None
    bundle = quantized(floats / name, tmp_path / "int8", calibrated)
    pairs, pipeline = PAIRS + awkward_pairs(), clinsim.load(bundle)._pipeline
    alone = clinsim.load(bundle, exact=True).score(pairs)
    assert pipeline.batch_size == read_manifest(floats / name).batch_size > 1
    # The median, since on some CPUs a float sum's order depends on the padding, and can tip a rare rounding.
    for pad_to in (None, pipeline.featurizer.settings.max_length):
        moved = np.abs(dataclasses.replace(pipeline, pad_to=pad_to, batch_tokens=None).score(pairs).scores - alone)
        assert np.median(moved) < 1e-5 and moved.max() < 0.1 * alone.std()
    assert error(bundle, floats / name) < 0.15


def test_long_inputs_go_in_smaller_batches(floats, tmp_path):
    pipeline, sizes = clinsim.load(quantized(floats / "reranker", tmp_path / "int8"))._pipeline, []
    watched = dataclasses.replace(pipeline, run=lambda x: sizes.append(len(x["input_ids"])) or pipeline.run(x))
    watched.score([("pain", "pain " * words) for words in [5] * 8 + [100] * 4 + [200] * 2])
    assert sizes == [8, 2, 2, 1, 1]


def test_the_float_rewrites_keep_the_scores_and_the_last_layer_reads_one_position(floats):
    model = onnx.load(floats / "reranker" / "model.onnx")
    (expected,) = run(model, floats / "reranker")
    centre_norms(model, floats / "reranker")
    split_attention(model)
    narrow_last_layer(model)
    also_output_last(model, "LayerNormalization")
    scores, attended = run(model, floats / "reranker")
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    assert attended.shape == (5, 1, 32)
    # With a bias or a mask, ONNX Runtime would not use its flash attention.
    assert [any(node.input[3:]) for node in model.graph.node if node.op_type == "MultiHeadAttention"] == [False] * 2


@pytest.mark.parametrize("static", [False, True])
def test_folding_the_biases_keeps_the_scores(floats, tmp_path, monkeypatch, static):
    calibrated = int8.calibrate(floats / "reranker", PAIRS) if static else None
    folded = quantized(floats / "reranker", tmp_path / "folded", calibrated)
    monkeypatch.setattr(int8, "fold_biases", lambda _: None)
    assert error(folded, quantized(floats / "reranker", tmp_path / "plain", calibrated)) < 0.02
    nodes = onnx.load(folded / "model.onnx").graph.node
    assert any(node.op_type == "MatMulIntegerToFloat" and len(node.input) == 7 for node in nodes) == static


def test_centring_takes_out_the_error_of_a_large_channel(floats, tmp_path, monkeypatch):
    centred = quantized(floats / "reranker", tmp_path / "centred")
    monkeypatch.setattr(int8, "centre_norms", lambda *_: None)
    plain = quantized(floats / "reranker", tmp_path / "plain")
    assert error(centred, floats / "reranker") < 0.3 * error(plain, floats / "reranker")


def test_token_states_and_other_files_come_through(floats, tmp_path):
    source = shutil.copytree(floats / "reranker", tmp_path / "float")
    model = onnx.load(source / "model.onnx")
    also_output_last(model, "LayerNormalization")
    onnx.save(model, source / "model.onnx")
    shutil.copyfile(floats / "towers" / "model.onnx", source / "other.onnx")
    write_manifest(read_manifest(source), source)
    bundle = quantized(source, tmp_path / "int8")
    np.testing.assert_allclose(run(onnx.load(bundle / "model.onnx"), bundle)[1], run(model, source)[1], atol=0.2)
    assert (bundle / "other.onnx").read_bytes() == (source / "other.onnx").read_bytes()


class TestGuard:
    @pytest.fixture
    def guard(self, floats, tmp_path):
        """Quality is the nearness to the float scores, so any int8 is a loss. Gives the note and each loss seen."""
        expected = clinsim.load(floats / "towers").score(PAIRS)

        def guarded(name, max_drop, pairs=PAIRS, **more):
            losses = []

            def quality(scorer):
                losses.append(float(np.sqrt(np.mean((scorer.score(PAIRS) - expected) ** 2))))
                return -losses[-1]

            (tmp_path / name).mkdir()
            method = quantize_guarded(floats / "towers", tmp_path / name, pairs, quality, max_drop, **more)
            assert all(path.is_file() for path in (tmp_path / name).iterdir())
            return method, losses[1:], -quality(clinsim.load(tmp_path / name))

        return guarded

    def test_a_first_attempt_that_passes_is_the_only_one_and_needs_no_calibration(self, guard):
        method, losses, kept = guard("loose", 1, pairs=None)
        assert (method, losses) == ("dynamic int8", [kept])

    def test_it_stops_at_the_first_that_passes_and_gives_the_same_bundle_again(self, guard, tmp_path):
        limit = 0.9 * guard("loose", 1)[2]
        method, losses, kept = guard("tight", limit)
        assert "of 12 matrix products in float" in method and "loses" not in method
        assert min(losses[:-1]) > limit >= losses[-1] == kept
        guard("again", limit)
        assert read_manifest(tmp_path / "again").checksums == read_manifest(tmp_path / "tight").checksums

    def test_if_none_passes_it_keeps_the_nearest_and_says_so(self, guard):
        method, losses, kept = guard("none", 0, static_first=True)
        assert kept == min(losses) and len(losses) == 6
        assert f"loses {kept:.4f} on dev" in method

    def test_static_is_kept_if_it_passes_and_holds_no_sentence(self, guard, tmp_path):
        method, losses, _ = guard("static", 1, [("Zebulon has a fever.", "No fever."), *PAIRS], static_first=True)
        assert (method, len(losses)) == ("static int8", 1)
        assert not any(b"zebulon" in path.read_bytes().lower() for path in (tmp_path / "static").iterdir())

    @pytest.mark.parametrize("undefined", [None, float("nan")])
    def test_an_undefined_quality_is_not_taken_for_a_pass(self, floats, tmp_path, undefined):
        assert "unchecked" in quantize_guarded(floats / "towers", tmp_path, PAIRS, lambda _: undefined, 0.01)
        assert read_manifest(tmp_path).variant == "int8"
