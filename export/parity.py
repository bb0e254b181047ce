"""Checks that a bundle gives its model's scores, from raw text, in shapes that the trace never saw."""

import dataclasses

import numpy as np

from clinsim.data import Pair, sample_pairs
from clinsim.errors import ClinsimError
from clinsim.runtime.pipeline import Pipeline

TOLERANCE = 1e-3


def builtin_pairs(count: int) -> list[Pair]:
    """From the built-in sample, so that no user's sentence shapes a bundle or ends up in one."""
    texts = sample_pairs().texts
    return list(texts[:: len(texts) // count][:count])


def awkward_pairs() -> list[Pair]:
    sentence = "Denies chest pain, but reports dyspnea on exertion since Tuesday. "
    return [
        ("ALL", "all"),
        ("", ""),
        (sentence * 200, "pain"),  # past any length limit
        ("x", sentence * 3),
        ("Température 38,5 °C", "发热 fever"),
    ]


def check_parity(trained: Pipeline, exported: Pipeline) -> None:
    pairs = builtin_pairs(12) + awkward_pairs()
    expected = trained.score(pairs).scores
    # One input at a time; threes; and everything in one batch, so that short inputs are mostly padding.
    limit = exported.featurizer.settings.max_length
    for batch_size, pad_to, count in ((1, None, len(pairs)), (3, None, len(pairs)), (100, limit, 5)):
        scores = dataclasses.replace(exported, batch_size=batch_size, pad_to=pad_to).score(pairs[-count:]).scores
        gap = float(np.abs(scores - expected[-count:]).max())
        if not gap <= TOLERANCE:
            raise ClinsimError(
                f"The exported graph differs from the trained model by {gap:.4f} at batch size {batch_size}; the limit "
                f"is {TOLERANCE}. No bundle was written. Use a BERT-like architecture, which traces faithfully."
            )
