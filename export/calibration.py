"""What the inputs of a float graph's matrix products look like on real text: the basis of static int8."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from clinsim.data import Pair
from clinsim.runtime.manifest import MODEL_FILE, read_manifest

_RANGE_PERCENTILE = 99  # of the texts' own extremes, so that one odd text does not coarsen every step


@dataclass(frozen=True)
class Activation:
    low: float
    high: float
    typical: float  # the mean magnitude

    @property
    def coarseness(self) -> float:
        """How large one int8 step is beside a usual value. Outliers raise it, and mark a sensitive layer."""
        return (self.high - self.low) / self.typical if self.typical else math.inf


def observe(bundle: Path, names: Collection[str], pairs: Sequence[Pair]) -> dict[str, Activation]:
    """One text at a time, so that no padding is seen."""
    manifest, model = read_manifest(bundle), onnx.load(bundle / MODEL_FILE, load_external_data=False)
    names = sorted(names)
    model.graph.output.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    featurizer = manifest.featurizer.load(bundle)
    texts: Sequence = [sentence for pair in pairs for sentence in pair] if manifest.encodes_apart else pairs
    seen = np.array(
        [
            [
                (array.min(), array.max(), np.abs(array).mean())
                for array in session.run(names, featurizer.collate([row]))
            ]
            for row in featurizer.encode(texts)
        ]
    )
    lows = np.percentile(seen[..., 0], 100 - _RANGE_PERCENTILE, axis=0).clip(max=0)
    highs = np.percentile(seen[..., 1], _RANGE_PERCENTILE, axis=0).clip(min=0)
    rows = zip(names, lows, highs, seen[..., 2].mean(axis=0), strict=True)
    return {name: Activation(*map(float, values)) for name, *values in rows}


def fix_scales(graph: onnx.GraphProto, activations: dict[str, Activation]) -> None:
    """Replaces each scale that a dynamic int8 graph would find at run time with the calibrated one.

    ONNX Runtime's own static quantizer leaves fused attention in float, which is a quarter of the arithmetic.
    """
    for node in graph.node:
        if node.op_type == "DynamicQuantizeLinear" and (seen := activations.get(node.input[0])):
            _, scale_name, zero_name = node.output
            scale = max(seen.high - seen.low, 1e-12) / 255
            graph.initializer.append(numpy_helper.from_array(np.array(scale, np.float32), scale_name))
            graph.initializer.append(numpy_helper.from_array(np.array(round(-seen.low / scale), np.uint8), zero_name))
            node.op_type = "QuantizeLinear"
            node.input.extend([scale_name, zero_name])
            del node.output[1:]
    _fuse_products(graph)


def _fuse_products(graph: onnx.GraphProto) -> None:
    """MatMulInteger, Cast and Mul as one operator. ONNX Runtime does this itself only for scales that it computes."""
    made_by = {name: node for node in graph.node for name in node.output}
    fused = set()
    for node in graph.node:
        cast, scales = (made_by.get(name) for name in node.input) if node.op_type == "Mul" else (None, None)
        product = made_by.get(cast.input[0]) if cast and cast.op_type == "Cast" else None
        if cast and scales and product and product.op_type == "MatMulInteger":
            inputs = [*product.input[:2], *scales.input, *product.input[2:]]
            node.CopyFrom(helper.make_node("MatMulIntegerToFloat", inputs, node.output, domain="com.microsoft"))
            fused |= {cast.output[0], scales.output[0], product.output[0]}
    kept = [node for node in graph.node if node.output[0] not in fused]
    del graph.node[:]
    graph.node.extend(kept)
