import re

import numpy as np
import pytest

import clinsim
from baselines.word_table import table_from_vectors
from clinsim.data import Pairs, sample_pairs
from clinsim.evaluation.metrics import pearson
from clinsim.runtime.entities import TermFinder, quantities
from clinsim.runtime.manifest import Origin
from clinsim.runtime.similarities import FEATURES, Sentence
from clinsim.runtime.word_table import WordTable
from clinsim_torch.family import Fitting
from distill.families import FAMILIES, load_trained
from distill.presets import preset
from export.fp32 import export_bundle
from export.int8 import NothingToQuantizeError, quantize_bundle
from tests.vector_lookalikes import write_glove_zip

SMALL = {"cnn": {"filters": 64}, "biosentvec": {"schedule": {"epochs": 1}}, "forest": {"trees": 10}}
NAME = "Zxqvendorf"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    table_from_vectors(write_glove_zip(folder / "glove.zip", widths=[64]), folder)
    return folder


@pytest.fixture(scope="module", params=SMALL)
def fitted(request, table, tmp_path_factory):
    """The family's name, its model after a save and a load, its bundle and its dev pairs."""
    name, texts = request.param, sample_pairs().texts
    # The vectors are random, so the labels are what those can show: the share of words in common.
    words = [[set(re.findall(r"\w+", side.lower())) for side in pair] for pair in texts]
    pairs = Pairs(texts, tuple(5 * len(first & second) / len(first | second) for first, second in words))
    train, dev = pairs.take(range(0, 900, 3)), pairs.take(range(1, 900, 7))
    train = Pairs(tuple((f"{NAME} {first}", second) for first, second in train.texts), train.scores)
    work, saved, bundle = (tmp_path_factory.mktemp(name) for _ in range(3))
    fitting = Fitting(train, dev, (0, 5), 0, work, start=table)
    model = FAMILIES[name].fit(preset(name, "quick", SMALL[name]), fitting, None)
    model.save(saved)
    export_bundle(load_trained(saved), Origin(label=name, family=name), bundle)
    return name, model, bundle, dev


def test_the_bundle_gives_the_trained_models_scores_in_either_order(fitted):
    _, model, bundle, dev = fitted
    expected, scorer = model.pipeline().score(dev.texts).scores, clinsim.load(bundle)
    assert pearson(dev.scores, expected) > 0.6
    np.testing.assert_allclose(scorer.score(dev.texts), expected, atol=1e-4)
    np.testing.assert_allclose(scorer.score([pair[::-1] for pair in dev.texts]), expected, atol=1e-4)
    np.testing.assert_allclose(model.pipeline(64, 170).score(dev.texts).scores, expected, atol=1e-4)


def test_awkward_text_is_scored_and_long_text_is_counted(fitted):
    scores, truncated = clinsim.load(fitted[2]).score_counted(
        [("", " "), ("\ud800\0", "9" * 999), ("pain " * 9999, "")]
    )
    assert truncated == 1
    assert ((scores >= 0) & (scores <= 5)).all()


def test_no_word_of_the_training_text_reaches_the_bundle(fitted):
    assert [path.name for path in fitted[2].iterdir() if NAME.lower().encode() in path.read_bytes().lower()] == []


def test_int8_is_close_or_does_not_apply(fitted, tmp_path):
    name, _, bundle, dev = fitted
    if FAMILIES[name].lacks:
        with pytest.raises(NothingToQuantizeError):
            quantize_bundle(bundle, tmp_path)
        return
    quantize_bundle(bundle, tmp_path)
    assert (tmp_path / "model.onnx").stat().st_size < 0.6 * (bundle / "model.onnx").stat().st_size
    np.testing.assert_allclose(clinsim.load(tmp_path).score(dev.texts), clinsim.load(bundle).score(dev.texts), atol=0.2)


def test_features_have_their_textbook_values(table):
    left, right = (
        Sentence(text, 170, WordTable(table), TermFinder()) for text in ("Take aspirin 5 mg daily", "No aspirin 5 ml")
    )
    expected = {
        "token.jaccard": 2 / 7,
        "token.dice": 4 / 9,
        "token.ochiai": 2 / 20**0.5,
        "sequence.needleman_wunsch": (4 - 3) / 10,
        "sequence.smith_waterman": 4 / 8,
        "entity.numbers": 1,
        "entity.quantities": 0,
        "entity.terms": 1,
        "entity.negation": 1,
    }
    assert {name: FEATURES[name](left, right) for name in expected} == pytest.approx(expected)


def test_quantities_are_read_with_their_units():
    found = quantities("Five milligrams, 1,000 IU, 0.50mL, 120 mm Hg, 3 goats, B12, tender.")
    assert found == {(5, "mg"), (1000, "unit"), (0.5, "ml"), (120, "mmhg"), (3, None)}


def test_a_lexicon_adds_phrases_to_the_built_in_terms():
    words = ["foot", "drop", "after", "colitis"]
    assert TermFinder().find(words) == {("colitis",)}
    assert TermFinder(["Foot Drop"]).find(words) == {("colitis",), ("foot", "drop")}
