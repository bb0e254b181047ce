"""The paper's ensemble: the mean of the four best models on dev, at the sum of their costs. It trains nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clinsim.evaluation.metrics import pearson
from clinsim.evaluation.significance import nearest_variant
from clinsim.results import Point, Variant
from clinsim.rungs import FAIR_RUNG, RUNGS
from clinsim.timing.throughput import Throughput, in_turn
from distill.config import StudyConfig
from distill.study.measuring.points import Measured, Scores, speed_fields
from distill.study.measuring.timing_process import Speed
from distill.study.planning.inputs import Inputs

_MEMBERS = 4

Ladder = dict[Variant, Measured]


def measure_ensemble(
    measured: Sequence[Measured], inputs: Inputs, config: StudyConfig
) -> tuple[list[Measured], list[str]]:
    """Its points and the notes that explain them. Members come from the baselines and teachers, never the students."""
    ladders: dict[str, Ladder] = {}
    for one in measured:
        if one.point.role in ("baseline", "teacher"):
            ladders.setdefault(one.point.series, {})[one.point.variant] = one
    members = sorted(ladders.values(), key=lambda ladder: -(_at(ladder, FAIR_RUNG).point.dev.pearson or -1.0))[
        :_MEMBERS
    ]
    if len(members) < 2:
        return [], ["There is no ensemble, since fewer than two of its models finished."]
    rungs: list[Measured] = []
    for variant in RUNGS:
        if any(variant in ladder for ladder in members):
            parent = rungs[-1].point.id if rungs else None
            rungs.append(_combine([_at(ladder, variant) for ladder in members], variant, parent, inputs, config))
    labels = "; ".join(_at(ladder, FAIR_RUNG).point.label for ladder in members)
    return rungs, [
        f"The ensemble is the mean of: {labels}. Its time and size are the sums of theirs, each at the same rung or "
        "its nearest. It has no bundle, so it is never recommended."
    ]


def summed_costs(members: Sequence[Measured], budget_ms: float, test_pairs: int) -> tuple[Throughput, dict[str, Any]]:
    """The throughput of running each member in turn, and the fields of a `Point` that go with it."""
    speed = Speed(throughput=in_turn([one.throughput for one in members]), size_mb=None, fits=None)
    size = sum(one.point.size_mb for one in members)
    return speed.throughput, speed_fields(speed, budget_ms, test_pairs) | {"size_mb": size}


def _at(ladder: Ladder, variant: Variant) -> Measured:
    return ladder[nearest_variant(ladder, variant)]


def _combine(
    members: list[Measured], variant: Variant, parent: str | None, inputs: Inputs, config: StudyConfig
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
    throughput, costs = summed_costs(members, config.budget_ms, len(inputs.dataset.test))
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
        **scores.fields(kept, inputs, config.show_text),
        **costs,
    )
    return Measured(point, scores, throughput)  # each member reports its own truncation
