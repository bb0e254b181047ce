"""A copy of a bundle whose scores are on another scale."""

import shutil
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from clinsim.data import Scale
from clinsim.runtime.comparison import Cosine
from clinsim.runtime.manifest import MODEL_FILE, REFERENCE_FILE, read_manifest
from export.bundle import open_draft, seal


def rescale_bundle(source: Path, folder: Path, slope: float, intercept: float, scale: Scale) -> None:
    """Fills the empty `folder`. Each score is `slope` times the old one plus `intercept`, held within `scale`."""
    manifest = read_manifest(source)
    for name in manifest.checksums.keys() - {REFERENCE_FILE}:
        shutil.copyfile(source / name, folder / name)
    cosine = None
    if old := manifest.cosine:
        low, high = scale if old.low is None else np.clip(slope * np.array([old.low, old.high]) + intercept, *scale)
        cosine = Cosine(slope=slope * old.slope, intercept=slope * old.intercept + intercept, low=low, high=high)
    else:
        _append_map(folder / MODEL_FILE, {"slope": slope, "intercept": intercept, "low": scale[0], "high": scale[1]})
    if clinical := manifest.clinical:
        span = np.clip(slope * np.array(clinical.span) + intercept, *scale)
        clinical = clinical.model_copy(update={"span": tuple(span.tolist())})
    manifest = manifest.model_copy(update={"scale": scale, "cosine": cosine, "clinical": clinical})
    seal(folder, manifest, open_draft(folder, manifest))


def _append_map(path: Path, values: dict[str, float]) -> None:
    model = onnx.load(path)
    graph, output = model.graph, model.graph.output[0].name
    prefix = f"rescale{len(graph.node)}."  # a bundle may be rescaled more than once
    last = next(node for node in graph.node if output in node.output)
    last.output[list(last.output).index(output)] = f"{prefix}old"
    graph.initializer.extend(numpy_helper.from_array(np.array(v, np.float32), prefix + n) for n, v in values.items())
    graph.node.extend(
        [
            helper.make_node("Mul", [f"{prefix}old", f"{prefix}slope"], [f"{prefix}scaled"]),
            helper.make_node("Add", [f"{prefix}scaled", f"{prefix}intercept"], [f"{prefix}new"]),
            helper.make_node("Clip", [f"{prefix}new", f"{prefix}low", f"{prefix}high"], [output]),
        ]
    )
    onnx.save(model, path)
