"""A float bundle as an int8 bundle, token tables included."""

import dataclasses
import logging
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

from clinsim.data import Pair
from clinsim.errors import ClinsimError
from clinsim.runtime.manifest import MODEL_FILE, REFERENCE_FILE, Manifest, read_manifest, verify_files
from clinsim.runtime.pipeline import Pipeline
from clinsim.timing.throughput import spread_sample
from export.bundle import open_draft, seal
from export.calibration import Activation, fix_scales, observe
from export.parity import awkward_pairs, builtin_pairs

_QUANTIZED_OPERATORS = ("MatMul", "Attention", "LSTM")  # Gemm is left: heads are tiny and set the score directly

# The promise is 1% of the scale on any text. Batching is kept only with room to spare on ours.
_BATCH_DRIFT_LIMIT = 0.004
_CALIBRATION_PAIRS = 200


class NothingToQuantizeError(ClinsimError):
    """int8 does not apply to this model. A study leaves the rung out and says why."""


def float_manifest(source: Path) -> Manifest:
    manifest = read_manifest(source)
    verify_files(manifest, source)
    if manifest.variant == "int8":
        raise ClinsimError(f"{source} is int8 already. Give the float bundle, whose name ends in -onnx.")
    return manifest


def matrix_products(graph: onnx.GraphProto) -> dict[str, str]:
    """The nodes that int8 can speed up, each with the name of the activation that it reads."""
    matrices = {tensor.name for tensor in graph.initializer if len(tensor.dims) > 1 and min(tensor.dims[-2:]) > 1}
    return {n.name: n.input[0] for n in graph.node if n.op_type in _QUANTIZED_OPERATORS and n.input[1] in matrices}


def calibrate(source: Path, pairs: Sequence[Pair]) -> dict[str, Activation]:
    read = set(matrix_products(onnx.load(source / MODEL_FILE, load_external_data=False).graph).values())
    return observe(source, read, spread_sample(pairs, _CALIBRATION_PAIRS)) if read else {}


def quantize_bundle(
    source: Path, folder: Path, calibrated: dict[str, Activation] | None = None, in_float: Collection[str] = ()
) -> None:
    """Fills the empty `folder`. It is dynamic int8 unless `calibrated`; the nodes named `in_float` stay so."""
    manifest = float_manifest(source)
    for name in manifest.checksums.keys() - {MODEL_FILE, REFERENCE_FILE}:
        shutil.copyfile(source / name, folder / name)
    attends, attempts = _survey(source, in_float)
    for kept in attempts:
        _write_graph(source, folder, calibrated, kept)
        draft = open_draft(folder, manifest)
        # Dynamic int8 picks one activation scale for a whole batch. Transformers have outliers that make this matter,
        # and lose little by reading one input at a time. Calibrated scales are the same for every batch.
        batched = (
            (bool(calibrated) or not attends)
            and manifest.scale is not None
            and _batch_drift(draft, manifest.batch_size) <= _BATCH_DRIFT_LIMIT * (manifest.scale[1] - manifest.scale[0])
        )
        if batched:
            break
    seal(
        folder,
        manifest.model_copy(update={"variant": "int8", "batch_size": manifest.batch_size if batched else 1}),
        draft,
    )


def _survey(source: Path, in_float: Collection[str]) -> tuple[bool, list[set[str]]]:
    """Whether it is a transformer, and what to try. The weights are freed on return, before they are read again."""
    graph = onnx.load(source / MODEL_FILE, load_external_data=False).graph
    attends = any(node.op_type in ("Attention", "LayerNormalization", "SkipLayerNormalization") for node in graph.node)
    return attends, _steadier_in_turn(graph, in_float)


def _steadier_in_turn(graph: onnx.GraphProto, in_float: Collection[str]) -> list[set[str]]:
    """The nodes to leave in float. A recurrence loses more by giving up its batches than by giving up int8."""
    recurrent, products = {node.name for node in graph.node if node.op_type == "LSTM"}, set(matrix_products(graph))
    return [set(in_float), products - recurrent | set(in_float), products] if recurrent else [set(in_float)]


def _write_graph(source: Path, folder: Path, calibrated: dict[str, Activation] | None, in_float: set[str]) -> None:
    _quantize_graph(onnx.load(source / MODEL_FILE, load_external_data=False), folder / MODEL_FILE, in_float)
    if calibrated:
        model = onnx.load(folder / MODEL_FILE, load_external_data=False)
        fix_scales(model.graph, calibrated)
        if not any(opset.domain == "com.microsoft" for opset in model.opset_import):
            model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        onnx.save(model, folder / MODEL_FILE)


def _batch_drift(alone: Pipeline, batch_size: int) -> float:
    pairs = builtin_pairs(200) + awkward_pairs()
    together = dataclasses.replace(alone, batch_size=batch_size)
    return float(np.abs(together.score(pairs).scores - alone.score(pairs).scores).max())


def _quantize_graph(model: onnx.ModelProto, target: Path, in_float: Collection[str]) -> None:
    products = [name for name in matrix_products(model.graph) if name not in in_float]
    if not _quantize_tables(model.graph) and not products:
        raise NothingToQuantizeError("This model has no large matrix products, so int8 would gain nothing.")
    if not products:
        onnx.save(model, target)
        return
    logging.disable(logging.WARNING)  # it advises preprocessing, which the export has done
    try:
        quantize_dynamic(
            model,
            target,
            op_types_to_quantize=list(_QUANTIZED_OPERATORS),
            nodes_to_quantize=products,
            per_channel=True,
            reduce_range=True,  # 7-bit weights: with 8, sums saturate on x86 CPUs that lack VNNI
            weight_type=QuantType.QInt8,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},  # types are not inferred past fused nodes
        )
    finally:
        logging.disable(logging.NOTSET)


def _quantize_tables(graph: onnx.GraphProto) -> bool:
    """Stores each embedding row as int8 with a scale of its own. One scale for all would be set by a few outliers."""
    tables = {t.name: t for t in graph.initializer if len(t.dims) == 2 and t.data_type == onnx.TensorProto.FLOAT}
    for node in graph.node:
        looks_up_rows = node.op_type == "Gather" and not any(attribute.i for attribute in node.attribute)
        for name in node.input[1 if looks_up_rows else 0 :]:
            tables.pop(name, None)  # it is used as more than a table
    for name, tensor in tables.items():
        rows = numpy_helper.to_array(tensor)
        scales = np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-12) / np.float32(127)
        tensor.CopyFrom(numpy_helper.from_array(np.round(rows / scales).astype(np.int8), name))
        graph.initializer.append(numpy_helper.from_array(scales, f"{name}.scales"))
    nodes = []
    for node in graph.node:
        if node.op_type != "Gather" or node.input[0] not in tables:
            nodes.append(node)
            continue
        (table, ids), out = node.input, node.output[0]
        nodes += [
            helper.make_node("Gather", [table, ids], [f"{out}.int8"]),
            helper.make_node("Cast", [f"{out}.int8"], [f"{out}.float"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Gather", [f"{table}.scales", ids], [f"{out}.scales"]),
            helper.make_node("Mul", [f"{out}.float", f"{out}.scales"], [out]),
        ]
    stale = [info for info in graph.value_info if info.name in tables]
    for info in stale:
        graph.value_info.remove(info)
    del graph.node[:]
    graph.node.extend(nodes)
    return bool(tables)
