"""A float bundle as a dynamic int8 bundle, token tables included."""

import dataclasses
import logging
import shutil
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

from clinsim.errors import ClinsimError
from clinsim.runtime.manifest import MODEL_FILE, REFERENCE_FILE, read_manifest, verify_files
from clinsim.runtime.pipeline import Pipeline
from export.bundle import open_draft, seal
from export.parity import awkward_pairs, builtin_pairs

_QUANTIZED_OPERATORS = ("MatMul", "Attention", "LSTM")  # Gemm is left: heads are tiny and set the score directly

# The promise is 1% of the scale on any text. Batching is kept only with room to spare on ours.
_BATCH_DRIFT_LIMIT = 0.004


class NothingToQuantizeError(ClinsimError):
    """int8 does not apply to this model. A study leaves the rung out and says why."""


def quantize_bundle(source: Path, folder: Path) -> None:
    """Fills the empty `folder`."""
    manifest = read_manifest(source)
    verify_files(manifest, source)
    if manifest.variant == "int8":
        raise ClinsimError(f"{source} is int8 already. Give the float bundle, whose name ends in -onnx.")
    for name in manifest.checksums.keys() - {MODEL_FILE, REFERENCE_FILE}:
        shutil.copyfile(source / name, folder / name)
    graph = onnx.load(source / MODEL_FILE, load_external_data=False)
    attends = any(
        node.op_type in ("Attention", "LayerNormalization", "SkipLayerNormalization") for node in graph.graph.node
    )
    _quantize_graph(graph, folder / MODEL_FILE)
    draft = open_draft(folder, manifest)
    # Dynamic int8 picks one activation scale for a whole batch. Transformers have outliers that make this matter, and
    # lose little by reading one input at a time.
    batched = (
        not attends
        and manifest.scale is not None
        and _batch_drift(draft, manifest.batch_size) <= _BATCH_DRIFT_LIMIT * (manifest.scale[1] - manifest.scale[0])
    )
    seal(
        folder,
        manifest.model_copy(update={"variant": "int8", "batch_size": manifest.batch_size if batched else 1}),
        draft,
    )


def _batch_drift(alone: Pipeline, batch_size: int) -> float:
    pairs = builtin_pairs(200) + awkward_pairs()
    together = dataclasses.replace(alone, batch_size=batch_size)
    return float(np.abs(together.score(pairs).scores - alone.score(pairs).scores).max())


def _quantize_graph(model: onnx.ModelProto, target: Path) -> None:
    matrices = {tensor.name for tensor in model.graph.initializer if len(tensor.dims) > 1 and min(tensor.dims[-2:]) > 1}
    products = [n.name for n in model.graph.node if n.op_type in _QUANTIZED_OPERATORS and n.input[1] in matrices]
    if not products:
        raise NothingToQuantizeError("This model has no large matrix products, so int8 would gain nothing.")
    _quantize_tables(model.graph)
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


def _quantize_tables(graph: onnx.GraphProto) -> None:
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
