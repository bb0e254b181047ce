import time
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clinsim
from clinsim import ClinsimError
from clinsim.runtime import ranking as deadlines
from clinsim.runtime.ranking import Reached, Request
from clinsim.runtime.windows import best_windows, fit_test, split

QUERY = "The patient died."
NOTE = "Denies chest pain, but reports dyspnea on exertion since Tuesday. " * 30


@pytest.mark.parametrize("name", ["bilstm-onnx", "static-onnx", "clinicalbert-onnx"])
def test_a_long_note_is_read_to_its_end_and_takes_its_best_window(bundles, name):
    notes = [NOTE + "She went home.", "No fever.", NOTE + QUERY]
    plain, model = clinsim.load(bundles[name], exact=True), clinsim.load(bundles[name], exact=True, windows=True)
    cut, whole = plain.rerank(QUERY, notes), model.rerank(QUERY, notes)
    assert (cut.cut, cut.truncated, whole.cut, whole.scored) == ((0, 2), 2, (), 3)
    for hit in whole:
        parts = [text for text, _ in split(notes[hit.index], fit_test(model._pipeline, QUERY), model.max_length)]
        scores, truncated = plain.score_counted([(QUERY, part) for part in parts])
        assert hit.score == pytest.approx(scores.max(), abs=1e-5) and not truncated
        assert notes[hit.index].endswith(parts[-1]) and len(parts) < 20
    assert len(model.rerank(QUERY, [])) == 0


def test_a_query_that_is_itself_too_long_is_reported_and_does_not_shred_the_note(bundles):
    model = clinsim.load(bundles["clinicalbert-onnx"], windows=True)
    assert model.rerank(NOTE, [NOTE, "No fever."]).cut == (0, 1)
    assert len(list(split(NOTE, fit_test(model._pipeline, NOTE), model.max_length))) < 40


def test_an_index_has_no_windows(bundles):
    model = clinsim.load(bundles["bilstm-onnx"], windows=True)
    with pytest.raises(ClinsimError, match="no windows"):
        model.rerank(QUERY, model.index([NOTE]))


@given(st.lists(st.sampled_from(["", "", " ", "\n"]), max_size=400), st.integers(8, 60))
def test_windows_fit_overlap_and_cover_any_text(gaps, room):
    text = "".join(chr(0x4E00 + place) + gap for place, gap in enumerate(gaps))  # no character twice
    windows, ends = zip(*split(text, lambda part: len(part) <= room, 16), strict=True)
    assert ends == (False,) * (len(ends) - 1) + (True,) and max(map(len, windows)) <= room
    assert set("".join(windows)) == set(text)
    assert all(set(one) & set(other) for one, other in pairwise(windows))


def test_the_deadline_holds_and_a_candidate_left_unfinished_is_cut(monkeypatch):
    now = [time.perf_counter()]
    monkeypatch.setattr(deadlines.score_until, "__defaults__", (None, 1, lambda: now[0]))

    def read(texts):
        now[0] += 1e-3 * len(texts)
        return Reached(np.array([float(text) for text in texts]), np.zeros(len(texts), bool))

    def candidate(count):
        return ((str(place), place == count - 1) for place in range(count))

    request = Request(QUERY, None, now[0], 0.1)
    scores, cut = best_windows(map(candidate, [10**9, 3, 50, 3]), read, lambda _: 1.0, request)
    assert now[0] - request.started <= 0.1
    assert cut.tolist() == [True, False, True] and scores[:2].tolist() == [63, 2] and 20 < scores[2] < 49
