"""Cross-encoder bundles in Optimum. `.ci/optimum` runs this in an environment that has the extra."""

import pytest

import clinsim
from export.parity import awkward_pairs, builtin_pairs

optimum = pytest.importorskip("optimum.onnxruntime", reason="needs the `optimum` extra, and so transformers 4.57")


def optimum_scores(bundle, batches):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(bundle)
    model = optimum.ORTModelForSequenceClassification.from_pretrained(bundle)
    scores = []
    for batch in batches:
        first, second = map(list, zip(*batch, strict=True))
        inputs = tokenizer(first, second, padding=True, truncation=True, return_tensors="pt")
        scores += model(**inputs).logits[:, 0].tolist()
    return scores


@pytest.mark.parametrize("name", ["clinicalbert-onnx", "clinicalbert-int8"])
def test_a_cross_encoder_gives_the_same_scores_in_optimum(cross_study, name):
    bundle = cross_study.out / "bundles" / name
    pairs = builtin_pairs(20) + awkward_pairs()
    expected = clinsim.load(bundle, exact=True, windows=False).score_counted(pairs).scores
    assert expected.std() > 1e-4  # or any input would pass
    assert optimum_scores(bundle, [[pair] for pair in pairs]) == pytest.approx(expected, abs=1e-5)


def test_a_float_bundle_gives_them_in_a_padded_batch_too(cross_study):
    bundle = cross_study.out / "bundles" / "clinicalbert-onnx"
    pairs = builtin_pairs(20) + awkward_pairs()
    expected = clinsim.load(bundle, windows=False).score_counted(pairs).scores
    assert optimum_scores(bundle, [pairs]) == pytest.approx(expected, abs=1e-4)
