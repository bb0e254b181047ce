"""The paper's ensemble: the mean of the four best models on dev, at the sum of their costs. It trains nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clinsim.evaluation.metrics import pearson
from clinsim.evaluation.significance import nearest_variant, summarize
from clinsim.results import VARIANTS, Point, Variant
from distill.study.measuring.points import Measured, Scores
from distill.study.planning.inputs import Inputs

_MEMBERS = 4

Ladder = dict[Variant, Measured]


def measure_ensemble(measured: Sequence[Measured], inputs: Inputs, show_text: bool) -> tuple[list[Measured], list[str]]:
    """Its points and the notes that explain them. Members come from the baselines and teachers, never the students."""
    ladders: dict[str, Ladder] = {}
    for one in measured:
        if one.point.role in ("baseline", "teacher"):
            ladders.setdefault(one.point.series, {})[one.point.variant] = one
    members = sorted(ladders.values(), key=lambda ladder: -(_at(ladder, "torch").point.dev.pearson or -1.0))[:_MEMBERS]
    if len(members) < 2:
        return [], ["There is no ensemble, since fewer than two of its models finished."]
    rungs: list[Measured] = []
    for variant in VARIANTS:
        if any(variant in ladder for ladder in members):
            parent = rungs[-1].point.id if rungs else None
            rungs.append(_combine([_at(ladder, variant) for ladder in members], variant, parent, inputs, show_text))
    labels = "; ".join(_at(ladder, "torch").point.label for ladder in members)
    return rungs, [
        f"The ensemble is the mean of: {labels}. Its time and size are the sums of theirs, each at the same rung or "
        "its nearest. It has no bundle, so it is never recommended."
    ]


def summed_costs(members: Sequence[Point]) -> dict[str, Any]:
    """The fields of a `Point` for running each member in turn."""
    rounds = zip(*(point.test_seconds.values for point in members), strict=True)
    return {
        "pairs_in_budget": _in_turn([point.pairs_in_budget for point in members]),
        "pairs_spread": tuple(_in_turn([point.pairs_spread[end] for point in members]) for end in (0, 1)),
        "test_seconds": summarize([sum(seconds) for seconds in rounds]),
        "cpu_share": max(point.cpu_share for point in members),
        "rerank_in_budget": None,
        "indexed_in_budget": None,
        "size_mb": sum(point.size_mb for point in members),
    }


def _at(ladder: Ladder, variant: Variant) -> Measured:
    return ladder[nearest_variant(ladder, variant)]


def _in_turn(rates: Sequence[float]) -> float:
    return 1 / sum(1 / rate for rate in rates)


def _combine(
    members: list[Measured], variant: Variant, parent: str | None, inputs: Inputs, show_text: bool
) -> Measured:
    points, parts = [one.point for one in members], [one.scores for one in members]
    # No run of a member is used twice, or the ensemble's seeds would look more alike than they are.
    runs = min(len(point.seeds) for point in points)

    def mean(arrays: list[np.ndarray]) -> np.ndarray:
        return np.mean([array[:runs] for array in arrays], axis=0)

    sides = [name for name in parts[0].sides if all(name in part.sides for part in parts)]
    scores = Scores(
        mean([part.dev for part in parts]),
        mean([part.test for part in parts]),
        {name: mean([part.sides[name] for part in parts]) for name in sides},
    )
    kept = max(range(runs), key=lambda run: pearson(inputs.dataset.dev.scores or (), scores.dev[run]) or -1.0)
    stand_ins = "+".join(dict.fromkeys(point.stand_in for point in points if point.stand_in))
    point = Point(
        id=f"ensemble-{variant}",
        series="ensemble",
        model="ensemble",
        label=f"Ensemble of the {len(points)} best" + (" (includes stand-ins)" if stand_ins else ""),
        role="ensemble",
        variant=variant,
        parent=parent,
        teacher=None,
        stand_in=stand_ins or None,
        seeds=list(range(runs)),
        bundle_seed=kept,
        on_frontier=False,
        bundle=None,
        trained_key="",
        members=[point.id for point in points],
        **scores.fields(kept, inputs, show_text),
        **summed_costs(points),
    )
    return Measured(point, scores, truncated=0, bundle_source=None)  # each member reports its own truncation
