import json
import shutil
import time

import numpy as np
import pytest

import clinsim
from clinsim import ClinsimError
from clinsim.runtime import ranking as deadlines
from clinsim.runtime import scorer
from clinsim.runtime.cascade import to_unit
from clinsim.runtime.cascade_manifest import Split
from clinsim.runtime.manifest import Origin
from distill.cli.benchmark import bench_bundle
from export.cascade import write_cascade
from export.int8 import quantize_bundle

QUERY = "No chest pain."


@pytest.fixture
def folder(bundles, tmp_path):
    (tmp_path / "cascade").mkdir()
    split, origin = Split(share=0.5, depth=7, candidate_ms=10), Origin(label="Both", family="cascade")
    write_cascade(bundles["static-onnx"], bundles["clinicalbert-onnx"], split, origin, tmp_path / "cascade")
    return tmp_path / "cascade"


@pytest.fixture
def texts(pairs):
    return [second for _, second in pairs]


@pytest.fixture
def paced(folder, monkeypatch):
    """The cascade against a clock that only scoring moves: 0.1 ms a candidate for one model and 10 ms for the other."""
    model, now, reader = clinsim.load(folder), [0.0], scorer._reader

    def slowed(pipeline, query):
        each = 0.01 if pipeline.featurizer is model._slow._pipeline.featurizer else 1e-4

        def read(given):
            now[0] += each * len(given)
            return reader(pipeline, query)(given)

        return read

    def rerank(count, budget_ms):
        started = now[0]
        return model.rerank(QUERY, ["Denies pain."] * count, 10, budget_ms), (now[0] - started) * 1000

    monkeypatch.setattr(scorer, "_reader", slowed)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(deadlines.score_until, "__defaults__", (None, 1, lambda: now[0]))
    return rerank


def test_the_slow_model_orders_the_fast_ones_best_and_scores_fall_with_rank(folder, texts):
    model, fast, slow = (clinsim.load(path, exact=True) for path in (folder, folder / "fast", folder / "slow"))
    first = [hit.index for hit in fast.rerank(QUERY, texts)]
    again = slow.rerank(QUERY, [texts[place] for place in first[:7]])
    ranking = model.rerank(QUERY, iter(texts))
    assert [hit.index for hit in ranking] == [first[hit.index] for hit in again] + first[7:]
    assert (ranking.scored, ranking.offered, ranking.depths) == (100, 100, (100, 7))
    scores = [hit.score for hit in ranking]
    assert scores == sorted(scores, reverse=True) and 0 <= scores[-1] <= scores[7] < scores[6] <= 1
    assert scores[:7] == pytest.approx(model.score([(QUERY, texts[hit.index]) for hit in ranking[:7]]))
    assert model.rerank(QUERY, texts, top_k=3).hits == ranking.hits[:3]


def test_the_slow_model_gets_the_time_that_is_left(paced):
    (few, took_few), (many, took_many) = paced(100, 300), paced(1000, 300)
    assert (few.depths, many.depths) == ((100, 27), (1000, 18))
    assert max(took_few, took_many) <= 300


def test_a_long_list_cannot_starve_the_slow_model(paced):
    ranking, took = paced(20_000, 300)
    assert 1300 < ranking.scored <= 1500 and ranking.depths[1] >= 12 and took <= 300


def test_a_budget_too_short_for_the_slow_model_goes_to_the_fast_one(paced):
    ranking, took = paced(1000, 20)
    assert ranking.scored > 170 and ranking.depths[1] == 0 and took <= 20


def test_it_answers_as_any_bundle_does(folder):
    model = clinsim.load(folder)
    assert isinstance(model, clinsim.Scorer)
    assert (model.scale, model.max_length, model.two_towers, model.label) == ((0, 1), 128, False, "Both")
    assert model.identity not in {clinsim.load(folder / stage).identity for stage in ("fast", "slow")}
    assert len(model.rerank(QUERY, [], budget_ms=50)) == len(model.score([])) == 0
    assert model.rerank(QUERY, ["pain " * 500, "pain"]).cut == (0,)
    for call in (model.index, model.encode):
        with pytest.raises(ClinsimError, match="reads both sentences together"):
            call([QUERY])
    with pytest.raises(ClinsimError, match="Candidate 1 is a int"):
        model.rerank(QUERY, ["pain", 3])


def test_bench_checks_it_and_says_what_each_stage_reaches(folder, pairs, monkeypatch):
    monkeypatch.setattr("distill.cli.benchmark.pin", lambda threads: None)
    result = bench_bundle(folder, pairs, 5, threads=1, exact=False)
    assert result.reference.largest_gap < 1e-5 and result.indexed_in_budget is None
    assert result.depths[1] == 0 and "then the best 0 again" in result.describe()  # its slow model needs 10 ms


@pytest.mark.parametrize("name", ["manifest.json", "reference.json", "slow/manifest.json", "fast/model.onnx"])
def test_damage_anywhere_is_found(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes().replace(b"0", b"1", 1))
    with pytest.raises(ClinsimError, match="damaged"):
        clinsim.load(folder)


def test_a_stage_cannot_be_swapped_or_lost(folder, bundles):
    shutil.rmtree(folder / "fast")
    with pytest.raises(ClinsimError, match="incomplete"):
        clinsim.load(folder)
    shutil.copytree(bundles["bilstm-int8"], folder / "fast")
    with pytest.raises(ClinsimError, match="does not match its checksum"):
        clinsim.load(folder)


def test_a_reader_of_format_1_refuses_it_and_what_takes_one_model_says_so(folder, tmp_path):
    assert json.loads((folder / "manifest.json").read_text())["format"] == 2
    with pytest.raises(ClinsimError, match="is a cascade of two models"):
        quantize_bundle(folder, tmp_path)


def test_logits_far_from_zero_keep_their_order():
    assert (np.diff(to_unit(np.array([-700, -60, -59, 0, 20, 21], np.float32), None)) > 0).all()


def test_it_serves_and_says_which_documents_were_cut(folder, texts):
    from fastapi.testclient import TestClient

    from clinsim.serve.app import create_app

    model, documents = clinsim.load(folder), ["pain " * 500, *texts[:20]]
    reply = TestClient(create_app(model)).post("/v2/rerank", json={"query": QUERY, "documents": documents}).json()
    expected = [{"index": hit.index, "relevance_score": hit.score} for hit in model.rerank(QUERY, documents)]
    assert reply["results"] == expected and reply["meta"]["cut"] == [0]
