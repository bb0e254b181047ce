"""Transformers that score a pair, as a cross-encoder or as two towers: ours, and those that others trained."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from pydantic import Field
from torch import Tensor, nn

from clinsim_torch.checkpoints.layout import read_layout
from clinsim_torch.checkpoints.pretrained import (
    blank_encoder,
    config_from,
    config_values,
    library_tokenizer,
    load_encoder,
    load_featurizer,
    prompt_length,
    read_config,
    stated_featurizer,
)
from clinsim_torch.checkpoints.readout import Readout, load_readout
from clinsim_torch.family import Fitting, Graph, Schedule, Settings
from clinsim_torch.sublayers import KEPT, restore_shape
from clinsim_torch.training.lengths import MAX_LENGTH
from clinsim_torch.training.loop import fit_to_gold
from clinsim_torch.training.model import Network, TorchModel, Towers

_BUNDLE_BATCH = 8  # larger batches leave the cache and run no faster


class CrossEncoderSettings(Settings):
    """The defaults are those of Table 1 in Chen et al. (2021), but for the length."""

    max_length: int = Field(MAX_LENGTH, ge=8)  # the most tokens that it reads of a pair
    dense: tuple[int, ...] = (128, 32)  # the widths of the head's layers
    dropout: float = Field(0.5, ge=0, lt=1)  # the share of units that are dropped in training
    # The schedule of its training.
    schedule: Schedule = Schedule(epochs=4, learning_rate=2e-5, batch_size=32, new_layer_rate=1e-3, min_steps=200)


class TowersSettings(Settings):
    max_length: int = Field(MAX_LENGTH, ge=8)  # the most tokens that it reads of a text
    # The schedule of its training.
    schedule: Schedule = Schedule(epochs=3, learning_rate=5e-5, batch_size=32, min_steps=100)


def transformer_graph(config: Any, cross_encoder: bool) -> Graph:
    heads, head_width = config.num_attention_heads, getattr(config, "head_dim", None)
    shape = (heads, heads * head_width if head_width else config.hidden_size)
    if not cross_encoder:
        return Graph(batch_size=2 * _BUNDLE_BATCH, attention=shape)
    if hasattr(config, KEPT):  # no config.json can describe layers that differ
        return Graph(batch_size=_BUNDLE_BATCH, attention=shape)
    one_output = {"id2label": {"0": "score"}, "label2id": {"score": 0}, "problem_type": "regression"}
    return Graph(batch_size=_BUNDLE_BATCH, attention=shape, transformers_config=config_values(config) | one_output)


class CrossEncoder(Network):
    kind = "cross-encoder"
    prunable = True

    def __init__(self, config: dict[str, Any], encoder: Any = None) -> None:
        super().__init__(config)
        self.encoder: Any = blank_encoder(config["config"]) if encoder is None else encoder
        widths = [self.encoder.config.hidden_size, *config["dense"]]
        hidden = [layer for shape in pairwise(widths) for layer in (nn.Linear(*shape), nn.ReLU())]
        output = nn.Linear(widths[-1], 1)
        nn.init.constant_(output.bias, 0.5)  # mid-scale
        # Dropout only before the first dense layer: after a ReLU it would shift the scores between training and use.
        self.head = nn.Sequential(nn.Dropout(config["dropout"]), *hidden, output)

    @classmethod
    def around(cls, encoder: Any, dense: Sequence[int], dropout: float) -> Self:
        return cls({"config": config_values(encoder.config), "dense": list(dense), "dropout": dropout}, encoder)

    def forward(self, **feeds: Tensor) -> Tensor:
        states = self.encoder(**feeds)[0]
        return self.head(states.masked_fill(feeds["attention_mask"][..., None] == 0, -1e4).amax(dim=1))

    def new_layers(self) -> list[nn.Parameter]:
        return list(self.head.parameters())

    def graph(self) -> Graph:
        return transformer_graph(self.encoder.config, cross_encoder=True)


class TransformerTowers(Towers):
    kind = "transformer-towers"
    prunable = True

    def __init__(self, config: dict[str, Any], encoder: Any = None) -> None:
        super().__init__(config)
        self.encoder: Any = blank_encoder(config["config"]) if encoder is None else encoder
        self.readout = Readout(config["readout"]) if "readout" in config else None

    @classmethod
    def around(cls, encoder: Any, first_token: bool = False) -> "TransformerTowers":
        return cls({"config": config_values(encoder.config), "first_token": first_token}, encoder)

    def forward(self, **feeds: Tensor) -> Tensor:
        return self.pool(self.encoder(**feeds)[0], feeds["attention_mask"])

    def pool(self, states: Tensor, mask: Tensor) -> Tensor:
        if self.readout is not None:
            return nn.functional.normalize(self.readout(states, mask), dim=-1)
        pooled = states[:, 0] if self.config["first_token"] else (states * mask[..., None].to(states.dtype)).sum(1)
        return nn.functional.normalize(pooled, dim=-1)

    def outputs(self, **feeds: Tensor) -> tuple[Tensor, ...]:
        """A checkpoint that does not normalize its vectors also gives their norms, [batch], to restore them by."""
        if not self.config.get("norms"):
            return super().outputs(**feeds)
        assert self.readout is not None
        vectors = self.readout(self.encoder(**feeds)[0], feeds["attention_mask"])
        return nn.functional.normalize(vectors, dim=-1), vectors.norm(dim=-1)

    def graph(self) -> Graph:
        return transformer_graph(self.encoder.config, cross_encoder=False)


def fit_cross_encoder(settings: CrossEncoderSettings, fitting: Fitting) -> TorchModel:
    assert fitting.start is not None
    encoder = load_encoder(fitting.start)
    encoder.get_input_embeddings().requires_grad_(False)  # a row that moved would show that its word was seen
    torch.manual_seed(fitting.seed)
    network = CrossEncoder.around(encoder, settings.dense, settings.dropout)
    model = TorchModel(network, load_featurizer(fitting.start, settings.max_length), fitting.scale)
    fit_to_gold(model, settings.schedule, fitting)
    return model


def sentence_encoder(folder: Path) -> TransformerTowers:
    """The network of a sentence-transformers model, with its pooling and the layers after it."""
    layout, encoder = read_layout(folder), load_encoder(folder)
    network = TransformerTowers.around(encoder, first_token=layout.pooling == ("cls",))
    if not layout.plain:
        skipped = 0 if layout.pools_prompt else prompt_length(library_tokenizer(folder, encoder.config), layout)
        network.readout = load_readout(folder, layout, encoder.config.hidden_size, skipped)
        network.config["readout"] = network.readout.config
    return network


def untrained_towers(settings: TowersSettings, fitting: Fitting) -> TorchModel:
    assert fitting.start is not None
    network = sentence_encoder(fitting.start)
    # Half of a small model is its token table, and a row that moved would show that its word was seen.
    network.encoder.get_input_embeddings().requires_grad_(False)
    layout, config = read_layout(fitting.start), read_config(fitting.start)
    limit = min(settings.max_length, layout.fine_tuning_limit or settings.max_length)
    featurizer = stated_featurizer(library_tokenizer(fitting.start, config), config, layout, max_length=limit)
    return TorchModel(network, featurizer, fitting.scale)


def fit_towers(settings: TowersSettings, fitting: Fitting) -> TorchModel:
    model = untrained_towers(settings, fitting)
    fit_to_gold(model, settings.schedule, fitting)
    return model


class DotProductTowers(TransformerTowers):
    """A sentence encoder whose vectors keep their length."""

    kind = "dot-product-towers"

    def pool(self, states: Tensor, mask: Tensor) -> Tensor:
        assert self.readout is not None
        return self.readout(states, mask)


class ImportedCrossEncoder(Network):
    """A sequence classifier, or an encoder, with any of sentence-transformers' modules after it.

    `config["output"]` says what becomes of the logit: its "kind" is identity, sigmoid, range or curve.
    An inference model's logit is entailment's less contradiction's. Left as it is, it is followed by entailment's less
    neutral's, and the two give all three probabilities.
    """

    kind = "imported-cross-encoder"
    prunable = True

    def __init__(self, config: dict[str, Any], transformer: Any = None, readout: Readout | None = None) -> None:
        super().__init__(config)
        if readout is None and "readout" in config:
            readout = Readout(config["readout"])
        if transformer is None and readout is not None and readout.config["pooling"]:
            transformer = blank_encoder(config["config"])
        elif transformer is None:
            classifier = transformers.AutoModelForSequenceClassification
            transformer = classifier.from_config(config_from(config["config"]), attn_implementation="eager")
            restore_shape(transformer.base_model)
        self.transformer: Any = transformer
        self.readout = readout

    @property
    def encoder(self) -> Any:
        """The transformer without its head."""
        return self.transformer.base_model

    def with_output(self, output: dict[str, Any]) -> "ImportedCrossEncoder":
        """The same weights, shared, with another last step."""
        return ImportedCrossEncoder(self.config | {"output": output}, self.transformer, self.readout).eval()

    def forward(self, **feeds: Tensor) -> Tensor:
        logits = self._transformed(feeds)
        if self.readout is not None:
            logits = self.readout(logits, feeds["attention_mask"])
        if "inference_labels" in self.config:
            entailed, neutral, contradicted = (logits[:, at : at + 1].float() for at in self.config["inference_labels"])
            if self._gives_margins:
                return torch.cat([entailed - contradicted, entailed - neutral], dim=1)
            logits = entailed - contradicted
        if self.config["labels"] == 2:
            logits = logits[:, 1:] - logits[:, :1]  # whose sigmoid is the softmax's second value
        if self.config.get("matching_label") == 0:
            logits = -logits
        return _finish(logits.float(), self.config["output"])

    @property
    def _gives_margins(self) -> bool:
        return "inference_labels" in self.config and self.config["output"]["kind"] == "identity"

    def _transformed(self, feeds: dict[str, Tensor]) -> Tensor:
        if not hasattr(self.transformer, "score") or self.transformer.config.pad_token_id is not None:
            return self.transformer(**feeds)[0]
        # A decoder is read at its last token, which transformers finds by the padding id and so cannot find here.
        states, mask = self.encoder(**feeds)[0], feeds["attention_mask"]
        last = mask * (mask.cumsum(dim=1) == mask.sum(dim=1, keepdim=True))  # [batch, tokens]
        return self.transformer.score((states * last[..., None]).sum(dim=1))

    def graph(self) -> Graph:
        graph = transformer_graph(self.transformer.config, cross_encoder=True)
        if self._gives_margins:
            return replace(graph, inference=True, transformers_config=None)
        return replace(graph, token_table=self.transformer.get_input_embeddings().weight.detach().float().cpu().numpy())


def _finish(logits: Tensor, output: dict[str, Any]) -> Tensor:
    match output["kind"]:
        case "sigmoid":
            return logits.sigmoid()
        case "range":
            return (logits - output["low"]) / (output["high"] - output["low"])
        case "curve":
            squashed = ((logits - output["centre"]) / output["spread"]).sigmoid()  # [batch, 1]
            starts, widths, rises = (logits.new_tensor(output[name]) for name in ("starts", "widths", "rises"))
            # No matrix product, which int8 would round.
            return output["floor"] + (((squashed - starts) / widths).clamp(0, 1) * rises).sum(dim=1, keepdim=True)
    return logits
