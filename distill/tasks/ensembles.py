"""The ensemble bundles that a study of pairs offers: one of plain bundles, and one of those with conflict heads."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from clinsim.runtime.ensemble import blend
from clinsim.runtime.manifest import Origin, kind_of, read_manifest
from clinsim.timing.throughput import in_turn
from distill.analysis.blending import Blend, Member, worthwhile_blends
from distill.analysis.verdict import with_spare
from distill.points import CombinedPoint, Point, by_series
from distill.study.measuring.points import Measured, Scores, TrainedStudy, speed_fields
from distill.study.measuring.timing_process import Speed
from distill.study.steps.ensemble import JoinEnsemble

_MOST_TRIED = 3  # against the clock


def offered_ensembles(study: TrainedStudy, measured: Sequence[Measured]) -> list[Measured]:
    """A conflict head on one model alone would count for only its weight, so like is paired with like."""
    by_id, series = {one.point.id: one for one in measured}, by_series(one.point for one in measured)
    lasts = [by_id[own[-1].id] for own in series.values() if own[-1].role != "control"]
    name = "blend"
    while name in series:
        name += "-2"
    plain = _best(study, [one for one in lasts if one.point.role != "clinical"], name)
    clinical = _best(study, [one for one in lasts if one.point.role == "clinical"], f"{name}-clinical")
    if plain and clinical:
        clinical = clinical.updated(plain=name)
    return [one for one in (plain, clinical) if one]


def _best(study: TrainedStudy, bundles: Sequence[Measured], name: str) -> Measured | None:
    """The best on dev that fits the budget, or else the fastest."""
    plan, by_id = study.plan, {one.point.id: one for one in bundles}
    blends = list(worthwhile_blends(list(_members(bundles)), plan.data.dev, plan.task.criterion))
    if not blends:
        return None
    needed = with_spare(plan.config.candidates)
    hopeful = (one for one in blends if one.rerank_speed >= needed and by_id[one.cross.id].point.fits)
    for tried in list(islice(hopeful, _MOST_TRIED)) or [max(blends, key=lambda one: one.speed)]:
        made = _measured(study, tried, by_id, name)
        if made.point.fits:
            break
    plan.note(
        f"{made.point.id} is one bundle that averages {tried.cross.id} and {tried.towers.id}. The two and their "
        "weights were chosen on dev. Its speed in pairs is from the sum of their times, and its reranking is its own."
    )
    return made


def _members(bundles: Sequence[Measured]) -> Iterator[Member]:
    for one in bundles:
        if one.point.bundle and one.bundle_source and not kind_of(one.bundle_source):
            manifest = read_manifest(one.bundle_source)
            yield Member(
                one.point.id, one.dev_scores, one.point.pairs_in_budget, manifest.encodes_apart, manifest.scale
            )


def _measured(study: TrainedStudy, chosen: Blend, by_id: Mapping[str, Measured], name: str) -> Measured:
    plan, cross, towers = study.plan, by_id[chosen.cross.id], by_id[chosen.towers.id]
    assert cross.model and towers.model and cross.origin and towers.origin
    point_id, origin = f"{name}-{cross.point.variant}", _origin(cross.origin, towers.origin)
    step = JoinEnsemble(cross.model, towers.model, chosen.weight, title=f"Join {cross.point.id} and {towers.point.id}")
    fits = study.time_further(point_id, cross.point.variant, step).fits
    # The members were timed in turn with every other point, so ratios to those are still from one run.
    speed = Speed(throughput=in_turn([cross.throughput, towers.throughput]), size_mb=None, fits=fits)

    def blended(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return blend(_shipped(first, cross.point), _shipped(second, towers.point), chosen.weight)

    own, other = cross.scores, towers.scores
    sides = {side: blended(scores, other.sides[side]) for side, scores in own.sides.items() if side in other.sides}
    scores = Scores(blended(own.dev, other.dev), blended(own.test, other.test), sides)
    point = CombinedPoint(
        id=point_id,
        series=name,
        model=name,
        label=origin.label,
        role="ensemble",
        variant=cross.point.variant,
        parent=None,
        made_from=cross.point.id,
        step="second model",
        teachers=[cross.point.series] if cross.point.role == "teacher" else cross.point.teachers,
        stand_in="+".join(dict.fromkeys(filter(None, (cross.point.stand_in, towers.point.stand_in)))) or None,
        seeds=[0],
        bundle_seed=0,
        size_mb=cross.point.size_mb + towers.point.size_mb,
        bundle=f"bundles/{point_id}",
        trained_key="",
        members=[cross.point.id, towers.point.id],
        weight=chosen.weight,
        **scores.fields(0, plan.inputs, plan.config.show_text),
        **speed_fields(speed, plan.config.budget_ms, len(plan.data.test)),
    )
    return replace(
        cross,
        point=point,
        scores=scores,
        throughput=speed.throughput,
        truncated=0,  # each member reports its own
        bundle_source=study.store.folder(step.key),
        origin=origin,
        model=step,
    )


def _shipped(scores: np.ndarray, point: Point) -> np.ndarray:
    """[1, pairs], of the seed in the point's bundle."""
    return scores[[point.seeds.index(point.bundle_seed)]]


def _origin(cross: Origin, towers: Origin) -> Origin:
    return Origin(
        label=f"Ensemble: {cross.label} + {towers.label}",
        family="ensemble",
        stand_ins=tuple(dict.fromkeys((*cross.stand_ins, *towers.stand_ins))),
        data=cross.data or towers.data,
        model_labelled=cross.model_labelled or towers.model_labelled,
        job=cross.job or towers.job,
    )
