"""sentence-transformers' modules after the transformer: the pooling, and the layers that follow it."""

import pickle
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from clinsim.errors import ClinsimError
from clinsim_torch.checkpoints.hub import MODULE_WEIGHTS
from clinsim_torch.checkpoints.layout import WEIGHTED_MODULES, Layout, Module, read_json

_VECTOR, _SCORES = "sentence_embedding", "scores"
_ACTIVATIONS = {one.__name__: one for one in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.SiLU, nn.Sigmoid)}


class _Dense(nn.Module):
    def __init__(self, inputs: int, outputs: int, bias: bool, activation: str, residual: bool) -> None:
        super().__init__()
        self.linear, self.activation = nn.Linear(inputs, outputs, bias), _ACTIVATIONS[activation]()
        self.residual: nn.Module | None = None
        if residual:
            self.residual = nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs, bias=False)

    def forward(self, vectors: Tensor) -> Tensor:
        output = self.activation(self.linear(vectors))
        return output if self.residual is None else output + self.residual(vectors)


class _LayerNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)  # the saved weights have it under this name

    def forward(self, vectors: Tensor) -> Tensor:
        return self.norm(vectors)


class _Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=-1)


_LAYERS = {"Dense": _Dense, "LayerNorm": _LayerNorm, "Normalize": _Normalize}


class Readout(nn.Module):
    """Maps token states, [batch, tokens, width], to one row for each input."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.config = config
        self.layers = nn.Sequential(*(_LAYERS[kind](**shape) for kind, shape in config["layers"]))

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        if not self.config["pooling"]:  # a sequence classifier has pooled already, and `states` are its logits
            return self.layers(states)
        mask = mask[..., None].float()  # [batch, tokens, 1]; padding is on the right
        places = mask.cumsum(dim=1) * mask  # from 1, and 0 for padding
        places = places * (places > self.config["skipped"])
        pooled = torch.cat([self._pool(mode, states, places) for mode in self.config["pooling"]], dim=-1)
        output = self.layers(pooled)
        return output[:, : self.config["width"]] if self.config["width"] else output

    def _pool(self, mode: str, states: Tensor, places: Tensor) -> Tensor:
        if mode == "cls":
            return states[:, self.config["skipped"]]
        if mode == "max":
            return states.masked_fill(places == 0, -1e4).amax(dim=1)
        if mode == "lasttoken":
            return (states * ((places == places.amax(dim=1, keepdim=True)) & (places > 0))).sum(dim=1)
        weights = places if mode == "weightedmean" else places.clamp(max=1)
        total = weights.sum(dim=1).clamp(min=1e-9)
        return (states * weights).sum(dim=1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


def load_readout(folder: Path, layout: Layout, state_width: int, skipped: int = 0) -> Readout:
    """`skipped` is the number of opening tokens that the pooling leaves out."""
    layers, width = [], state_width * max(len(layout.pooling), 1)
    flowing = _VECTOR if layout.pooling else _SCORES
    for module in layout.layers:
        flowing = _output_name(folder, module, flowing)
        shape = _shape(folder, module, width)
        layers.append([module.kind, shape])
        width = shape.get("outputs", width)
    config = {"pooling": list(layout.pooling), "skipped": skipped, "layers": layers, "width": layout.width}
    readout = Readout(config | {"outputs": width})
    for module, layer in zip(layout.layers, readout.layers, strict=True):
        if module.kind in WEIGHTED_MODULES:
            _load_weights(layer, folder / module.path)
    return readout


def _output_name(folder: Path, module: Module, flowing: str) -> str:
    """Modules pass on named features. Each must read the one that the module before it wrote."""
    stated = read_json(folder / module.path / "config.json")
    reads = stated.get("module_input_name") or _VECTOR
    writes = stated.get("module_output_name") or reads
    if reads != flowing or writes not in (reads, _SCORES):
        raise ClinsimError(
            f"The {module.kind} module in {folder / module.path} maps {reads!r} to {writes!r}. clinsim can only "
            f"reproduce one that passes on the {flowing!r} before it. Choose another checkpoint."
        )
    return writes


def _shape(folder: Path, module: Module, width: int) -> dict[str, Any]:
    if module.kind != "Dense":
        return {"width": width} if module.kind == "LayerNorm" else {}
    stated = read_json(folder / module.path / "config.json")
    library, _, activation = stated.get("activation_function", "torch.nn.Tanh").rpartition(".")
    if not library.startswith("torch.") or activation not in _ACTIVATIONS:
        raise ClinsimError(
            f"The Dense module in {folder / module.path} has the activation {library}.{activation}. "
            f"Choose a model that uses one of PyTorch's {', '.join(_ACTIVATIONS)}."
        )
    if "out_features" not in stated:
        raise ClinsimError(f"The Dense module in {folder / module.path} states no size. Copy the checkpoint again.")
    return {
        "inputs": width,
        "outputs": stated["out_features"],
        "bias": stated.get("bias", True),
        "activation": activation,
        "residual": stated.get("use_residual", False),
    }


def _load_weights(layer: nn.Module, folder: Path) -> None:
    safe, pickled = (folder / name for name in MODULE_WEIGHTS)
    try:
        layer.load_state_dict(load_file(safe) if safe.is_file() else torch.load(pickled, "cpu", weights_only=True))
    except (OSError, RuntimeError, EOFError, SafetensorError, pickle.UnpicklingError) as error:
        raise ClinsimError(
            f"The weights in {folder} cannot be loaded ({type(error).__name__}): they are cut short, do not fit the "
            "module before them, or hold more than tensors. Download or copy the checkpoint again."
        ) from error
