"""What the inputs of a float graph's matrix products look like on real text: their ranges, outliers and means."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from clinsim.data import Pair
from clinsim.runtime.manifest import read_manifest
from export.editing import Editor
from export.parity import builtin_pairs

_RANGE_PERCENTILE = 99  # of the texts' own extremes, so that one odd text does not coarsen every step
_CENTRING_PAIRS = 16  # a channel's mean hardly depends on the text

# A node, which of its inputs is a bias, and the matrix between the norm and that bias, if there is one.
_Bias = tuple[onnx.NodeProto, int, str | None]


@dataclass(frozen=True)
class Activation:
    low: float
    high: float
    typical: float  # the mean magnitude

    @property
    def coarseness(self) -> float:
        """How large one int8 step is beside a usual value. Outliers raise it, and mark a sensitive layer."""
        return (self.high - self.low) / self.typical if self.typical else math.inf


def activations(
    model: onnx.ModelProto, bundle: Path, names: list[str], pairs: Sequence[Pair]
) -> Iterator[list[np.ndarray]]:
    """The named tensors of `model` for each text that `bundle` makes of the pairs. Alone, so that none is padded."""
    manifest, outputs = read_manifest(bundle), len(model.graph.output)
    added = [name for name in names if all(name != output.name for output in model.graph.output)]
    model.graph.output.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in added)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    del model.graph.output[outputs:]
    featurizer = manifest.featurizer.load(bundle)
    texts: Sequence = [sentence for pair in pairs for sentence in pair] if manifest.encodes_apart else pairs
    return (session.run(names, featurizer.collate([row])) for row in featurizer.encode(texts))


def observe(model: onnx.ModelProto, bundle: Path, names: list[str], pairs: Sequence[Pair]) -> dict[str, Activation]:
    seen = np.array(
        [
            [(array.min(), array.max(), np.abs(array).mean()) for array in arrays]
            for arrays in activations(model, bundle, names, pairs)
        ]
    )
    lows = np.percentile(seen[..., 0], 100 - _RANGE_PERCENTILE, axis=0).clip(max=0)
    highs = np.percentile(seen[..., 1], _RANGE_PERCENTILE, axis=0).clip(min=0)
    rows = zip(names, lows, highs, seen[..., 2].mean(axis=0), strict=True)
    return {name: Activation(*map(float, values)) for name, *values in rows}


def centre_norms(model: onnx.ModelProto, bundle: Path) -> None:
    """Moves each layer norm's mean output into the biases that follow it, which changes no float score.

    A few channels are large for nearly every token, and would set the int8 step for all the others. `model` is the
    graph of `bundle`, with its attention still fused.
    """
    edit = Editor(model)
    followed = _biases_after_norms(edit)
    if not followed:
        return
    seen = zip(*activations(model, bundle, list(followed), builtin_pairs(_CENTRING_PAIRS)), strict=True)

    def shift(node: onnx.NodeProto, place: int, by: np.ndarray) -> None:
        node.input[place] = edit.store(edit.weight(node.input[place]) + by)

    for (name, biases), arrays in zip(followed.items(), seen, strict=True):
        mean = np.concatenate([array.reshape(-1, array.shape[-1]) for array in arrays]).mean(axis=0)
        shift(edit.made_by[name], 2, -mean)
        for node, place, matrix in biases:
            shift(node, place, np.einsum("i,ij->j", mean, edit.weight(matrix)) if matrix else mean)


def _biases_after_norms(edit: Editor) -> dict[str, list[_Bias]]:
    """The norms' outputs whose every reader adds a bias, so that it can put the mean back."""
    readers = defaultdict(list)
    for node in edit.graph.node:
        for name in node.input:
            readers[name].append(node)
    outputs = {output.name for output in edit.graph.output}

    def has_weight(node: onnx.NodeProto, place: int) -> bool:
        return len(node.input) == place + 1 and node.input[place] in edit.weights

    def bias_of(node: onnx.NodeProto) -> _Bias | None:
        if node.op_type == "Attention" and all(name in edit.weights for name in node.input[1:3]):
            return node, 2, node.input[1]
        if node.op_type == "Sum" and has_weight(node, 2):
            return node, 2, None
        if node.op_type == "MatMul" and has_weight(node, 1) and node.output[0] not in outputs:
            adder, *others = readers[node.output[0]]
            biases = [place for place, name in enumerate(adder.input) if name in edit.weights]
            if not others and adder.op_type in ("Add", "BiasGelu", "FastGelu") and biases:
                return adder, biases[0], node.input[1]
        return None

    found = {}
    for node in edit.graph.node:
        if node.op_type == "LayerNormalization" and has_weight(node, 2) and (name := node.output[0]) not in outputs:
            biases = [bias for reader in readers[name] if (bias := bias_of(reader))]
            if len(biases) == len(readers[name]):
                found[name] = biases
    return found
