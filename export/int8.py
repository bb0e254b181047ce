"""A float bundle as an int8 bundle, token tables included, in which no input's score depends on its batch mates."""

import dataclasses
import logging
import math
import shutil
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import QuantType, quantize_dynamic

from clinsim.data import Pair
from clinsim.errors import ClinsimError
from clinsim.runtime.manifest import MODEL_FILE, REFERENCE_FILE, Manifest, read_manifest, verify_files
from clinsim.runtime.pipeline import Pipeline
from clinsim.timing.throughput import spread_sample
from export.bundle import open_draft, seal
from export.calibration import Activation, centre_norms, observe
from export.editing import CONTRIB, Editor, attributes_of
from export.fusion import can_split, has_fused_attention, narrow_last_layer, split_attention
from export.parity import awkward_pairs, builtin_pairs

# The promise is 1% of the scale on any text. An int8 recurrence is kept only with room to spare on ours.
_BATCH_DRIFT_LIMIT = 0.004
_CALIBRATION_PAIRS = 200
# For a transformer. More leave the cache, but a wide model needs more to pay for fetching its weights.
_BATCH_TOKENS, _NARROW_BATCH_TOKENS, _NARROW = 512, 256, 384
_WEIGHT_PEAK = 64  # 7 bits: with 8, sums saturate on x86 CPUs that lack VNNI
_GELUS = ("BiasGelu", "FastGelu", "Gelu")
_GELU_LOW, _GELU_ZERO = 0.171, 32  # a GELU is never below -0.17, so most of the 256 steps can be above zero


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
    recurrences, batch_tokens = _write_graph(source, folder, calibrated or {}, in_float)
    draft = open_draft(folder, manifest)
    # ONNX Runtime's int8 LSTM picks one scale for a whole batch. It loses more by giving up batches than int8.
    if recurrences and _batch_drift(draft, manifest) > _BATCH_DRIFT_LIMIT:
        _write_graph(source, folder, calibrated or {}, {*in_float, *recurrences})
        draft = open_draft(folder, manifest)
    changes = {"variant": "int8", "batch_tokens": batch_tokens or manifest.batch_tokens}
    seal(folder, manifest.model_copy(update=changes), draft)


def _centred(source: Path) -> onnx.ModelProto:
    model = onnx.load(source / MODEL_FILE, load_external_data=False)
    centre_norms(model, source)
    return model


def _write_graph(
    source: Path, folder: Path, calibrated: dict[str, Activation], in_float: Collection[str]
) -> tuple[list[str], int | None]:
    """Returns the names of the recurrences that it quantized, and the tokens in a batch if it has attention."""
    model = _centred(source)
    batch_tokens = _batch_tokens(model) if has_fused_attention(model.graph) else None
    split_attention(model)
    narrow_last_layer(model)
    products = {name for name in matrix_products(model.graph) if name.partition("#")[0] not in in_float}
    recurrences = [node.name for node in model.graph.node if node.op_type == "LSTM" and node.name in products]
    if not quantize_tables(model) and not products:
        raise NothingToQuantizeError("This model has no large matrix products, so int8 would gain nothing.")
    quantize_products(model, products, calibrated)
    fold_biases(model)
    if recurrences:
        _quantize_recurrences(model, recurrences, folder / MODEL_FILE)
    else:
        onnx.save(model, folder / MODEL_FILE)
    return recurrences, batch_tokens


def _batch_tokens(model: onnx.ModelProto) -> int:
    norms = {node.input[1] for node in model.graph.node if node.op_type == "LayerNormalization"}
    width = max((tensor.dims[0] for tensor in model.graph.initializer if tensor.name in norms), default=math.inf)
    return _NARROW_BATCH_TOKENS if width <= _NARROW else _BATCH_TOKENS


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


def quantize_products(model: onnx.ModelProto, names: Collection[str], calibrated: Mapping[str, Activation]) -> None:
    """Quantizes the named MatMuls. An activation that is not `calibrated` gets a scale for each row, at run time."""
    edit = Editor(model)

    @cache
    def weights(name: str, step: np.float32) -> tuple[str, str]:
        """The matrix, and its columns' scales times the `step` of the activation that it multiplies."""
        matrix = edit.weight(name)
        scales = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / np.float32(_WEIGHT_PEAK)
        return edit.store(np.round(matrix / scales).astype(np.int8)), edit.store(scales * step)

    @cache
    def activation(name: str) -> tuple[str, np.float32, np.uint8, str | np.float32]:
        """Its bytes, their step and zero point, and what each row was divided by first."""
        if seen := calibrated.get(name):
            step = np.float32(max(seen.high - seen.low, 1e-12) / 255)
            zero = np.uint8(round(-seen.low / step))
            return edit.add("QuantizeLinear", name, step, zero), step, zero, np.float32(1)
        if name in edit.made_by and edit.made_by[name].op_type in _GELUS:
            point, sizes, floor = _GELU_ZERO, name, _GELU_LOW * (255 - _GELU_ZERO) / _GELU_ZERO
        else:
            point, sizes, floor = 128, edit.add("Abs", name), 1e-9
        peaks = edit.add("Clip", edit.add("ReduceMax", sizes, axes=[-1]), np.float32(floor))  # [..., 1]
        step, zero = np.float32(1 / (255 - point)), np.uint8(point)
        units = edit.add("Mul", name, edit.add("Reciprocal", peaks))
        return edit.add("QuantizeLinear", units, step, zero), step, zero, peaks

    def quantize(node: onnx.NodeProto) -> None:
        if node.op_type != "MatMul" or node.name not in names:
            return
        values, step, zero, peaks = activation(node.input[0])
        matrix, scales = weights(node.input[1], step)
        edit.add("MatMulIntegerToFloat", values, matrix, peaks, scales, zero, out=node.output[0], domain=CONTRIB)

    edit.rewrite(quantize)


def fold_biases(model: onnx.ModelProto) -> None:
    """A static product adds its bias for nothing. A dynamic one cannot, since its rows' scales would multiply it."""
    edit = Editor(model)
    readers = Counter(name for node in model.graph.node for name in node.input)

    def fold(node: onnx.NodeProto) -> None:
        if node.op_type not in ("Add", "Sum", "BiasGelu"):
            return
        *terms, bias = sorted(node.input, key=edit.weights.__contains__)
        if bias not in edit.weights:
            return
        for place, product in enumerate(map(edit.made_by.get, terms)):
            if not product or product.op_type != "MatMulIntegerToFloat" or readers[terms[place]] > 1:
                continue
            if product.input[2] in edit.weights and edit.weights[bias].dims == edit.weights[product.input[3]].dims:
                terms[place] = edit.add(product.op_type, *product.input, "", bias, domain=CONTRIB)
                operator = "Gelu" if node.op_type == "BiasGelu" else "Sum" if len(terms) > 1 else "Identity"
                edit.add(operator, *terms, out=node.output[0], domain=node.domain)
                return
        if node.op_type == "BiasGelu":  # the tanh form is faster with a bias, and differs by far less than an int8 step
            edit.add("FastGelu", *node.input, out=node.output[0], domain=CONTRIB)

    edit.rewrite(fold)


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
