"""The paper's random forest, on features that are selected on dev."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree._tree import NODE_DTYPE, Tree

from baselines.settings import ForestSettings
from baselines.trees import load_trees, save_trees, write_trees_onnx
from clinsim.data.pairs import Scale
from clinsim.family import Fitting, Graph
from clinsim.progress import track
from clinsim.runtime.featurizer import Feeds
from clinsim.runtime.pair_features import PairFeatureSettings, PairFeaturizer
from clinsim.runtime.pipeline import Pipeline
from clinsim.runtime.similarities import FEATURES
from clinsim.training.model import DESCRIPTION_FILE

_TREES_FILE = "trees.npz"
_TREES_WHILE_SELECTING = 40
_SHUFFLES = 3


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
