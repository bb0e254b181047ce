import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from clinsim import ClinsimError
from clinsim.runtime.linked_file import LinkedFile
from clinsim.runtime.sent2vec import Sent2Vec
from clinsim.runtime.words import content_words, split_words
from tests.vector_lookalikes import random_vectors, write_sent2vec

WORDS = ["chest", "pain", "fever"]


@pytest.mark.skipif("CLINSIM_DATA" not in os.environ, reason="CLINSIM_DATA is unset, so EPFL's output is not at hand")
def test_vectors_match_the_output_of_epfl():
    folder = Path(os.environ["CLINSIM_DATA"]) / "sent2vec"
    expected = np.loadtxt(folder / "vectors.txt")
    sentences = (folder / "sentences.txt").read_bytes().decode().split("\n")[: len(expected)]
    model = Sent2Vec(folder / "tiny.bin")
    assert expected.shape == (40, 16)
    np.testing.assert_allclose([model.embed(sentence) for sentence in sentences], expected, atol=1e-4)


def test_a_vector_is_the_mean_of_known_words_and_their_bigram(tmp_path):
    model, rows = Sent2Vec(write_sent2vec(tmp_path / "v.bin", WORDS)), random_vectors(53, 24)
    bigram = 3 + (1 * 116049371 + 2) % 50
    np.testing.assert_allclose(model.embed("pain unheard\nfever"), rows[[1, 2, bigram]].mean(axis=0), atol=1e-6)
    assert not model.embed("unheard").any()


@pytest.mark.parametrize("kept", [30, 100, 1000, -1])
def test_a_cut_download_is_refused(tmp_path, kept):
    path = write_sent2vec(tmp_path / "v.bin", WORDS)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ClinsimError, match="is cut short"):
        Sent2Vec(path)


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_a_file_of_biosentvecs_shape_takes_under_2_gb(tmp_path):
    words = [f"w{number}" for number in range(3_000_000)]
    path = write_sent2vec(tmp_path / "huge.bin", words, width=700, buckets=2_000_000, sparse=True)
    script = """
import pathlib, random, re, sys
from clinsim.runtime.sent2vec import Sent2Vec
model = Sent2Vec(pathlib.Path(sys.argv[1]))
vectors = [model.embed(" ".join(f"w{random.randrange(3_000_000)}" for _ in range(20))) for _ in range(1000)]
print(len(vectors[0]), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    try:
        assert path.stat().st_size > 21e9
        done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True)
    finally:
        path.unlink()
    width, peak_kb = map(int, done.stdout.split())
    assert width == 700
    assert peak_kb < 2e6


def test_a_moved_file_is_found_only_where_the_user_says_and_only_if_it_is_the_same(tmp_path, monkeypatch):
    linked = LinkedFile.to(write_sent2vec(tmp_path / "v.bin", WORDS))
    moved = (tmp_path / "v.bin").rename(tmp_path / "moved.bin")
    with pytest.raises(ClinsimError, match=r"is not there\. Set CLINSIM_VECTORS"):
        linked.find()
    monkeypatch.setenv("CLINSIM_VECTORS", str(moved))
    assert linked.find() == moved
    write_sent2vec(moved, WORDS, seed=1)
    with pytest.raises(ClinsimError, match="not the file that it was trained on"):
        linked.find()


def test_stop_words_go_and_negations_stay():
    words = content_words(split_words("She doesn't have X-ray changes, and can't walk 1,000 m/day."))
    assert words == ["not", "x-ray", "changes", "not", "walk", "1,000", "day"]
