"""The two ways to score a pair with a transformer: the paper's cross-encoder, and two towers."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from baselines.checkpoints.layout import read_layout
from baselines.checkpoints.pretrained import blank_encoder, config_values, load_encoder, load_featurizer, read_config
from baselines.checkpoints.readout import Readout, load_readout
from baselines.checkpoints.tokenization import library_tokenizer, prompt_length, stated_featurizer
from baselines.settings import CrossEncoderSettings, TowersSettings
from clinsim.family import Fitting, Graph
from clinsim.runtime.tokens import TokenFeaturizer
from clinsim.training.model import Network, TorchModel, Towers
from clinsim.training.scores import fit_to_gold

_BUNDLE_BATCH = 8  # larger batches leave the cache and run no faster


def transformer_graph(config: Any, cross_encoder: bool) -> Graph:
    shape = (config.num_attention_heads, config.hidden_size)
    if not cross_encoder:
        return Graph(2 * _BUNDLE_BATCH, shape)
    one_output = {"id2label": {"0": "score"}, "label2id": {"score": 0}, "problem_type": "regression"}
    return Graph(_BUNDLE_BATCH, shape, config_values(config) | one_output)


class CrossEncoder(Network):
    kind = "cross-encoder"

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

    def graph(self) -> Graph:
        return transformer_graph(self.encoder.config, cross_encoder=False)


def fit_cross_encoder(settings: CrossEncoderSettings, fitting: Fitting) -> TorchModel:
    assert fitting.start is not None
    encoder = load_encoder(fitting.start)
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


def sentence_featurizer(folder: Path, max_length: int) -> TokenFeaturizer:
    """A sentence encoder's featurizer for fine-tuning, with its prompt and casing."""
    layout, config = read_layout(folder), read_config(folder)
    limit = min(max_length, layout.fine_tuning_limit or max_length)
    return stated_featurizer(library_tokenizer(folder, config), config, layout, limit)


def untrained_towers(settings: TowersSettings, fitting: Fitting) -> TorchModel:
    assert fitting.start is not None
    network = sentence_encoder(fitting.start)
    # Half of a small model is its token table, and a few thousand pairs touch little of it.
    network.encoder.get_input_embeddings().requires_grad_(False)
    return TorchModel(network, sentence_featurizer(fitting.start, settings.max_length), fitting.scale)


def fit_towers(settings: TowersSettings, fitting: Fitting) -> TorchModel:
    model = untrained_towers(settings, fitting)
    fit_to_gold(model, settings.schedule, fitting)
    return model
