"""Students whose comparison has a head."""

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


def test_texts_are_scored_by_the_head_and_not_by_the_cosine_alone(model):
    cosines = model.encode(TEXTS) @ model.encode(["No chest pain."])[0]
    scores = model.score([("No chest pain.", text) for text in TEXTS])
    assert np.abs(scores - model._pipeline.comparison.cosine.on_scale(cosines)).max() > 1e-3


def test_a_symmetric_teacher_has_a_symmetric_student(model):
    pairs = list(zip(TEXTS, TEXTS[::-1], strict=True))
    np.testing.assert_allclose(
        *(model.score_counted([pair[::way] for pair in pairs]).scores for way in (1, -1)), atol=1e-4
    )
