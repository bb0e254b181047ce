"""What the inputs of a float graph's matrix products look like on real text: their ranges, and their outliers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from clinsim.data import Pair
from clinsim.runtime.manifest import read_manifest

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
