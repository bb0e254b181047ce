"""The paper's random forest, on features that are selected on dev. It is saved without a pickle."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import onnx
from onnx import helper
from pydantic import Field, PositiveInt
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree._tree import NODE_DTYPE, Tree

from clinsim.data.pairs import Scale
from clinsim.progress import track
from clinsim.runtime.featurizer import Feeds
from clinsim.runtime.pair_features import PairFeatureSettings, PairFeaturizer
from clinsim.runtime.pipeline import Pipeline
from clinsim.runtime.similarities import FEATURES
from clinsim_torch.family import Fitting, Graph, Settings
from clinsim_torch.training.model import DESCRIPTION_FILE

_TREES_FILE = "trees.npz"
_TREES_WHILE_SELECTING = 40
_SHUFFLES = 3


class ForestSettings(Settings):
    max_length: int = Field(170, ge=8)  # the most words that it reads of a text
    trees: PositiveInt = 200  # how many trees
    smallest_leaf: PositiveInt = 5  # the fewest training pairs in a leaf
    features: int = Field(13, ge=5)  # similarity features kept, with at least one of each family
    lexicon: tuple[str, ...] = ()  # terms to match in both texts; `--path lexicon=FILE` reads them


@dataclass(frozen=True)
class Forest:
    kind: ClassVar[str] = "forest"

    trees: list[Tree]
    featurizer: PairFeaturizer
    scale: Scale

    @property
    def megabytes(self) -> float:
        nodes = sum(tree.node_count for tree in self.trees)
        return (nodes * (NODE_DTYPE.itemsize + 8) + self.featurizer.table_bytes) / 1e6

    def pipeline(self, batch_size: int = 256, pad_to: int | None = None) -> Pipeline:
        def run(feeds: Feeds) -> list[np.ndarray]:
            return [_predict(self.trees, feeds["features"]).clip(*self.scale).astype(np.float32)[:, None]]

        return Pipeline(self.featurizer, run, None, batch_size)

    def write_onnx(self, path: Path, example: Feeds) -> Graph:
        write_trees_onnx(self.trees, self.scale, path)
        return Graph(batch_size=256)

    def save(self, folder: Path) -> None:
        description = {"kind": self.kind, "featurizer": self.featurizer.settings.model_dump(), "scale": self.scale}
        (folder / DESCRIPTION_FILE).write_text(json.dumps(description), encoding="utf-8")
        save_trees(self.trees, folder / _TREES_FILE)
        self.featurizer.save(folder)

    @classmethod
    def load(cls, folder: Path) -> "Forest":
        description = json.loads((folder / DESCRIPTION_FILE).read_bytes())
        settings = PairFeatureSettings.model_validate(description["featurizer"])
        low, high = description["scale"]
        return cls(load_trees(folder / _TREES_FILE, len(settings.features)), settings.load(folder), (low, high))


def fit_forest(settings: ForestSettings, fitting: Fitting) -> Forest:
    assert fitting.start is not None
    names = tuple(FEATURES)
    candidates = PairFeatureSettings(max_length=settings.max_length, features=names, lexicon=settings.lexicon)
    every = candidates.load(fitting.start)
    train, dev = (every.collate(every.encode(pairs.texts))["features"] for pairs in (fitting.train, fitting.dev))

    def grow(columns: list[int], trees: int) -> list[Tree]:
        forest = RandomForestRegressor(
            trees, min_samples_leaf=settings.smallest_leaf, max_features=1 / 3, random_state=fitting.seed
        )
        return [tree.tree_ for tree in forest.fit(train[:, columns], fitting.train.scores).estimators_]

    kept = list(range(len(names)))
    generator = np.random.default_rng(fitting.seed)
    for _ in track(range(len(names) - settings.features), "selecting features"):
        trees = grow(kept, min(settings.trees, _TREES_WHILE_SELECTING))
        errors = _errors_when_shuffled(trees, dev[:, kept], np.array(fitting.dev.scores), generator)
        families = [names[column].partition(".")[0] for column in kept]
        sizes = Counter(families)
        # One at a time: of two features that say the same, each looks needless until the other has gone.
        del kept[min((at for at, family in enumerate(families) if sizes[family] > 1), key=errors.__getitem__)]
    features = tuple(names[column] for column in kept)
    lexicon = settings.lexicon if "entity.terms" in features else ()  # else a bundle would carry it for nothing
    chosen = candidates.model_copy(update={"features": features, "lexicon": lexicon})
    return Forest(grow(kept, settings.trees), PairFeaturizer(every.table, chosen), fitting.scale)


def _predict(trees: list[Tree], features: np.ndarray) -> np.ndarray:
    rows = np.ascontiguousarray(features)
    return np.mean([tree.predict(rows)[:, 0] for tree in trees], axis=0)


def _errors_when_shuffled(
    trees: list[Tree], dev: np.ndarray, gold: np.ndarray, generator: np.random.Generator
) -> list[float]:
    """Dev's squared error with each column shuffled in turn. The lowest marks the feature that matters least."""
    errors = []
    for column in range(dev.shape[1]):
        shuffled = np.tile(dev, (_SHUFFLES, 1))
        shuffled[:, column] = generator.permutation(shuffled[:, column])
        errors.append(float(np.mean((_predict(trees, shuffled) - np.tile(gold, _SHUFFLES)) ** 2)))
    return errors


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
