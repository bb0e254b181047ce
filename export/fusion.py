"""Fuses a traced transformer's operators into ONNX Runtime's own, and makes them cheaper with the same scores."""

import logging
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from export.editing import CONTRIB, Editor, attributes_of

_HEADS_FIRST, _TOKENS_LAST = [0, 2, 1, 3], [0, 2, 3, 1]  # from [batch, tokens, heads, head width]
ROW_MASK = "#rows"  # ends the name of a mask that is [batch, tokens, tokens], and not [batch, tokens]
_MASKING = 1e6  # far above the sum of a query's other channels
_SHARED_ATTRIBUTES = {"num_heads", "scale", "mask_filter_value", "unidirectional"}

# Operators that treat each position alone, and how many of their first inputs have positions.
_POSITION_WISE = {"MatMul": 1, "BiasGelu": 1, "FastGelu": 1, "Gelu": 1, "LayerNormalization": 1, "Sum": 2, "Mul": 2}


def fuse(path: Path, heads: int, width: int) -> bool:
    """Returns whether the attention is fused. `width` is that of all the `heads`; a pruned layer has fewer."""
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_model

    options = FusionOptions("bert")
    options.enable_embed_layer_norm = False  # a fused table could only be quantized with one scale for all its rows
    logging.disable(logging.WARNING)  # it reports each pattern that it does not find
    try:
        optimized = optimize_model(str(path), "bert", heads, width, options, opt_level=0)
        _split_residual_norms(optimized.model.graph)
        if not has_fused_attention(optimized.model.graph):
            optimized.topological_sort()
            _fuse_attention(optimized.model, heads)
            _split_gates(optimized.model)
        _count_heads(optimized.model, head_width=width // heads)
        optimized.save_model_to_file(str(path))
    finally:
        logging.disable(logging.NOTSET)
    return has_fused_attention(optimized.model.graph)


def has_fused_attention(graph: onnx.GraphProto) -> bool:
    return any(node.op_type.endswith("Attention") for node in graph.node)


def _count_heads(model: onnx.ModelProto, head_width: int) -> None:
    """Fusion gives every layer the same number. A layer's own shows in the matrix that reads its attention."""
    edit = Editor(model)
    for node in model.graph.node:
        attention = edit.made_by.get(node.input[0]) if node.op_type == "MatMul" else None
        if attention and attention.op_type.endswith("Attention") and node.input[1] in edit.weights:
            heads = next(attribute for attribute in attention.attribute if attribute.name == "num_heads")
            heads.i = edit.weights[node.input[1]].dims[0] // head_width


def _split_residual_norms(graph: onnx.GraphProto) -> None:
    """ONNX Runtime's fused kernel for them is several times slower on a CPU than its plain layer norm.

    They are added with Sum, since it would fuse an Add and a norm again on loading.
    """
    nodes = []
    for node in graph.node:
        if node.op_type != "SkipLayerNormalization":
            nodes.append(node)
            continue
        states, skipped, scale, shift, *bias = node.input
        normed, total = node.output[0], "".join(node.output[3:]) or f"{node.output[0]}.sum"
        epsilon = helper.get_node_attr_value(node, "epsilon")
        nodes += [
            helper.make_node("Sum", [states, skipped, *bias], [total]),
            helper.make_node("LayerNormalization", [total, scale, shift], [normed], epsilon=epsilon),
        ]
    del graph.node[:]
    graph.node.extend(nodes)


class _OtherPatternError(Exception):
    """These nodes are not the attention that is looked for."""


def _fuse_attention(model: onnx.ModelProto, heads: int) -> None:
    """ONNX Runtime's own pass must recognise how the mask is built, which changes with each release of transformers.

    This one hands the fused operator the finished mask, whatever built it. It goes in as a mask and not as an
    attention bias, whose batches ONNX Runtime 1.21 misreads.
    """
    edit = Editor(model)

    def inputs(name: str, operator: str, perm: list[int] | None = None) -> list[str]:
        node = edit.made_by.get(name)
        if node is None or node.op_type != operator or attributes_of(node).get("perm") != perm:
            raise _OtherPatternError
        return list(node.input)

    def constant(name: str) -> np.ndarray:
        node = edit.made_by.get(name)
        if node is not None and node.op_type == "Identity":  # the exporter stores equal weights once
            return constant(node.input[0])
        if (value := edit.constant(name)) is None:
            raise _OtherPatternError
        return value

    def projection(name: str, perm: list[int]) -> tuple[str, np.ndarray, np.ndarray]:
        """The states, matrix and bias from which a query, key or value is made."""
        projected = inputs(inputs(name, "Transpose", perm)[0], "Reshape")[0]
        bias, product = inputs(projected, "Add")
        states, matrix = inputs(product, "MatMul")
        return states, constant(matrix), constant(bias)

    @cache  # layers share it
    def row_mask(allowed: str) -> str:  # [batch, 1, tokens, tokens] -> [batch, tokens, tokens]
        rows = edit.add("Squeeze", allowed, np.array([1]))
        return edit.add("Cast", rows, to=onnx.TensorProto.INT32, out=allowed + ROW_MASK)

    def with_projections(query: str, key: str, value: str, mask: str, **settings: Any) -> None:
        parts = [projection(query, _HEADS_FIRST), projection(key, _TOKENS_LAST), projection(value, _HEADS_FIRST)]
        states, matrices, biases = zip(*parts, strict=True)
        if len(set(states)) > 1 or len({matrix.shape for matrix in matrices}) > 1:
            raise _OtherPatternError
        edit.add("Attention", states[0], np.hstack(matrices), np.hstack(biases), row_mask(mask), **settings)

    def third(name: str) -> tuple[str, np.ndarray]:
        """The states, and the part of a stacked matrix, from which a query, key or value is made."""
        part = inputs(inputs(name, "Transpose", _HEADS_FIRST)[0], "Squeeze")[0]
        states, matrix = inputs(inputs(inputs(part, "Split")[0], "Reshape")[0], "MatMul")
        return states, np.split(constant(matrix), 3, axis=1)[list(edit.made_by[part].output).index(part)]

    def rotation(name: str) -> tuple[str, str, str]:
        """What is rotated, with the cosines and the sines."""
        (unrotated, cosines), (_, sines) = (inputs(term, "Mul") for term in inputs(name, "Add"))
        return unrotated, cosines, sines

    @cache  # layers share them
    def half(angles: str) -> str:  # [1, 1, tokens, head width], whose halves are equal -> [tokens, head width / 2]
        rows = edit.add("Flatten", angles, axis=3)
        return edit.add("Gather", edit.add("Reshape", rows, np.array([0, 2, -1])), np.int64(0), axis=1)

    def with_stacked_projections(query: str, key: str, value: str, mask: str, **settings: Any) -> None:
        """For ModernBERT. Products of their own spare the copies, and one operator does the seven of a rotation."""
        (query, *angles), (key, *_) = rotation(query), rotation(inputs(key, "Transpose", [0, 1, 3, 2])[0])
        parts = list(map(third, (query, key, value)))
        *turning, value = (
            edit.add("MatMul", *part, name=f"{settings['name']}/{number}") for number, part in enumerate(parts)
        )
        query, key = (
            edit.add("RotaryEmbedding", one, np.array([0]), *map(half, angles), domain=CONTRIB) for one in turning
        )
        edit.add("MultiHeadAttention", query, key, value, "", row_mask(mask), **settings)

    def without_projections(query: str, key: str, value: str, mask: str, **settings: Any) -> None:
        """For a query and a key that are rotated by their position, as in most decoders."""
        key = inputs(key, "Transpose", [0, 1, 3, 2])[0]  # [batch, heads, tokens, head width], as the value is
        query = edit.add("Reshape", edit.add("Transpose", query, perm=_HEADS_FIRST), np.array([0, 0, -1]))
        edit.add("MultiHeadAttention", query, key, value, "", row_mask(mask), **settings)

    def replace(node: onnx.NodeProto) -> None:
        """`node` is tried as the Reshape that joins the heads again."""
        for add_fused in (with_projections, with_stacked_projections, without_projections):
            with suppress(_OtherPatternError):
                attended = inputs(inputs(node.output[0], "Reshape")[0], "Transpose", _HEADS_FIRST)[0]
                shares, value = inputs(attended, "MatMul")
                scaled, penalty = inputs(inputs(shares, "Softmax")[0], "Add")
                scores, scale = inputs(scaled, "Mul")
                query, key = inputs(scores, "MatMul")
                mask, if_allowed, _ = inputs(penalty, "Where")
                inputs(mask, "Expand")  # so it has a row for each query
                if constant(if_allowed).any():
                    raise _OtherPatternError
                named = {"name": f"{node.name}/Attention", "out": node.output[0], "domain": CONTRIB}
                return add_fused(query, key, value, mask, num_heads=heads, scale=constant(scale).item(), **named)
        return None

    edit.rewrite(replace)


def _split_gates(model: onnx.ModelProto) -> None:
    """Gives each half of a gated feed-forward's stacked matrix a product of its own, so that neither is copied out."""
    edit = Editor(model)

    def sliced(name: str) -> onnx.NodeProto | None:
        """The product that `name` is a slice of."""
        node = edit.made_by.get(name)
        product = edit.made_by.get(node.input[0]) if node and node.op_type == "Slice" else None
        return product if product and product.op_type == "MatMul" and product.input[1] in edit.weights else None

    def split(node: onnx.NodeProto) -> None:
        gelu = edit.made_by.get(node.input[0]) if node.op_type == "Mul" else None
        product = sliced(gelu.input[0]) if gelu and gelu.op_type == "Gelu" else None
        if not (gelu and product and product is sliced(node.input[1])):
            return
        start = edit.constant(edit.made_by[gelu.input[0]].input[1])
        if start is not None and not start.any():
            first, second = (
                edit.add("MatMul", product.input[0], matrix, name=f"{product.name}/{number}")
                for number, matrix in enumerate(np.split(edit.weight(product.input[1]), 2, axis=1))
            )
            edit.add("Mul", edit.add("Gelu", first, domain=gelu.domain), second, out=node.output[0])

    edit.rewrite(split)


def can_split(node: onnx.NodeProto) -> bool:
    return node.op_type == "Attention" and attributes_of(node).keys() <= _SHARED_ATTRIBUTES and not any(node.input[4:])


def split_attention(model: onnx.ModelProto) -> None:
    """Takes the query, key and value projections out of each Attention, as products named `its name#0` to `#2`.

    The fused operator multiplies each head of each input apart, in pieces too small for int8 to be fast.

    ONNX Runtime's flash attention is twice as fast as its other kernel, but takes no mask. So each head gets one more
    channel, which is large in every query and zero in a real key, and padding is made very negative in its keys.
    """
    edit = Editor(model)

    @cache  # layers may share their weights
    def third(name: str, part: int, widened_heads: int = 0, filler: float = 0) -> str:
        """Of a matrix or a bias. If `widened_heads`, each of so many heads gets one more channel, of `filler`."""
        values = np.split(edit.weight(name), 3, axis=-1)[part]
        if widened_heads:
            ends = np.arange(1, widened_heads + 1) * (values.shape[-1] // widened_heads)
            values = np.insert(values, ends, filler, axis=-1)
        return edit.store(values)

    @cache
    def padding(mask: str) -> str:  # [batch, tokens] -> [batch, tokens, 1], which is 0 for a real token
        real = edit.add("Cast", edit.add("Unsqueeze", mask, np.array([2])), to=onnx.TensorProto.BOOL)
        return edit.add("Where", real, np.float32(0), np.float32(-_MASKING))

    def split(node: onnx.NodeProto) -> None:
        if not can_split(node):
            return
        (states, weights, bias, *mask), settings = node.input[:4], attributes_of(node)
        width = edit.weights[weights].dims[1] // 3
        bias = bias or edit.store(np.zeros(3 * width, np.float32))
        lengths = edit.made_by.get("".join(mask))  # only a mask of each input's length is known to hide just padding
        heads = settings["num_heads"] if lengths and lengths.op_type == "ReduceSum" else 0
        query, key, value = (
            edit.add("MatMul", states, third(weights, part, widened), name=f"{node.name}#{part}")
            for part, widened in enumerate((heads, heads, 0))
        )
        # A key's bias adds the same to all of a query's scores, so it has no effect.
        query, value = edit.add("Sum", query, third(bias, 0, heads, _MASKING)), edit.add("Sum", value, third(bias, 2))
        if lengths and heads:
            key, mask = edit.add("Sum", key, padding(lengths.input[0])), []
            settings["scale"] = settings.get("scale") or (width / heads) ** -0.5
        edit.add("MultiHeadAttention", query, key, value, "", *mask, out=node.output[0], domain=CONTRIB, **settings)

    edit.rewrite(split)


def narrow_last_layer(model: onnx.ModelProto) -> None:
    """Where only the first token is pooled, computes the last layer for it alone. Attention must be split already."""
    edit = Editor(model)
    attentions = [node for node in model.graph.node if node.op_type == "MultiHeadAttention"]
    if not attentions or attributes_of(attentions[-1]).get("unidirectional"):
        return
    last = attentions[-1]
    whole = edit.sources(last.input[1:])  # keys and values are needed at every position

    @cache
    def first_of(name: str) -> str:  # [batch, tokens, width] -> [batch, 1, width]
        if name in edit.weights and len(edit.weights[name].dims) == 1:  # a bias
            return name
        node = edit.made_by.get(name)
        if node is None or name in whole or not (node == last or _position_wise(node, edit)):
            return edit.add("Gather", name, np.array([0]), axis=1)
        count = _POSITION_WISE.get(node.op_type, 1)
        inputs = [*map(first_of, node.input[:count]), *node.input[count:]]
        if node == last and len(inputs) == 4:  # it has no mask
            return _attend_to_states(edit, node, query=inputs[0])
        if node == last and inputs[-1].endswith(ROW_MASK):
            inputs[-1] = edit.add("Gather", inputs[-1], np.array([0]), axis=1)
        elif node == last and len(inputs) == 6:  # a bias for the scores, [batch, heads, tokens, tokens]
            inputs[-1] = edit.add("Gather", inputs[-1], np.array([0]), axis=2)
        named = {"name": f"{node.name}#first"} if node.name else {}
        return edit.add(node.op_type, *inputs, domain=node.domain, **named, **attributes_of(node))

    def narrow(node: onnx.NodeProto) -> None:
        if node.op_type != "Gather" or attributes_of(node).get("axis") != 1:
            return
        states, index = node.input[0], edit.constant(node.input[1])
        readers = sum(states in other.input for other in model.graph.node)
        readers += sum(states == output.name for output in model.graph.output)
        if readers == 1 and index is not None and not index.any() and last.output[0] in edit.sources([states]):
            edit.add("Gather", first_of(states), node.input[1], axis=1, out=node.output[0])

    edit.rewrite(narrow)


def _attend_to_states(edit: Editor, attention: onnx.NodeProto, query: str) -> str:
    """One query needs no keys or values: it is turned by the keys' matrix, and what it gathers by the values'.

    `attention` is as `split_attention` leaves it for a flash kernel.
    """
    (keys, padding), (values, bias) = (edit.made_by[name].input for name in attention.input[1:3])
    (states, key_matrix), (_, value_matrix) = edit.made_by[keys].input, edit.made_by[values].input
    settings, (width, _) = attributes_of(attention), edit.weights[key_matrix].dims
    heads, swap = settings["num_heads"], [1, 0, 2]
    to_states = settings["scale"] * edit.weight(key_matrix).reshape(width, heads, -1).transpose(1, 2, 0)
    from_states = edit.weight(value_matrix).reshape(width, heads, -1).transpose(swap)

    def by_head(rows: str, matrices: np.ndarray) -> str:  # [batch, heads, n] by [heads, n, m]
        return edit.add("Transpose", edit.add("MatMul", edit.add("Transpose", rows, perm=swap), matrices), perm=swap)

    turned = by_head(edit.add("Reshape", query, np.array([0, heads, -1])), to_states)  # [batch, heads, width]
    scores = edit.add("FusedMatMul", turned, states, transB=1, domain=CONTRIB)  # [batch, heads, tokens]
    shares = edit.add("Softmax", edit.add("Add", scores, edit.add("Transpose", padding, perm=[0, 2, 1])))
    gathered = by_head(edit.add("MatMul", shares, states), from_states)
    return edit.add("Sum", edit.add("Reshape", gathered, np.array([0, 1, -1])), bias)


def _position_wise(node: onnx.NodeProto, edit: Editor) -> bool:
    if node.op_type == "MatMul":
        return node.input[1] in edit.weights
    if node.op_type == "Mul":  # a gate
        return node.input[0] in edit.made_by and edit.made_by[node.input[0]].op_type == "Gelu"
    return node.op_type in _POSITION_WISE and attributes_of(node).get("axis", -1) == -1
