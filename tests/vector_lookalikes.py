"""Tiny files in the formats of GloVe and BioSentVec, over the words of the built-in sample."""

import struct
import zipfile
from collections import Counter

import numpy as np

from clinsim.data import sample_pairs
from clinsim.runtime.words import split_words


def sample_words():
    return [word for word, _ in Counter(split_words(" ".join(sample_pairs().sentences()))).most_common()]


def random_vectors(count, width, seed=0):
    return np.random.default_rng(seed).normal(size=(count, width)).round(3).astype("<f4")


def glove_text(words, vectors):
    return "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in zip(words, vectors, strict=True)).encode()


def write_glove_zip(path, widths=(8, 24, 16)):
    words = sample_words()
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for width in widths:
            archive.writestr(f"glove.6B.{width}d.txt", glove_text(words, random_vectors(len(words), width)))
    return path


def write_sent2vec(path, words, width=24, buckets=50, seed=0, sparse=False):
    """With `sparse`, both matrices are holes, so a file of any size takes only its dictionary's space."""
    rows = len(words) + buckets
    with path.open("wb") as file:
        file.write(struct.pack("<2i12id", 793712314, 11, width, 5, 5, 1, 10, 2, 2, 4, buckets, 0, 0, 100, 1e-4))
        file.write(struct.pack("<3i2q", len(words), len(words), 0, 1000, -1))
        tail = struct.pack("<xqb", 1, 0)
        file.writelines(word.encode() + tail for word in words)
        for count in (rows, len(words)):
            file.write(struct.pack("<?2q", False, count, width))
            if sparse:
                file.seek(4 * count * width, 1)
            else:
                file.write(random_vectors(count, width, seed).tobytes())
        file.truncate()
    return path
