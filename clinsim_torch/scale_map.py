"""Puts a trained model's scores on the labels' scale without changing their order."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import nnls
from scipy.special import expit

from clinsim.data.pairs import Pair, Scale
from clinsim.errors import ClinsimError
from clinsim.progress import notice
from clinsim_torch.training.loop import to_unit
from clinsim_torch.training.model import TorchModel
from clinsim_torch.transformer import ImportedCrossEncoder, TransformerTowers

_MOST_PAIRS = 1000
_MOST_SEGMENTS = 8
_PAIRS_IN_SEGMENT = 40
_NARROWEST_SEGMENT = 0.02  # a steeper step would magnify the rounding of ONNX and int8
_LEAST_RISE = 0.01  # of the scale, so that a flat fit does not turn different scores into ties
_LEAST_SPREAD = 1e-3


def fit_scale_map(
    model: TorchModel, pairs: Sequence[Pair], scores: Sequence[float] | np.ndarray, scale: Scale
) -> TorchModel:
    """A model from `import_trained` with a rising map to `scale` inside it, fitted by least squares.

    Two towers get a line, since a bundle scores them by one, and a cross-encoder gets a curve. `model` is left as it
    was, and shares its transformer with the result.
    """
    if not len(pairs) or len(pairs) != len(scores):
        raise ClinsimError(f"Got {len(pairs)} pairs and {len(scores)} scores. Give one score for each of some pairs.")
    rows = np.random.default_rng(0).permutation(len(pairs))[:_MOST_PAIRS]
    sample, targets = [pairs[row] for row in rows], to_unit(scores, scale)[rows].astype(np.float64)
    network = model.network
    if isinstance(network, ImportedCrossEncoder):
        raw = replace(model, network=network.with_output({"kind": "identity"}), scale=None)
        outputs = raw.pipeline().score(sample).scores.astype(np.float64)
        network = network.with_output(_curve(outputs, targets))
    else:
        assert isinstance(network, TransformerTowers)
        network = copy.deepcopy(network, {id(network.encoder): network.encoder})
        with torch.no_grad():
            network.calibration.copy_(torch.tensor([1.0, 0.0]))
        outputs = replace(model, network=network, scale=None).pipeline().score(sample).scores.astype(np.float64)
        with torch.no_grad():
            network.calibration.copy_(torch.tensor(_line(outputs, targets)))
    if _covariance(outputs, targets) <= 0:
        notice("The trained model's scores do not rise with the labels, so on their scale it is almost constant.")
    return replace(model, network=network, scale=scale)


def _covariance(outputs: np.ndarray, targets: np.ndarray) -> float:
    return float(np.mean((outputs - outputs.mean()) * (targets - targets.mean())))


def _line(cosines: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    least = _LEAST_RISE / max(np.ptp(cosines), 1)  # dot products can span hundreds
    slope = max(_covariance(cosines, targets) / max(cosines.std(), _LEAST_SPREAD) ** 2, least)
    return slope, targets.mean() - slope * cosines.mean()


def _curve(logits: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
    """Straight segments over a gently squashed logit, so that it goes on rising beyond the sample, within 0 to 1."""
    centre, spread = logits.mean(), 2 * max(logits.std(), _LEAST_SPREAD)
    squashed = expit((logits - centre) / spread)
    segments = int(np.clip(len(logits) // _PAIRS_IN_SEGMENT, 1, _MOST_SEGMENTS))
    # The outermost knots lie at the sample's ends, where the labels usually reach the ends of their scale.
    inner = np.quantile(squashed, np.linspace(0, 1, segments + 1))
    knots = np.unique(np.round(np.r_[0, inner, 1] / _NARROWEST_SEGMENT)) * _NARROWEST_SEGMENT
    starts, widths = knots[:-1], np.diff(knots)
    climbed = np.clip((squashed[:, None] - starts) / widths, 0, 1)  # [pairs, segments]
    # The unknowns are the floor, each rise and the room left at the top. A heavy last row makes them add up to 1.
    design = np.c_[np.ones(len(logits)), climbed, np.zeros(len(logits))]
    heavy = 100 * len(logits) ** 0.5
    shares = nnls(np.r_[design, np.full((1, design.shape[1]), heavy)], np.r_[targets, heavy], maxiter=1000)[0]
    shares *= (1 - _LEAST_RISE) / shares.sum()
    return {
        "kind": "curve",
        "centre": float(centre),
        "spread": float(spread),
        "floor": float(shares[0]),
        "starts": starts.tolist(),
        "widths": widths.tolist(),
        "rises": (shares[1:-1] + _LEAST_RISE * widths).tolist(),
    }
