"""What `distill evaluate` measures."""

import numpy as np

from clinsim.data import Pairs, Scale
from clinsim.data.scale import format_scale
from clinsim.evaluation.metrics import measure, pearson_interval
from clinsim.progress import notice
from clinsim.results import Interval, Record
from clinsim.runtime import Scorer
from distill.cli.scoring import report_truncated


class Evaluation(Record):
    """What is undefined is null. Errors are on the data's scale."""

    pairs: int
    truncated: int
    scale: Scale
    bundle_scale: Scale | None
    pearson: float | None
    pearson_interval: Interval | None
    spearman: float | None
    r2: float | None
    mse: float | None
    auc: float | None

    def describe(self) -> str:
        figures = {"pearson": self.pearson, "spearman": self.spearman, "r2": self.r2, "mse": self.mse}
        if self.auc is not None:
            figures["auc"] = self.auc
        shown = {name: "undefined" if value is None else f"{value:.4f}" for name, value in figures.items()}
        if self.pearson_interval:
            low, high = self.pearson_interval
            shown["pearson"] += f" (95% interval {low:.4f} to {high:.4f})"
        lines = {"pairs": f"{self.pairs:,} on the scale {format_scale(self.scale)}", **shown}
        return "\n".join(f"{name:<10}{value}" for name, value in lines.items())


def evaluate_bundle(model: Scorer, pairs: Pairs, scale: Scale) -> Evaluation:
    assert pairs.scores is not None
    scores, truncated = model.score_counted(pairs.texts)
    report_truncated(model, truncated, len(pairs))
    if model.scale is not None and model.scale != scale:
        own = format_scale(model.scale)
        notice(
            f"The bundle scores on {own} and the data is on {format_scale(scale)}, so the scores were mapped linearly "
            f"onto the data's scale. That changes only r2 and mse. If the data is on {own} too, add --scale {own}."
        )
        scores = np.interp(scores, model.scale, scale)
    figures = measure(pairs.scores, scores).model_dump()
    if model.scale is None:
        notice("The bundle's scores have no scale, so r2 and mse are undefined.")
        figures |= {"r2": None, "mse": None}
    interval = None
    if figures["pearson"] is None:
        notice("The correlations are undefined, because the gold scores or the model's scores are all the same.")
    else:
        interval = pearson_interval(pairs.scores, scores[None], pairs.groups)
    return Evaluation(
        pairs=len(pairs),
        truncated=truncated,
        scale=scale,
        bundle_scale=model.scale,
        pearson_interval=interval,
        **figures,
    )
