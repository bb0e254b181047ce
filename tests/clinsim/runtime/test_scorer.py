import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clinsim
from clinsim import ClinsimError

LONG = "Denies chest pain but reports dyspnea on exertion. " * 60
ODD = ["", " \n\t", "\x00\x1b[0m\x7f", "患者否认胸痛", "لا ألم في الصدر", "🫀\u200d", "\ud800", "a" * 20_000]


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
    model = clinsim.load(bundle, windows=False)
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


@pytest.mark.parametrize("name", ["bilstm-int8", "clinicalbert-int8", "bilstm-int8 index"])
def test_rerank_returns_every_hit_asked_for_under_any_budget(bundles, pairs, clock, name):
    model, clock.tick = clinsim.load(bundles[name.split()[0]]), 0.02
    texts = [second for _, second in pairs]

    @settings(derandomize=True, deadline=None, max_examples=40)
    @given(st.integers(1, 100), st.none() | st.integers(0, 120), st.floats(1e-6, 400))
    def check(count, top_k, budget_ms):
        candidates = model.index(texts[:count]) if "index" in name else texts[:count]
        hits = model.rerank("No chest pain.", candidates, top_k, budget_ms)
        assert len({hit.index for hit in hits}) == len(hits) == (count if top_k is None else min(top_k, count))
        assert [hit.index for hit in hits if not hit.scored] == list(range(hits.scored, len(hits)))
        scores = [hit.score for hit in hits]
        assert scores == sorted(scores, reverse=True) and all(0 <= score <= 5 for score in scores)

    check()
    assert [hit.scored for hit in model.rerank("pain", texts, top_k=10, budget_ms=1)] == [False] * 10


def test_a_depth_leaves_the_rest_unscored_but_never_a_hit_that_was_asked_for(model, pairs):
    texts = [second for _, second in pairs]
    assert [hit.scored for hit in model.rerank("pain", texts, depth=30)] == [True] * 30 + [False] * 70
    assert model.rerank("pain", texts, top_k=40, depth=30).scored == 40


@pytest.mark.parametrize(
    ("first", "second"), [("胸痛", "膝盖肿胀"), ("เจ็บหน้าอก 2", "เข่าบวม 2"), ("የደረት ህመም", "የጉልበት እብጠት"), ("🫀", "🦵")]
)
def test_text_that_the_model_cannot_read_gets_the_lowest_score_unless_it_is_equal(bundle, first, second):
    model = clinsim.load(bundle, exact=True)
    scores, counted = model.score_counted([(first, second), ("Chest pain.", second), (first, first)])
    assert scores[:2].tolist() == [0, 0] and scores[2] > 0 and counted == 3
    with pytest.warns(clinsim.TruncationWarning, match="1 of 2 pairs are in a script"):
        assert model.score([(first, second), (f"The patient denies chest pain ({first}).", "No chest pain.")])[1] > 0
    hits = model.rerank(first, [second, "Chest pain.", first])
    assert [(hit.index, hit.score > 0) for hit in hits] == [(2, True), (0, False), (1, False)] and hits.truncated == 3
    if model.two_towers:
        assert model.encode_counted([first, "Pain."])[1] == 1
        assert model.rerank(first, model.index([second, "Chest pain.", first])) == hits
        assert model.rerank(first, model.index(["Chest pain."]))[0].score == 0


def test_two_long_texts_are_not_tokenized_piece_against_piece(bundles):
    featurizer, made = clinsim.load(bundles["clinicalbert-onnx"])._featurizer, []
    library = featurizer.tokenizer
    featurizer.tokenizer = SimpleNamespace(encode=lambda *a, **k: made.append(library.encode(*a, **k)) or made[-1])
    (row,) = featurizer.encode([("痛" * 10_000, "胸" * 10_000)])
    assert row.truncated and row.length == featurizer.settings.max_length and len(made[-1].overflowing) < 30


def test_a_text_is_cut_to_a_count_of_tokens_from_either_end(model):
    text = "no pain, " * 500 + "fever"
    assert (model.truncate(text, 4), model.truncate(text, 3, "left")) == ("no pain, no", "pain, fever")
    assert model.truncate(text, 1501) is text and model.truncate(text, 1500) == text[:-6]


def test_a_truncated_pair_scores_as_it_does_without_windows(bundle):
    whole, cutting = clinsim.load(bundle), clinsim.load(bundle, windows=False)
    pair = whole.truncate_pair("pain", LONG)
    assert whole.score([pair]) == pytest.approx(cutting.score_counted([("pain", LONG)]).scores, abs=1e-5)


def test_a_tokenizers_release_that_cannot_work_is_named(bundles, monkeypatch):
    monkeypatch.setattr("tokenizers.__version__", "1.0.1")
    with pytest.raises(ClinsimError, match="pip install 'tokenizers<1'"):
        clinsim.load(bundles["bilstm-int8"])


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
        ({"depth": 0}, "depth"),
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
