"""Where on the scale a model goes wrong, as in Figure 2 and Tables 4 and 5 of Chen et al. (2021)."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from clinsim.data.pairs import Pairs, Scale
from clinsim.results import Band, Miss

_BANDS = 5
_WORST = 3


def _band_of(gold: np.ndarray, scale: Scale) -> np.ndarray:
    """A score on a boundary goes up, as 4.0 does in the paper. Rounded, since a product may fall just short."""
    return np.floor(np.round((gold - scale[0]) / (scale[1] - scale[0]) * _BANDS, 6)).clip(0, _BANDS - 1)


def band_errors(gold: Sequence[float], predicted: np.ndarray, scale: Scale) -> list[Band]:
    """`predicted` has a row for each seed."""
    truth = np.asarray(gold)
    errors, bands, edges = (predicted - truth) ** 2, _band_of(truth, scale), np.linspace(*scale, _BANDS + 1)
    return [
        Band(
            low=edges[band],
            high=edges[band + 1],
            count=inside.sum(),
            mse=errors[:, inside].mean() if inside.any() else None,
            sd=errors[:, inside].mean(axis=1).std(ddof=1) if inside.any() and len(errors) > 1 else None,
        )
        for band, inside in enumerate(bands == band for band in range(_BANDS))
    ]


def worst_pairs(test: Pairs, predicted: np.ndarray, scale: Scale, show_text: bool) -> list[Miss]:
    truth = np.asarray(test.scores)
    bands, order = _band_of(truth, scale), np.argsort(-np.abs(predicted - truth), kind="stable")
    ends: dict[Literal["low", "high"], int] = {"low": 0, "high": _BANDS - 1}
    return [
        Miss(
            similarity=end,
            row=row + 1,
            gold=truth[row],
            predicted=float(predicted[row]),
            sentences=test.texts[row] if show_text else None,
        )
        for end, band in ends.items()
        for row in order[bands[order] == band][:_WORST].tolist()
    ]
