import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import clinsim
from clinsim import ClinsimError
from clinsim.data import sample_pairs


@pytest.fixture(scope="module")
def model(bundles):
    return clinsim.load(bundles["bilstm-int8"], exact=True)


@pytest.fixture
def saved(model, tmp_path):
    path = tmp_path / "notes.index"
    model.index(["Denies chest pain.", "Left knee swollen.", "pain " * 600]).save(path)
    return path


@pytest.mark.parametrize("name", ["minilm-int8", "bilstm-int8", "tower-onnx"])
@pytest.mark.parametrize("odd", [False, True])
def test_an_index_gives_the_top_hits_and_scores_that_its_texts_do(bundles, tmp_path, name, odd):
    model, sentences = clinsim.load(bundles[name]), [text for pair in sample_pairs().texts[::8] for text in pair]
    notes = [" ".join(sentences[start : start + 70]) for start in (0, 100)]
    texts = [*sentences, *notes, "", "胸痛"] if odd else sentences
    model.index(texts).save(tmp_path / "notes")
    index = model.load_index(tmp_path / "notes")

    @settings(derandomize=True, deadline=None, max_examples=5)
    @given(st.sampled_from(sentences), st.sampled_from([1, 10, None]), st.sampled_from([None, 1e9]))
    @example(notes[0], 3, None)
    def check(query, top_k, budget_ms):
        scores = {hit.index: hit.score for hit in model.rerank(query, texts)}
        hits = model.rerank(query, index, top_k, budget_ms)
        assert [hit.score for hit in hits] == pytest.approx(list(scores.values())[:top_k], abs=0.01)
        assert [hit.score for hit in hits] == pytest.approx([scores[hit.index] for hit in hits], abs=0.01)
        assert {hit.scored_by for hit in hits} == {"model"}

    check()


def test_an_index_reads_few_of_its_texts(bundles, monkeypatch):
    model, read = clinsim.load(bundles["bilstm-int8"]), []
    texts = list(dict.fromkeys(text for pair in sample_pairs().texts for text in pair))
    index, encode = model.index(texts), model._featurizer.encode
    monkeypatch.setattr(model._featurizer, "encode", lambda given: read.extend(given) or encode(given))
    assert model.rerank(texts[700], index, top_k=1)[0].index == 700 and len(read) < len(texts) / 4


def test_an_index_holds_text_only_where_its_scores_need_it_and_is_private(saved, bundles, tmp_path):
    plain = clinsim.load(bundles["minilm-int8"]).index(["Left knee swollen."])
    plain.save(tmp_path / "plain")
    assert not plain.holds_text and b"knee" not in (tmp_path / "plain").read_bytes()
    assert b"knee" in saved.read_bytes() and saved.stat().st_mode & 0o777 == 0o600


def test_a_copy_of_the_bundle_accepts_the_index(saved, copy):
    assert clinsim.load(copy).rerank("Denies chest pain.", clinsim.load(copy).load_index(saved))[0].index == 0


@pytest.mark.parametrize("name", ["bilstm-onnx", "minilm-int8", "clinicalbert-int8"])
def test_an_index_from_another_model_is_refused(model, saved, bundles, name):
    other = clinsim.load(bundles[name])
    with pytest.raises(ClinsimError, match="made by another model"):
        other.load_index(saved)
    with pytest.raises(ClinsimError, match="made by another model"):
        other.rerank("pain", model.load_index(saved))


def test_a_cross_encoder_says_why_it_has_no_index(bundles):
    with pytest.raises(ClinsimError, match="reads both sentences together"):
        clinsim.load(bundles["clinicalbert-int8"]).index(["pain"])


def test_no_changed_byte_gives_other_scores_or_a_traceback(model, saved):
    whole, expected, refused = saved.read_bytes(), model.rerank("pain", model.load_index(saved)), 0
    places = range(0, len(whole), max(1, len(whole) // 200))
    for place in places:
        saved.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            assert model.rerank("pain", model.load_index(saved)) == expected  # such as a changed date
        except ClinsimError:
            refused += 1
    assert refused > len(places) / 2


@pytest.mark.parametrize("kept", [0, 10, -10])
def test_a_cut_index_is_refused(model, saved, kept):
    saved.write_bytes(saved.read_bytes()[:kept])
    with pytest.raises(ClinsimError, match="is damaged"):
        model.load_index(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "Upgrade"),
        ({"truncated": np.zeros(2, bool)}, "is damaged"),
        ({"vectors": np.full((3, 4), np.nan)}, "is damaged"),
        ({"vectors": np.array([{}, {}, {}])}, "is damaged"),  # would need unpickling
    ],
)
def test_a_newer_or_malformed_index_is_refused(model, saved, change, message):
    with np.load(saved) as arrays:
        content = dict(arrays) | change
    with saved.open("wb") as file:
        np.savez(file, **content)
    with pytest.raises(ClinsimError, match=message):
        model.load_index(saved)


def test_a_save_replaces_an_index_and_no_other_file(model, saved, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ClinsimError, match="left alone"):
        model.index(["pain"]).save(tmp_path / "notes.txt")
    model.index(["pain"]).save(saved)
    assert (tmp_path / "notes.txt").read_text() == "mine" and len(model.load_index(saved)) == 1


def test_a_path_that_cannot_be_used_is_named(model, saved, tmp_path):
    with pytest.raises(ClinsimError, match="There is no index at"):
        model.load_index(tmp_path / "absent")
    with pytest.raises(ClinsimError, match="Cannot save the index"):
        model.load_index(saved).save(saved / "inside")
