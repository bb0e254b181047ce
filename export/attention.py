"""Two rewrites of a fused transformer that change its cost and not its scores."""

from functools import cache

import numpy as np
import onnx

from export.editing import CONTRIB, Editor, attributes_of

_SHARED_ATTRIBUTES = {"num_heads", "scale", "mask_filter_value", "unidirectional"}

# Operators that treat each position alone, and how many of their first inputs have positions.
_POSITION_WISE = {"MatMul": 1, "BiasGelu": 1, "FastGelu": 1, "Gelu": 1, "LayerNormalization": 1, "Sum": 2}


def can_split(node: onnx.NodeProto) -> bool:
    return node.op_type == "Attention" and attributes_of(node).keys() <= _SHARED_ATTRIBUTES and not any(node.input[4:])


def split_attention(model: onnx.ModelProto) -> None:
    """Takes the query, key and value projections out of each Attention, as products named `its name#0` to `#2`.

    The fused operator multiplies each head of each input apart, in pieces too small for int8 to be fast.
    """
    edit = Editor(model)

    @cache  # layers may share their weights
    def thirds(name: str) -> list[str]:
        return [edit.store(part) for part in np.split(edit.weight(name), 3, axis=1)]

    def split(node: onnx.NodeProto) -> None:
        if can_split(node):
            states, weights, *bias_and_mask = node.input[:4]
            parts = [edit.add("MatMul", states, w, name=f"{node.name}#{n}") for n, w in enumerate(thirds(weights))]
            settings = attributes_of(node)
            edit.add("MultiHeadAttention", *parts, *bias_and_mask, out=node.output[0], domain=CONTRIB, **settings)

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
        node = edit.made_by.get(name)
        if node is None or name in whole or not (node == last or _position_wise(node, edit)):
            return edit.add("Gather", name, np.array([0]), axis=1)
        count = _POSITION_WISE.get(node.op_type, 1)
        inputs = [*map(first_of, node.input[:count]), *node.input[count:]]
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


def _position_wise(node: onnx.NodeProto, edit: Editor) -> bool:
    if node.op_type == "MatMul":
        return node.input[1] in edit.weights
    return node.op_type in _POSITION_WISE and attributes_of(node).get("axis", -1) == -1
