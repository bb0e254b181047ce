"""Takes the constant part out of what a transformer's matrix products read, which changes no float score.

A few channels of a layer norm's output are large for nearly every token, and would set the int8 step for all the
others. Their mean is taken from the norm's shift and given to the biases that follow, so it costs nothing to run.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx

from export.calibration import activations
from export.editing import Editor
from export.parity import builtin_pairs

_PAIRS = 16  # a channel's mean hardly depends on the text

# A node, which of its inputs is a bias, and the matrix between the norm and that bias, if there is one.
_Bias = tuple[onnx.NodeProto, int, str | None]


def centre_norms(model: onnx.ModelProto, bundle: Path) -> None:
    """`model` is the graph of `bundle`, with its attention still fused."""
    edit = Editor(model)
    followed = _biases_after_norms(edit)
    if not followed:
        return
    seen = zip(*activations(model, bundle, list(followed), builtin_pairs(_PAIRS)), strict=True)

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
            gelu, *others = readers[node.output[0]]
            if not others and gelu.op_type in ("BiasGelu", "FastGelu") and has_weight(gelu, 1):
                return gelu, 1, node.input[1]
        return None

    found = {}
    for node in edit.graph.node:
        if node.op_type == "LayerNormalization" and has_weight(node, 2) and (name := node.output[0]) not in outputs:
            biases = [bias for reader in readers[name] if (bias := bias_of(reader))]
            if len(biases) == len(readers[name]):
                found[name] = biases
    return found
