import numpy as np
import pytest

import clinsim
from clinsim import ClinsimError


@pytest.fixture(scope="module")
def model(bundles):
    return clinsim.load(bundles["bilstm-int8"], exact=True)


@pytest.fixture
def saved(model, tmp_path):
    path = tmp_path / "notes.index"
    model.index(["Denies chest pain.", "Left knee swollen.", "pain " * 2000]).save(path)
    return path


def test_an_index_ranks_as_its_texts_do_where_there_is_no_head(bundles, pairs, tmp_path):
    model = clinsim.load(bundles["minilm-int8"], exact=True)
    texts = [sentence for pair in pairs for sentence in pair] * 2 + ["pain " * 2000]
    model.index(texts).save(tmp_path / "notes")
    index, expected = model.load_index(tmp_path / "notes"), model.rerank("No chest pain.", texts)
    assert (len(index), expected.truncated) == (401, 1)
    assert model.rerank("No chest pain.", index) == expected
    assert model.rerank("No chest pain.", index, budget_ms=1e9) == expected


def test_an_index_holds_no_text_and_is_private(saved):
    assert b"knee" not in saved.read_bytes()
    assert saved.stat().st_mode & 0o777 == 0o600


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
    places = range(0, len(whole), max(1, len(whole) // 600))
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
        ({"format": 2}, "Upgrade"),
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


def test_a_path_that_cannot_be_used_is_named(model, saved, tmp_path):
    with pytest.raises(ClinsimError, match="There is no index at"):
        model.load_index(tmp_path / "absent")
    with pytest.raises(ClinsimError, match="Cannot save the index"):
        model.load_index(saved).save(saved / "inside")
