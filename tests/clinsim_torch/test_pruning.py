"""Pruning and its repair, on a tiny model of each architecture."""

import json
from functools import partial

import numpy as np
import onnx
import pytest
import torch
from transformers import AutoTokenizer

import clinsim
from clinsim.data import sample_pairs
from clinsim.errors import ClinsimError
from clinsim.runtime.manifest import Origin
from clinsim_torch.checkpoints.pretrained import load_encoder, load_featurizer
from clinsim_torch.imported import import_trained
from clinsim_torch.pruning import CannotPruneError, PruningSettings, Ranking, prune, rank_parts, unsupported
from clinsim_torch.pruning.ranking import forward_selection
from clinsim_torch.sublayers import keep_parts, sublayers_of
from clinsim_torch.training.model import TorchModel
from clinsim_torch.transformer import CrossEncoder
from distill.families import load_trained
from export.editing import attributes_of
from export.fp32 import export_bundle
from export.guard import quantize_guarded
from tests.clinsim_torch.brought import edit, write_bert

SETTINGS = PruningSettings(ranking_tokens=1500, repair_tokens=3000, min_tokens=1000)
CALIBRATION, HELD_OUT = sample_pairs().texts[:300], sample_pairs().texts[-40:]
_RELATIVE = {"relative_attention": True, "position_buckets": 32, "pos_att_type": ["p2c", "c2p"], "type_vocab_size": 0}
_IDS = {"pad_token_id": 0, "bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}


def write(folder, model_type="bert", head=True, **config):
    """Every architecture gets BERT's tokenizer."""
    write_bert(folder)
    AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    return write_bert(folder, head=head, model_type=model_type, num_attention_heads=4, **config)


def cross_encoder(folder, **config):
    return import_trained(write(folder, **config))


def sentence_encoder(folder, **config):
    (write(folder, head=False, **config) / "1_Pooling").mkdir()
    edit(folder / "1_Pooling" / "config.json", pooling_mode_mean_tokens=True)
    return import_trained(folder)


def fine_tuned(folder):
    encoder = load_encoder(write(folder, head=False)).requires_grad_(False)
    return TorchModel(CrossEncoder.around(encoder, dense=(), dropout=0.5), load_featurizer(folder, 64), scale=None)


MODELS = {
    "bert": cross_encoder,
    "fine-tuned": fine_tuned,
    "roberta": partial(sentence_encoder, model_type="roberta", pad_token_id=0),
    "xlm-roberta": partial(cross_encoder, model_type="xlm-roberta", pad_token_id=0),
    "electra": partial(cross_encoder, model_type="electra", embedding_size=16),
    "distilbert": partial(cross_encoder, model_type="distilbert", hidden_dim=64, type_vocab_size=0),
    "mpnet": partial(sentence_encoder, model_type="mpnet", type_vocab_size=0),
    "deberta-v3": partial(
        cross_encoder, model_type="deberta-v2", pooler_hidden_size=32, share_att_key=True, **_RELATIVE
    ),
    "deberta-v2": partial(cross_encoder, model_type="deberta-v2", pooler_hidden_size=32, **_RELATIVE),
    "modernbert": partial(cross_encoder, model_type="modernbert", local_attention=16, type_vocab_size=0, **_IDS),
}


@pytest.fixture(scope="module")
def ranked(request, tmp_path_factory):
    model = MODELS[request.param](tmp_path_factory.mktemp("model") / "theirs")
    return model, rank_parts(model, CALIBRATION, SETTINGS)


def for_models(*names):
    return pytest.mark.parametrize("ranked", names or MODELS, indirect=True)


def scores(model):
    return model.pipeline().score(HELD_OUT).scores


def with_uneven_heads(ranking):
    """Only three of the first layer's heads, and one of the last's, are worth keeping."""
    gains = ([1, 1, 1, 0], [0] * 64, [1, 0, 0, 0], [0] * 64)
    sublayers = [one.model_copy(update={"gains": own}) for one, own in zip(ranking.sublayers, gains, strict=True)]
    return ranking.model_copy(update={"sublayers": sublayers})


@for_models()
def test_the_repair_beats_no_repair_and_leaves_the_original_alone(ranked, monkeypatch):
    model, ranking = ranked
    expected = scores(model)
    repaired = prune(model, ranking, CALIBRATION, factor=2, settings=SETTINGS)
    monkeypatch.setattr("clinsim_torch.pruning.repair._repair", lambda *_, **__: None)
    cut = prune(model, ranking, CALIBRATION, factor=2, settings=SETTINGS)
    assert np.square(scores(repaired.model) - expected).mean() < 0.8 * np.square(scores(cut.model) - expected).mean()
    assert 0.3 < repaired.share <= 0.5
    parts = tuple(sublayer.parts for sublayer in sublayers_of(repaired.model.network.encoder))
    assert (parts[::2], parts[1::2]) == (repaired.heads, repaired.units)
    whole = prune(model, ranking, CALIBRATION, factor=1, settings=SETTINGS)
    assert (whole.heads, whole.units, whole.share) == ((4, 4), (64, 64), 1)
    np.testing.assert_array_equal(scores(whole.model), expected)


@for_models()
def test_parts_that_write_nothing_are_dropped_and_change_no_score(ranked, tmp_path):
    ranked[0].save(tmp_path)
    model = load_trained(tmp_path)
    with torch.no_grad():
        for sublayer in sublayers_of(model.network.encoder):
            sublayer.output.weight[:, : sublayer.output.in_features // 2] = 0
    pruned = prune(model, rank_parts(model, CALIBRATION, SETTINGS), CALIBRATION, factor=1.999, settings=SETTINGS)
    assert (pruned.heads, pruned.units) == ((2, 2), (32, 32))
    expected = scores(model)
    assert (scores(pruned.model) - expected).std() < 0.1 * expected.std()
    keep_parts(model.network.encoder, [[2, 3], range(32, 64)] * 2)
    np.testing.assert_allclose(scores(model), expected, atol=1e-6)


@for_models()
def test_a_pruned_model_and_its_ranking_are_saved_and_loaded(ranked, tmp_path):
    model, ranking = ranked
    ranking.save(tmp_path)
    assert Ranking.load(tmp_path) == ranking
    blueprint = json.dumps(model.network.config)
    pruned = prune(model, ranking, CALIBRATION, factor=2, settings=SETTINGS).model
    pruned.save(tmp_path)
    np.testing.assert_array_equal(scores(load_trained(tmp_path)), scores(pruned))
    assert json.dumps(model.network.config) == blueprint


@pytest.mark.parametrize(
    ("ranked", "fused"),
    [
        ("bert", True),
        ("roberta", True),
        ("distilbert", True),
        ("modernbert", True),
        ("mpnet", False),
        ("deberta-v3", True),
    ],
    indirect=["ranked"],
)
def test_layers_that_differ_in_heads_are_exported_and_quantized(ranked, fused, tmp_path):
    model, ranking = ranked
    pruned = prune(model, with_uneven_heads(ranking), CALIBRATION, factor=1.2, settings=SETTINGS)
    assert pruned.heads == (3, 1)
    (bundle := tmp_path / "float").mkdir()
    (small := tmp_path / "int8").mkdir()
    note = export_bundle(pruned.model, Origin(label="pruned", family="imported"), bundle)
    attentions = [node for node in onnx.load(bundle / "model.onnx").graph.node if node.op_type.endswith("Attention")]
    assert [attributes_of(node)["num_heads"] for node in attentions] == ([3, 1] if fused else [])
    assert (note is None) == fused
    assert not (bundle / "config.json").exists()
    expected = scores(pruned.model)
    np.testing.assert_allclose(clinsim.load(bundle).score(HELD_OUT), expected, atol=1e-4)

    def agreement(scorer):
        return np.corrcoef(scorer.score(HELD_OUT), expected)[0, 1]

    quantize_guarded(bundle, small, CALIBRATION[:20], quality=agreement, max_drop=0.05)
    assert agreement(clinsim.load(small)) >= 0.95


@pytest.mark.parametrize("part_width", [1, 5])
def test_each_part_is_the_one_that_least_squares_would_add(part_width):
    random = torch.Generator().manual_seed(0)
    rows, readout = (torch.randn(count, 70, generator=random, dtype=torch.float64) for count in (200, 3))
    covariance = rows.T @ rows
    order, gains = forward_selection(covariance.clone(), readout, part_width)

    def explained(parts):
        columns = torch.arange(70).view(-1, part_width)[parts].flatten()
        fitted = rows[:, columns] @ torch.linalg.lstsq(rows[:, columns], rows @ readout.T).solution
        return fitted.square().sum().item()

    np.testing.assert_allclose(np.cumsum(gains), [explained(order[: n + 1]) for n in range(len(order))])
    assert order[3] == max(order[3:], key=lambda part: explained([*order[:3], part]))


def test_an_unknown_architecture_is_refused_from_its_config(tmp_path):
    folder = write(tmp_path, model_type="albert", embedding_size=16)
    assert "does not know the architecture 'albert'" in unsupported(json.loads((folder / "config.json").read_text()))
    assert "convolution" in unsupported({"model_type": "deberta-v2", "conv_kernel_size": 3})
    assert unsupported({}) is None
    with pytest.raises(CannotPruneError, match="'albert'"):
        rank_parts(import_trained(folder), CALIBRATION, SETTINGS)


@for_models("bert")
def test_what_cannot_be_pruned_gets_its_reason(ranked):
    model, ranking = ranked
    with pytest.raises(CannotPruneError, match="1,000 tokens of distinct text"):
        rank_parts(model, CALIBRATION[:3] * 1000, SETTINGS)
    with pytest.raises(CannotPruneError, match="language and script"):
        rank_parts(model, [("ไข้ สูง " * count, "ปวด หัว") for count in range(1, 50)], SETTINGS)
    with pytest.raises(ClinsimError, match="Give 1 or more"):
        prune(model, ranking, CALIBRATION, factor=0.5, settings=SETTINGS)
    with pytest.raises(ClinsimError, match="another model"):
        prune(model, ranking.model_copy(update={"sublayers": ranking.sublayers[:2]}), CALIBRATION, 2, SETTINGS)
    smallest = prune(model, ranking, CALIBRATION, factor=100, settings=SETTINGS)
    assert (smallest.heads, smallest.units) == ((1, 1), (32, 32))
    with pytest.raises(CannotPruneError, match="pruned already"):
        rank_parts(smallest.model, CALIBRATION, SETTINGS)
