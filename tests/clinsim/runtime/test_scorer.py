import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest

import clinsim
from clinsim import ClinsimError
from clinsim.runtime import ranking, scorer

LONG = "Denies chest pain but reports dyspnea on exertion. " * 300
ODD = ["", " \n\t", "\x00\x1b[0m\x7f", "患者否认胸痛", "لا ألم في الصدر", "🫀\u200d", "\ud800", "a" * 100_000]


@pytest.fixture(
    params=[f"{name}-{kind}" for name in ("minilm", "clinicalbert", "tinybert", "bilstm") for kind in ("onnx", "int8")]
)
def bundle(request, bundles):
    return bundles[request.param]


@pytest.fixture(scope="module")
def model(bundles):
    return clinsim.load(bundles["bilstm-onnx"])


def test_batch_mates_and_position_move_a_score_by_under_a_hundredth_of_the_scale(bundle, pairs):
    model = clinsim.load(bundle)
    alone = np.concatenate([model.score([pair]) for pair in pairs])
    assert alone.std() > 0
    assert model.score(pairs) == pytest.approx(alone, abs=0.05)
    assert model.score(pairs[::-1])[::-1] == pytest.approx(alone, abs=0.05)
    assert model.score_counted([(LONG, LONG), *pairs[:5]]).scores[1:] == pytest.approx(alone[:5], abs=0.05)


def test_the_thread_count_changes_no_bit(bundle, pairs):
    assert clinsim.load(bundle, threads=3).score(pairs).tolist() == clinsim.load(bundle).score(pairs).tolist()


def test_exact_mode_gives_the_same_bits_however_a_pair_is_scored(bundle, pairs):
    model = clinsim.load(bundle, exact=True)
    query, candidates = pairs[0][0], [second for _, second in pairs]
    alone = [model.score([(query, text)]).item() for text in candidates]
    threaded = clinsim.load(bundle, threads=2, exact=True)
    assert threaded.score([(query, text) for text in candidates[::-1]]).tolist() == alone[::-1]
    for budget_ms in (None, 1e9):
        hits = model.rerank(query, candidates, budget_ms=budget_ms)
        assert {hit.index: hit.score for hit in hits} == dict(enumerate(alone))


def test_one_model_serves_several_threads_at_once(bundle, pairs):
    model = clinsim.load(bundle, threads=2)
    jobs = [pairs[start : start + 20] for start in range(0, 80, 5)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(model.score, jobs))
    assert [scores.tolist() for scores in together] == [model.score(job).tolist() for job in jobs]


def test_odd_text_gets_a_score_on_the_scale(bundle):
    model = clinsim.load(bundle)
    scores = model.score_counted(itertools.product(ODD, repeat=2)).scores
    assert len(scores) == 64 and ((scores >= 0) & (scores <= 5)).all()
    assert model.rerank("\ud800", ODD, budget_ms=1e9).scored == len(ODD)


def test_truncated_pairs_are_counted_once_each(bundle):
    model = clinsim.load(bundle)
    with pytest.warns(clinsim.TruncationWarning, match=f"^3 of 4 pairs were truncated to {model.max_length} tokens"):
        model.score([(LONG, "pain"), ("pain", "pain"), ("pain", LONG), (LONG, LONG)])
    assert model.rerank("pain", ["pain", LONG, "fever"]).truncated == 1
    assert model.rerank(LONG, ["pain", LONG, "fever"]).truncated == 3


def test_rerank_gives_the_best_of_what_score_gives(bundle, pairs):
    model = clinsim.load(bundle)
    query, candidates = pairs[0][0], [second for _, second in pairs]
    scores = model.score([(query, text) for text in candidates])
    best = model.rerank(query, candidates, top_k=5)
    assert (len(best), best.scored, best.offered) == (5, 100, 100)
    assert [hit.score for hit in best] == pytest.approx(np.sort(scores)[::-1][:5], abs=0.02)
    assert [hit.score for hit in best] == pytest.approx(scores[[hit.index for hit in best]], abs=0.02)


def test_candidates_past_the_deadline_are_left_out(model, pairs, monkeypatch):
    def score_until(score_range, cost_of, count, started, *rest):
        ticks = itertools.count(started, 0.02)  # each look at the clock costs 20 ms
        return ranking.score_until(score_range, cost_of, count, started, *rest, clock=partial(next, ticks))

    monkeypatch.setattr(scorer, "score_until", score_until)
    hits = model.rerank("No chest pain.", [second for _, second in pairs] * 200, budget_ms=300)
    assert hits.offered == 20_000 and 0 < hits.scored < 1000
    assert sorted(hit.index for hit in hits) == list(range(hits.scored))


def test_a_long_list_keeps_its_indexes(model):
    candidates = ["knee"] * 5000
    candidates[4500] = "No chest pain."
    assert model.rerank("No chest pain.", candidates, top_k=1)[0].index == 4500


def test_empty_input_gives_empty_output(model):
    assert model.score([]).shape == (0,)
    assert model.rerank("pain", [], top_k=3, budget_ms=5) == clinsim.Ranking((), 0, 0, 0)


@pytest.mark.parametrize("convert", [iter, np.array, partial(np.array, dtype=object), pd.DataFrame, pd.Series])
def test_pairs_may_come_from_numpy_or_pandas(model, pairs, convert):
    assert model.score(convert(pairs)).tolist() == model.score(pairs).tolist()


@pytest.mark.parametrize("convert", [iter, np.array, lambda texts: pd.Series(texts, index=range(100, 0, -1))])
def test_candidates_from_numpy_or_pandas_are_indexed_by_position(model, pairs, convert):
    texts = [second for _, second in pairs]
    assert model.rerank("pain", convert(texts), np.int64(3)) == model.rerank("pain", texts, 3)


@pytest.mark.parametrize(
    "wrong",
    [
        ("Jane", "Jane"),
        ["ab"],
        [("Jane", float("nan"))],
        [("Jane", "Jane", "Jane")],
        [{"first": "Jane", "second": "Jane"}],
        [{"Jane", "Doe"}],
        [None],
        "Jane",
        None,
    ],
)
def test_what_is_not_a_list_of_pairs_is_refused_without_its_text(model, wrong):
    with pytest.raises(ClinsimError, match="a list of pairs") as refusal:
        model.score(wrong)
    assert "Jane" not in str(refusal.value)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"query": None}, "query must be a string"),
        ({"candidates": "pain"}, "not a str"),
        ({"candidates": {"id": "pain"}}, "not a dict"),
        ({"candidates": pd.Series(["pain", float("nan")])}, "Candidate 1 is a float"),
        ({"candidates": pd.DataFrame({"text": ["pain"]})}, "Candidate 0 is a list"),
        ({"top_k": -1}, "top_k"),
        ({"top_k": 2.5}, "top_k"),
        ({"budget_ms": 0}, "budget_ms"),
        ({"budget_ms": float("nan")}, "budget_ms"),
        ({"budget_ms": "300"}, "budget_ms"),
    ],
)
def test_rerank_names_a_wrong_argument(model, wrong, message):
    with pytest.raises(ClinsimError, match=message):
        model.rerank(**{"query": "pain", "candidates": ["pain"]} | wrong)


def test_scoring_imports_no_training_library(bundles):
    code = """
import sys, clinsim
for bundle in sys.argv[1:]:
    clinsim.load(bundle).score([("No fever.", "Afebrile.")])
print(sorted({"torch", "transformers", "sklearn", "scipy", "onnx", "distill", "baselines"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", code, *bundles.values()], capture_output=True, text=True, check=True)
    assert done.stdout == "[]\n"
