"""Other people's trained models give what sentence-transformers gives from the same folder, or are refused."""

import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

import clinsim
from clinsim.errors import ClinsimError
from clinsim.runtime.manifest import Origin
from clinsim_torch.checkpoints.hub import from_folder
from clinsim_torch.family import Fitting
from clinsim_torch.imported import (
    check_before_download,
    check_loadable,
    import_trained,
    matching_label,
)
from clinsim_torch.training.model import TorchModel
from clinsim_torch.transformer import ImportedCrossEncoder, TowersSettings, TransformerTowers, untrained_towers
from distill.families import load_trained
from export.fp32 import export_bundle
from tests.clinsim_torch import brought
from tests.clinsim_torch.brought import PAIRS, edit, modules, write_bert, write_towers
from tests.lookalikes import RAW_LOGITS, write_cross_encoder

pytestmark = pytest.mark.filterwarnings("ignore:.*pairs were truncated")

SENTENCES = [sentence for pair in PAIRS for sentence in pair]
PROMPT = {"prompts": {"find": "Find the note: "}, "default_prompt_name": "find"}
SIDES = {"query": "Which note says: ", "document": "The note says: "}
EVERY_POOLING = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")


def saved_again(folder):
    CrossEncoder(str(write_cross_encoder(folder.with_name("first"))), max_length=20).save(str(folder))
    return folder


def over_a_sentence_encoder(folder):
    return write_cross_encoder(write_towers(folder, **PROMPT))


def without_token_types(folder):
    stated = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids", "attention_mask"]}
    return edit(write_cross_encoder(folder) / "tokenizer_config.json", pad_token="[PAD]", **stated)


def with_a_module_after_the_classifier(folder, reads="scores"):
    first = CrossEncoder(str(write_cross_encoder(folder.with_name("first"), labels=3)))
    dense = modules.Dense(3, 1, module_input_name=reads, module_output_name="scores")
    CrossEncoder(modules=[first[0], dense], device="cpu").save(str(folder), create_model_card=False)
    return folder


def with_a_token_beyond_its_table(folder, special=True):
    tokenizer = transformers.AutoTokenizer.from_pretrained(write_cross_encoder(folder))
    tokenizer.add_tokens(["<picture>"], special_tokens=special)
    tokenizer.save_pretrained(folder)
    return folder


def with_no_stated_casing(folder):
    (write_bert(folder, cased=True, head=True) / "tokenizer_config.json").unlink()
    return folder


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
    "a prompt": lambda folder: edit(saved_again(folder) / "config_sentence_transformers.json", **PROMPT),
    "a stale pooling folder": over_a_sentence_encoder,
    "modules for a head": brought.write_modular_cross_encoder,
    "no token types": without_token_types,
    "no stated casing": with_no_stated_casing,
    "shards": brought.write_sharded,
    "roberta": brought.write_roberta,
    "modernbert": brought.write_modernbert,
    "deberta": brought.write_deberta,
    "a module after the classifier": with_a_module_after_the_classifier,
    "a token beyond its table": with_a_token_beyond_its_table,
    "decoder": brought.write_decoder,
    "decoder closed by padding": partial(brought.write_decoder, model_type="llama", closing=True),
    "decoder with no padding id": partial(brought.write_decoder, model_type="gemma3_text", pad_token_id=None),
    "decoder with absolute positions": partial(brought.write_decoder, model_type="gpt2", pad_token_id=None),
}
SENTENCE_ENCODERS = {
    "mean": write_towers,
    "first token": partial(write_towers, pooling="cls"),
    "last token": partial(write_towers, pooling="lasttoken"),
    "dense layers": with_dense_layers,
    "early format": in_the_early_format,
    "decoder": partial(write_towers, pooling="lasttoken", base=partial(brought.write_decoder, head=False)),
    "prompt": partial(write_towers, **PROMPT),
    "prompt left out": partial(write_towers, pooling=EVERY_POOLING, include_prompt=False, **PROMPT),
    "prompt in byte pairs": partial(write_towers, base=partial(brought.write_roberta, head=False), **PROMPT),
}
EXPORTED = {
    *("two labels", "added words", "modules for a head", "roberta", "modernbert", "deberta"),
    *("a module after the classifier", *(name for name in CROSS_ENCODERS if name.startswith("decoder"))),
    *("dense layers", "early format", "prompt left out", "prompt in byte pairs"),
}


def cutting(model):
    """Its pipeline, cutting a long text as sentence-transformers does."""
    return replace(model.pipeline(), windows=False)


def assert_scores_survive(model, network, expected, tmp_path, export):
    np.testing.assert_allclose(cutting(model).score(PAIRS).scores, expected, atol=2e-5)
    for name in ("stored", "bundle"):
        (tmp_path / name).mkdir()
    if model.scale:
        model.save(tmp_path / "stored")
        model = TorchModel.load(tmp_path / "stored", network)
        np.testing.assert_allclose(cutting(model).score(PAIRS).scores, expected, atol=2e-5)
    if export:
        export_bundle(model, Origin(label="theirs", family="imported"), tmp_path / "bundle")
        np.testing.assert_allclose(clinsim.load(tmp_path / "bundle", windows=False).score(PAIRS), expected, atol=1e-4)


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
        np.testing.assert_allclose(cutting(one).outputs(SENTENCES)[0], expected, atol=2e-5)
    assert model.scale == (-1, 1)
    cosines = (expected[0::2] * expected[1::2]).sum(axis=1)
    assert_scores_survive(model, TransformerTowers, cosines, tmp_path, name in EXPORTED)


RETRIEVERS = {
    "prompts": {"prompts": SIDES},
    "a query's prompt as the default": {"prompts": {"query": "Find: "}, "default_prompt_name": "query"},
    "dot product": {"similarity_fn_name": "dot"},
    "dot product of cut vectors, with prompts in byte pairs": {
        "similarity_fn_name": "dot",
        "later": [modules.Normalize()],
        "truncate_dim": 12,
        "prompts": SIDES,
        "base": partial(brought.write_roberta, head=False),
    },
}


@pytest.mark.parametrize("name", RETRIEVERS)
def test_a_retriever_keeps_its_prompts_and_its_similarity(name, tmp_path):
    folder = write_towers(tmp_path / "theirs", **RETRIEVERS[name])
    library, (query, *documents) = SentenceTransformer(str(folder), device="cpu"), SENTENCES[:9]
    expected = library.similarity(library.encode_query([query]), library.encode_document(documents))[0].numpy()
    check_loadable(from_folder(folder), trained=True)
    (stored := tmp_path / "stored").mkdir()
    (bundle := tmp_path / "bundle").mkdir()
    import_trained(folder).save(stored)
    export_bundle(load_trained(stored), Origin(label="theirs", family="imported"), bundle)
    model = clinsim.load(bundle)
    np.testing.assert_allclose(model.score([(query, one) for one in documents]), expected, atol=1e-4)
    for candidates in (documents, model.index(documents)):
        scores = {hit.index: hit.score for hit in model.rerank(query, candidates)}
        assert scores == pytest.approx(dict(enumerate(expected)), abs=1e-4)
    vectors = library.encode(documents, normalize_embeddings=library.similarity_fn_name == "cosine")
    np.testing.assert_allclose(model.encode(documents), vectors, atol=1e-4)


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
        (partial(with_a_module_after_the_classifier, reads="token_embeddings"), True, "maps 'token_embeddings'"),
        (
            partial(write_towers, later=[modules.Normalize("token_embeddings")], truncate_dim=8),
            False,
            "maps 'token_embeddings'",
        ),
        (partial(with_a_token_beyond_its_table, special=False), False, "resize_token_embeddings"),
        (edited("sentence_bert_config.json", write_towers, query_length=8), False, "query_length"),
        (edited("tokenizer_config.json", brought.write_decoder, chat_template="{{ messages }}"), True, "chat template"),
        (write_bert, True, "nor a sentence encoder"),
        (partial(write_cross_encoder, labels=3), True, "it has 3 labels"),
        (edited("tokenizer_config.json", write_cross_encoder, truncation_side="left"), True, "truncation_side is left"),
        (partial(write_towers, similarity_fn_name="euclidean"), True, "scores by euclidean distance"),
        (partial(write_towers, prompts=SIDES, include_prompt=False), True, "out of its pooling"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_with_its_cause(write, trained, cause, tmp_path):
    folder = write(tmp_path / "theirs")
    with pytest.raises(ClinsimError, match=cause):
        check_loadable(from_folder(folder), trained)


def with_labels(folder, *names):
    return edit(write_cross_encoder(folder, labels=2) / "config.json", id2label=dict(enumerate(names)), label2id=None)


@pytest.mark.parametrize(
    ("match", "other"),
    [
        ("entailment", "not_entailment"),
        ("Relevant", "Irrelevant"),
        ("is_duplicate", "other"),
        ("neutral", "CONTRADICTION"),
        ("no contradiction", "contradiction"),
        ("LABEL_1", "LABEL_0"),
        ("similar", "dissimilar"),
        ("yes", "no"),
    ],
)
def test_the_label_that_means_a_match_is_found_in_either_place(match, other):
    assert matching_label({0: match, 1: other}, "theirs") == 0
    assert matching_label({0: other, 1: match}, "theirs") == 1


def test_the_score_is_the_probability_of_the_label_that_means_a_match(tmp_path):
    folder = with_labels(tmp_path / "theirs", "paraphrase", "not_paraphrase")
    expected = brought.cross_scores(folder, label=0)
    assert_scores_survive(import_trained(folder), ImportedCrossEncoder, expected, tmp_path, export=True)


def test_labels_that_do_not_say_which_is_a_match_are_refused_before_the_weights_are_read(tmp_path):
    checkpoint = from_folder(with_labels(tmp_path / "theirs", "inpatient", "outpatient"))
    (checkpoint.folder / "model.safetensors").unlink()
    with pytest.raises(ClinsimError, match="rename them in id2label"):
        check_before_download(checkpoint, trained=True)


def test_a_special_token_beyond_the_table_is_read_as_text(tmp_path):
    pair = [("See <picture> of the rash.", "rash")]
    plain = brought.cross_scores(write_cross_encoder(tmp_path / "plain"), pair)
    model = import_trained(with_a_token_beyond_its_table(tmp_path / "theirs"))
    np.testing.assert_allclose(model.pipeline().score(pair).scores, plain, atol=2e-5)


def test_fine_tuning_keeps_the_length_limit_that_sentence_transformers_saved(tmp_path):
    model = SentenceTransformer(str(write_towers(tmp_path / "first")), device="cpu")
    model.max_seq_length = 10
    model.save(str(folder := tmp_path / "theirs"), create_model_card=False)
    start = untrained_towers(TowersSettings(), Fitting(None, None, (0, 5), 0, None, start=folder))
    assert start.featurizer.settings.max_length == 10


def test_a_classifier_of_any_size_can_still_be_fine_tuned(tmp_path):
    checkpoint = from_folder(write_cross_encoder(tmp_path / "theirs", labels=3))
    check_loadable(checkpoint)
    assert checkpoint.has_trained_head


def test_dense_weights_are_also_read_from_a_pickle(tmp_path):
    folder = write_towers(tmp_path / "theirs", later=[dense := modules.Dense(32, 8)])
    shutil.move(folder / "2_Dense" / "model.safetensors", tmp_path)
    torch.save(dense.state_dict(), folder / "2_Dense" / "pytorch_model.bin")
    scores = cutting(import_trained(folder)).score(PAIRS).scores
    np.testing.assert_allclose(scores, brought.cosines(folder), atol=2e-5)


def test_a_model_reads_as_far_as_it_does_in_sentence_transformers(tmp_path):
    folder = write_cross_encoder(tmp_path / "theirs", max_position_embeddings=1600)
    edit(folder / "tokenizer_config.json", model_max_length=1600)
    model = import_trained(folder)
    assert model.featurizer.encode(PAIRS[-1:])[0].length > 1000
    assert_scores_survive(model, ImportedCrossEncoder, brought.cross_scores(folder), tmp_path, export=True)


def test_a_limit_beyond_ours_is_announced(tmp_path, capsys):
    folder = brought.write_decoder(tmp_path / "theirs", max_position_embeddings=40_000)
    check_before_download(from_folder(folder), trained=True)
    assert "reads 8,192 tokens at a time" in capsys.readouterr().err
