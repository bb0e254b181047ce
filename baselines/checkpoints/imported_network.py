"""The network of a cross-encoder that someone else trained."""

from typing import Any

import transformers
from torch import Tensor

from baselines.checkpoints.pretrained import blank_encoder, config_from
from baselines.checkpoints.readout import Readout
from baselines.transformer import transformer_graph
from clinsim.family import Graph
from clinsim.training.model import Network


class ImportedCrossEncoder(Network):
    """A sequence classifier, or an encoder with sentence-transformers' modules as its head.

    `config["output"]` says what becomes of the logit: its "kind" is identity, sigmoid, range or curve.
    """

    kind = "imported-cross-encoder"

    def __init__(self, config: dict[str, Any], transformer: Any = None, readout: Readout | None = None) -> None:
        super().__init__(config)
        if transformer is None and "readout" in config:
            transformer, readout = blank_encoder(config["config"]), Readout(config["readout"])
        elif transformer is None:
            classifier = transformers.AutoModelForSequenceClassification
            transformer = classifier.from_config(config_from(config["config"]), attn_implementation="eager")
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
        logits = self.transformer(**feeds)[0]
        if self.readout is not None:
            logits = self.readout(logits, feeds["attention_mask"])
        if self.config["labels"] == 2:
            logits = logits[:, 1:] - logits[:, :1]  # whose sigmoid is the softmax's second value
        return _finish(logits.float(), self.config["output"])

    def graph(self) -> Graph:
        return transformer_graph(self.transformer.config, cross_encoder=True)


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
