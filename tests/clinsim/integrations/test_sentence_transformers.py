"""Our two classes beside the library's own, on float bundles of the same checkpoints."""

import pickle
import shutil

import numpy as np
import pytest
import sentence_transformers as library
import torch
from sentence_transformers.sentence_transformer import modules

import clinsim
from clinsim.integrations.sentence_transformers import CrossEncoder, SentenceTransformer
from clinsim.runtime.manifest import read_manifest, write_manifest
from distill.exporting import export_model
from tests import lookalikes
from tests.clinsim_torch import brought
from tests.stored import kinds

pytestmark = pytest.mark.filterwarnings("ignore::clinsim.TruncationWarning")

PAIRS = brought.PAIRS  # the last is longer than any limit
QUERY, TEXTS = "No chest pain.", [first for first, _ in PAIRS]
PROMPTS = {"query": "no pain ", "document": "left knee "}
CHECKPOINTS = {
    "logits": lambda folder: lookalikes.write_cross_encoder(folder, layers=1, **lookalikes.RAW_LOGITS),
    "sigmoid": lambda folder: lookalikes.write_cross_encoder(folder, layers=1),
    "unit": lambda folder: brought.write_towers(folder, later=[modules.Normalize()]),
    "raw": lambda folder: brought.write_towers(folder, prompts=PROMPTS),
    "dot": lambda folder: brought.write_towers(folder, "cls", similarity_fn_name="dot"),
}


@pytest.fixture(scope="module")
def exported(once):
    def build(root):
        for name, write in CHECKPOINTS.items():
            export_model(str(write(root / name)), root / f"{name}-bundle", None, None, offline=True)

    return once("dropped-in", build)


def both(ours, folder, name, **arguments):
    theirs = getattr(library, ours.__name__)
    return ours(folder / f"{name}-bundle", **arguments), theirs(str(folder / name), **arguments)


def same(models, call):
    ours, theirs = (np.asarray(call(model)) for model in models)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("logits", {"device": "cpu", "trust_remote_code": True}),
        ("logits", {"activation_fn": torch.nn.Sigmoid(), "max_length": 16}),
        ("sigmoid", {"max_length": 512, "num_labels": 1}),
    ],
)
def test_a_cross_encoder_gives_the_librarys_results(exported, name, arguments):
    models = both(CrossEncoder, exported, name, **arguments)
    pairs = [pair for pair in PAIRS if pair[1].isascii()]  # a script that the model lacks gets the lowest score
    same(models, lambda model: model.predict(pairs, batch_size=4, show_progress_bar=True))
    same(models, lambda model: model.predict(pairs[0]))
    same(models, lambda model: model.predict(np.array(pairs[:2]), activation_fn=torch.sigmoid))
    for asked in ({}, {"top_k": 3, "return_documents": True}):
        ours, theirs = (model.rank(QUERY, TEXTS, **asked) for model in models)
        assert ours == [hit | {"score": pytest.approx(hit["score"], abs=1e-3)} for hit in theirs]
    assert models[0].predict([]).shape == (0,) and models[0].rank(QUERY, []) == []


@pytest.mark.parametrize("name", ["unit", "raw", "dot"])
def test_a_sentence_encoder_gives_the_librarys_results(exported, name):
    models = both(SentenceTransformer, exported, name)
    same(models, lambda model: model.encode(TEXTS, show_progress_bar=True))
    same(models, lambda model: model.encode(QUERY, normalize_embeddings=True, convert_to_numpy=True))
    same(models, lambda model: model.encode(TEXTS, prompt_name="query", truncate_dim=8, normalize_embeddings=True))
    same(models, lambda model: model.encode_query([QUERY], batch_size=1))
    same(models, lambda model: model.similarity(model.encode_query(QUERY), model.encode_document(TEXTS)))
    same(models, lambda model: model.similarity_pairwise(model.encode(TEXTS), model.encode(TEXTS[::-1])))
    same(models, lambda model: [model.get_embedding_dimension(), model.max_seq_length])
    for model in models:
        model.max_seq_length = 12
    same(models, lambda model: model.encode(TEXTS))


def test_a_checkpoints_own_vector_lengths_outlive_int8_and_leave_the_models_vectors_a_unit_long(
    exported, command, tmp_path
):
    done = command(f"distill export quantize {exported / 'raw-bundle'} --out {tmp_path / 'int8'} --max-drop 0.5")
    assert done.returncode == 0, done.stderr
    floats, int8 = (
        SentenceTransformer(folder).encode(TEXTS) for folder in (exported / "raw-bundle", tmp_path / "int8")
    )
    assert np.linalg.norm(int8, axis=1) == pytest.approx(np.linalg.norm(floats, axis=1), rel=0.05)
    assert np.linalg.norm(floats, axis=1).min() > 1.5
    assert np.linalg.norm(clinsim.load(tmp_path / "int8").encode(TEXTS), axis=1) == pytest.approx(1, abs=1e-5)


def test_long_text_is_cut_with_a_warning_only_where_the_library_would_cut_it(exported, samples, tmp_path):
    with pytest.warns(clinsim.TruncationWarning, match="1 of 1 pairs were truncated"):
        CrossEncoder(exported / "logits-bundle").predict(PAIRS[-1:])
    selecting = shutil.copytree(exported / "logits-bundle", tmp_path / "selecting")
    write_manifest(read_manifest(selecting).model_copy(update={"max_tokens_per_doc": 40}), selecting)
    assert (
        CrossEncoder(selecting).rank("pain", TEXTS[-1:])[0]["score"]
        == clinsim.load(selecting).rerank("pain", TEXTS[-1:])[0].score
    )
    for bundle, asked in ((exported / "logits-bundle", {"windows": True}), (samples / "own-tinybert-onnx", {})):
        assert CrossEncoder(bundle, **asked).predict(PAIRS[-1]) == clinsim.load(bundle).score(PAIRS[-1:])[0]


def test_every_kind_of_bundle_predicts_ranks_and_pickles(stored):
    for kind, bundle in kinds(stored).items():
        ours, model = pickle.loads(pickle.dumps(CrossEncoder(bundle))), clinsim.load(bundle)
        assert np.array_equal(ours.predict(PAIRS[:3]), model.score(PAIRS[:3])), kind
        ranking = [{"corpus_id": hit.index, "score": hit.score} for hit in model.rerank(QUERY, TEXTS[:4], 3)]
        assert ours.rank(QUERY, TEXTS[:4], 3) == ranking, kind
        if model.two_towers:
            encoder = SentenceTransformer(bundle)
            vectors = encoder.encode_query(TEXTS[:4], normalize_embeddings=encoder.similarity_fn_name == "cosine")
            assert np.allclose(vectors, model.encode_query(TEXTS[:4]), atol=1e-6), kind


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("device", lambda bundle: CrossEncoder(bundle, device="cuda")),
        ("revision", lambda bundle: CrossEncoder(bundle, revision="main")),
        ("model_kwargs", lambda bundle: SentenceTransformer(bundle, model_kwargs={"dtype": "float16"})),
        ("similarity_fn_name", lambda bundle: SentenceTransformer(bundle, similarity_fn_name="euclidean")),
        ("tokens at a time, not 9999", lambda bundle: CrossEncoder(bundle, max_length=9999)),
        ("activation_fn", lambda bundle: CrossEncoder(bundle, activation_fn=torch.nn.Tanh())),
        ("activation_fn", lambda bundle: CrossEncoder(bundle).predict(PAIRS, activation_fn=torch.nn.Identity())),
        ("apply_softmax", lambda bundle: CrossEncoder(bundle).predict(PAIRS, apply_softmax=True)),
        ("batch_size", lambda bundle: CrossEncoder(bundle).rank(QUERY, TEXTS, batch_size=0)),
        ("misspelt", lambda bundle: CrossEncoder(bundle).rank(QUERY, TEXTS, misspelt=None)),
        ("convert_to_tensor", lambda bundle: SentenceTransformer(bundle).encode(TEXTS, convert_to_tensor=True)),
        ("precision", lambda bundle: SentenceTransformer(bundle).encode_query(TEXTS, precision="int8")),
        ("output_value", lambda bundle: SentenceTransformer(bundle).encode(TEXTS, output_value=None)),
        ("prompt_name", lambda bundle: SentenceTransformer(bundle).encode(TEXTS, "summary")),
        ("prompt", lambda bundle: SentenceTransformer(bundle).encode(TEXTS, prompt="query: ")),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused(samples, name, call):
    with pytest.raises(clinsim.ClinsimError, match=name):
        call(samples / "encoder-onnx")


def test_the_manuals_example_runs(example):
    found = example("sentence-transformers")
    assert [hit["corpus_id"] for hit in found["best"]] == np.argsort(-found["scores"])[:2].tolist()
    assert found["cosines"].shape == (1, 3)
