"""A fitted forest's trees, saved without a pickle and written as an ONNX graph."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from sklearn.tree._tree import NODE_DTYPE, Tree

from clinsim.data.pairs import Scale


def save_trees(trees: Sequence[Tree], path: Path) -> None:
    states = [tree.__getstate__() for tree in trees]
    nodes = np.concatenate([state["nodes"] for state in states])
    np.savez(
        path,
        shapes=[(state["node_count"], state["max_depth"]) for state in states],
        values=np.concatenate([state["values"] for state in states]),
        **{name: nodes[name] for name in NODE_DTYPE.names},
    )


def load_trees(path: Path, features: int) -> list[Tree]:
    with np.load(path, allow_pickle=False) as saved:
        shapes, values = saved["shapes"].tolist(), saved["values"]
        # Field by field, since scikit-learn adds to a node from one version to the next.
        nodes = np.zeros(len(values), NODE_DTYPE)
        for name in set(NODE_DTYPE.names) & set(saved.files):
            nodes[name] = saved[name]
    trees, start = [], 0
    for count, depth in shapes:
        tree, own = Tree(features, np.ones(1, np.intp), 1), slice(start, start + count)
        tree.__setstate__({"max_depth": depth, "node_count": count, "nodes": nodes[own], "values": values[own]})
        trees.append(tree)
        start += count
    return trees


def write_trees_onnx(trees: Sequence[Tree], scale: Scale, path: Path) -> None:
    def joined(field: str) -> np.ndarray:
        return np.concatenate([getattr(tree, field) for tree in trees])

    tree_ids = np.repeat(np.arange(len(trees)), [tree.node_count for tree in trees])
    node_ids = np.concatenate([np.arange(tree.node_count) for tree in trees])
    leaves = joined("children_left") < 0
    # Rounded down, so that a 32-bit feature takes the branch that it takes against the 64-bit threshold.
    exact = joined("threshold")
    nearest = exact.astype(np.float32)
    thresholds = np.where(nearest > exact, np.nextafter(nearest, np.float32(-np.inf)), nearest)
    forest = helper.make_node(
        "TreeEnsembleRegressor",
        ["features"],
        ["mean"],
        domain="ai.onnx.ml",
        n_targets=1,
        aggregate_function="AVERAGE",
        nodes_treeids=tree_ids.tolist(),
        nodes_nodeids=node_ids.tolist(),
        nodes_modes=["LEAF" if leaf else "BRANCH_LEQ" for leaf in leaves],
        nodes_featureids=joined("feature").clip(0).tolist(),
        nodes_values=thresholds.tolist(),
        nodes_truenodeids=joined("children_left").clip(0).tolist(),
        nodes_falsenodeids=joined("children_right").clip(0).tolist(),
        target_treeids=tree_ids[leaves].tolist(),
        target_nodeids=node_ids[leaves].tolist(),
        target_ids=[0] * int(leaves.sum()),
        target_weights=joined("value")[leaves, 0, 0].tolist(),
    )
    real = onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        [forest, helper.make_node("Clip", ["mean", "low", "high"], ["logits"])],
        "forest",
        [helper.make_tensor_value_info("features", real, ["batch", trees[0].n_features])],
        [helper.make_tensor_value_info("logits", real, ["batch", 1])],
        [helper.make_tensor(name, real, [], [end]) for name, end in zip(("low", "high"), scale, strict=True)],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
