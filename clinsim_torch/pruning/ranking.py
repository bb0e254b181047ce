"""Orders each sublayer's heads or units by how much of the model's score they explain, and shares out a budget."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from clinsim.data.pairs import Pair
from clinsim.progress import track
from clinsim_torch.pruning.calibration import PruningSettings, batches, prunable_encoder
from clinsim_torch.pruning.moments import Moments
from clinsim_torch.sublayers import ARCHITECTURES, Sublayer, sublayers_of
from clinsim_torch.training.device import mixed_precision
from clinsim_torch.training.model import Network, TorchModel, Towers
from clinsim_torch.transformer import ImportedCrossEncoder

_FILE = "ranking.json"
_BATCH = 8  # the backward pass holds every layer's activations
_RIDGE = 1e-3
_DIRECTIONS = 192  # of the gradient's covariance; the rest hardly move the score
_PANEL = 64  # columns of the Cholesky factor that are taken out of the covariance at once
_UNIT_STEP = 32  # int8 kernels work in blocks of columns
_IMPORTANCE_RIDGE = 1e-2
# In the int8 multiply-adds that take as long in ONNX Runtime: one of attention's own, and a unit's activation.
_ATTENDING_TIME, _ACTIVATION_TIME = 5, 120


class RankedParts(BaseModel):
    """One sublayer's heads or units, the most useful first."""

    model_config = ConfigDict(frozen=True)

    order: list[int]
    gains: list[float]  # the squared error in the score that each removes, given those before it
    cost: float  # of one part, in multiply-adds for a token
    time: float  # of one part, as the int8 multiply-adds that take as long
    step: int  # parts are kept in multiples of this
    importance: list[float]  # a linear map and its bias, from a token's normed sum to the log of its gradient's share

    def best_size(self, price: float) -> int:
        sizes = np.r_[self.step : len(self.order) : self.step, len(self.order)]
        return int(sizes[np.argmax(np.cumsum(self.gains)[sizes - 1] - price * self.time * sizes)])

    def token_weights(self, sums: Tensor) -> Tensor:
        """How much an error in each token's residual sum is likely to move the score: [batch, tokens]."""
        importance = sums.new_tensor(self.importance)
        return (_normed(sums) @ importance[:-1] + importance[-1]).clamp(max=0).exp()


class Ranking(BaseModel):
    """What all the pruned sizes of one model share. It holds no text."""

    model_config = ConfigDict(frozen=True)

    sublayers: list[RankedParts]  # from the bottom up: attention, then feed-forward
    first_token_only: bool  # whether the score reads no other token of the last layer

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / _FILE).read_bytes())

    def share(self, sizes: Sequence[int]) -> float:
        """Of the layers' multiply-adds, with this many parts in each sublayer."""
        kept = sum(one.cost * size for one, size in zip(self.sublayers, sizes, strict=True))
        return kept / sum(one.cost * len(one.order) for one in self.sublayers)

    def sizes(self, factor: float) -> list[int]:
        """Those with the least error within 1/`factor` of the multiply-adds, or the smallest if none fit."""
        if factor == 1:
            return [len(one.order) for one in self.sublayers]
        low, high = -100.0, 100.0  # logarithms of the price of time
        for _ in range(40):
            middle = (low + high) / 2
            fits = self.share([one.best_size(np.exp(middle)) for one in self.sublayers]) <= 1 / factor
            low, high = (low, middle) if fits else (middle, high)
        return [one.best_size(np.exp(high)) for one in self.sublayers]


def rank_parts(model: TorchModel, pairs: Sequence[Pair], settings: PruningSettings) -> Ranking:
    """Ranks the heads and units by one forward and backward pass over a sample of `pairs`."""
    encoder = prunable_encoder(model, pairs, settings)
    sublayers = sublayers_of(encoder)
    sample = batches(model, pairs, tokens=settings.ranking_tokens, seed=settings.seed, size=_BATCH)
    shapes = [sublayer.output.weight.shape for sublayer in sublayers]
    inputs = [Moments(leading=columns, columns=columns, device=model.device) for _, columns in shapes]
    sensitivities = [torch.zeros(width, width, device=model.device) for width, _ in shapes]
    importances = [Moments(leading=width, columns=width + 1, device=model.device) for width, _ in shapes]
    random, first_token_only = torch.Generator().manual_seed(settings.seed), True
    for feeds in track(sample, "Measuring heads and units"):
        real = feeds["attention_mask"].bool()
        reads, sums, gradients = _gradients(model.network, sublayers, feeds, random)
        first_token_only &= not gradients[-1][:, 1:].any()
        for at, (read, summed, padded) in enumerate(zip(reads, sums, gradients, strict=True)):
            gradient, norms = padded[real].float(), padded.float().norm(dim=2)  # [tokens, width], [batch, tokens]
            inputs[at].add(read[real], weights=norms[real])
            sensitivities[at].addmm_(gradient.T, gradient)
            shares, counted = nn.functional.normalize(norms), real & (norms > 0)
            rows = torch.cat([_normed(summed[counted]), shares[counted].log()[:, None]], dim=1)
            importances[at].add(rows, weights=torch.ones_like(rows[:, 0]))
    lengths = torch.cat([feeds["attention_mask"].sum(dim=1) for feeds in sample]).cpu().numpy()
    narrowed = first_token_only and ARCHITECTURES[encoder.config.model_type].narrow_last_layer
    ranked = []
    for sublayer in track(sublayers, "Ranking heads and units"):
        variances, directions = torch.linalg.eigh(sensitivities.pop(0).cpu().double())
        metric = (directions * variances.clamp(min=0).sqrt())[:, -_DIRECTIONS:]
        order, gains = forward_selection(
            covariance=inputs.pop(0).covariance(_RIDGE),
            readout=metric.T @ sublayer.output.weight.detach().cpu().double(),
            part_width=sublayer.part_width,
        )
        cost, time = _cost(sublayer, lengths, one_token=narrowed and sublayer.layer is sublayers[-1].layer)
        slopes, bias = importances.pop(0).regression(_IMPORTANCE_RIDGE)
        step, importance = 1 if sublayer.attends else _UNIT_STEP, [*slopes[0].tolist(), bias.item()]
        ranked.append(RankedParts(order=order, gains=gains, cost=cost, time=time, step=step, importance=importance))
    return Ranking(sublayers=ranked, first_token_only=first_token_only)


def _normed(sums: Tensor) -> Tensor:
    return nn.functional.layer_norm(sums, sums.shape[-1:])


def _gradients(
    network: Network, sublayers: Sequence[Sublayer], feeds: dict[str, Tensor], random: torch.Generator
) -> tuple[list[Tensor], list[Tensor], Sequence[Tensor]]:
    """What each output matrix reads, the residual sum after it, and the score's gradient there: [batch, tokens, n]."""
    read, sums, written = [], [], []

    def enter(_: nn.Module, arguments: tuple[Any, ...]) -> None:
        sums.append(arguments[0].detach().float())

    def record(_: nn.Module, arguments: tuple[Any, ...], output: Tensor) -> None:
        read.append(arguments[0].detach())
        sums[-1] = sums[-1] + output.detach()
        written.append(output.requires_grad_())  # the weights may be frozen

    if isinstance(network, ImportedCrossEncoder):
        network = network.with_output({"kind": "identity"})  # a sigmoid would hide all but the doubtful pairs
    with ExitStack() as hooks, torch.enable_grad():
        for sublayer in sublayers:
            hooks.enter_context(sublayer.entry.register_forward_pre_hook(enter))
            hooks.enter_context(sublayer.output.register_forward_hook(record))
        with mixed_precision(network):
            scores = network(**feeds).float()
        if isinstance(network, Towers):
            scores = nn.functional.normalize(scores) * torch.randn(scores.shape, generator=random).to(scores.device)
        return read, sums, torch.autograd.grad(scores.sum(), written)


def forward_selection(covariance: Tensor, readout: Tensor, part_width: int) -> tuple[list[int], list[float]]:
    """Takes parts in turn, each the one that explains most of what is left of `readout @ x`. Returns their gains too.

    It is a pivoted Cholesky factorization of x's `covariance` [n, n], which it overwrites. `readout` is [r, n].
    """
    parts = len(covariance) // part_width
    left = (covariance @ readout.T).view(parts, part_width, -1)  # x's covariance with what is unexplained
    blocks = covariance.view(parts, part_width, parts, part_width).diagonal(dim1=0, dim2=2).permute(2, 0, 1).clone()
    panel = covariance.new_empty((0, len(covariance)))
    taken, order, gains = torch.zeros(parts, dtype=torch.bool), [], []
    for _ in range(parts):
        if part_width == 1:  # a solver for each of thousands of numbers would be slow
            explained = torch.linalg.vector_norm(left, dim=(1, 2)).square() / blocks.flatten()
        else:
            blocks[taken] = torch.eye(part_width, dtype=blocks.dtype)  # they are zero
            explained = (left * torch.linalg.solve(blocks, left)).sum(dim=(1, 2))
        best = int(explained.masked_fill(taken, -torch.inf).argmax())
        taken[best] = True
        order.append(best)
        gains.append(explained[best].item())
        columns, root = slice(best * part_width, (best + 1) * part_width), torch.linalg.cholesky(blocks[best])
        factor = torch.linalg.solve_triangular(root, covariance[columns] - panel[:, columns].T @ panel, upper=False)
        own = torch.linalg.solve_triangular(root, left[best], upper=False)
        left.view(len(covariance), -1).addmm_(factor.T, own, alpha=-1)
        by_part = factor.T.reshape(parts, part_width, part_width)
        blocks -= by_part @ by_part.mT
        panel = torch.cat([panel, factor])
        if len(panel) >= _PANEL:
            covariance.addmm_(panel.T, panel, alpha=-1)
            panel = panel[:0]
    return order, gains


def _cost(sublayer: Sublayer, lengths: np.ndarray, one_token: bool) -> tuple[float, float]:
    """One part's multiply-adds for a token of these texts, and its time. `one_token` computes only the first."""
    computed, width = len(lengths) / lengths.sum() if one_token else 1, sublayer.output.out_features
    if not sublayer.attends:
        weights = sum(linear.weight.numel() for linear in (*sublayer.inputs, sublayer.output)) / sublayer.parts
        return computed * weights, computed * (weights + _ACTIVATION_TIME)
    projections = computed * 4 * sublayer.part_width * width  # query, key, value and output
    attending = 2 * width if one_token else 2 * sublayer.part_width * np.square(lengths).sum() / lengths.sum()
    return projections + attending, projections + _ATTENDING_TIME * attending
