"""Where each architecture keeps its attention and feed-forward sublayers, and how to make them narrower."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

KEPT = "clinsim_kept"  # in a pruned model's transformers config: for each layer, its "heads" and its count of "units"


@dataclass(frozen=True)
class Paths:
    """Of one sublayer's modules, within a layer."""

    inputs: tuple[str, ...]  # linear maps with rows for each head or unit; one may stack several, as a gate does
    output: str  # the linear map whose result is added to the residual stream
    norm: str
    body: str = ""  # of a feed-forward: the module that runs the inputs, and may run the output too
    positional: tuple[str, ...] = ()  # those of the inputs that may also read a table of positions


@dataclass(frozen=True)
class Architecture:
    layers: str
    attention: Paths
    feed_forward: Paths
    norm_first: bool = False  # whether a sublayer's norm comes before it, and not after its residual sum
    narrow_last_layer: bool = False  # whether int8 computes the last layer for the first token alone, if it can
    shared_head_bias: bool = False  # whether every layer's attention is handed one position bias for all the heads


def _within(module: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{module}.{name}" for name in names)


_BERT = Architecture(
    layers="encoder.layer",
    attention=Paths(
        _within("attention.self", "query", "key", "value"),
        output="attention.output.dense",
        norm="attention.output.LayerNorm",
    ),
    feed_forward=Paths(("intermediate.dense",), output="output.dense", norm="output.LayerNorm", body="intermediate"),
    narrow_last_layer=True,
)
_POSITIONAL = _within("attention.self", "query_proj", "key_proj", "pos_key_proj", "pos_query_proj")

ARCHITECTURES = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert", "electra"), _BERT),
    "distilbert": Architecture(
        layers="transformer.layer",
        attention=Paths(
            _within("attention", "q_lin", "k_lin", "v_lin"), output="attention.out_lin", norm="sa_layer_norm"
        ),
        feed_forward=Paths(("ffn.lin1",), output="ffn.lin2", norm="output_layer_norm", body="ffn"),
        narrow_last_layer=True,
    ),
    "mpnet": replace(
        _BERT,
        attention=Paths(
            _within("attention.attn", "q", "k", "v"), output="attention.attn.o", norm="attention.LayerNorm"
        ),
        narrow_last_layer=False,
        shared_head_bias=True,
    ),
    "deberta-v2": replace(  # DeBERTa-v3 has this type too
        _BERT,
        attention=replace(_BERT.attention, inputs=("attention.self.value_proj", *_POSITIONAL), positional=_POSITIONAL),
        narrow_last_layer=False,
    ),
    "modernbert": Architecture(
        layers="layers",
        attention=Paths(("attn.Wqkv",), output="attn.Wo", norm="attn_norm"),
        feed_forward=Paths(("mlp.Wi",), output="mlp.Wo", norm="mlp_norm", body="mlp"),
        norm_first=True,
    ),
}


@dataclass(frozen=True)
class Sublayer:
    """It is made of parts, which are heads or feed-forward units."""

    layer: nn.Module
    paths: Paths
    attends: bool
    part_width: int  # columns of the output matrix
    norm_first: bool

    @property
    def inputs(self) -> list[Any]:
        modules = dict(self.layer.named_modules())
        return [modules[path] for path in self.paths.inputs if path in modules]  # DeBERTa's last two are optional

    @property
    def output(self) -> Any:
        return self.layer.get_submodule(self.paths.output)

    @property
    def token_inputs(self) -> list[Any]:
        """The inputs that read nothing but the tokens' states."""
        return [self.layer.get_submodule(path) for path in self.paths.inputs if path not in self.paths.positional]

    @property
    def norm(self) -> nn.Module:
        return self.layer.get_submodule(self.paths.norm)

    @property
    def entry(self) -> nn.Module:
        """The module that is called with the residual stream."""
        if self.attends:
            return self.layer
        return self.norm if self.norm_first else self.layer.get_submodule(self.paths.body)

    def before(self, stream: Tensor) -> Tensor:
        """What its inputs read."""
        return self.norm(stream) if self.norm_first else stream

    def after(self, summed: Tensor) -> Tensor:
        """The stream that leaves it, from the sum of its output and the stream that entered."""
        return summed if self.norm_first else self.norm(summed)

    @property
    def parts(self) -> int:
        return self.output.in_features // self.part_width

    def keep(self, parts: Sequence[int]) -> None:
        output = self.output
        columns = torch.arange(output.in_features).view(-1, self.part_width)[list(parts)].flatten()
        for linear in self.inputs:
            rows = torch.arange(linear.out_features).view(-1, output.in_features)[:, columns].flatten()
            _set_weights(linear, linear.weight[rows], bias=None if linear.bias is None else linear.bias[rows])
        # The bias stands in for the mean of what is dropped, so an architecture that has none gets one.
        bias = output.weight.new_zeros(output.out_features) if output.bias is None else output.bias
        _set_weights(output, output.weight[:, columns], bias=bias)


def layers_of(encoder: Any) -> Any:
    return encoder.get_submodule(ARCHITECTURES[encoder.config.model_type].layers)


def sublayers_of(encoder: Any) -> list[Sublayer]:
    """From the bottom up: each layer's attention, then its feed-forward."""
    config, architecture = encoder.config, ARCHITECTURES[encoder.config.model_type]
    head_width = getattr(config, "attention_head_size", config.hidden_size // config.num_attention_heads)
    first = architecture.norm_first
    return [
        sublayer
        for layer in layers_of(encoder)
        for sublayer in (
            Sublayer(layer, architecture.attention, attends=True, part_width=head_width, norm_first=first),
            Sublayer(layer, architecture.feed_forward, attends=False, part_width=1, norm_first=first),
        )
    ]


def keep_parts(encoder: Any, kept: Sequence[Sequence[int]]) -> None:
    """Drops all other heads and units, and notes the new shape in the encoder's config. `kept` is by sublayer."""
    for sublayer, parts in zip(sublayers_of(encoder), kept, strict=True):
        sublayer.keep(parts)
        if not sublayer.attends:
            continue
        attention: Any = sublayer.layer.get_submodule(sublayer.paths.inputs[0].rpartition(".")[0])
        attention.num_attention_heads, attention.all_head_size = len(parts), sublayer.output.in_features
        if ARCHITECTURES[encoder.config.model_type].shared_head_bias:
            attention.register_forward_pre_hook(partial(_select_bias, list(parts)))
    shape = [{"heads": list(heads), "units": len(units)} for heads, units in zip(kept[::2], kept[1::2], strict=True)]
    setattr(encoder.config, KEPT, shape)


def restore_shape(encoder: Any) -> None:
    """Gives a newly built encoder the pruned shape that its config notes, if any, so that its weights can be loaded."""
    if shape := getattr(encoder.config, KEPT, None):
        keep_parts(encoder, [parts for layer in shape for parts in (layer["heads"], range(layer["units"]))])


def _set_weights(linear: Any, weight: Tensor, bias: Tensor | None) -> None:
    linear.out_features, linear.in_features = weight.shape
    linear.weight = nn.Parameter(weight.detach().contiguous())
    linear.bias = None if bias is None else nn.Parameter(bias.detach())


def _select_bias(heads: list[int], _: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    states, mask, bias = arguments  # bias is [batch, all heads, tokens, tokens]
    return states, mask, bias[:, heads]
