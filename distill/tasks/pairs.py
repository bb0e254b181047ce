"""Labelled pairs, and the evaluator of every task whose pairs decide: models are chosen by its criterion on dev."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clinsim.data import Dataset, Pairs, load_dataset
from clinsim.evaluation.criteria import PEARSON, Criterion
from clinsim.evaluation.metrics import pearson
from clinsim.evaluation.probes import Probe
from clinsim.timing.throughput import Throughput, in_turn
from distill.analysis.statistics import compare_models
from distill.analysis.verdict import Contender, decide, good_enough
from distill.config import StudyConfig, baselines_of, read_options_of
from distill.points import FAIR_VARIANT, VARIANTS, ClinicalPoint, CombinedPoint, Variant, by_series, nearest, teacher_of
from distill.results import Verdict
from distill.study.measuring.points import (
    Evaluation,
    Measured,
    Scores,
    TrainedStudy,
    speed_fields,
    verdict_fields,
    with_changes,
    with_frontier,
)
from distill.study.measuring.timing_process import Speed
from distill.study.planning.task import Task
from distill.study.planning.tree import Plan
from distill.tasks.ensembles import offered_ensembles

_ENSEMBLE_MEMBERS = 4


class LabelledPairs(Task):
    name = presenter = "labelled"
    criterion = PEARSON
    has_labels = True

    @staticmethod
    def applies(config: StudyConfig) -> bool:
        return config.data is not None

    def read(self, config: StudyConfig, text: Sequence[str]) -> tuple[Dataset, Sequence[str]]:
        assert config.data is not None
        return load_dataset(config.data, read_options_of(config), models=config.models, offline=config.offline), text

    def notes(self, data: Dataset, trained_teachers: Sequence[str]) -> list[str]:
        return [
            f"{label} was trained elsewhere, and only a map onto the labels' scale was fitted here. If it has seen "
            "these pairs, its dev score is optimistic, and so may its students' be."
            for label in trained_teachers
        ]


def evaluate_pairs(study: TrainedStudy) -> Evaluation:
    plan, measured = study.plan, study.measure()
    criterion = plan.task.criterion
    measured += offered_ensembles(study, measured)
    if plan.task.has_labels:
        verdict = choose_bundle(measured, plan.data.dev, criterion, by_probes=True)
    else:  # rules were asked for, though they depart from the teacher
        plain = [one for one in measured if not isinstance(one.point, ClinicalPoint)]
        verdict = _with_additions(choose_bundle(plain, plan.data.dev, criterion, by_probes=False), measured)
    measured = study.with_capacities(measured, named=advised(measured, verdict, criterion))
    if "ensemble" in baselines_of(plan.config):
        measured += _ensemble(measured, plan)
    measured = compared(measured, plan.data.test, criterion, plan.inputs.side_tests.probes)
    comparisons = compare_models([one.point for one in measured])
    results = study.results(measured, comparisons=comparisons, **verdict_fields(verdict))
    return Evaluation.of_pairs(results, measured, plan.data.test)


def choose_bundle(measured: Sequence[Measured], dev: Pairs, criterion: Criterion, by_probes: bool) -> Verdict | None:
    scores = {one.point.id: one.dev_scores for one in measured if one.point.fits}
    contenders = [
        Contender(
            id=point.id,
            series=point.series,
            quality=quality,
            speed=point.pairs_in_budget,
            size_mb=point.size_mb,
            probes=point.dev_probes_right if by_probes else None,
            plain=point.plain if isinstance(point, ClinicalPoint | CombinedPoint) else None,
            verified=point.role == "verified" and bool(getattr(point, "strictness", 0)),
        )
        for point in good_enough([one.point for one in measured], criterion.name)
        if point.fits and (quality := criterion.quality(dev, scores[point.id])) is not None
    ]
    return decide(contenders, lambda one, other: criterion.difference(dev, scores[one.id], scores[other.id]))


def _with_additions(verdict: Verdict | None, measured: Sequence[Measured]) -> Verdict | None:
    """Recommends the chosen bundle with its verifier, or else with its conflict head, if that fits."""
    if verdict is None:
        return None
    chosen = next(one.point for one in measured if one.point.id == verdict.recommended)
    added = [
        point.id
        for point in (one.point for one in measured)
        if isinstance(point, ClinicalPoint) and (point.plain, point.variant) == (chosen.series, chosen.variant)
        if point.fits
    ]
    return verdict.updated(recommended=added[-1], added_to=chosen.id) if added else verdict


def advised(measured: Sequence[Measured], verdict: Verdict | None, criterion: Criterion) -> list[str]:
    """What the report opens with: the bundle to deploy and its teacher's fastest, or the nearest to fitting."""
    points = [one.point for one in measured]
    if verdict:
        teacher = teacher_of(points, next(point for point in points if point.id == verdict.recommended))
        rivals = [point for point in points if teacher and point.series == teacher.series and point.bundle]
        return [verdict.recommended, *(point.id for point in sorted(rivals, key=lambda one: one.pairs_in_budget)[-1:])]
    hopeful = good_enough(points, criterion.name) or [point for point in points if point.bundle]
    return [max(hopeful, key=lambda point: point.pairs_in_budget).id] if hopeful else []


def compared(
    measured: Sequence[Measured], test: Pairs, criterion: Criterion, probes: Sequence[Probe] = ()
) -> list[Measured]:
    changed = with_changes(measured, test, probes)
    return with_frontier(changed, lambda point: (point.pairs_in_budget, getattr(point.dev, criterion.name) or -1.0))


def _ensemble(measured: Sequence[Measured], plan: Plan) -> list[Measured]:
    """The paper's: the mean of the best baselines and teachers on dev, at the sum of their costs. It trains nothing."""
    by_id = {one.point.id: one for one in measured}
    series = by_series(one.point for one in measured if one.point.role in ("baseline", "teacher")).values()
    best = sorted(series, key=lambda own: -(nearest(own, FAIR_VARIANT).dev.pearson or -1.0))[:_ENSEMBLE_MEMBERS]
    if len(best) < 2:
        plan.note("There is no ensemble, since fewer than two of its models finished.")
        return []
    plan.note(
        f"The ensemble is the mean of: {'; '.join(own[0].label for own in best)}. Its time and size are the sums of "
        "theirs, each at the same variant or its nearest. It has no bundle, so it is never recommended."
    )
    made: list[Measured] = []
    for variant in VARIANTS:
        if any(point.variant == variant for own in best for point in own):
            members = [by_id[nearest(own, variant).id] for own in best]
            made.append(_combine(members, variant, made[-1].point.id if made else None, plan))
    return made


def summed_costs(members: Sequence[Measured], budget_ms: float, test_pairs: int) -> tuple[Throughput, dict[str, Any]]:
    """The throughput of running each member in turn, and the fields of a `Point` that go with it."""
    speed = Speed(throughput=in_turn([one.throughput for one in members]), size_mb=None, fits=None)
    size = sum(one.point.size_mb for one in members)
    return speed.throughput, speed_fields(speed, budget_ms, test_pairs) | {"size_mb": size}


def _combine(members: list[Measured], variant: Variant, parent: str | None, plan: Plan) -> Measured:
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
    kept = max(range(runs), key=lambda run: pearson(plan.data.dev.scores or (), scores.dev[run]) or -1.0)
    stand_ins = "+".join(dict.fromkeys(point.stand_in for point in points if point.stand_in))
    throughput, costs = summed_costs(members, plan.config.budget_ms, len(plan.data.test))
    point = CombinedPoint(
        id=f"ensemble-{variant}",
        series="ensemble",
        model="ensemble",
        label=f"Ensemble of the {len(points)} best" + (" (includes stand-ins)" if stand_ins else ""),
        role="ensemble",
        variant=variant,
        parent=parent,
        stand_in=stand_ins or None,
        seeds=list(range(runs)),
        bundle_seed=kept,
        bundle=None,
        trained_key="",
        members=[point.id for point in points],
        **scores.fields(kept, plan.inputs, plan.config.show_text),
        **costs,
    )
    return Measured(point, scores, throughput)  # each member reports its own truncation
