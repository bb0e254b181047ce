"""A bundle as a model that `mteb.evaluate` takes."""

import re
from collections.abc import Iterable, Mapping
from copy import copy
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from clinsim.data.pairs import fingerprint
from clinsim.errors import ClinsimError
from clinsim.files import checksum
from clinsim.integrations.hosting import BundlePath, needs, rerank
from clinsim.integrations.vectors import ComparesVectors, own_function
from clinsim.runtime import load
from clinsim.runtime.manifest import MANIFEST_FILE

with needs("mteb"):
    from mteb.abstasks import AbsTaskSTS
    from mteb.models.model_meta import ModelMeta, ScoringFunction
    from mteb.types import PromptType
    from scipy.stats import pearsonr, spearmanr

Batches = Iterable[Mapping[str, Any]]


class _Wrapper:
    def __init__(self, bundle: BundlePath, model_type: str, settings: dict[str, Any]) -> None:
        self.model, folder = load(bundle, **settings), Path(bundle).resolve()
        # MTEB keeps results by name and revision, and would give them again for another bundle in the same folder.
        revision = fingerprint([checksum(folder / MANIFEST_FILE), model_type, sorted(settings.items())])
        described = {
            "name": "clinsim/" + re.sub(r"[^\w.-]", "-", folder.name),
            "revision": revision,
            "framework": ["ONNX"],
            "max_tokens": self.model.max_length,
            "model_type": [model_type],
        }
        self.mteb_model_meta = ModelMeta.create_empty(described)


class Encoder(_Wrapper, ComparesVectors):
    """A two-tower bundle's vectors, for every task on text. `settings` are those of `clinsim.load`."""

    def __init__(self, bundle: BundlePath, **settings: Any) -> None:
        super().__init__(bundle, "dense", settings)
        self.similarity_fn_name = own_function(self.model)
        vectors = {
            "embed_dim": self.model.encode([]).shape[1],
            "similarity_fn_name": ScoringFunction(self.similarity_fn_name),
        }
        self.mteb_model_meta = self.mteb_model_meta.model_copy(update=vectors)

    def encode(self, inputs: Batches, *, prompt_type: PromptType | None = None, **context: Any) -> np.ndarray:
        if context.get("precision") not in (None, "float32"):
            raise ClinsimError("A bundle's vectors are float32. Leave precision out of encode_kwargs.")
        by_role = {PromptType.query: self.model.encode_query, PromptType.document: self.model.encode_document}
        return by_role.get(prompt_type, self.model.encode)(_texts(inputs))


class CrossEncoder(_Wrapper):
    """Any bundle's own scores, for reranking tasks. `settings` are those of `clinsim.load`."""

    def __init__(self, bundle: BundlePath, **settings: Any) -> None:
        super().__init__(bundle, "cross-encoder", settings)

    def predict(self, inputs1: Batches, inputs2: Batches, **context: Any) -> np.ndarray:
        """A query's candidates come together, and are ranked together, so that a cascade uses both of its models."""
        scores = []
        for query, pairs in groupby(zip(_texts(inputs1), _texts(inputs2), strict=True), itemgetter(0)):
            ranking = rerank(self.model, query, [text for _, text in pairs])
            scores += [hit.score for hit in sorted(ranking, key=lambda hit: hit.index)]
        return np.array(scores)


def with_pair_scores(task: AbsTaskSTS) -> AbsTaskSTS:
    """A copy of an STS task that takes any bundle, and correlates its scores where MTEB would its vectors' cosines."""
    if not isinstance(task, AbsTaskSTS):
        raise ClinsimError(f"with_pair_scores takes an STS task, not a {type(task).__name__}. Pass others as they are.")

    def evaluate(wrapper: _Wrapper, rows: Any, **context: Any) -> dict[str, float]:
        if not isinstance(wrapper, CrossEncoder):  # MTEB would keep the result as that of an Encoder's vectors
            raise ClinsimError("Give this task a CrossEncoder(bundle), which takes a bundle of any kind.")
        scores = wrapper.model.score(zip(*(rows[name] for name in task.column_names), strict=True))
        labels = list(rows["score"])
        return {"pearson": float(pearsonr(labels, scores)[0]), "spearman": float(spearmanr(labels, scores)[0])}

    changed = copy(task)
    changed.metadata = task.metadata.model_copy(update={"main_score": "spearman"})
    changed._support_cross_encoder, changed._evaluate_subset = True, evaluate
    return changed


def _texts(batches: Batches) -> list[str]:
    return [text for batch in batches for text in batch["text"]]
