"""Rewrites an ONNX graph node by node. The passes that make a bundle faster are written with it."""

from collections.abc import Callable, Iterable
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

CONTRIB = "com.microsoft"  # the domain of ONNX Runtime's own operators


class Editor:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, self.graph = model, model.graph
        self.weights = {tensor.name: tensor for tensor in self.graph.initializer}
        self.made_by = {name: node for node in self.graph.node for name in node.output}
        self._nodes: list[onnx.NodeProto] = []
        self._names = (name for n in count() if (name := f"t{n}") not in self.weights and name not in self.made_by)

    def rewrite(self, replace: Callable[[onnx.NodeProto], object]) -> None:
        """Offers each node in turn. If `replace` adds nodes, they take its place. What nothing reads is dropped."""
        for node in self.graph.node:
            before = len(self._nodes)
            replace(node)
            if len(self._nodes) == before:
                self._nodes.append(node)
        self.made_by = {name: node for node in self._nodes for name in node.output}
        used = self.sources(output.name for output in self.graph.output)
        del self.graph.node[:]
        self.graph.node.extend(node for node in self._nodes if used.intersection(node.output))
        for place in reversed(range(len(self.graph.initializer))):
            if self.graph.initializer[place].name not in used:
                del self.graph.initializer[place]
        del self.graph.value_info[:]  # types and shapes may have changed
        if any(node.domain == CONTRIB for node in self._nodes) and all(
            opset.domain != CONTRIB for opset in self.model.opset_import
        ):
            self.model.opset_import.append(helper.make_opsetid(CONTRIB, 1))

    def add(self, operator: str, *inputs: str | np.ndarray | np.generic, out: str = "", **attributes: Any) -> str:
        """Adds a node and returns the name of its output. Arrays among the inputs are stored as weights."""
        names = [one if isinstance(one, str) else self.store(one) for one in inputs]
        out = out or next(self._names)
        self._nodes.append(helper.make_node(operator, names, [out], **attributes))
        return out

    def store(self, array: np.ndarray | np.generic) -> str:
        name = next(self._names)
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        self.weights[name] = self.graph.initializer[-1]
        return name

    def weight(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self.weights[name])

    def constant(self, name: str) -> np.ndarray | None:
        if name in self.weights:
            return self.weight(name)
        node = self.made_by.get(name)
        return numpy_helper.to_array(node.attribute[0].t) if node and node.op_type == "Constant" else None

    def sources(self, names: Iterable[str]) -> set[str]:
        """These tensors, and all that they are computed from."""
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) and name not in found:
                found.add(name)
                waiting += _reads(self.made_by[name]) if name in self.made_by else []
        return found


def _reads(node: onnx.NodeProto) -> list[str]:
    """The branches of an If read the outer graph's tensors without naming them as inputs."""
    return [
        *node.input,
        *(name for attribute in node.attribute for inner in attribute.g.node for name in _reads(inner)),
    ]


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
