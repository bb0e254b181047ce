"""The look-alikes' vectors mean little, so at the lowest threshold every pair is near and the other checks decide."""

import sys
from itertools import combinations

import numpy as np
import pytest

import clinsim
from clinsim import ClinsimError, TruncationWarning
from clinsim.runtime import duplicates, neighbours
from clinsim.runtime.comparison import unit_length
from clinsim.runtime.ensemble import Ensemble
from clinsim.runtime.pipeline import Pipeline
from clinsim.runtime.verifier import Inferred
from clinsim_torch.checkpoints.hub import fetched_folder
from distill.exporting import export_model
from tests.clinsim.runtime.test_verified import root as verified  # noqa: F401
from tests.lookalikes import RERANKER

REWORDED = ("The patient felt unwell after the long journey home.", "The patient felt unwell after the long trip home.")
CHANGED = [
    ("Fever.", "No fever."),
    ("No, pain", "No pain"),
    ("Warfarin 5 mg daily.", "Warfarin 50 mg daily."),
    ("Warfarin 5 mg daily.", "Warfarin daily."),
    ("Pain in the left knee.", "Pain in the knee."),
    ("Oxycodone 5 mg every 6 hours for pain.", "Oxycodone 5 mg every 6 hours as needed for pain."),
    ("HIV+", "HIV-"),
    ("He denies any hematuria.", "He denies any hematochezia."),
    ("Hepatitis A infection.", "Hepatitis infection."),
    ("Seen in clinic on 03/04/2021.", "Seen in clinic on 04/03/2021."),
    ("MRN 12345678 was admitted.", "MRN 12345679 was admitted."),
    ("Smoker: [x] yes [ ] no", "Smoker: [ ] yes [x] no"),
    ("The patient came in today because of 胸痛.", "The patient came in today because of 膝肿."),
    ("Denies cough and fever; reports pain.", "Denies cough; reports fever and pain."),
]


@pytest.fixture
def trusting(verified):  # noqa: F811
    """Its verifier takes every pair to agree."""
    return clinsim.load(verified / "entailment")


@pytest.fixture
def doubting(verified):  # noqa: F811
    return clinsim.load(verified / "contradiction")


@pytest.fixture
def plain(bundles):
    return clinsim.load(bundles["minilm-int8"])


@pytest.fixture
def all_near(monkeypatch):
    """Every text gets one vector, so that the default threshold can be tried too."""
    embed = Pipeline.embed
    monkeypatch.setattr(Pipeline, "embed", lambda self, texts, role: embed(self, ["a"] * len(texts), role))


def answering(model, entailed):
    """Its verifier finds entailment only where `entailed(premise, hypothesis)`, and else contradiction."""
    read = []

    def answer(pairs):
        read.extend(pairs)
        margins = [(9, 9) if entailed(*pair) else (-9, 0) for pair in pairs]
        return Inferred(np.reshape(margins, (-1, 2)), np.zeros(len(pairs), bool))

    model._verifier.read = answer
    return read


def test_copies_are_grouped_with_no_model_run_and_empty_texts_never(trusting, monkeypatch):
    monkeypatch.setattr(Pipeline, "_run", None)
    assert trusting.duplicates(iter(["No fever.", "", " no  FEVER", " ", "", "No fever."])) == [[0, 2, 5]]
    assert trusting.duplicates([]) == []


@pytest.mark.parametrize("pair", CHANGED)
def test_a_changed_text_stays_apart_even_if_the_models_see_no_change(trusting, plain, all_near, pair):
    assert trusting.duplicates(pair) == plain.duplicates(pair) == plain.duplicates(pair, 0) == []
    assert len(trusting.find_duplicates(pair).kept_apart) == len(plain.find_duplicates(pair).kept_apart) == 1


def test_only_a_verifier_or_a_threshold_merges_other_words(trusting, doubting, plain, all_near):
    assert trusting.duplicates(REWORDED) == plain.duplicates(REWORDED, 0) == [[0, 1]]
    assert [pair.reason for pair in doubting.find_duplicates(REWORDED).kept_apart] == ["contradiction"]
    assert [pair.reason for pair in plain.find_duplicates(REWORDED).kept_apart] == ["unconfirmed"]
    assert plain.duplicates(["Hx of HTN.", "Denies chest pain.", "History of hypertension.", "No chest pain"]) == [
        [0, 2],
        [1, 3],
    ]
    for pair in (("Age over 65.", "Age under 65."), ("All lesions resolved.", "Some lesions resolved.")):
        assert plain.duplicates(pair) == []


def test_a_text_that_adds_something_must_be_entailed_too(trusting):
    pair = ("Denies fever, chills and nausea.", "Denies fever and chills.")
    assert trusting.duplicates(pair, 0) == [[0, 1]]
    answering(trusting, lambda premise, hypothesis: len(premise) > len(hypothesis))
    assert trusting.duplicates(pair, 0) == []
    assert trusting.duplicates(REWORDED, 0) == [[0, 1]]


def test_two_texts_that_conflict_do_not_meet_through_a_third(trusting, plain, all_near):
    texts = ["Symptoms have changed.", "Symptoms have improved.", "Symptoms have worsened."]
    found = plain.find_duplicates(texts, 0)
    assert found.groups == [[0, 1]]
    assert [(pair.first, pair.second, pair.reason) for pair in found.kept_apart] == [(1, 2, "opposite")]
    texts = ["He came by vehicle.", "He came by car.", "He came by bus."]
    assert trusting.duplicates(texts) == [[0, 1, 2]]
    answering(trusting, lambda *pair: "vehicle" in "".join(pair))
    assert trusting.duplicates(texts) == [[0, 1]]


def test_a_pair_kept_apart_names_the_words_that_differ(trusting, plain):
    texts = ["Warfarin 5 mg daily.", "Warfarin 5 mg daily.", "Warfarin 50 mg daily."]
    found = trusting.find_duplicates(texts, 0)
    [pair] = found.kept_apart
    assert (found.groups, pair.first, pair.second, pair.reason) == ([[0, 1]], 0, 2, "quantity")
    assert texts[2][slice(*pair.conflicts[0].second)] == "50 mg"
    score = plain.find_duplicates(texts, 0).kept_apart[0].score
    assert score == pytest.approx(plain.score([texts[1:]])[0], abs=0.05)
    assert plain.find_duplicates(texts, min(5, score + 0.01)).kept_apart == []


@pytest.mark.parametrize("kind", ["minilm-int8", "bilstm-int8", "clinicalbert-int8", "wide", "varied", "ensemble"])
def test_no_group_holds_a_conflict_whatever_the_bundle(kind, bundles, verified, pairs, monkeypatch):  # noqa: F811
    monkeypatch.setattr(duplicates, "_BLOCK", 16)
    if kind == "ensemble":
        model = Ensemble(clinsim.load(bundles["clinicalbert-onnx"]), clinsim.load(bundles["bilstm-onnx"]), 0.5)
    else:
        model = clinsim.load(bundles.get(kind, verified / kind), exact=True)
    texts = [text for pair in [*pairs[:15], *CHANGED[:4], REWORDED] for text in pair]
    groups = model.duplicates(texts, 0)
    places = [place for group in groups for place in group]
    assert len(set(places)) == len(places) and groups == sorted(map(sorted, groups))
    assert kind == "varied" or len(places) > 2  # the list has one pair of copies
    assert not any(model.conflicts(texts[a], texts[b]) for group in groups for a, b in combinations(group, 2))


def test_the_verifiers_work_grows_only_with_the_number_of_texts(doubting, all_near, monkeypatch):
    texts = [f"He came with {a}{b}ington." for a in "bcdfg" for b in "aeiou"]
    read = answering(doubting, lambda *_: False)
    assert doubting.duplicates(texts) == [] and len(read) <= 2 * len(texts)
    monkeypatch.setattr(duplicates, "_MOST_WORDINGS", 10)
    answering(doubting, lambda *_: True)
    assert list(map(len, doubting.duplicates(texts))) == [10, 10, 5]


def test_text_in_an_unknown_script_joins_only_its_copies(plain):
    with pytest.warns(TruncationWarning, match="2 texts"):
        assert plain.duplicates(["胸痛三天", "膝盖肿胀", "胸痛三天"], 0) == [[0, 2]]


def test_wrong_input_is_refused(plain, bundles):
    for threshold in (6, -1, float("nan"), "4"):
        with pytest.raises(ClinsimError, match="this bundle's scale"):
            plain.duplicates(["a", "b"], threshold)
    with pytest.raises(ClinsimError, match="Text 1 is a NoneType"):
        plain.duplicates(["a", None])
    with pytest.raises(ClinsimError, match="windows=False"):
        clinsim.load(bundles["minilm-int8"], windows=False).duplicates(["a", "b"])


def test_a_reranker_is_refused(models, tmp_path):
    export_model(str(fetched_folder(models, RERANKER)), tmp_path / "r", None, None, offline=True)
    with pytest.raises(ClinsimError, match="does not score similarity"):
        clinsim.load(tmp_path / "r").duplicates(["No fever.", "Fever."])


@pytest.mark.parametrize("search", ["exact", "graph", "graph missing"])
def test_neighbours_are_those_of_brute_force(search, monkeypatch, recwarn):
    monkeypatch.setattr(neighbours, "MOST_EXACT", 1000 if search == "exact" else 100)
    if search == "graph missing":
        monkeypatch.setitem(sys.modules, "usearch.index", None)
    vectors = unit_length(np.random.default_rng(0).normal(size=(320, 16)).astype(np.float32))
    index = neighbours.Neighbours()
    assert index.nearest(vectors[:2], 3)[0].shape == (2, 0)
    for start in range(0, 300, 60):
        index.add(range(1000 + start, 1060 + start), vectors[start : start + 60])
    assert (index._graph is not None, len(recwarn)) == (search == "graph", search == "graph missing")
    for queries in (vectors[300:], vectors[300:301]):
        keys, cosines = index.nearest(queries, 3)
        exact = queries @ vectors[:300].T
        assert np.sort(keys).tolist() == np.sort(1000 + np.argsort(-exact)[:, :3]).tolist()
        assert cosines == pytest.approx(np.take_along_axis(exact, keys - 1000, axis=1), abs=1e-5)
