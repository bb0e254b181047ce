"""Training a network to give target scores: gold labels here, and a teacher's in `distill`."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from clinsim.data.pairs import Pair, Scale
from clinsim.family import Fitting
from clinsim.runtime.featurizer import Encoded
from clinsim.training.loop import Phase, train
from clinsim.training.model import TorchModel, Towers
from clinsim.training.schedule import Schedule

_CALIBRATION_PAIRS = 512
_STEEPEST_SLOPE = 4.0


def to_unit(scores: Sequence[float] | np.ndarray, scale: Scale) -> np.ndarray:
    return ((np.asarray(scores) - scale[0]) / (scale[1] - scale[0])).astype(np.float32)


class EncodedPairs:
    """Pairs featurized once, and the forward pass over any of them."""

    def __init__(self, model: TorchModel, pairs: Sequence[Pair]) -> None:
        self._model = model
        self._sides: list[list[Encoded]]
        if isinstance(model.network, Towers):
            self._sides = [model.featurizer.encode([pair[side] for pair in pairs]) for side in (0, 1)]
        else:
            self._sides = [model.featurizer.encode(pairs)]
        self.lengths = [max(row.length for row in rows) for rows in zip(*self._sides, strict=True)]

    def forward(self, rows: list[int]) -> tuple[Tensor, Tensor | None]:
        """Unit scores [rows]; and for two towers the vectors [2 * rows, width], first sentences before second ones."""
        network = self._model.network
        feeds = self._model.tensors([side[row] for side in self._sides for row in rows])
        if not isinstance(network, Towers):
            return network(**feeds).float()[:, 0], None
        encoded = [part.float() for part in network.encode(**feeds)]
        with torch.autocast(self._model.device.type, enabled=False):  # a score needs more digits than bfloat16 has
            return network.compare(*zip(*(part.chunk(2) for part in encoded), strict=True)), encoded[0]


def calibrate(model: TorchModel, pairs: Sequence[Pair], targets: np.ndarray) -> None:
    """Fits a two-tower model's calibration to unit targets, or training would bend the vectors to fix an offset."""
    if not isinstance(model.network, Towers):
        return
    rows = np.random.default_rng(0).permutation(len(pairs))[:_CALIBRATION_PAIRS]
    vectors, _ = model.pipeline().outputs([sentence for row in rows for sentence in pairs[row]])
    cosines = (vectors[0::2] * vectors[1::2]).sum(axis=1)
    # Matching the spread, not least squares: a weak start would give a flat line and so no gradient.
    slope = min(targets[rows].std() / max(cosines.std(), 1e-6), _STEEPEST_SLOPE)
    with torch.no_grad():
        model.network.calibration.copy_(torch.tensor([slope, targets[rows].mean() - slope * cosines.mean()]))


def fit_to_gold(model: TorchModel, schedule: Schedule, fitting: Fitting) -> None:
    assert fitting.train.scores is not None
    targets = to_unit(fitting.train.scores, fitting.scale)
    model.network.to(fitting.device)
    calibrate(model, fitting.train.texts, targets)
    pairs = EncodedPairs(model, fitting.train.texts)

    def loss(rows: list[int]) -> Tensor:
        return torch.nn.functional.mse_loss(pairs.forward(rows)[0], model.tensor(targets[rows]))

    train(model, Phase("gold", schedule, pairs.lengths, loss), fitting)
