"""Matrix products and token tables in int8, such that no input's result depends on the other inputs of its batch."""

from collections.abc import Collection, Mapping
from functools import cache

import numpy as np
import onnx

from export.calibration import Activation
from export.editing import CONTRIB, Editor, attributes_of

_WEIGHT_PEAK = 64  # 7 bits: with 8, sums saturate on x86 CPUs that lack VNNI
_GELUS = ("BiasGelu", "FastGelu", "Gelu")
_GELU_LOW, _GELU_ZERO = 0.171, 32  # a GELU is never below -0.17, so most of the 256 steps can be above zero


def quantize_products(model: onnx.ModelProto, names: Collection[str], calibrated: Mapping[str, Activation]) -> None:
    """Quantizes the named MatMuls. An activation that is not `calibrated` gets a scale for each row, at run time."""
    edit = Editor(model)

    @cache
    def weights(name: str) -> tuple[str, str]:
        matrix = edit.weight(name)
        scales = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / np.float32(_WEIGHT_PEAK)
        return edit.store(np.round(matrix / scales).astype(np.int8)), edit.store(scales)

    @cache
    def activation(name: str) -> tuple[str, np.float32, np.uint8, str | None]:
        """Its bytes, their step and zero point, and what each row was divided by first."""
        if seen := calibrated.get(name):
            step = np.float32(max(seen.high - seen.low, 1e-12) / 255)
            zero = np.uint8(round(-seen.low / step))
            return edit.add("QuantizeLinear", name, step, zero), step, zero, None
        if name in edit.made_by and edit.made_by[name].op_type in _GELUS:
            point, sizes, floor = _GELU_ZERO, name, _GELU_LOW * (255 - _GELU_ZERO) / _GELU_ZERO
        else:
            point, sizes, floor = 128, edit.add("Abs", name), 1e-9
        peaks = edit.add("Max", edit.add("ReduceMax", sizes, axes=[-1]), np.float32(floor))  # [..., 1]
        step, zero = np.float32(1 / (255 - point)), np.uint8(point)
        units = edit.add("Mul", name, edit.add("Reciprocal", peaks))
        return edit.add("QuantizeLinear", units, step, zero), step, zero, peaks

    def quantize(node: onnx.NodeProto) -> None:
        if node.op_type != "MatMul" or node.name not in names:
            return
        (values, step, zero, peaks), (matrix, scales) = activation(node.input[0]), weights(node.input[1])
        out = "" if peaks else node.output[0]
        product = edit.add("MatMulIntegerToFloat", values, matrix, step, scales, zero, out=out, domain=CONTRIB)
        if peaks:
            edit.add("Mul", product, peaks, out=node.output[0])

    edit.rewrite(quantize)


def quantize_tables(model: onnx.ModelProto) -> bool:
    """Stores each embedding row as int8 with a scale of its own. One scale for all would be set by a few outliers."""
    edit = Editor(model)
    tables = {name for name, t in edit.weights.items() if len(t.dims) == 2 and t.data_type == onnx.TensorProto.FLOAT}
    for node in model.graph.node:
        looks_up_rows = node.op_type == "Gather" and not attributes_of(node).get("axis")
        tables.difference_update(node.input[1 if looks_up_rows else 0 :])  # used as more than a table

    @cache
    def table(name: str) -> tuple[str, str]:
        rows = edit.weight(name)
        scales = np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-12) / np.float32(127)
        return edit.store(np.round(rows / scales).astype(np.int8)), edit.store(scales)

    def look_up(node: onnx.NodeProto) -> None:
        if node.op_type == "Gather" and node.input[0] in tables:
            rows, scales = (edit.add("Gather", part, node.input[1]) for part in table(node.input[0]))
            edit.add("Mul", edit.add("Cast", rows, to=onnx.TensorProto.FLOAT), scales, out=node.output[0])

    edit.rewrite(look_up)
    return bool(tables)
