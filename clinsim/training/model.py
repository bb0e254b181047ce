"""A PyTorch network with its featurizer and scale: the `Trained` of every neural family."""

import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import TypeAdapter
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from clinsim.data.pairs import Scale
from clinsim.family import Graph
from clinsim.runtime.featurizer import Encoded, Featurizer, Feeds
from clinsim.runtime.manifest import FeaturizerSettings
from clinsim.runtime.pipeline import Cosine, Pipeline

DESCRIPTION_FILE = "model.json"
_WEIGHTS_FILE = "weights.safetensors"


class Network(nn.Module):
    """Maps a featurizer's arrays, by name, to scores shaped [batch, 1], where 0 to 1 spans the scale."""

    kind: ClassVar[str]  # saved files hold this name, never a module path
    mixed_precision: ClassVar[bool] = True  # on a GPU; a small network gains nothing from it, and loses digits

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.config = config  # JSON from which the class builds this shape again

    def new_layers(self) -> list[nn.Parameter]:
        """Parameters that start from nothing and so want a higher learning rate than the pretrained ones."""
        return []

    def graph(self) -> Graph:
        return Graph(batch_size=32)


class Towers(Network):
    """Maps one sentence to a unit vector. A pair's score is their cosine, calibrated to the scale."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.line = nn.Parameter(torch.tensor([1.0, 0.0]))  # stored weights have it under this name

    @property
    def calibration(self) -> nn.Parameter:
        """The slope and intercept from a cosine to a score."""
        return self.line

    def compare(self, left: Tensor, right: Tensor) -> Tensor:
        return self.calibration[0] * (left * right).sum(-1) + self.calibration[1]


class _OnScale(nn.Module):
    """Puts the scale inside the graph, so that any ONNX runtime gives the scores that we do."""

    def __init__(self, network: Network, scale: Scale | None, inputs: Sequence[str]) -> None:
        super().__init__()
        self.network, self.scale, self.inputs = network, scale, inputs

    def forward(self, *arrays: Tensor) -> Tensor:
        output = self.network(**dict(zip(self.inputs, arrays, strict=True)))
        if self.scale is None or isinstance(self.network, Towers):
            return output
        low, high = self.scale
        return low + (high - low) * output.clamp(0, 1)


@dataclass(frozen=True)
class TorchModel:
    network: Network
    featurizer: Featurizer
    scale: Scale | None

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @property
    def megabytes(self) -> float:
        weights = sum(tensor.nbytes for tensor in self.network.state_dict().values())
        return (weights + self.featurizer.table_bytes) / 1e6

    def tensors(self, rows: Sequence[Encoded]) -> dict[str, Tensor]:
        return {name: self.tensor(array) for name, array in self.featurizer.collate(rows).items()}

    def tensor(self, values: np.ndarray | Sequence[int]) -> Tensor:
        """On the model's device, without waiting for the work that is queued there."""
        return torch.from_numpy(np.asarray(values)).to(self.device, non_blocking=self.device.type == "cuda")

    def pipeline(self, batch_size: int = 32, pad_to: int | None = None) -> Pipeline:
        self.network.eval()
        device = self.device

        def run(feeds: Feeds) -> np.ndarray:
            with torch.inference_mode():
                arrays = [torch.from_numpy(array).to(device) for array in feeds.values()]
                return _OnScale(self.network, self.scale, list(feeds))(*arrays).cpu().numpy()

        return Pipeline(self.featurizer, run, self._cosine(), batch_size, pad_to)

    def _cosine(self) -> Cosine | None:
        if not isinstance(self.network, Towers):
            return None
        assert self.scale is not None
        (slope, intercept), (low, high) = self.network.calibration.tolist(), self.scale
        return Cosine(slope=slope * (high - low), intercept=low + intercept * (high - low), low=low, high=high)

    def write_onnx(self, path: Path, example: Feeds) -> Graph:
        output = "vector" if isinstance(self.network, Towers) else "logits"  # Optimum reads "logits"
        axes = {
            name: {0: "batch", 1: "tokens"} if array.dtype.kind == "i" or array.ndim > 2 else {0: "batch"}
            for name, array in example.items()
        }
        with warnings.catch_warnings():
            # The tracer warns of every shape that it might have frozen. The parity check finds out whether it did.
            warnings.simplefilter("ignore")
            torch.onnx.export(
                _OnScale(self.network, self.scale, list(example)).eval(),
                tuple(torch.from_numpy(array) for array in example.values()),
                str(path),
                input_names=list(example),
                output_names=[output],
                dynamic_axes=axes | {output: {0: "batch"}},
                opset_version=17,
                dynamo=False,  # ONNX Runtime's fusion passes recognise the tracer's graphs
            )
        return self.network.graph()

    def save(self, folder: Path) -> None:
        description = {
            "kind": self.network.kind,
            "blueprint": self.network.config,
            "featurizer": self.featurizer.settings.model_dump(mode="json"),
            "scale": self.scale,
        }
        (folder / DESCRIPTION_FILE).write_text(json.dumps(description), encoding="utf-8")
        save_file(portable(self.network.state_dict()), folder / _WEIGHTS_FILE)
        self.featurizer.save(folder)

    @classmethod
    def load(cls, folder: Path, build: Callable[[dict[str, Any]], Network]) -> "TorchModel":
        description = json.loads((folder / DESCRIPTION_FILE).read_bytes())
        network = build(description["blueprint"])
        network.load_state_dict(load_file(folder / _WEIGHTS_FILE))
        settings: FeaturizerSettings = TypeAdapter(FeaturizerSettings).validate_python(description["featurizer"])
        low, high = description["scale"]
        return cls(network.eval(), settings.load(folder), (low, high))


def portable(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses the non-contiguous weights that conversion from TensorFlow leaves."""
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
