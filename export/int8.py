"""A float bundle as an int8 bundle, token tables included."""

import dataclasses
import logging
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import QuantType, quantize_dynamic

from clinsim.data import Pair
from clinsim.errors import ClinsimError
from clinsim.runtime.manifest import MODEL_FILE, REFERENCE_FILE, Manifest, read_manifest, verify_files
from clinsim.runtime.pipeline import Pipeline
from clinsim.timing.throughput import spread_sample
from export.attention import can_split, narrow_last_layer, split_attention
from export.bundle import open_draft, seal
from export.calibration import Activation, observe
from export.centring import centre_norms
from export.parity import awkward_pairs, builtin_pairs
from export.products import quantize_products, quantize_tables

# The promise is 1% of the scale on any text. An int8 recurrence is kept only with room to spare on ours.
_BATCH_DRIFT_LIMIT = 0.004
_CALIBRATION_PAIRS = 200
_BATCH_TOKENS = 512  # for a transformer: more leave the cache, so long inputs are faster alone


class NothingToQuantizeError(ClinsimError):
    """int8 does not apply to this model. A study leaves the rung out and says why."""


def float_manifest(source: Path) -> Manifest:
    manifest = read_manifest(source)
    verify_files(manifest, source)
    if manifest.variant == "int8":
        raise ClinsimError(f"{source} is int8 already. Give the float bundle, whose name ends in -onnx.")
    return manifest


def matrix_products(graph: onnx.GraphProto) -> dict[str, str]:
    """The nodes that int8 can speed up, each with the name of the activation that it reads.

    Gemm is left out: heads are tiny and set the score directly.
    """
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}

    def is_product(node: onnx.NodeProto) -> bool:
        if node.op_type == "MatMul":
            return len(shape := shapes.get(node.input[1], ())) == 2 and min(shape) > 1
        return (node.op_type == "LSTM" or can_split(node)) and node.input[1] in shapes

    return {node.name: node.input[0] for node in graph.node if is_product(node)}


def calibrate(source: Path, pairs: Sequence[Pair]) -> dict[str, Activation]:
    model = _centred(source)
    read = sorted(set(matrix_products(model.graph).values()))
    return observe(model, source, read, spread_sample(pairs, _CALIBRATION_PAIRS)) if read else {}


def quantize_bundle(
    source: Path, folder: Path, calibrated: dict[str, Activation] | None = None, in_float: Collection[str] = ()
) -> None:
    """Fills the empty `folder`. It is dynamic int8 unless `calibrated`; the nodes named `in_float` stay so."""
    manifest = float_manifest(source)
    for name in manifest.checksums.keys() - {MODEL_FILE, REFERENCE_FILE}:
        shutil.copyfile(source / name, folder / name)
    recurrences, attends = _write_graph(source, folder, calibrated or {}, in_float)
    draft = open_draft(folder, manifest)
    # ONNX Runtime's int8 LSTM picks one scale for a whole batch. It loses more by giving up batches than int8.
    if recurrences and _batch_drift(draft, manifest) > _BATCH_DRIFT_LIMIT:
        _write_graph(source, folder, calibrated or {}, {*in_float, *recurrences})
        draft = open_draft(folder, manifest)
    changes = {"variant": "int8", "batch_tokens": _BATCH_TOKENS if attends else None}
    seal(folder, manifest.model_copy(update=changes), draft)


def _centred(source: Path) -> onnx.ModelProto:
    model = onnx.load(source / MODEL_FILE, load_external_data=False)
    centre_norms(model, source)
    return model


def _write_graph(
    source: Path,
    folder: Path,
    calibrated: dict[str, Activation],
    in_float: Collection[str],
) -> tuple[list[str], bool]:
    """Returns the names of the recurrences that it quantized, and whether the model has attention."""
    model = _centred(source)
    split_attention(model)
    narrow_last_layer(model)
    products = {name for name in matrix_products(model.graph) if name.partition("#")[0] not in in_float}
    recurrences = [node.name for node in model.graph.node if node.op_type == "LSTM" and node.name in products]
    if not quantize_tables(model) and not products:
        raise NothingToQuantizeError("This model has no large matrix products, so int8 would gain nothing.")
    quantize_products(model, products, calibrated)
    attends = any(node.op_type.endswith("Attention") for node in model.graph.node)
    if recurrences:
        _quantize_recurrences(model, recurrences, folder / MODEL_FILE)
    else:
        onnx.save(model, folder / MODEL_FILE)
    return recurrences, attends


def _batch_drift(alone: Pipeline, manifest: Manifest) -> float:
    """How far batch mates move a score, as a share of the scale, or of the scores' range if it has no bounds."""
    pairs = builtin_pairs(200) + awkward_pairs()
    scores = alone.score(pairs).scores
    moved = dataclasses.replace(alone, batch_size=manifest.batch_size).score(pairs).scores - scores
    return float(np.abs(moved).max() / np.ptp(manifest.scale or scores))


def _quantize_recurrences(model: onnx.ModelProto, names: list[str], target: Path) -> None:
    logging.disable(logging.WARNING)  # it advises preprocessing, which the export has done
    try:
        quantize_dynamic(
            model,
            target,
            op_types_to_quantize=["LSTM"],
            nodes_to_quantize=names,
            per_channel=True,
            reduce_range=True,  # 7-bit weights, as in the other products
            weight_type=QuantType.QInt8,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},  # types are not inferred past fused nodes
        )
    finally:
        logging.disable(logging.NOTSET)
