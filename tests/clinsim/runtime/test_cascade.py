import shutil

import numpy as np
import pytest

import clinsim
from clinsim import ClinsimError
from clinsim.cli.benchmark import bench_bundle
from clinsim.runtime.cascade import Cascade, to_unit
from clinsim.runtime.cascade_manifest import Split
from clinsim.runtime.manifest import Origin
from clinsim.runtime.model import Model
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
def paced(folder, clock, monkeypatch):
    """The cascade against a clock that only scoring moves: 0.1 ms a candidate for one model and 10 ms for the other."""
    model, score = clinsim.load(folder), Model._score

    def slowed(stage, pipeline, pairs, query=None):
        clock.now += len(pairs) * (0.01 if stage is model._slow else 1e-4)
        return score(stage, pipeline, pairs, query)

    def rerank(count, budget_ms, **options):
        started = clock.now
        return model.rerank(QUERY, ["Denies pain."] * count, 10, budget_ms, **options), (clock.now - started) * 1000

    monkeypatch.setattr(Model, "_score", slowed)
    rerank.model = model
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
    assert [hit.scored_by for hit in ranking] == ["slow"] * 7 + ["fast"] * 93


@pytest.mark.parametrize(("top_k", "depth", "read"), [(10, None, 10), (10, 3, 10), (10, 40, 40), (None, 100, 100)])
def test_with_no_deadline_every_hit_asked_for_has_the_score_of_its_pair(folder, texts, top_k, depth, read):
    model = clinsim.load(folder, exact=True)
    ranking = model.rerank(QUERY, texts, top_k, depth=depth)
    assert ranking.depths == (100, read) and {hit.scored_by for hit in ranking} == {"slow"}
    assert [hit.score for hit in ranking] == pytest.approx(model.score([(QUERY, texts[hit.index]) for hit in ranking]))


def test_a_depth_ends_the_work_before_the_deadline_and_a_spent_budget_drops_nothing(paced, clock):
    assert paced(100, 300, depth=5)[0].depths == (100, 5)
    clock.tick = 1
    assert [(hit.index, hit.score, hit.scored_by) for hit in paced(100, 1)[0]] == [(n, 0, None) for n in range(10)]


@pytest.mark.parametrize(("enough", "read"), [(7, 10), (12, 12), (50, 27)])
def test_a_depth_that_was_enough_on_dev_leaves_the_rest_of_the_deadline(paced, monkeypatch, enough, read):
    monkeypatch.setattr(paced.model, "_split", Split(share=0.5, depth=enough, candidate_ms=10, enough=True))
    assert paced(100, 300)[0].depths == (100, read)


@pytest.mark.parametrize("weight", [1, 50])
def test_the_order_given_can_help_to_pick_what_the_slow_model_reads(folder, texts, weight):
    fast, slow = (Model(folder / stage, exact=True) for stage in ("fast", "slow"))
    ranks = {hit.index: rank for rank, hit in enumerate(fast.rerank(QUERY, texts), 1)}
    joined = sorted(range(100), key=lambda place: ranks[place] * (place + 1) ** weight)
    split = Split(share=0.5, depth=7, candidate_ms=10, first_stage_weight=weight)
    ranking = Cascade(fast, slow, split).rerank(QUERY, texts)
    assert {hit.index for hit in ranking[:7]} == set(joined[:7]) != {place for place in ranks if ranks[place] <= 7}
    scores = [hit.score for hit in ranking]
    assert scores == sorted(scores, reverse=True) and 0 <= scores[-1] < scores[0] <= 1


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
    assert (model.scale, model.two_towers, model.label) == ((0, 1), False, "Both")
    assert model.identity not in {clinsim.load(folder / stage).identity for stage in ("fast", "slow")}
    assert len(model.rerank(QUERY, [], budget_ms=50)) == len(model.score([])) == 0
    long = ["pain " * 900, "pain"]
    assert (model.rerank(QUERY, long).cut, clinsim.load(folder, windows=False).rerank(QUERY, long).cut) == ((), (0,))
    for call in (model.index, model.encode):
        with pytest.raises(ClinsimError, match="reads both sentences together"):
            call([QUERY])
    with pytest.raises(ClinsimError, match="Candidate 1 is a int"):
        model.rerank(QUERY, ["pain", 3])


def test_bench_checks_it_and_says_what_each_stage_reaches(folder, pairs, monkeypatch):
    monkeypatch.setattr("clinsim.cli.benchmark.pin", lambda threads: None)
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


def test_what_takes_one_model_says_so(folder, tmp_path):
    with pytest.raises(ClinsimError, match=r"holds two models.*fast/ or slow/"):
        quantize_bundle(folder, tmp_path)


def test_logits_far_from_zero_keep_their_order():
    assert (np.diff(to_unit(np.array([-700, -60, -59, 0, 20, 21], np.float32), None)) > 0).all()


def test_it_serves_and_says_which_documents_were_cut(folder, texts):
    from fastapi.testclient import TestClient

    from clinsim.serve.app import create_app

    model, documents = clinsim.load(folder, windows=False), ["pain " * 900, *texts[:20]]
    reply = TestClient(create_app(model)).post("/v2/rerank", json={"query": QUERY, "documents": documents}).json()
    expected = [(hit.index, hit.score) for hit in model.rerank(QUERY, documents)]
    assert [(hit["index"], hit["relevance_score"]) for hit in reply["results"]] == expected and reply["meta"][
        "cut"
    ] == [0]
