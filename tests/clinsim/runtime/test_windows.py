"""Text past a model's limit."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clinsim
from clinsim.data import sample_pairs
from clinsim.runtime.model import Model
from clinsim.runtime.windows import WindowedPair, split

QUERY = "The patient died."
SENTENCES = [first for first, _ in sample_pairs().texts]
NOTE, ENDING, OTHER_ENDING = (" ".join(SENTENCES[start:stop]) for start, stop in ((0, 70), (300, 330), (600, 630)))


@pytest.fixture(params=["bilstm-onnx", "static-onnx", "minilm-onnx", "clinicalbert-onnx"])
def bundle(request, bundles):
    return bundles[request.param]


def test_a_query_gets_the_best_window_of_a_long_note(bundle):
    notes = [f"{NOTE} She went home.", "No fever.", f"{NOTE} {QUERY}"]
    cutting, model = (clinsim.load(bundle, exact=True, windows=windows) for windows in (False, True))
    cut, whole = cutting.rerank(QUERY, notes), model.rerank(QUERY, notes)
    assert (cut.cut, cut.truncated, whole.cut, whole.scored) == ((0, 2), 2, (), 3)
    for hit in whole:
        parts = list(split(notes[hit.index], lambda part: model._pipeline.fits((QUERY, part)), model.max_length))
        scores, truncated = cutting.score_counted([(QUERY, part) for part in parts])
        assert hit.score == pytest.approx(scores.max(), abs=1e-5) and not truncated
        assert hit.score == pytest.approx(model.score([(QUERY, notes[hit.index])])[0], abs=1e-5)
        assert notes[hit.index].endswith(parts[-1]) and len(parts) < 30


def test_two_notes_that_differ_only_past_the_limit_are_told_apart(bundle):
    first, second = f"{NOTE} {ENDING}", f"{NOTE} {OTHER_ENDING}"
    cutting, model = clinsim.load(bundle, exact=True, windows=False), clinsim.load(bundle, exact=True)
    pairs = [(first, first), (first, second), (NOTE, NOTE), (NOTE, first)]
    assert np.ptp(cutting.score_counted(pairs).scores) == 0
    scores, truncated = model.score_counted(pairs)
    assert scores[0] != scores[1] and scores[2] != scores[3] and not truncated
    if model.two_towers:
        assert scores[0] > scores[1] and scores[2] > scores[3]
        assert model.score([(second, first)])[0] == pytest.approx(scores[1], abs=1e-4)
        vectors = model.encode([first, second, QUERY])
        assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5) and (vectors[0] != vectors[1]).any()
        assert np.array_equal(vectors[2], cutting.encode([QUERY])[0])


def test_two_long_texts_cost_reads_in_proportion_to_their_length_and_each_window_meets_its_like():
    text = " ".join(f"word{number}" for number in range(3000))
    moved = " ".join(f"word{number}" for number in [*range(1500, 3000), *range(1500)])
    windowed = WindowedPair.read_together((text, moved), lambda pair: len(pair[0]) + len(pair[1]) <= 400, 64)
    assert 100 < len(windowed.pairs) <= sum(map(len, windowed.sides))
    assert np.mean([bool(set(first.split()) & set(second.split())) for first, second in windowed.pairs]) == 1


def test_a_deadline_holds_against_a_huge_candidate(bundles, clock, monkeypatch):
    model, score = clinsim.load(bundles["bilstm-onnx"]), Model._score

    def paced(scorer, pipeline, pairs, query=None):
        clock.now += sum(len(text) for _, text in pairs) * 1e-5
        return score(scorer, pipeline, pairs, query)

    monkeypatch.setattr(Model, "_score", paced)
    ranking = model.rerank(QUERY, [NOTE * 1000, "No fever.", QUERY], budget_ms=300)
    assert (ranking.scored, ranking.cut, ranking[0].index) == (3, (0,), 2) and clock.now <= 0.3


@settings(derandomize=True)
@given(st.lists(st.sampled_from(["", "", " ", "\n"]), max_size=400), st.integers(8, 60))
def test_windows_fit_overlap_and_cover_any_text(gaps, room):
    text = "".join(chr(0x4E00 + place) + gap for place, gap in enumerate(gaps))  # no character twice
    windows = list(split(text, lambda part: len(part) <= room, 16))
    assert max(map(len, windows)) <= room and set("".join(windows)) == set(text)
    assert all(set(one) & set(other) for one, other in pairwise(windows))
