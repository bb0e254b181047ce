"""Comparing vectors, for libraries that ask a model to. The names are those of sentence-transformers."""

from typing import Any

import numpy as np

from clinsim.errors import ClinsimError
from clinsim.runtime import Scorer
from clinsim.runtime.comparison import unit_length


def own_function(model: Scorer) -> str:
    """A model that scores by cosine gives unit vectors. The scale does not tell: a study can give one to any model."""
    norm = np.linalg.norm(model.encode_counted(["No fever."])[0])
    return "dot" if model.scale is None or abs(norm - 1) > 1e-4 else "cosine"


class ComparesVectors:
    @property
    def similarity_fn_name(self) -> str:
        return self._function

    @similarity_fn_name.setter
    def similarity_fn_name(self, name: str) -> None:
        self._function = getattr(name, "value", name)  # the library also has an enum of them
        if self._function not in ("cosine", "dot"):
            raise ClinsimError("A bundle cannot honour this similarity_fn_name. Give 'cosine' or 'dot'.")

    def similarity(self, embeddings1: Any, embeddings2: Any) -> np.ndarray:
        """Of each of the first with each of the second: [first, second]."""
        return self._rows(embeddings1) @ self._rows(embeddings2).T

    def similarity_pairwise(self, embeddings1: Any, embeddings2: Any) -> np.ndarray:
        return (self._rows(embeddings1) * self._rows(embeddings2)).sum(axis=1)

    def _rows(self, embeddings: Any) -> np.ndarray:
        rows = np.atleast_2d(np.asarray(embeddings, np.float32))
        return rows if self.similarity_fn_name == "dot" else unit_length(rows)
