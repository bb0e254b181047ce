"""Attention is fused whichever releases traced and optimized it, or the export says that it is not."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime.transformers.optimizer  # noqa: F401 - puts onnx_model_bert on the path
import pytest
import torch
import transformers

import clinsim
from distill.exporting import export_model
from export.int8 import quantize_bundle
from tests.clinsim_torch import brought
from tests.clinsim_torch.brought import PAIRS
from tests.lookalikes import write_cross_encoder


def read_at_its_first_token(folder):
    """So that int8 computes its last layer, whose mask is a sliding window, for that token alone."""
    return brought.edit(brought.write_modernbert(folder) / "config.json", classifier_pooling="cls")


def operators(bundle):
    return Counter(node.op_type for node in onnx.load(bundle / "model.onnx").graph.node)


@pytest.mark.parametrize("write", [write_cross_encoder, read_at_its_first_token])
def test_attention_is_fused_where_onnx_runtime_does_not_recognise_it(write, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("onnx_model_bert.BertOnnxModel.fuse_attention", lambda _: None)
    folder, bundle, small = write(tmp_path / "theirs"), tmp_path / "float", tmp_path / "int8"
    export_model(str(folder), bundle, None, None, offline=True)
    small.mkdir()
    quantize_bundle(bundle, small)
    assert "unfused" not in capsys.readouterr().err
    assert operators(bundle)["Softmax"] == 0 < operators(small)["MultiHeadAttention"]
    if write is read_at_its_first_token:
        assert operators(bundle)["RotaryEmbedding"] == 2 * operators(bundle)["MultiHeadAttention"]
    expected = brought.cross_scores(folder, PAIRS[:-1])
    for one, tolerance in ((bundle, 1e-4), (small, 3e-3)):
        np.testing.assert_allclose(clinsim.load(one).score(PAIRS[:-1]), expected, atol=tolerance)


@pytest.mark.parametrize("shared", [False, True])
def test_debertas_attention_is_fused_with_its_relative_positions(shared, tmp_path):
    folder = brought.edit(brought.write_deberta(tmp_path / "theirs") / "config.json", share_att_key=shared)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    with torch.no_grad():  # as they start, positions hardly move a score
        network.deberta.encoder.rel_embeddings.weight.normal_()
        for name, values in network.named_parameters():
            if "_proj." in name:
                values.normal_(std=0.3)
    network.save_pretrained(folder)
    bundle, small = tmp_path / "float", tmp_path / "int8"
    export_model(str(folder), bundle, None, None, offline=True)
    small.mkdir()
    quantize_bundle(bundle, small)
    assert (operators(bundle)["Softmax"], operators(small)["MultiHeadAttention"]) == (0, 2)
    expected = brought.cross_scores(folder, PAIRS[:-1])
    for one, tolerance in ((bundle, 0.002), (small, 0.3)):
        np.testing.assert_allclose(clinsim.load(one).score(PAIRS[:-1]), expected, atol=tolerance * expected.std())


def test_attention_that_stays_unfused_is_announced(tmp_path, capsys):
    folder = brought.edit(brought.write_deberta(tmp_path / "theirs") / "config.json", pos_att_type=["c2p"])
    export_model(str(folder), tmp_path / "float", None, None, offline=True)
    assert operators(tmp_path / "float")["Softmax"] == 2
    assert "stays unfused" in capsys.readouterr().err
