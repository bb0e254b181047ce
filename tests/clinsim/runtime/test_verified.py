"""Verified bundles, with look-alike verifiers: one whose labels vary, and two that give every pair the same."""

import shlex
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from fastapi.testclient import TestClient

import clinsim
from clinsim import ClinsimError
from clinsim.cli.benchmark import check_reference
from clinsim.clinical.head import BUILT_IN_HEAD, ConflictHead
from clinsim.clinical.relation import probabilities
from clinsim.runtime.model import Model
from clinsim.runtime.verifier import Verifier
from clinsim.serve.app import create_app
from distill.exporting import export_model
from export.clinical import clinical_bundle, verified_bundle
from export.int8 import quantize_bundle
from tests.lookalikes import write_cross_encoder, write_inference_model

QUERY = "No chest pain on aspirin 81 mg."
DENIED, DOSE = (QUERY, "Chest pain on aspirin 81 mg."), (QUERY, "No chest pain on aspirin 325 mg.")
REWORDED = (QUERY, "No pain in the chest on aspirin 81 mg.")


@pytest.fixture(scope="module")
def root(once, bundles):
    def write(folder):
        base = bundles["minilm-onnx"]
        # Seven in ten of the sample's pairs then share a topic.
        low = float(np.quantile(clinsim.load(base).score(clinsim.data.sample_pairs().texts[::9]), 0.3))
        for name, floor in (("wide", -1.0), ("narrow", low)):
            (folder / name).mkdir()
            clinical_bundle(base, folder / name, "", ConflictHead.from_json(BUILT_IN_HEAD.read_text(), floor, 5), 1)
        for name in (None, "entailment", "contradiction"):
            checkpoint = write_inference_model(folder / f"{name}-checkpoint", favoured=name)
            export_model(str(checkpoint), folder / f"{name}-verifier", None, None, offline=True)
            verified_bundle(folder / "wide", folder / f"{name}-verifier", folder / (name or "varied"), 0.5)
        verified_bundle(folder / "narrow", folder / "None-verifier", folder / "choosy", 0.5)

    return once("verified", write)


@pytest.mark.parametrize(
    "labels", [("ENTAILMENT", "NEUTRAL", "CONTRADICTION"), ("refutes", "not enough info", "supports")]
)
def test_an_inference_model_is_read_by_its_labels_names_in_float_and_int8(labels, pairs, tmp_path):
    checkpoint = write_inference_model(tmp_path / "theirs", labels)
    export_model(str(checkpoint), tmp_path / "float", None, None, offline=True)
    (tmp_path / "int8").mkdir()
    quantize_bundle(tmp_path / "float", tmp_path / "int8")
    pairs = [(a, b) for a, b in pairs[:20] if a != b]
    tokens = transformers.AutoTokenizer.from_pretrained(checkpoint)(*map(list, zip(*pairs, strict=True)), padding=True)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(checkpoint)
    logits = model(**{name: torch.tensor(rows) for name, rows in tokens.items()}).logits.detach()
    logits = logits if labels[0] == "ENTAILMENT" else logits.flip(1)
    for name, tolerance in (("float", 1e-4), ("int8", 0.1)):
        bundle = clinsim.load(tmp_path / name)
        assert bundle.score(pairs) == pytest.approx((logits[:, 0] - logits[:, 2]).numpy(), abs=3 * tolerance)
        assert probabilities(Verifier(bundle).read(pairs).margins) == pytest.approx(logits.softmax(1), abs=tolerance)
    assert "entails" in (tmp_path / "int8" / "README.md").read_text()


def test_labels_that_do_not_tell_and_models_that_cannot_verify_are_refused(root, bundles, tmp_path):
    for name, labels in (("unnamed", None), ("twice", {0: "entailment", 1: "supports", 2: "neutral"})):
        checkpoint = write_cross_encoder(tmp_path / name, labels=3, id2label=labels)
        with pytest.raises(ClinsimError, match="rename them in the id2label"):
            export_model(str(checkpoint), tmp_path / "out", None, None, offline=True)
    with pytest.raises(ClinsimError, match="not an inference model"):
        verified_bundle(root / "wide", bundles["clinicalbert-onnx"], tmp_path / "wrong", 0.5)
    with pytest.raises(ClinsimError, match="from 0"):
        clinsim.load(root / "varied", strictness=-1)


def test_the_model_clears_a_rules_negation_but_not_its_dose(root):
    trusting, doubting = (clinsim.load(root / name) for name in ("entailment", "contradiction"))

    def kinds(model):
        return [[one.kind for one in model.conflicts(*pair)] for pair in (DENIED, DOSE, REWORDED)]

    assert kinds(clinsim) == [["negation"], ["quantity"], []]
    assert kinds(trusting) == [[], ["quantity"], []]
    assert kinds(doubting) == [["negation"], ["quantity"], ["contradiction"]]
    assert [one.label for one in trusting.relations([DENIED, DOSE, REWORDED])] == ["agree", "conflict", "agree"]
    assert doubting.relations([DENIED])[0].conflicts == tuple(clinsim.conflicts(*DENIED))
    plain = clinsim.load(root / "wide")
    assert [one.label for one in plain.relations([DENIED, REWORDED])] == ["conflict", "neutral"]


@pytest.mark.parametrize(
    ("longer", "shorter", "read"),
    [
        ("Takes folic acid 400 mcg by mouth.", "Folic acid 0.4 mg PO.", "Folic acid 400 mcg by mouth."),
        (
            "Seen. Now takes Lasix 1 g every 12 hours.",
            "Seen. Lasix 1000 mg BID.",
            "Seen. furosemide 1 g every 12 hours.",
        ),
        ("Takes folic acid 400 mcg.", "Folic acid 4 mg.", "Folic acid 4 mg."),
    ],
)
def test_the_model_reads_equal_values_in_the_same_words(longer, shorter, read, root, monkeypatch):
    model, seen, original = clinsim.load(root / "varied"), [], Verifier.read
    monkeypatch.setattr(Verifier, "read", lambda self, pairs, **more: seen.extend(pairs) or original(self, pairs))
    model.score([(longer, shorter), (shorter, longer)])
    assert [hypothesis for _, hypothesis in seen] == [read, read]


def test_scores_rise_with_agreement_and_fall_with_conflict(root):
    pairs = [REWORDED, DOSE]
    base = clinsim.load(root / "wide", strictness=0).score(pairs)
    trusted, doubted = (
        clinsim.load(root / name, strictness=1).score(pairs) for name in ("entailment", "contradiction")
    )
    assert doubted[0] < min(base[0], trusted[0]) and doubted[1] <= trusted[1] < trusted[0] - 1
    assert clinsim.load(root / "varied", strictness=0).score(pairs) == pytest.approx(base)


def test_only_pairs_that_share_a_topic_are_read_and_in_either_order_alike(root, pairs):
    model, base = clinsim.load(root / "choosy"), clinsim.load(root / "narrow", strictness=0).score(pairs)
    scores, apart = model.score(iter(pairs)), base <= model.span[0]
    assert 10 < apart.sum() < 50 and (scores[apart] == base[apart]).all()
    assert (scores[~apart] != base[~apart]).mean() > 0.9 and (scores[~apart] >= model.span[0]).all()
    assert model.score([pair[::-1] for pair in pairs]) == pytest.approx(scores, abs=1e-4)
    assert model.score([]).shape == (0,) and model.relations([]) == []


def test_mutual_agreement_needs_each_text_to_entail_the_other(root):
    pair = ("No fever. Gait is steady.", "No fever.")
    model = clinsim.load(root / "contradiction")
    assert model.relations([pair])[0].label == "agree" != model.relations([pair], mutual=True)[0].label
    assert model.relations([(pair[0], pair[0].upper()), ("", "")], mutual=True) == [clinsim.Relation("agree")] * 2


def test_long_notes_are_read_to_the_end_without_the_sentences_that_they_share(root, pairs, monkeypatch):
    model, notes = clinsim.load(root / "contradiction"), [" ".join(side) for side in zip(*pairs, strict=True)]
    a, b = (f"{notes[0]} The wound is {state}." for state in ("gaping", "knitted"))
    [conflict] = model.conflicts(a, b)
    assert (a[slice(*conflict.first)], b[slice(*conflict.second)]) == ("gaping", "knitted")
    assert model.conflicts(a, a) == [] and model.score_counted([notes, (QUERY, a)]).truncated == 0
    assert clinsim.load(root / "varied", windows=False).examine([tuple(notes)]).cut.all()


@pytest.mark.parametrize("name", ["varied", "choosy"])
def test_a_list_and_an_index_rank_as_the_scores_do(name, root, pairs, tmp_path):
    model, query, texts = clinsim.load(root / name), pairs[0][0], [second for _, second in pairs]
    scores = model.score([(query, text) for text in texts])
    model.index(texts).save(tmp_path / "index")
    for candidates in (texts, model.load_index(tmp_path / "index")):
        for top_k in (0, 1, 5, None):
            ranking = model.rerank(query, candidates, top_k)
            assert [hit.score for hit in ranking] == pytest.approx(np.sort(scores)[::-1][:top_k], abs=1e-4)
            assert [hit.score for hit in ranking] == pytest.approx(scores[[hit.index for hit in ranking]], abs=1e-4)
        read = [hit.scored_by == "verifier" for hit in ranking]
        assert read == [hit.score > model.span[0] for hit in ranking] and ranking.depths == (len(texts), sum(read))
    assert len(model.rerank(query, [], budget_ms=50)) == 0


@pytest.fixture
def paced(root, clock, monkeypatch):
    """Against a clock that only the models move: 0.1 ms for a candidate, and 10 ms for verifying a short one."""
    score, read = Model._score, Verifier.read

    def scoring(model, pipeline, pairs, query=None):
        clock.now += 1e-4 * len(pairs)
        return score(model, pipeline, pairs, query)

    def reading(verifier, pairs, **options):
        clock.now += sum(1e-2 * (1 + len(a + b) // 400) for a, b in pairs)
        return read(verifier, pairs, **options)

    monkeypatch.setattr(Model, "_score", scoring)
    monkeypatch.setattr(Verifier, "read", reading)
    return partial(clinsim.load, root / "contradiction")


@pytest.mark.parametrize(("budget_ms", "fewest"), [(300, 20), (100, 5), (12, 0)])
def test_a_deadline_holds_and_the_best_are_verified_first(budget_ms, fewest, paced, clock, pairs):
    model, texts = paced(), [second for _, second in pairs]
    by_base = [hit.index for hit in paced(strictness=0).rerank(QUERY, texts)]
    started, ranking = clock.now, model.rerank(QUERY, texts, budget_ms=budget_ms)
    assert clock.now - started <= budget_ms / 1000 and ranking.scored == len(texts)
    read = [hit.index for hit in ranking if hit.scored_by == "verifier"]
    assert len(read) == ranking.depths[1] >= fewest and set(read) == set(by_base[: len(read)])
    assert [hit.index for hit in ranking if hit.scored_by == "fast"] == by_base[len(read) :]
    if len(read) >= 10:  # though this verifier lowered every one of them
        assert {hit.scored_by for hit in ranking[:10]} == {"verifier"}


def test_time_is_kept_for_the_verifier_and_no_long_note_overruns(paced, clock, pairs):
    model, texts = paced(), [second for _, second in pairs] * 50
    started, ranking = clock.now, model.rerank(QUERY, texts, budget_ms=300)
    assert clock.now - started <= 0.3 and 1000 < ranking.scored < len(ranking) == len(texts) and ranking.depths[1] >= 10
    started, ranking = clock.now, model.rerank(QUERY, [" ".join(texts[:300])], budget_ms=100)
    assert clock.now - started <= 0.1 and [hit.scored_by for hit in ranking] == ["fast"]


def test_the_commands_and_the_server_say_what_was_read(root, command, tmp_path):
    bundle = root / "contradiction"
    done = command(f"distill score {bundle} --explain --pair {shlex.join(DOSE)}")
    assert done.stdout.rstrip().split("\t")[1:] == ['quantity: "81 mg" against "325 mg"']
    (tmp_path / "hits.txt").write_text("\n".join([DENIED[1], DOSE[1], REWORDED[1]]))
    done = command(f"distill rerank {bundle} --query '{QUERY}' {tmp_path / 'hits.txt'} --depth 2")
    assert "The verifier read the best 2." in done.stderr and "were not verified" in done.stderr
    with TestClient(create_app(clinsim.load(bundle))) as client:
        reply = client.post("/v2/rerank", json={"query": QUERY, "documents": [DENIED[1], DOSE[1]]}).json()
    assert [one["scored_by"] for one in reply["results"]] == ["verifier"] * 2
    assert check_reference(bundle).largest_gap < 1e-4
    card = (bundle / "README.md").read_text()
    assert all(words in card for words in ("not validated for clinical decisions", "no safety device"))
