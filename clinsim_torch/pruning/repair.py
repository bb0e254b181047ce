"""Makes one pruned size, and refits its matrices from the bottom up so that it follows the original."""

import copy
import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from clinsim.data.pairs import Pair
from clinsim.errors import ClinsimError
from clinsim.progress import track
from clinsim_torch.pruning.calibration import PruningSettings, batches, prunable_encoder
from clinsim_torch.pruning.moments import Moments
from clinsim_torch.pruning.ranking import Ranking
from clinsim_torch.sublayers import KEPT, Sublayer, keep_parts, layers_of, sublayers_of
from clinsim_torch.training.device import mixed_precision
from clinsim_torch.training.model import TorchModel

_BATCH = 16
_OUTPUT_RIDGE, _INPUT_RIDGE = 2e-3, 1e-2


@dataclass(frozen=True)
class Pruned:
    model: TorchModel
    heads: tuple[int, ...]  # in each layer
    units: tuple[int, ...]
    share: float  # of the original's multiply-adds in its layers, at the lengths of the calibration text


def prune(
    model: TorchModel, ranking: Ranking, pairs: Sequence[Pair], factor: float, settings: PruningSettings
) -> Pruned:
    """A model with at most 1/`factor` of the multiply-adds, or the smallest one if that is too few.

    `model` is left as it was, and shares its token table with the result.
    """
    if not 1 <= factor < math.inf:
        raise ClinsimError(f"Cannot prune by a factor of {factor}. Give 1 or more: 3 keeps a third of the work.")
    encoder = prunable_encoder(model, pairs, settings)
    whole = [sublayer.parts for sublayer in sublayers_of(encoder)]
    if whole != ranking.sizes(factor=1):
        raise ClinsimError("The ranking of heads and units is that of another model. Rank this model's.")
    sizes = ranking.sizes(factor)
    if sizes != whole:
        table = encoder.get_input_embeddings()
        network: Any = copy.deepcopy(model.network, {id(table): table})
        kept = [sorted(one.order[:size]) for one, size in zip(ranking.sublayers, sizes, strict=True)]
        keep_parts(network.encoder, kept)
        network.config["config"][KEPT] = getattr(network.encoder.config, KEPT)
        sample = batches(model, pairs, tokens=settings.tokens_to_repair(factor), seed=settings.seed, size=_BATCH)
        _repair(network.encoder, original=encoder, sample=sample, ranking=ranking)
        model = replace(model, network=network)
    return Pruned(model=model, heads=tuple(sizes[::2]), units=tuple(sizes[1::2]), share=ranking.share(sizes))


class _StopError(Exception):
    """Ends a forward pass once it has given what was wanted."""


class _Layers:
    """Calls one sublayer at a time, on any states, with the masks and positions that the encoder would give it.

    Those are made again for each call, since they grow with the square of a text's length.
    """

    def __init__(self, encoder: Any, example: dict[str, Tensor]) -> None:
        self._encoder, self._layers = encoder, layers_of(encoder)
        outputs: list[Any] = []
        with self._layers[0].register_forward_hook(lambda _, __, output: outputs.append(output)):
            encoder(**example)
        self._returns_tuple = isinstance(outputs[0], tuple)

    def arguments(self, depth: int, feeds: dict[str, Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Those of layer `depth`. The layers below it are skipped, so the states among them are the embeddings."""
        calls = []

        def skip(states: Tensor, *more: Any, **named: Any) -> Any:
            calls.append(((states, *more), named))
            if len(calls) > depth:
                raise _StopError
            return (states, None) if self._returns_tuple else states

        with ExitStack() as patches, suppress(_StopError):
            for layer in self._layers:
                layer.forward = skip
                patches.callback(delattr, layer, "forward")
            self._encoder(**feeds)
        return calls[depth]

    def read(self, sublayer: Sublayer, depth: int, feeds: dict[str, Tensor], stream: Tensor) -> Tensor:
        """What the sublayer's output matrix reads: [batch, tokens, columns]."""
        seen = []

        def stop(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            seen.append(arguments[0])
            raise _StopError

        with sublayer.output.register_forward_pre_hook(stop), suppress(_StopError), mixed_precision(self._encoder):
            if sublayer.attends:
                (_, *more), named = self.arguments(depth, feeds)
                sublayer.layer(stream, *more, **named)
            else:
                seen.append(sublayer.layer.get_submodule(sublayer.paths.body)(sublayer.before(stream)))
        return seen[0]

    def summed(self, sublayer: Sublayer, read: Tensor, stream: Tensor) -> Tensor:
        with mixed_precision(self._encoder):
            return stream + sublayer.output(read.to(stream))


@dataclass
class _Batch:
    """The streams are overwritten in place. New ones, among the passes' own arrays, would fragment the heap."""

    feeds: dict[str, Tensor]
    ours: Tensor  # the residual stream, [batch, tokens, width]
    theirs: Tensor
    real: Tensor  # [batch, tokens]
    weights: Tensor  # how much each token's error counts, [batch, tokens]

    def first_tokens(self) -> "_Batch":
        return _Batch(self.feeds, self.ours[:, :1], self.theirs[:, :1], self.real[:, :1], self.weights[:, :1])

    def add_to(self, moments: Moments, given: Tensor, wanted: Tensor) -> None:
        moments.add(torch.cat([given[self.real].float(), wanted[self.real]], dim=1), weights=self.weights[self.real])


@torch.no_grad()
def _repair(pruned: Any, original: Any, sample: list[dict[str, Tensor]], ranking: Ranking) -> None:
    """Each sublayer is fitted to read and to write what the original's does, so it makes up for the drift below it."""
    layers, batches = _Layers(pruned, example=sample[0]), []
    for feeds in sample:
        embedded, real = layers.arguments(0, feeds)[0][0], feeds["attention_mask"].bool()
        batches.append(_Batch(feeds, ours=embedded, theirs=embedded.clone(), real=real, weights=real.float()))
    pairs = list(zip(sublayers_of(pruned), sublayers_of(original), strict=True))
    for place in track(range(len(pairs)), "Repairing layers"):
        ours, theirs = pairs[place]
        if place:
            _refit_inputs(ours, batches if place == len(pairs) - 1 else batches[::2])  # they have few unknowns
        unread = ranking.first_token_only and place >= len(pairs) - 2
        kept = [batch.first_tokens() for batch in batches] if unread else batches
        width, columns = ours.output.weight.shape
        moments = Moments(leading=columns, columns=columns + width, device=ours.output.weight.device)
        counts = [batch.real.numel() * columns for batch in kept]
        reads = batches[0].ours.new_empty(sum(counts), dtype=torch.bfloat16).split(counts)
        for whole, batch, held in zip(batches, kept, reads, strict=True):
            tokens = batch.real.shape[1]
            wanted = layers.read(theirs, place // 2, whole.feeds, whole.theirs)[:, :tokens]
            read = layers.read(ours, place // 2, whole.feeds, whole.ours)[:, :tokens]
            target = layers.summed(theirs, wanted, batch.theirs)
            held.copy_(read.flatten())
            batch.theirs.copy_(theirs.after(target))
            batch.weights.copy_(ranking.sublayers[place].token_weights(target))
            batch.add_to(moments, given=read, wanted=target - layers.summed(ours, read, batch.ours))
        change, shift = moments.regression(_OUTPUT_RIDGE)
        ours.output.weight += change.to(ours.output.weight)
        ours.output.bias += shift.to(ours.output.bias)
        for batch, held in zip(kept, reads, strict=True):
            batch.ours.copy_(ours.after(layers.summed(ours, held.view(*batch.real.shape, -1), batch.ours)))
        batches = kept
        del reads, held  # before the next are allocated


def _refit_inputs(sublayer: Sublayer, batches: Sequence[_Batch]) -> None:
    """Folds into its input matrices the linear map that brings our stream nearest to the original's."""
    inputs, width = sublayer.token_inputs, sublayer.output.out_features
    moments = Moments(leading=width, columns=2 * width, device=sublayer.output.weight.device)
    for batch in batches:
        ours = sublayer.before(batch.ours)
        batch.add_to(moments, given=ours, wanted=sublayer.before(batch.theirs) - ours)
    change, shift = moments.regression(_INPUT_RIDGE, intercept=inputs[0].bias is not None)
    for linear in inputs:
        if linear.bias is not None:
            linear.bias += linear.weight @ shift.to(linear.weight)
        linear.weight += linear.weight @ change.to(linear.weight)
