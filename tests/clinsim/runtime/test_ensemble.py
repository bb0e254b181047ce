import json

import numpy as np
import pytest

import clinsim
from clinsim import ClinsimError
from clinsim.cli.benchmark import check_reference
from clinsim.runtime.ensemble import Ensemble, EnsembleManifest
from clinsim.runtime.manifest import Origin, write_sealed
from clinsim.runtime.model import Model
from clinsim.runtime.reference import read_reference
from export.composite import write_composite

QUERY = "No chest pain."


@pytest.fixture
def folder(bundles, tmp_path):
    manifest = EnsembleManifest(version="1", origin=Origin(label="Both", family="ensemble"), weight=0.3)
    write_composite(manifest, (bundles["clinicalbert-onnx"], bundles["bilstm-onnx"]), tmp_path / "both")
    return tmp_path / "both"


def test_scores_and_ranks_by_the_weighted_mean(folder, pairs):
    model, cross, towers = (clinsim.load(path) for path in (folder, folder / "cross", folder / "towers"))
    assert model.score(iter(pairs)) == pytest.approx(0.7 * cross.score(pairs) + 0.3 * towers.score(pairs), abs=1e-5)
    texts = [second for _, second in pairs]
    scores, ranking = model.score([(QUERY, text) for text in texts]), model.rerank(QUERY, iter(texts), top_k=5)
    assert [hit.score for hit in ranking] == pytest.approx(np.sort(scores)[::-1][:5], abs=1e-4)
    assert [hit.score for hit in ranking] == pytest.approx(scores[[hit.index for hit in ranking]], abs=1e-4)
    assert model.rerank(QUERY, texts, depth=7).scored == 7
    assert (model.scale, model.two_towers, model.label) == ((0, 5), False, "Both")
    assert len(model.rerank(QUERY, [], budget_ms=50)) == len(model.score([])) == 0


@pytest.fixture
def paced(folder, clock, monkeypatch):
    """Against a clock that only scoring moves: 2 ms for a short text in one model, and 1 ms in the other."""
    model, score = clinsim.load(folder), Model._score

    def slowed(member, pipeline, pairs, query=None):
        clock.now += sum(1 + len(text) // 100 for _, text in pairs) * (1e-3 if member.two_towers else 2e-3)
        return score(member, pipeline, pairs, query)

    monkeypatch.setattr(Model, "_score", slowed)
    return model


def test_a_deadline_holds_and_every_candidate_reached_has_both_scores(paced, clock):
    ranking = paced.rerank(QUERY, ["Denies pain."] * 500, budget_ms=300)
    assert 90 <= ranking.scored <= 100 and clock.now <= 0.3
    expected = paced.score([(QUERY, "Denies pain.")])[0]
    assert [hit.score for hit in ranking if hit.scored] == pytest.approx([expected] * ranking.scored, abs=1e-4)


def test_one_huge_candidate_does_not_overrun_the_deadline(paced, clock):
    ranking = paced.rerank(QUERY, ["pain " * 50_000, "Denies pain."], budget_ms=300)
    assert (ranking.scored, ranking.cut) == (2, (0,)) and clock.now <= 0.3


def test_text_that_either_model_cuts_is_counted_once(folder):
    model, pairs = clinsim.load(folder, windows=False), [(QUERY, "pain " * 900), (QUERY, "pain")]
    assert (model.score_counted(pairs).truncated, clinsim.load(folder).score_counted(pairs).truncated) == (1, 0)
    assert model.score_counted([model.truncate_pair(*pairs[0])]).truncated == 0


def test_it_refuses_vectors_and_names_the_folder_that_has_them(folder):
    model, index = clinsim.load(folder), clinsim.load(folder / "towers").index([QUERY])
    for call in (lambda: model.encode([QUERY]), lambda: model.index([QUERY]), lambda: model.rerank(QUERY, index)):
        with pytest.raises(ClinsimError, match="load its folder towers/ alone"):
            call()


def test_models_on_two_scales_are_refused(folder):
    cross, towers = Model(folder / "cross"), Model(folder / "towers")
    towers.scale = (0, 1)
    with pytest.raises(ClinsimError, match="one scale"):
        Ensemble(cross, towers, 0.5)


def test_its_reference_and_card_are_its_own(folder):
    pairs, scores = read_reference(folder)
    assert clinsim.load(folder, exact=True).score_counted(pairs).scores == pytest.approx(scores)
    assert check_reference(folder).largest_gap < 1e-5
    assert "| each sentence apart | 0.30 |" in (folder / "README.md").read_text()


def test_a_changed_weight_or_an_unknown_kind_is_refused(folder):
    path = folder / "manifest.json"
    content = json.loads(path.read_text())
    path.write_text(json.dumps(content | {"weight": 0.4}))
    with pytest.raises(ClinsimError, match="changed after export"):
        clinsim.load(folder)
    write_sealed(content | {"kind": "chorus"}, folder)
    with pytest.raises(ClinsimError, match="Upgrade to a newer clinsim"):
        clinsim.load(folder)


def test_it_serves(folder):
    from fastapi.testclient import TestClient

    from clinsim.serve.app import create_app

    model, documents = clinsim.load(folder), ["Left knee swollen.", "Denies chest pain."]
    http, pairs = TestClient(create_app(model)), [(QUERY, text) for text in documents]
    assert http.post("/score", json={"pairs": pairs}).json()["scores"] == model.score(pairs).tolist()
    results = http.post("/v2/rerank", json={"query": QUERY, "documents": documents}).json()["results"]
    assert [hit["index"] for hit in results] == [hit.index for hit in model.rerank(QUERY, documents)]
    refused = http.post("/v1/embeddings", json={"input": documents})
    assert 400 <= refused.status_code < 500 and "towers/" in refused.text
