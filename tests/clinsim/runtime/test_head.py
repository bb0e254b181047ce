"""Students whose comparison has a head."""

import json

import numpy as np
import pytest

import clinsim
from clinsim.data import sample_pairs

TEXTS = [pair[0] for pair in sample_pairs().texts[::9]]


@pytest.fixture(params=["bilstm-onnx", "tower-onnx"])
def model(request, bundles):
    return clinsim.load(bundles[request.param])


def test_rerank_encodes_the_query_once_and_gives_the_scores_of_the_pairs(model, monkeypatch):
    expected, read = model.score_counted([("No chest pain.", text) for text in TEXTS]).scores, []
    encode = model._pipeline.featurizer.encode
    monkeypatch.setattr(model._pipeline.featurizer, "encode", lambda texts: read.extend(texts) or encode(texts))
    hits = sorted(model.rerank("No chest pain.", TEXTS, budget_ms=60_000), key=lambda hit: hit.index)
    np.testing.assert_allclose([hit.score for hit in hits], expected, atol=1e-4)
    assert read.count("No chest pain.") == 1


def test_an_index_scores_by_the_cosine_and_texts_by_the_head_too(model):
    cosines = model.encode(TEXTS) @ model.encode(["No chest pain."])[0]
    indexed, direct = (
        np.array([hit.score for hit in sorted(model.rerank("No chest pain.", given), key=lambda hit: hit.index)])
        for given in (model.index(TEXTS), TEXTS)
    )
    np.testing.assert_allclose(indexed, model._manifest.cosine.on_scale(cosines), atol=1e-4)
    assert np.abs(indexed - direct).max() > 1e-3


def test_a_symmetric_teacher_has_a_symmetric_student(model):
    pairs = list(zip(TEXTS, TEXTS[::-1], strict=True))
    np.testing.assert_allclose(
        *(model.score_counted([pair[::way] for pair in pairs]).scores for way in (1, -1)), atol=1e-4
    )


def test_only_a_bundle_that_needs_the_newer_format_has_it(bundles):
    formats = [
        json.loads((bundles[name] / "manifest.json").read_text())["format"] for name in ("bilstm-int8", "minilm-int8")
    ]
    assert formats == [2, 1]
