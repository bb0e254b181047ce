"""`model.encode`: a unit vector for each text."""

import numpy as np
import pandas as pd
import pytest

import clinsim
from clinsim import ClinsimError

TEXTS = ["No chest pain.", "Left knee swollen.", "Denies chest pain.", "", "\ud800"]


@pytest.mark.parametrize("name", ["minilm-onnx", "bilstm-int8", "tower-int8"])
def test_each_text_gets_its_own_unit_vector_in_order(bundles, name):
    model = clinsim.load(bundles[name], exact=True)
    vectors = model.encode(pd.Series(TEXTS, dtype=object))
    assert vectors.dtype == np.float32 and np.linalg.norm(vectors, axis=1) == pytest.approx([1] * 5, abs=1e-5)
    assert np.array_equal(vectors, np.concatenate([model.encode([text]) for text in TEXTS]))
    assert not np.array_equal(vectors[0], vectors[1])
    assert model.encode([]).shape == (0, vectors.shape[1])


def test_cosines_rank_as_a_model_with_no_head_does(bundles, pairs):
    model = clinsim.load(bundles["minilm-onnx"], exact=True)
    query, texts = pairs[0][0], [second for _, second in pairs]
    hits = sorted(model.rerank(query, model.index(texts)), key=lambda hit: hit.index)
    cosines, scores = model.encode(texts) @ model.encode([query])[0], np.array([hit.score for hit in hits])
    assert scores.std() > 0 and (np.diff(scores[np.argsort(cosines)]) > -1e-4).all()


def test_truncated_texts_are_counted(bundles):
    model = clinsim.load(bundles["bilstm-int8"], windows=False)
    with pytest.warns(clinsim.TruncationWarning, match="1 of 2 texts"):
        model.encode(["pain", "pain " * 999])
    assert model.encode_counted(["pain", "pain " * 999])[1] == 1


def test_a_cross_encoder_says_that_it_has_no_vectors(bundles):
    with pytest.raises(ClinsimError, match="no vector for one text"):
        clinsim.load(bundles["clinicalbert-int8"]).encode(TEXTS)


@pytest.mark.parametrize(("wrong", "message"), [("Jane", "not a str"), (["Jane", None], "Text 1 is a NoneType")])
def test_what_is_not_a_list_of_texts_is_refused(bundles, wrong, message):
    with pytest.raises(ClinsimError, match=message):
        clinsim.load(bundles["bilstm-int8"]).encode(wrong)
