"""Checks that a bundle gives its model's scores, from raw text, in shapes that the trace never saw."""

import dataclasses

import numpy as np

from clinsim.data import Pair, sample_pairs
from clinsim.errors import ClinsimError
from clinsim.runtime.pipeline import Pipeline

TOLERANCE = 1e-3
_LARGE_SCORE = 100  # dot products can exceed it, and their rounding grows with them
_MOST_PADDING = 512


def builtin_pairs(count: int) -> list[Pair]:
    """From the built-in sample, so that no user's sentence shapes a bundle or ends up in one."""
    texts = sample_pairs().texts
    return list(texts[:: len(texts) // count][:count])


def awkward_pairs() -> list[Pair]:
    sentence = "Denies chest pain, but reports dyspnea on exertion since Tuesday. "
    return [
        ("ALL", "all"),
        ("", ""),
        (sentence * 200, "pain"),  # past most length limits
        ("x", sentence * 3),
        ("Température 38,5 °C", "发热 fever"),
    ]


def check_parity(trained: Pipeline, exported: Pipeline) -> None:
    pairs = sorted(builtin_pairs(12) + awkward_pairs(), key=lambda pair: len(pair[0]) + len(pair[1]))
    expected = dataclasses.replace(trained, windows=False).score(pairs).scores  # so that the network is filled
    tolerance = TOLERANCE * max(1, np.abs(expected).max() / _LARGE_SCORE)
    # One input at a time; threes; and the shortest in one batch, as mostly padding.
    padded = min(exported.featurizer.settings.max_length, _MOST_PADDING)
    for batch_size, pad_to, count in ((1, None, len(pairs)), (3, None, len(pairs)), (100, padded, 5)):
        reader = dataclasses.replace(exported, batch_size=batch_size, pad_to=pad_to, windows=False)
        gap = float(np.abs(reader.score(pairs[:count]).scores - expected[:count]).max())
        if not gap <= tolerance:
            raise ClinsimError(
                f"The exported graph differs from the trained model by {gap:.4f} at batch size {batch_size}; the limit "
                f"is {tolerance:.2g}. No bundle was written. Use a BERT-like architecture, which traces faithfully."
            )
