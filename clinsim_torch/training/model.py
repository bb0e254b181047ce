"""A PyTorch network with its featurizer and scale: the `Trained` of every neural family."""

import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import TypeAdapter
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from clinsim.data.pairs import Scale
from clinsim.runtime.comparison import Comparison, Cosine
from clinsim.runtime.featurizer import Encoded, Featurizer, Feeds, Run
from clinsim.runtime.manifest import HEAD_FILE, FeaturizerSettings
from clinsim.runtime.pipeline import Pipeline
from clinsim.runtime.prompts import Prompts
from clinsim_torch.disentangled import traceable_attention
from clinsim_torch.family import Graph
from clinsim_torch.training.head import AlignmentHead
from clinsim_torch.training.lengths import MAX_LENGTH

DESCRIPTION_FILE = "model.json"
_WEIGHTS_FILE = "weights.safetensors"
_LONG_BATCH_TOKENS = 4096  # for a model that reads further than ours: attention's memory grows with the square

Axes = dict[str, dict[int, str]]  # for each input or output of a graph, the names of the axes that vary


class Network(nn.Module):
    """Maps a featurizer's arrays, by name, to scores shaped [batch, 1], where 0 to 1 spans the scale."""

    kind: ClassVar[str]  # saved files hold this name, never a module path
    mixed_precision: ClassVar[bool] = True  # a small network gains nothing from it, and loses digits
    prunable: ClassVar[bool] = False  # whether its `encoder` is a transformer with all its heads and units

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.config = config  # JSON from which the class builds this shape again

    def new_layers(self) -> list[nn.Parameter]:
        """Parameters that start from nothing and so want a higher learning rate than the pretrained ones."""
        return []

    def heed_order(self) -> None:
        """Lets a pair's score depend on which sentence comes first, in a network that is built to be symmetric."""
        for name, buffer in self.named_buffers():
            if name.rpartition(".")[2] == "ordered":
                buffer.fill_(1)

    def graph(self) -> Graph:
        return Graph(batch_size=32)


class Towers(Network):
    """Encodes each sentence apart, as a unit vector. A pair's score is their cosine, calibrated to the scale.

    With a `head`, the cosine is first corrected from the two sentences' token states.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.line = nn.Parameter(torch.tensor([1.0, 0.0]))  # stored weights have it under this name
        self.head: AlignmentHead | None = None

    @property
    def calibration(self) -> nn.Parameter:
        """The slope and intercept from a cosine to a score."""
        return self.line

    def encode(self, **feeds: Tensor) -> tuple[Tensor, ...]:
        """Vectors [batch, width], and then, for a head, token states [batch, tokens, token width]."""
        return (self(**feeds),)

    def outputs(self, **feeds: Tensor) -> tuple[Tensor, ...]:
        """What its graph gives."""
        return self.encode(**feeds)

    def compare(self, left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
        """Scores [batch] from two encodings. Vectors without their token states get the cosine alone."""
        cosines = (left[0] * right[0]).sum(-1, keepdim=True)
        if self.head and len(left) > 1:
            cosines = self.head(left[1], right[1], cosines)
        return self.calibration[0] * cosines[:, 0] + self.calibration[1]


class _OnScale(nn.Module):
    """Puts the scale inside the graph, so that any ONNX runtime gives the scores that we do."""

    def __init__(self, network: Network, scale: Scale | None, inputs: Sequence[str]) -> None:
        super().__init__()
        self.network, self.scale, self.inputs = network, scale, inputs

    def forward(self, *arrays: Tensor) -> tuple[Tensor, ...]:
        feeds = dict(zip(self.inputs, arrays, strict=True))
        if isinstance(self.network, Towers):
            return self.network.outputs(**feeds)
        if self.scale is None:
            return (self.network(**feeds),)
        low, high = self.scale
        return (low + (high - low) * self.network(**feeds).float().clamp(0, 1),)


@dataclass(frozen=True)
class TorchModel:
    network: Network
    featurizer: Featurizer
    scale: Scale | None
    prompts: Prompts | None = None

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
        run = self._runner(lambda feeds: _OnScale(self.network, self.scale, list(feeds))(*feeds.values()))
        return Pipeline(
            self.featurizer,
            run,
            self._comparison(),
            batch_size,
            pad_to,
            batch_tokens=_LONG_BATCH_TOKENS if self.featurizer.settings.max_length > MAX_LENGTH else None,
            prompts=self.prompts,
        )

    def _runner(self, forward: Callable[[dict[str, Tensor]], Sequence[Tensor]]) -> Run:
        device = self.device

        def run(feeds: Feeds) -> list[np.ndarray]:
            with torch.inference_mode():
                outputs = forward({name: torch.from_numpy(array).to(device) for name, array in feeds.items()})
                return [output.float().cpu().numpy() for output in outputs]

        return run

    def _comparison(self) -> Comparison | None:
        if not isinstance(self.network, Towers):
            return None
        (slope, intercept), head = self.network.calibration.tolist(), self.network.head
        if self.scale is None:
            cosine = Cosine(slope=slope, intercept=intercept, low=None, high=None)
        else:
            low, high = self.scale
            cosine = Cosine(slope=slope * (high - low), intercept=low + intercept * (high - low), low=low, high=high)
        return Comparison(cosine, self._runner(partial(_in_float, head)) if head else None)

    def write_onnx(self, path: Path, example: Feeds) -> Graph:
        """A head gets a graph of its own beside `path`, since a query is encoded once and compared many times."""
        inputs = {name: torch.from_numpy(array) for name, array in example.items()}
        axes = {
            name: {0: "batch", 1: "tokens"} if array.dtype.kind == "i" or array.ndim > 2 else {0: "batch"}
            for name, array in example.items()
        }
        outputs = {"vector" if isinstance(self.network, Towers) else "logits": {0: "batch"}}  # Optimum reads "logits"
        if self.network.config.get("norms"):
            outputs["norm"] = {0: "batch"}
        if isinstance(self.network, Towers) and self.network.head:
            outputs["states"] = {0: "batch", 1: "tokens"}
            states = self.network.encode(**inputs)[1].detach()
            sides = {"left": states, "right": states[:, 1:], "cosine": states[:, 0, :1]}
            lengths = {side: {0: "batch", 1: f"{side}_tokens"} for side in ("left", "right")} | {"cosine": {0: "batch"}}
            _trace(self.network.head, sides, lengths, {"similarity": {0: "batch"}}, path.with_name(HEAD_FILE))
        _trace(_OnScale(self.network, self.scale, list(example)), inputs, axes, outputs, path)
        return self.network.graph()

    def save(self, folder: Path) -> None:
        description: dict[str, Any] = {
            "kind": self.network.kind,
            "blueprint": self.network.config,
            "featurizer": self.featurizer.settings.model_dump(mode="json"),
            "scale": self.scale,
        }
        if self.prompts:
            description["prompts"] = self.prompts.model_dump()
        (folder / DESCRIPTION_FILE).write_text(json.dumps(description), encoding="utf-8")
        save_file(portable(self.network.state_dict()), folder / _WEIGHTS_FILE)
        self.featurizer.save(folder)

    @classmethod
    def load(cls, folder: Path, build: Callable[[dict[str, Any]], Network]) -> "TorchModel":
        description = json.loads((folder / DESCRIPTION_FILE).read_bytes())
        network = build(description["blueprint"])
        network.load_state_dict(load_file(folder / _WEIGHTS_FILE))
        settings: FeaturizerSettings = TypeAdapter(FeaturizerSettings).validate_python(description["featurizer"])
        scale = description["scale"]
        prompts = Prompts(**description["prompts"]) if "prompts" in description else None
        return cls(network.eval(), settings.load(folder), (scale[0], scale[1]) if scale else None, prompts)


def _in_float(head: AlignmentHead, feeds: dict[str, Tensor]) -> list[Tensor]:
    with torch.autocast(feeds["cosine"].device.type, enabled=False):
        return [head(**feeds)]


def _trace(module: nn.Module, inputs: dict[str, Tensor], input_axes: Axes, output_axes: Axes, path: Path) -> None:
    with warnings.catch_warnings(), traceable_attention(module):
        # The tracer warns of every shape that it might have frozen. The parity check finds out whether it did.
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        warnings.simplefilter("ignore", UserWarning)
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=list(output_axes),
            dynamic_axes=input_axes | output_axes,
            opset_version=17,
            dynamo=False,  # ONNX Runtime's fusion passes recognise the tracer's graphs
        )


def portable(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses the non-contiguous weights that conversion from TensorFlow leaves."""
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
