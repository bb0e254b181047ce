"""What the inputs of a float graph's matrix products look like on real text: their ranges, and their outliers."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper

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
