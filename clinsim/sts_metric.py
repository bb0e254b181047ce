"""The study's statistics as a module of Hugging Face `evaluate`. It needs no network."""

from collections.abc import Sequence
from typing import Any

import datasets
import evaluate
import numpy as np

from clinsim.errors import ClinsimError
from clinsim.evaluation.metrics import mean_metrics, measure
from clinsim.evaluation.significance import rank_sum_p, summarize_metrics

_FIGURES = {"pearson", "spearman", "r2", "mse", "auc"}

Predictions = Sequence[float] | Sequence[Sequence[float]]


class StsMetric(evaluate.Metric):
    """Pearson, Spearman, R², MSE and, for labels of two values, AUC.

    A prediction is a pair's score, or a list of its scores with one for each seed. Several seeds add each metric's
    `_sd` and `_max`. `against`, another model's predictions, adds the rank-sum P value `pearson_p`.
    """

    def _info(self) -> evaluate.MetricInfo:
        score = datasets.Value("float64")
        return evaluate.MetricInfo(
            description="Agreement of predicted sentence similarity with gold scores.",
            citation="Chen et al. (2021)",
            inputs_description=StsMetric.__doc__ or "",
            features=[
                datasets.Features({"predictions": shape, "references": score})
                for shape in (score, datasets.Sequence(score))
            ],
        )

    def _compute(
        self, predictions: Predictions, references: Sequence[float], against: Predictions | None = None
    ) -> dict[str, Any]:
        runs = [measure(references, row) for row in _by_seed(predictions, len(references))]
        figures, summaries = mean_metrics(runs).model_dump(include=_FIGURES), summarize_metrics(runs)
        if len(runs) > 1:
            for name, summary in summaries.items():
                figures |= {f"{name}_sd": summary.sd, f"{name}_max": summary.max}
        if against is not None:
            other = summarize_metrics([measure(references, row) for row in _by_seed(against, len(references))])
            sides = [side["pearson"].values for side in (summaries, other) if "pearson" in side]
            figures["pearson_p"] = rank_sum_p(*sides) if len(sides) == 2 else None
        return figures


def _by_seed(scores: Predictions, pairs: int) -> np.ndarray:
    if (
        len(scores) != pairs
        or len({np.size(row) for row in scores}) != 1
        or not np.isfinite(np.array(scores, float)).all()
    ):
        raise ClinsimError(f"Give each of the {pairs} pairs a finite score, or a list with one for each seed.")
    return np.array(scores, float).reshape(pairs, -1).T
