"""What `distill evaluate` measures on scored pairs and on probes."""

from collections.abc import Sequence

import numpy as np

from clinsim.cli.scoring import report_truncated
from clinsim.data import Pairs, Scale
from clinsim.data.scale import format_scale
from clinsim.display import one_line
from clinsim.evaluation.metrics import measure, pearson_interval
from clinsim.evaluation.probes import ALL_KINDS, NOTES, PLAIN, load_probes, named_probes, probe_pairs, ranked_rightly
from clinsim.progress import notice
from clinsim.records import Interval, Record
from clinsim.runtime import Scorer

_BUILT_IN = "built-in"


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


class Share(Record):
    count: int
    right: float  # the share where the same meaning outscores the changed one


class ProbeEvaluation(Record):
    probes: dict[str, dict[str, Share]]  # by set, then by kind

    def describe(self) -> str:
        lines = []
        for name, kinds in self.probes.items():
            width = max(map(len, kinds)) + 2
            lines.append(f"{one_line(name)}: probes ranked rightly, where guessing gets 50%")
            lines += [f"  {one_line(kind):<{width}}{one.right:>6.1%} of {one.count:,}" for kind, one in kinds.items()]
        return "\n".join(lines)


def evaluate_probes(model: Scorer, sources: Sequence[str], encoding: str | None = None) -> ProbeEvaluation:
    built_in = (PLAIN, NOTES) if _BUILT_IN in sources else ()
    sets = named_probes(dict.fromkeys(source for source in sources if source != _BUILT_IN), encoding)
    sets |= {name: tuple(one for one in load_probes(name=name) if one.split == "test") for name in built_in}
    found = {}
    for name, probes in sets.items():
        scores, truncated = model.score_counted(probe_pairs(probes, swapped=False))
        report_truncated(model, truncated, len(scores))
        by_kind: dict[str, list[bool]] = {ALL_KINDS: []}
        for probe, right in zip(probes, ranked_rightly(probes, scores[None])[0].tolist(), strict=True):
            for kind in (ALL_KINDS, probe.kind):
                by_kind.setdefault(kind, []).append(right)
        found[name] = {kind: Share(count=len(rows), right=sum(rows) / len(rows)) for kind, rows in by_kind.items()}
    return ProbeEvaluation(probes=found)
