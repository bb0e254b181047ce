"""Other people's trained models give what sentence-transformers gives from the same folder, or are refused."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder

import clinsim
from baselines.checkpoints.hub import from_folder
from baselines.checkpoints.imported import ImportedCrossEncoder, check_loadable, import_trained
from baselines.settings import TowersSettings
from baselines.transformer import TransformerTowers, untrained_towers
from clinsim.errors import ClinsimError
from clinsim.family import Fitting
from clinsim.runtime.manifest import Origin
from clinsim.training.model import TorchModel
from export.fp32 import export_bundle
from tests.baselines import brought
from tests.baselines.brought import PAIRS, edit, modules, write_bert, write_towers
from tests.lookalikes import RAW_LOGITS, write_cross_encoder

pytestmark = pytest.mark.filterwarnings("ignore:.*pairs were truncated")

SENTENCES = [sentence for pair in PAIRS for sentence in pair]
PROMPT = {"prompts": {"query": "Find the note: "}, "default_prompt_name": "query"}
EVERY_POOLING = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")


def saved_again(folder):
    CrossEncoder(str(write_cross_encoder(folder.with_name("first"))), max_length=20).save(str(folder))
    return folder


def over_a_sentence_encoder(folder):
    return write_cross_encoder(write_towers(folder, **PROMPT))


def without_token_types(folder):
    stated = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids", "attention_mask"]}
    return edit(write_cross_encoder(folder) / "tokenizer_config.json", pad_token="[PAD]", **stated)


def with_dense_layers(folder):
    later = [
        modules.Dense(64, 24),
        modules.Normalize(),
        modules.Dense(24, 16, use_residual=True),
        modules.LayerNorm(16),
    ]
    return write_towers(folder, ("max", "mean"), later, truncate_dim=12)


def in_the_early_format(folder):
    write_towers(folder, base=partial(write_bert, cased=True))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 12, "do_lower_case": true}')
    flags = {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(flags))
    return folder


CROSS_ENCODERS = {
    "no activation": write_cross_encoder,
    "raw logits": partial(write_cross_encoder, **RAW_LOGITS),
    "two labels": partial(write_cross_encoder, labels=2),
    "added words": partial(write_bert, head=True, added=["apixaban"]),
    "saved with a length limit": saved_again,
    "a stale pooling folder": over_a_sentence_encoder,
    "modules for a head": brought.write_modular_cross_encoder,
    "no token types": without_token_types,
    "shards": brought.write_sharded,
    "roberta": brought.write_roberta,
    "modernbert": brought.write_modernbert,
    "deberta": brought.write_deberta,
}
SENTENCE_ENCODERS = {
    "mean": write_towers,
    "first token": partial(write_towers, pooling="cls"),
    "last token": partial(write_towers, pooling="lasttoken"),
    "dense layers": with_dense_layers,
    "early format": in_the_early_format,
    "prompt": partial(write_towers, **PROMPT),
    "prompt left out": partial(write_towers, pooling=EVERY_POOLING, include_prompt=False, **PROMPT),
    "prompt in byte pairs": partial(write_towers, base=partial(brought.write_roberta, head=False), **PROMPT),
}
EXPORTED = {
    *("two labels", "added words", "modules for a head", "roberta", "modernbert", "deberta"),
    *("dense layers", "early format", "prompt left out", "prompt in byte pairs"),
}


def assert_scores_survive(model, network, expected, tmp_path, export):
    np.testing.assert_allclose(model.pipeline().score(PAIRS).scores, expected, atol=2e-5)
    for name in ("stored", "bundle"):
        (tmp_path / name).mkdir()
    if model.scale:
        model.save(tmp_path / "stored")
        model = TorchModel.load(tmp_path / "stored", network)
        np.testing.assert_allclose(model.pipeline().score(PAIRS).scores, expected, atol=2e-5)
    if export:
        export_bundle(model, Origin(label="theirs", family="imported"), tmp_path / "bundle")
        np.testing.assert_allclose(clinsim.load(tmp_path / "bundle").score(PAIRS), expected, atol=1e-4)


@pytest.mark.parametrize("name", CROSS_ENCODERS)
def test_a_cross_encoder_scores_as_in_sentence_transformers(name, tmp_path):
    folder = CROSS_ENCODERS[name](tmp_path / "theirs")
    checkpoint, expected = from_folder(folder), brought.cross_scores(folder)
    assert (checkpoint.two_towers, checkpoint.has_trained_head) == (False, True)
    assert expected.std() > 2e-4  # or any constant would pass
    check_loadable(checkpoint, trained=True)
    model = import_trained(folder)
    assert model.scale == (None if name == "raw logits" else (0, 1))
    assert model.network.encoder(**model.tensors(model.featurizer.encode(PAIRS[:1])))[0].shape[::2] == (1, 32)
    assert_scores_survive(model, ImportedCrossEncoder, expected, tmp_path, name in EXPORTED)


@pytest.mark.parametrize("name", SENTENCE_ENCODERS)
def test_a_sentence_encoder_gives_the_vectors_of_sentence_transformers(name, tmp_path):
    folder = SENTENCE_ENCODERS[name](tmp_path / "theirs")
    checkpoint, expected = from_folder(folder), brought.vectors(folder, SENTENCES)
    assert (checkpoint.two_towers, checkpoint.has_trained_head) == (True, False)
    check_loadable(checkpoint, trained=True)
    model = import_trained(folder)
    to_fine_tune = untrained_towers(TowersSettings(max_length=512), Fitting(None, None, (0, 5), 0, None, start=folder))
    for one in (model, to_fine_tune):
        np.testing.assert_allclose(one.pipeline().outputs(SENTENCES)[0], expected, atol=2e-5)
    assert model.scale == (-1, 1)
    cosines = (expected[0::2] * expected[1::2]).sum(axis=1)
    assert_scores_survive(model, TransformerTowers, cosines, tmp_path, name in EXPORTED)


def with_module(folder, kind, path):
    listed = json.loads((write_towers(folder) / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([*listed, {"type": kind, "path": path}]))
    return folder


def with_cut_dense_weights(folder):
    (with_dense_layers(folder) / "2_Dense" / "model.safetensors").write_bytes(b"\0" * 9)
    return folder


def without(name, write):
    def write_and_remove(folder):
        (write(folder) / name).unlink()
        return folder

    return write_and_remove


def edited(name, write, **changes):
    return lambda folder: edit(write(folder) / name, **changes)


@pytest.mark.parametrize(
    ("write", "trained", "cause"),
    [
        (edited("config.json", write_bert, model_type="longformer"), False, "'longformer', whose sparse attention"),
        (edited("config.json", write_bert, model_type="t5", classifier_dropout=0.0), False, "not a single stack"),
        (edited("config.json", write_bert, num_attention_heads=5), False, "cannot build a model"),
        (edited("config.json", write_bert, hidden_size=4096, num_hidden_layers=9), False, r"2\.\d GB of float32"),
        (partial(write_bert, model_type="convbert", embedding_size=32), False, "changes with the padding"),
        (partial(with_module, kind="sentence_transformers.models.LSTM", path="2_LSTM"), False, "a LSTM module"),
        (partial(with_module, kind="theirs.Dense", path="2_Dense"), False, r"a theirs\.Dense module"),
        (partial(with_module, kind="sentence_transformers.models.Dense", path="../x"), False, "outside the checkpoint"),
        (without("2_Dense/model.safetensors", with_dense_layers), False, "has no 2_Dense/model"),
        (without("1_Pooling/config.json", write_towers), False, "has no 1_Pooling/config"),
        (with_cut_dense_weights, False, "2_Dense cannot be loaded"),
        (edited("sentence_bert_config.json", write_towers, config_args={"num_hidden_layers": 1}), False, "config_args"),
        (partial(write_towers, prompts={"a": "query"}, default_prompt_name="a"), False, "with its prompt 'query'"),
        (write_bert, True, "nor a sentence encoder"),
        (partial(write_cross_encoder, labels=3), True, "it has 3 labels"),
        (edited("tokenizer_config.json", write_cross_encoder, truncation_side="left"), True, "truncation_side is left"),
        (edited("config_sentence_transformers.json", saved_again, **PROMPT), True, "has the default prompt"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_with_its_cause(write, trained, cause, tmp_path):
    folder = write(tmp_path / "theirs")
    with pytest.raises(ClinsimError, match=cause):
        check_loadable(from_folder(folder), trained)


def test_a_classifier_of_any_size_can_still_be_fine_tuned(tmp_path):
    checkpoint = from_folder(write_cross_encoder(tmp_path / "theirs", labels=3))
    check_loadable(checkpoint)
    assert checkpoint.has_trained_head


def test_dense_weights_are_also_read_from_a_pickle(tmp_path):
    folder = write_towers(tmp_path / "theirs", later=[dense := modules.Dense(32, 8)])
    shutil.move(folder / "2_Dense" / "model.safetensors", tmp_path)
    torch.save(dense.state_dict(), folder / "2_Dense" / "pytorch_model.bin")
    scores = import_trained(folder).pipeline().score(PAIRS).scores
    np.testing.assert_allclose(scores, brought.cosines(folder), atol=2e-5)


def test_a_limit_beyond_512_tokens_is_announced(tmp_path, capsys):
    folder = write_cross_encoder(tmp_path / "theirs", max_position_embeddings=1024)
    check_loadable(from_folder(folder), trained=True)
    assert "512" not in capsys.readouterr().err
    check_loadable(from_folder(edit(folder / "tokenizer_config.json", model_max_length=1024)), trained=True)
    assert "cuts them at 512 tokens" in capsys.readouterr().err
