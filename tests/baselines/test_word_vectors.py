import os
import types

import numpy as np
import pytest

from baselines import vector_files
from baselines.vector_files import own_vectors, published_vectors
from baselines.word_table import read_word_vectors
from clinsim import ClinsimError
from clinsim_torch.checkpoints.hub import UnavailableError
from distill.config import StudyConfig
from distill.study.planning.starts import fetch_study
from tests.vector_lookalikes import glove_text, random_vectors, write_glove_zip, write_sent2vec

WORDS = ["the", "fièvre", ".\u00a0.", "12"]
VECTORS = random_vectors(4, 5)


def binary(ending):
    return b"4 5\n" + b"".join(w.encode() + b" " + v.tobytes() + ending for w, v in zip(WORDS, VECTORS, strict=True))


FORMS = {
    "glove": glove_text(WORDS, VECTORS),
    "word2vec text": b"4 5\n" + glove_text(WORDS, VECTORS).replace(b"\n", b" \r\n"),
    "word2vec binary": binary(b"\n"),
    "word2vec binary with no line feeds": binary(b""),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_format_is_told_by_its_content(tmp_path, form):
    (tmp_path / "v.bin").write_bytes(FORMS[form])
    words, vectors = read_word_vectors(tmp_path / "v.bin", 100)
    assert words == WORDS
    np.testing.assert_array_equal(vectors, VECTORS)


def test_a_zip_gives_the_first_rows_of_its_widest_member(tmp_path):
    np.testing.assert_array_equal(read_word_vectors(write_glove_zip(tmp_path / "g.zip"), 7)[1], random_vectors(7, 24))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (FORMS["glove"][:-15], "line 4 is not a word and 5 numbers"),
        (binary(b"")[:-3], "cut short, with 3 of 4 words"),
        (b"", "no vectors"),
        (b"the nan 1\n", "not finite"),
        (b"PK\3\4 cut", "not a zip file"),
        (b"\xba\x16\x4f\x2f", "sent2vec"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "v").write_bytes(content)
    with pytest.raises(ClinsimError, match=cause):
        read_word_vectors(tmp_path / "v", 100)


def test_identity_follows_content_and_for_a_huge_file_the_time_of_change(tmp_path, monkeypatch):
    def identity(seed):
        return own_vectors("biosentvec", write_sent2vec(tmp_path / "v.bin", WORDS, seed=seed)).identity

    assert identity(0) == identity(0) != identity(1)
    monkeypatch.setattr(vector_files, "_HASHED_WHOLE", 0)
    monkeypatch.setattr(vector_files, "checksum", lambda path: pytest.fail("a huge file was hashed whole"))
    before = identity(0)
    assert own_vectors("biosentvec", tmp_path / "v.bin").identity == before
    os.utime(tmp_path / "v.bin", (1, 1))
    assert own_vectors("biosentvec", tmp_path / "v.bin").identity != before


def test_fetch_downloads_one_file_of_glove_for_use_offline(tmp_path, monkeypatch):
    asked = []

    def download(hub_id, name, revision):
        asked.append((hub_id, name))
        return write_glove_zip(tmp_path / "cache" / name)

    listing = [types.SimpleNamespace(rfilename=name) for name in ("glove.6B.zip", "glove.840B.300d.zip")]
    info = types.SimpleNamespace(siblings=listing)
    monkeypatch.setattr("huggingface_hub.HfApi.model_info", lambda *_, **__: info)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(UnavailableError, match="has not been fetched"):
        published_vectors("glove", tmp_path / "models", offline=True)
    fetch_study(StudyConfig(teacher="none", baseline=["cnn", "forest"]), tmp_path / "models")
    assert asked == [("stanfordnlp/glove", "glove.6B.zip")]
    found = published_vectors("glove", tmp_path / "models", offline=True)
    assert found.path.read_bytes() == (tmp_path / "cache" / "glove.6B.zip").read_bytes()


def test_a_vector_file_of_ones_own_has_nothing_to_download(tmp_path):
    own = own_vectors("biosentvec", write_sent2vec(tmp_path / "v.bin", WORDS))
    assert own.downloaded() is own
