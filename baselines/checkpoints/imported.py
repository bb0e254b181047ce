"""A cross-encoder that someone else trained, wrapped so that it exports as ours do."""

from pathlib import Path
from typing import Any, Literal

import transformers
from torch import Tensor

from baselines.checkpoints.hub import read_json
from baselines.checkpoints.pretrained import load_featurizer, load_weights, read_config
from baselines.transformer import transformer_graph
from clinsim.data.pairs import Scale
from clinsim.errors import ClinsimError
from clinsim.family import Graph
from clinsim.progress import notice
from clinsim.training.model import Network, TorchModel

Activation = Literal["sigmoid", "identity"]

_LONGEST_INPUT = 512


class _Classifier(Network):
    kind = "imported"

    def __init__(self, classifier: Any, activation: Activation, scale: Scale | None) -> None:
        super().__init__({})
        self.classifier, self.activation, self.scale = classifier, activation, scale

    def forward(self, **feeds: Tensor) -> Tensor:
        logits = self.classifier(**feeds)[0]
        if self.activation == "sigmoid":
            return logits.sigmoid()
        return logits if self.scale is None else (logits - self.scale[0]) / (self.scale[1] - self.scale[0])

    def graph(self) -> Graph:
        return transformer_graph(self.classifier.config, cross_encoder=True)


def import_cross_encoder(folder: Path, activation: Activation | None, scale: Scale | None) -> TorchModel:
    """A sigmoid's 0 to 1 is stretched over `scale`. A raw output is taken to be on `scale` already, and held to it."""
    config = read_config(folder)
    if config.num_labels != 1:
        raise ClinsimError(
            f"{folder.name} is not a cross-encoder with one output: its config.json gives {config.num_labels} labels. "
            "Name a regression or reranking model, or train this one with `distill run --teacher`."
        )
    activation = activation or _declared_activation(folder)
    scale = scale or ((0.0, 1.0) if activation == "sigmoid" else None)
    classifier = load_weights(transformers.AutoModelForSequenceClassification, folder)
    limit = read_json(folder / "tokenizer_config.json").get("model_max_length", _LONGEST_INPUT)
    featurizer = load_featurizer(folder, int(min(limit, _LONGEST_INPUT)))
    return TorchModel(_Classifier(classifier, activation, scale), featurizer, scale)


def _declared_activation(folder: Path) -> Activation:
    """sentence-transformers keeps the activation outside the weights, in one of three places."""
    config = read_json(folder / "config.json")
    declared = (
        read_json(folder / "config_sentence_transformers.json").get("activation_fn")
        or config.get("sentence_transformers", {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )
    if declared is None:
        notice(
            "The checkpoint names no activation, so scores are its raw output, as in transformers. "
            "For the default of sentence-transformers, add --activation sigmoid."
        )
        return "identity"
    if declared.endswith(".Sigmoid"):
        return "sigmoid"
    if declared.endswith(".Identity"):
        return "identity"
    raise ClinsimError(
        f"The checkpoint's activation {declared} is not supported. Set --activation sigmoid or identity."
    )
