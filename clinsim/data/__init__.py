"""The one reader of sentence pairs: files as people save them, named sets and the built-in sample."""

from clinsim.data.columns import ReadOptions
from clinsim.data.decoding import read_sentences
from clinsim.data.loading import load_dataset, load_scored
from clinsim.data.pairs import Dataset, Pair, Pairs, Scale, fingerprint, sentence_key
from clinsim.data.reader import stream_pairs
from clinsim.data.scale import parse_scale
from clinsim.data.sources import fetch_dataset, sample_pairs

__all__ = [
    "Dataset",
    "Pair",
    "Pairs",
    "ReadOptions",
    "Scale",
    "fetch_dataset",
    "fingerprint",
    "load_dataset",
    "load_scored",
    "parse_scale",
    "read_sentences",
    "sample_pairs",
    "sentence_key",
    "stream_pairs",
]
