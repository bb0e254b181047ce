import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer
from tokenizers.implementations import BertWordPieceTokenizer

import clinsim
from clinsim.data import sample_pairs
from distill.exporting import export_model
from export.guard import quantize_and_compare
from tests.clinsim_torch import brought
from tests.lookalikes import bert_config, vocabulary, write_cross_encoder

PAIRS = sample_pairs().texts[:20]
SIGMOID = {"sentence_transformers": {"activation_fn": "torch.nn.modules.activation.Sigmoid"}}


def foreign(checkpoints, folder, model_type="bert", **config):
    """A cross-encoder as transformers saves one, and its raw outputs by transformers' own tokenizer."""
    torch.manual_seed(0)
    values = bert_config(vocabulary(cased=False), num_labels=1, pad_token_id=0) | config
    if model_type == "distilbert":
        del values["type_vocab_size"]
    model = transformers.AutoModelForSequenceClassification.from_config(
        transformers.AutoConfig.for_model(model_type, **values)
    )
    model.save_pretrained(folder)
    shutil.copy(checkpoints["tinybert"] / "vocab.txt", folder)
    tokenizer = transformers.BertTokenizerFast.from_pretrained(folder)
    feeds = tokenizer(
        *map(list, zip(*PAIRS, strict=True)),
        padding=True,
        return_tensors="pt",
        return_token_type_ids=model_type != "distilbert",
    )
    return model.eval()(**feeds).logits.detach()[:, 0]


@pytest.mark.parametrize(
    ("config", "activation", "scale", "expected"),
    [
        ({}, None, None, torch.sigmoid),
        ({}, "identity", None, lambda logits: logits),
        (SIGMOID, None, None, torch.sigmoid),
        ({}, "sigmoid", (0, 5), lambda logits: 5 * logits.sigmoid()),
        (SIGMOID, "identity", (-9, 9), lambda logits: logits),
        ({"model_type": "distilbert"}, None, None, torch.sigmoid),
    ],
)
def test_anothers_cross_encoder_keeps_its_absolute_scores(checkpoints, tmp_path, config, activation, scale, expected):
    logits = foreign(checkpoints, tmp_path / "theirs", **config)
    export_model(str(tmp_path / "theirs"), tmp_path / "bundle", activation, scale, offline=True)
    np.testing.assert_allclose(clinsim.load(tmp_path / "bundle").score(PAIRS), expected(logits), atol=1e-4)


def test_a_sentence_encoder_is_exported_with_its_cosine(tmp_path):
    folder = brought.write_towers(tmp_path / "theirs", "max", [brought.modules.Dense(32, 8)])
    with pytest.raises(clinsim.ClinsimError, match="whose score is a cosine"):
        export_model(str(folder), tmp_path / "bundle", None, (0, 5), offline=True)
    export_model(str(folder), tmp_path / "bundle", None, None, offline=True)
    list(quantize_and_compare(tmp_path / "bundle", tmp_path / "int8", None))
    for name, tolerance in (("bundle", 1e-4), ("int8", 0.02)):
        scores = clinsim.load(tmp_path / name).score(PAIRS)
        np.testing.assert_allclose(scores, brought.cosines(folder, PAIRS), atol=tolerance)


def test_a_reranker_with_two_labels_is_exported_with_the_probability_of_the_second(tmp_path):
    folder = write_cross_encoder(tmp_path / "theirs", labels=2)
    export_model(str(folder), tmp_path / "bundle", None, None, offline=True)
    scores = clinsim.load(tmp_path / "bundle").score(PAIRS)
    np.testing.assert_allclose(scores, brought.cross_scores(folder, PAIRS), atol=1e-4)


def test_an_export_is_refused_if_its_tokens_are_not_those_of_transformers(tmp_path, monkeypatch):
    folder = brought.write_bert(tmp_path / "theirs", head=True, added=["apixaban"])
    without_the_word = BertWordPieceTokenizer(str(folder / "vocab.txt")).to_str()
    monkeypatch.setattr(
        "clinsim_torch.checkpoints.pretrained._backend", lambda *_: Tokenizer.from_str(without_the_word)
    )
    with pytest.raises(clinsim.ClinsimError, match="differ from those of transformers"):
        export_model(str(folder), tmp_path / "bundle", None, None, offline=True)
    assert not (tmp_path / "bundle").exists()


def test_a_model_with_no_trained_single_output_is_refused(checkpoints, tmp_path):
    with pytest.raises(clinsim.ClinsimError, match="not a cross-encoder with one output"):
        export_model(str(checkpoints["biobert"]), tmp_path / "bundle", None, None, offline=True)
    headless = shutil.copytree(checkpoints["biobert"], tmp_path / "headless")
    (headless / "config.json").write_text(
        json.dumps(json.loads((headless / "config.json").read_text()) | {"num_labels": 1})
    )
    with pytest.raises(clinsim.ClinsimError, match="such as classifier"):
        export_model(str(headless), tmp_path / "bundle", None, None, offline=True)
    assert not (tmp_path / "bundle").exists()


def test_a_point_is_exported_from_the_store_or_else_from_the_run(cross_study, bundles, command, tmp_path):
    done = command(
        f"distill export onnx {cross_study.out}:clinicalbert-torch --out a", tmp_path, CLINSIM_STORE=cross_study.store
    )
    assert (done.returncode, done.stderr) == (0, "")
    export_model(f"{cross_study.out}:clinicalbert-torch", tmp_path / "b", None, None, offline=True)
    for name in "ab":
        np.testing.assert_allclose(
            clinsim.load(tmp_path / name).score(PAIRS),
            clinsim.load(bundles["clinicalbert-onnx"]).score(PAIRS),
            atol=1e-5,
        )
    with pytest.raises(clinsim.ClinsimError, match="Choose one of: clinicalbert-as-published"):
        export_model(str(cross_study.out), tmp_path / "c", None, None, offline=True)


@pytest.mark.parametrize("form", ["distill export", "python -m export", "env export"])
def test_each_documented_form_of_quantize_writes_the_bundle(bundles, distill, tiny, tmp_path, form):
    done = distill(f"{form} quantize {bundles['minilm-onnx']} --out small --data {tiny['data']}", tmp_path)
    assert "95% interval" in done.stdout, done.stderr
    assert (
        clinsim.load(tmp_path / "small").score(PAIRS).tolist()
        == clinsim.load(bundles["minilm-int8"]).score(PAIRS).tolist()
    )


def test_quantize_never_overwrites_what_is_not_its_own(bundles, tmp_path):
    source = shutil.copytree(bundles["minilm-onnx"], tmp_path / "float")
    annotated = shutil.copytree(bundles["minilm-int8"], tmp_path / "annotated")
    (annotated / "notes.txt").write_text("mine")
    for bundle, out, cause in (
        (source, source, "would be lost"),
        (source, annotated, "already holds files"),
        (annotated, tmp_path / "new", "int8 already"),
    ):
        with pytest.raises(clinsim.ClinsimError, match=cause):
            list(quantize_and_compare(bundle, out, None))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["annotated", "float"]
    assert (annotated / "notes.txt").read_text() == "mine"
