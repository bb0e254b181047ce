"""Each point's test figure in every bootstrap resample. Two runs' resamples pair up, with no need of the labels."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clinsim.data import Pairs, fingerprint
from clinsim.errors import ClinsimError
from clinsim.evaluation.metrics import resampled_mean, resampled_pearson

RESAMPLES_FILE = "resamples.npz"


@dataclass(frozen=True)
class Resamples:
    test_set: str  # its fingerprint
    figures: Mapping[str, np.ndarray]  # by point id

    @classmethod
    def of_pairs(cls, test: Pairs, scores: Mapping[str, np.ndarray]) -> "Resamples":
        """`scores` are [seeds, pairs]."""
        figures = {name: resampled_pearson(test.scores or (), own, test.groups) for name, own in scores.items()}
        return cls(_identity([test.texts, test.scores, test.groups]), figures)

    @classmethod
    def of_queries(cls, judged_queries: object, ndcgs: Mapping[str, np.ndarray]) -> "Resamples":
        return cls(_identity(judged_queries), {name: resampled_mean(own) for name, own in ndcgs.items()})

    def save(self, run: Path) -> None:
        figures = np.array(list(self.figures.values()), np.float32)
        np.savez(run / RESAMPLES_FILE, test_set=self.test_set, points=list(self.figures), figures=figures)

    @classmethod
    def read(cls, run: Path) -> "Resamples | None":
        """None for a run folder that has no such file."""
        try:
            with np.load(run / RESAMPLES_FILE) as saved:
                return cls(str(saved["test_set"]), dict(zip(saved["points"].tolist(), saved["figures"], strict=True)))
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise ClinsimError(f"{run / RESAMPLES_FILE} is damaged. Copy the whole run folder again.") from None


def _identity(test_set: object) -> str:
    # NumPy may change its stream of draws, and resamples from two streams would not pair up.
    return fingerprint([test_set, np.random.default_rng(0).integers(1000, size=8).tolist()])
