"""Evaluates `distill compress`: how much of the original's ranking each bundle keeps, and which one to deploy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clinsim.data import Pairs
from clinsim.evaluation.criteria import PEARSON
from clinsim.evaluation.metrics import (
    mean_interval,
    pearson,
    pearson_difference,
    pearson_interval,
    query_rows,
    query_spearmans,
    top_hit_share,
)
from clinsim.evaluation.ranking import ndcg10
from clinsim.records import Interval
from clinsim.runtime.manifest import read_manifest
from clinsim.search.collection import FirstStage
from distill.analysis.statistics import Resamples
from distill.analysis.verdict import Contender, decide, fastest_keeping
from distill.points import APPROXIMATE, Estimate, Fidelity, Point
from distill.results import Compression, Verdict
from distill.study.measuring.points import (
    Evaluation,
    Measured,
    TrainedStudy,
    verdict_fields,
    with_changes,
    with_frontier,
)
from distill.study.planning.clinical import additions_to
from distill.study.planning.tree import Plan
from distill.study.steps.pruning import RankParts
from distill.tasks.compress import DEFAULT_KEEP, Compress, CompressOnSearch, side_name
from distill.tasks.search import SPLITS

_TOP = 10


class _Split:
    """Holds any model's scores on one split against the original's, and against its labels or judgments."""

    def __init__(self, task: Compress, name: str, pairs: Pairs, original: Measured) -> None:
        self.name, self._original = name, original
        self._labels = pairs if task.has_labels else None
        self._groups = task.queries[name].groups or ()
        self._rows = sorted(query_rows(self._groups), key=lambda rows: rows[0])  # in the order of the queries
        own = task.held_out[name] if isinstance(task, CompressOnSearch) else []
        self._judged = own if own and own[0].grades is not None else []
        self.figure = "pearson" if self._labels else "ndcg10" if self._judged else None

    def _own(self, one: Measured) -> np.ndarray:
        """Its scores for the study's pairs."""
        return getattr(one.scores, self.name)[0]

    def _ranked(self, one: Measured) -> np.ndarray:
        """Its scores for the queries' candidates."""
        return one.scores.sides[side_name(self.name)][0] if self._labels else self._own(one)

    def spearmans(self, one: Measured) -> np.ndarray:
        each = query_spearmans(self._ranked(self._original), self._ranked(one), self._groups)
        return each if len(each) else np.zeros(1)  # the original ties throughout, so there is no order to keep

    def _ndcgs(self, scores: np.ndarray) -> np.ndarray:
        orders = (np.argsort(-scores[rows], kind="stable") for rows in self._rows)
        ranked = zip(self._judged, orders, strict=True)
        return np.array([ndcg10([query.hits[at] for at in order], query.grades or {}) for query, order in ranked])

    @property
    def unranked(self) -> float | None:
        """The first stage's nDCG@10."""
        return float(self._ndcgs(np.zeros(len(self._groups))).mean()) if self._judged else None

    def difference(self, one: Measured, other: Measured) -> Interval:
        """Paired, of the figure that chooses."""
        if self._labels:
            return PEARSON.difference(self._labels, self._own(one), self._own(other))
        if self._judged:
            return mean_interval(self._ndcgs(self._own(one)) - self._ndcgs(self._own(other)))
        return mean_interval(self.spearmans(one) - self.spearmans(other))

    def fidelity(self, one: Measured) -> Fidelity:
        theirs, ours = self._ranked(self._original), self._ranked(one)
        top_hits = [top_hit_share(theirs[rows], ours[rows], [""] * len(rows)) for rows in self._rows]
        top_tens = [_shared_top(theirs[rows], ours[rows]) for rows in self._rows if len(rows) > _TOP]
        quality, change = self._quality(one)
        return Fidelity(
            spearman=_mean(self.spearmans(one)),
            top_hit=_mean(top_hits),
            top_ten=_mean(top_tens) if top_tens else None,
            quality=quality,
            change=change,
        )

    def _quality(self, one: Measured) -> tuple[Estimate | None, Estimate | None]:
        ours, theirs = self._own(one), self._own(self._original)
        if self._labels:
            gold, groups = self._labels.scores or (), self._labels.groups
            change, interval = pearson_difference(gold, ours[None], theirs[None], groups)
            quality = Estimate(value=pearson(gold, ours) or 0.0, interval=pearson_interval(gold, ours[None], groups))
            return quality, Estimate(value=change, interval=interval)
        if self._judged:
            return _mean(self._ndcgs(ours)), _mean(self._ndcgs(ours) - self._ndcgs(theirs))
        return None, None


def _mean(by_query: Sequence[float] | np.ndarray) -> Estimate:
    return Estimate(value=np.mean(by_query), interval=mean_interval(np.array(by_query)))


def _shared_top(first: np.ndarray, second: np.ndarray) -> float:
    theirs, ours = (set(np.argsort(-scores, kind="stable")[:_TOP]) for scores in (first, second))
    return len(theirs & ours) / _TOP


def evaluate_compression(study: TrainedStudy) -> Evaluation:
    plan, config, task = study.plan, study.plan.config, study.plan.task
    assert isinstance(task, Compress)
    budgeted, sides = "budget_ms" in config.model_fields_set, task.side_pairs().keys()
    measured = [one for one in study.measure() if sides <= one.scores.sides.keys()]
    if not measured or measured[0].point.made_from:  # with nothing to hold bundles against, there are only failures
        return Evaluation.of_pairs(study.results([], presenter="agreement", **verdict_fields(None)), [], plan.data.test)
    dev, test = (_Split(task, name, plan.data.splits[name], original=measured[0]) for name in SPLITS)
    measured = _with_fidelity(measured, (dev, test), plan)
    criterion = dev.figure or "query_spearman"
    keep = config.keep or (None if dev.figure or budgeted else DEFAULT_KEEP)
    points = [one.point for one in measured]
    verdict = _best_fitting(measured, dev, criterion, keep) if budgeted else fastest_keeping(points, keep, dev.figure)
    nodes = {node.id: node for series in plan.series for node in series.variants.values()}
    if verdict and (added := additions_to(plan, nodes[verdict.recommended])):
        study, verdict = (
            study.with_variants(added),
            verdict.updated(recommended=added[-1].id, added_to=verdict.recommended),
        )
        measured = [one for one in study.measure() if sides <= one.scores.sides.keys()]
        measured = _with_fidelity(measured, (dev, test), plan)
    if budgeted:
        bundles = [one.point for one in measured if one.point.bundle]
        fastest = sorted(bundles, key=lambda point: point.pairs_in_budget)[-1:]
        measured = study.with_capacities(measured, [verdict.recommended] if verdict else [one.id for one in fastest])
    else:  # nothing rests on the clock
        measured, study.core_shared = [one.updated(fits=None) for one in measured], False
    measured = with_frontier(measured, lambda point: (point.pairs_in_budget, getattr(point.dev, criterion) or -1.0))
    compression = _summary(study, task, measured, (dev, test), keep, budgeted)
    results = study.results(measured, compression=compression, criterion=criterion, **verdict_fields(verdict))
    tested = [task.queries["test"].texts, plan.series[0].seeds[0].key]
    return Evaluation(
        results, measured, Resamples.of_queries(tested, {one.point.id: test.spearmans(one) for one in measured})
    )


def _with_fidelity(measured: Sequence[Measured], splits: Sequence[_Split], plan: Plan) -> list[Measured]:
    changed = with_changes(measured, plan.data.test, plan.inputs.side_tests.probes)
    return [one.updated(**_fields(one, splits)) for one in changed]


def _fields(one: Measured, splits: Sequence[_Split]) -> dict[str, Any]:
    fidelity, fields = {split.name: split.fidelity(one) for split in splits}, {}
    for split in splits:
        own = fidelity[split.name]
        figures = {"query_spearman": own.spearman.value, "top_hit": own.top_hit.value}
        if split.figure == "ndcg10" and own.quality:
            figures["ndcg10"] = own.quality.value
        fields[split.name] = fields[f"bundle_{split.name}"] = getattr(one.point, split.name).updated(**figures)
    return {"fidelity": fidelity, **fields}


def _best_fitting(measured: Sequence[Measured], dev: _Split, criterion: str, keep: float | None) -> Verdict | None:
    def keeps(point: Point) -> bool:
        return point.role not in APPROXIMATE or (point.dev.query_spearman or 0) >= (keep or -1)

    by_id = {one.point.id: one for one in measured}
    contenders = [
        Contender(point.id, point.series, getattr(point.dev, criterion) or -1.0, point.pairs_in_budget, point.size_mb)
        for point in (one.point for one in measured)
        if point.fits and keeps(point)
    ]
    return decide(contenders, lambda one, other: dev.difference(by_id[one.id], by_id[other.id]))


def _summary(
    study: TrainedStudy,
    task: Compress,
    measured: Sequence[Measured],
    splits: Sequence[_Split],
    keep: float | None,
    budgeted: bool,
) -> Compression:
    sizes = {name: list(map(len, query_rows(pairs.groups or ()))) for name, pairs in task.queries.items()}
    bundle = next((one.bundle_source for one in measured if one.point.bundle), None)
    rankings = (step.key for step in study.plan.steps if isinstance(step, RankParts))
    refusals = (study.unfinished[key].reason for key in rankings if key in study.unfinished)
    return Compression(
        source=task.source,
        keep=keep,
        budgeted=budgeted,
        figures={split.name: split.figure for split in splits if split.figure},
        queries={name: len(own) for name, own in sizes.items()},
        hits=max(sizes["test"]),
        query_tokens=task.tokens[0],
        candidate_tokens=task.tokens[1],
        two_towers=bool(bundle and read_manifest(bundle).encodes_apart),
        first_stage=FirstStage(task.collection).label if isinstance(task, CompressOnSearch) else None,
        unranked={split.name: figure for split in splits if (figure := split.unranked) is not None},
        unpruned=next(filter(None, [*study.plan.unpruned.values(), *refusals]), None),
    )
