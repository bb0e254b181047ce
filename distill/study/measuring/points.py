"""From a trained study's scores and timings to its points: what all evaluators share. Test labels are read here."""

import datetime
import shutil
import subprocess
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import clinsim
from clinsim.data import Pairs
from clinsim.evaluation.metrics import mean_metrics, pearson_difference, pearson_interval
from clinsim.evaluation.probes import Probe
from clinsim.evaluation.significance import summarize, summarize_metrics
from clinsim.files import megabytes
from clinsim.runtime.cascade_manifest import Split
from clinsim.runtime.composite import read_composite
from clinsim.runtime.manifest import Origin, kind_of, read_manifest
from clinsim.runtime.verified import VerifiedManifest
from clinsim.timing.machine import describe_machine
from clinsim.timing.throughput import Throughput
from distill.analysis.statistics import Resamples, band_errors, on_frontier, probe_drops, worst_pairs
from distill.points import (
    BranchPoint,
    Change,
    CombinedPoint,
    Point,
    Speedup,
    StudentPoint,
    Variant,
    point_of,
    teacher_of,
)
from distill.results import DataSummary, Failure, Results, Verdict
from distill.study.measuring.timing import Timing, timing_step
from distill.study.measuring.timing_process import Speed, Speeds
from distill.study.planning.inputs import PROBES, Inputs
from distill.study.planning.tree import Node, Plan
from distill.study.steps.bundles import NOTE_FILE, Quantize, SelectPassages
from distill.study.steps.clinical import StrictBundle
from distill.study.steps.model import ModelStep, best_on_dev
from distill.study.steps.pruning import Prune
from distill.study.steps.step import Step, Unfinished
from distill.study.store import Store


@dataclass(frozen=True)
class Scores:
    """Each array has a row for each seed."""

    dev: np.ndarray
    test: np.ndarray
    sides: dict[str, np.ndarray] = field(default_factory=dict)

    def fields(self, kept: int, inputs: Inputs, show_text: bool) -> dict[str, Any]:
        """The fields of a `Point` that its scores decide. Row `kept` is the bundle's."""
        data = inputs.dataset
        assert data.dev.scores is not None and data.test.scores is not None
        dev_runs = [inputs.task.metrics(data.dev, row) for row in self.dev]
        test_runs = [inputs.task.metrics(data.test, row) for row in self.test]
        return {
            "dev": mean_metrics(dev_runs),
            "test": mean_metrics(test_runs),
            "test_interval": pearson_interval(data.test.scores, self.test, data.test.groups),
            "over_seeds": summarize_metrics(test_runs),
            "bundle_dev": dev_runs[kept],
            "bundle_test": test_runs[kept],
            "bands": band_errors(data.test.scores, self.test, data.scale),
            "misses": worst_pairs(data.test, self.test[kept], data.scale, show_text),
            **inputs.side_tests.fields(self.sides, kept, data.scale),
        }


@dataclass(frozen=True)
class Measured:
    """A point with the scores and the timing behind it."""

    point: Point
    scores: Scores
    throughput: Throughput
    truncated: int = 0  # test pairs
    bundle_source: Path | None = None
    origin: Origin | None = None  # for the run's copy of a bundle from the store
    model: ModelStep | None = None  # the step that made it, at the seed that is shipped
    split: Split | None = None  # a cascade's, whose bundle is made of its members'

    @property
    def dev_scores(self) -> np.ndarray:
        """Of the seed that is shipped."""
        return self.scores.dev[self.point.seeds.index(self.point.bundle_seed)]

    @property
    def shipped(self) -> "Measured":
        """With the test scores of that seed alone."""
        kept = self.scores.test[[self.point.seeds.index(self.point.bundle_seed)]]
        return replace(self, scores=replace(self.scores, test=kept))

    def updated(self, **changes: Any) -> "Measured":
        """With these fields of its point changed."""
        return replace(self, point=self.point.updated(**changes))


def speed_fields(speed: Speed, budget_ms: float, test_pairs: int) -> dict[str, Any]:
    """The fields of a `Point` that timing decides."""
    throughput = speed.throughput
    return {
        "pairs_in_budget": throughput.in_budget(budget_ms),
        "pairs_spread": throughput.spread(budget_ms),
        "pairs_interval": throughput.interval(budget_ms),
        "test_seconds": summarize([test_pairs / rate for rate in throughput.rates]),
        "cpu_share": throughput.cpu_share,
        "fits": speed.fits,
    }


@dataclass(frozen=True)
class Evaluation:
    """What a task's evaluator gives, and all that a run folder is written from."""

    results: Results
    measured: list[Measured]
    resamples: Resamples

    @classmethod
    def of_pairs(cls, results: Results, measured: list[Measured], test: Pairs) -> "Evaluation":
        return cls(results, measured, Resamples.of_pairs(test, {one.point.id: one.scores.test for one in measured}))


def with_capacities(measured: Sequence[Measured], speeds: Speeds) -> list[Measured]:
    def found(one: Measured, speed: Speed) -> Measured:
        return one.updated(
            rerank_in_budget=speed.rerank and speed.rerank.candidates,
            rerank_interval=speed.rerank and speed.rerank.interval,
            indexed_in_budget=speed.indexed and speed.indexed.candidates,
        )

    return [found(one, speed) if (speed := speeds.points.get(one.point.id)) else one for one in measured]


def with_changes(measured: Sequence[Measured], test: Pairs, probes: Sequence[Probe] = ()) -> list[Measured]:
    """Each with its speed-up, and its changes from the points that it is related to."""
    by_id, points = {one.point.id: one for one in measured}, [one.point for one in measured]

    def twin(series: str | None, point: Point) -> Measured | None:
        return next((one for one in measured if (one.point.series, one.point.variant) == (series, point.variant)), None)

    def changed(one: Measured) -> Measured:
        point, fields = one.point, dict[str, Any]()
        source = by_id.get(point.parent or "")
        related = {"from_parent": source}
        if isinstance(point, BranchPoint):  # held against its teacher, its change would be credited to distillation
            related["from_plain"] = twin(point.plain, point)
        if isinstance(point, StudentPoint):
            # A teacher that was given as a bundle lacks the earlier variants.
            firsts = (other for other in measured if other.point.series == point.teachers[0])
            related["from_teacher"] = twin(point.teachers[0], point) or next(firsts, None)
            related["from_control"] = twin(point.control, point)
            related["from_assistant_control"] = twin(point.assistant_control, point)
            source = source or related["from_teacher"]  # distillation is the step that makes its first variant
        if isinstance(point, CombinedPoint) and point.weight:
            fields["from_members"] = [_change(one, by_id[name].shipped, test) for name in point.members]
        if source and PROBES in one.scores.sides and PROBES in source.scores.sides:
            after, before = one.scores.sides[PROBES], source.scores.sides[PROBES]
            fields["probe_drops"] = probe_drops(probes, after, before, source.point.id)
        fields |= {name: other and _change(one, other, test) for name, other in related.items()}
        teacher = teacher_of(points, point)
        return one.updated(**fields, speedup=_speedup(one, by_id[teacher.id]) if teacher else None)

    return list(map(changed, measured))


def _change(after: Measured, before: Measured, test: Pairs) -> Change:
    difference, interval = pearson_difference(test.scores or (), after.scores.test, before.scores.test, test.groups)
    return Change(
        against=before.point.id,
        pearson=difference,
        interval=interval,
        speed=after.point.pairs_in_budget / before.point.pairs_in_budget,
        speed_interval=after.throughput.ratio_interval(before.throughput),
        size=after.point.size_mb / before.point.size_mb,
    )


def _speedup(one: Measured, base: Measured) -> Speedup | None:
    if base is one:
        return None
    interval = one.throughput.ratio_interval(base.throughput)
    return Speedup(against=base.point.id, ratio=one.throughput.rate / base.throughput.rate, interval=interval)


def with_frontier(measured: Sequence[Measured], place: Callable[[Point], tuple[float, float]]) -> list[Measured]:
    """`place` gives a point's speed and its quality on dev."""
    frontier = on_frontier([place(one.point) for one in measured])
    return [one.updated(on_frontier=kept) for one, kept in zip(measured, frontier, strict=True)]


def verdict_fields(verdict: Verdict | None) -> dict[str, Any]:
    """The fields of `Results` that the verdict decides."""
    best = verdict and (verdict.from_passed_over.against if verdict.from_passed_over else verdict.best)
    return {"recommended": verdict and verdict.recommended, "best_fitting": best, "verdict": verdict}


@dataclass
class TrainedStudy:
    """A study whose models are made. It is what a task's evaluator is given."""

    plan: Plan
    store: Store
    unfinished: Mapping[str, Unfinished]  # by the key of a step
    run: Callable[[Sequence[Step]], None]  # does further steps, which the study cannot go on without
    core_shared: bool = False  # in any timing so far
    _further: dict[str, Timing] = field(default_factory=dict)  # by point

    @cached_property
    def _seeds(self) -> dict[Node, list[int]]:
        """The seeds that finished, of each variant that has any."""
        nodes = (node for series in self.plan.series for node in series.variants.values())
        done = {
            node: [at for at, step in enumerate(node.predictions) if step.key not in self.unfinished] for node in nodes
        }
        return {node: seeds for node, seeds in done.items() if seeds}

    def _kept(self, node: Node) -> int:
        """The best seed on dev, which is the one timed and shipped."""
        return best_on_dev([node.models[seed].training for seed in self._seeds[node]], self.store).seed

    @cached_property
    def timing(self) -> Timing:
        kept = ((node, node.models[self._kept(node)]) for node in self._seeds)
        return timing_step(kept, self.plan)

    def measure(self) -> list[Measured]:
        """Every variant that finished, with its figures on the task's pairs and its speed."""
        if not self._seeds:
            return []
        speeds = self._speeds(self.timing)
        return [self._measured(node, speeds.points[node.id]) for node in self._seeds]

    def with_variants(self, nodes: Sequence[Node]) -> "TrainedStudy":
        """Makes variants that only the measured points could choose. Measuring then times them with all the others."""
        self.run([step for node in nodes for step in node.series.steps])
        return TrainedStudy(self.plan, self.store, self.unfinished, self.run)

    def time_further(self, point_id: str, variant: Variant, model: ModelStep) -> Speed:
        """Makes and times a bundle that only the measured points could choose."""
        self.run([model])
        step = replace(self.timing, points=((point_id, point_id, variant, model),), title=f"Time {point_id}")
        self._further[point_id] = step
        return self._speeds(step).points[point_id]

    def _speeds(self, step: Timing) -> Speeds:
        self.run([step])
        speeds = step.speeds(self.store)
        self.core_shared |= speeds.core_shared
        return speeds

    def with_capacities(self, measured: Sequence[Measured], named: Collection[str]) -> list[Measured]:
        """Finds how many candidates every bundle reranks or, where timing is to be short, the `named` ones."""
        every = self.timing.settings.every_bundle
        wanted = [one.point.id for one in measured if one.point.bundle and (every or one.point.id in named)]
        for timing in (self.timing, *self._further.values()) if wanted else ():
            if (step := timing.of_capacities(wanted)).points:
                measured = with_capacities(measured, self._speeds(step))
        return list(measured)

    def _measured(self, node: Node, speed: Speed) -> Measured:
        series, seeds, kept, store = node.series, self._seeds[node], self._kept(node), self.store
        model, folder, config = node.models[kept], store.folder(node.models[kept].key), self.plan.config
        saved = [dict(np.load(store.folder(node.predictions[seed].key) / "predictions.npz")) for seed in seeds]
        sides = {
            name: np.stack([np.load(store.folder(steps[seed].key) / "scores.npy") for seed in seeds])
            for name, steps in node.side_scores.items()
            if not any(steps[seed].key in self.unfinished for seed in seeds)
        }
        scores = Scores(np.stack([one["dev"] for one in saved]), np.stack([one["test"] for one in saved]), sides)
        own = [one for one in series.variants.values() if one in self._seeds]
        source = node.parent
        while source and source not in self._seeds:
            source = source.parent
        quantized = model.below if isinstance(model, SelectPassages) else model
        method = store.folder(quantized.key) / NOTE_FILE
        fields = {
            "id": node.id,
            "series": series.name,
            "model": series.model,
            "label": series.label,
            "role": series.role,
            "variant": node.variant,
            "parent": None if node is own[0] else own[own.index(node) - 1].id,
            "made_from": source and source.id,
            "step": node.step,
            "teachers": series.teachers,
            "stand_in": series.stand_in,
            "seeds": seeds,
            "bundle_seed": kept,
            "size_mb": megabytes(folder) if speed.size_mb is None else speed.size_mb,
            "bundle": f"bundles/{node.id}" if model.is_bundle else None,
            "trained_key": model.weights.key,
            "quantization": method.read_text().partition(";")[0] if isinstance(quantized, Quantize) else None,
            "max_tokens_per_doc": series.max_tokens,
            "control": series.control,
            "assistant_control": series.assistant_control,
            "plain": series.plain,
            "strictness": _strictness(folder) if isinstance(model, StrictBundle) else None,
            "shape": Prune.shape(store.folder(model.weights.key)) if series.role == "pruned" else None,
            **scores.fields(seeds.index(kept), self.plan.inputs, config.show_text),
            **speed_fields(speed, config.budget_ms, len(self.plan.data.test)),
        }
        return Measured(
            point=point_of(fields),
            scores=scores,
            throughput=speed.throughput,
            truncated=int(saved[seeds.index(kept)]["truncated"]),
            bundle_source=folder,
            origin=series.origin.model_copy(update={"seed": kept}),
            model=model,
        )

    def results(self, measured: Sequence[Measured], **findings: Any) -> Results:
        """`findings` are the fields that the evaluator decides."""
        dataset, config, task = self.plan.data, self.plan.config, self.plan.task
        truncated = {one.point.label: one.truncated for one in measured if one.truncated}
        return Results(
            version=clinsim.__version__,
            commit=_own_commit(),
            created=datetime.date.today().isoformat(),
            effort=config.effort,
            budget_ms=config.budget_ms,
            candidates=config.candidates,
            machine=describe_machine(),
            data=DataSummary(
                name=dataset.name,
                scale=dataset.scale,
                rows={name: len(pairs) for name, pairs in dataset.splits.items()},
                fingerprint=dataset.fingerprint,
                model_labelled=dataset.model_labelled,
                clinical_sts=dataset.clinical_sts,
                grouped=dataset.test.groups is not None,
                warnings=[*dataset.warnings, *self.plan.inputs.side_tests.warnings],
            ),
            task=task.name,
            core_shared=self.core_shared,
            points=[one.point for one in measured],
            failures=list(self._failures()),
            notes=[*self.plan.notes, *(f"{label} truncated {count} test pairs." for label, count in truncated.items())],
            **{"presenter": task.presenter, "criterion": task.criterion.name} | findings,
        )

    def _failures(self) -> Iterator[Failure]:
        for series in self.plan.series:
            for step in series.steps:
                if reason := self.unfinished.get(step.key, Unfinished()).failure:
                    yield Failure(model=series.name, step=step.title, reason=reason)


def _strictness(bundle: Path) -> float | None:
    own = read_composite(bundle, VerifiedManifest) if kind_of(bundle) else read_manifest(bundle).clinical
    return own.strictness if own else None


def _own_commit() -> str | None:
    """None for an installed wheel, whose version says it. Changed source adds "-dirty"; a rewritten report does not."""
    root = Path(clinsim.__file__).parents[1]
    if not ((root / ".git").exists() and shutil.which("git")):
        return None

    def git(*arguments: str) -> str:
        return subprocess.run(["git", "-C", root, *arguments], capture_output=True, text=True).stdout.strip()

    commit = git("rev-parse", "--short=12", "HEAD")
    changed = git("status", "--porcelain", "--", "clinsim", "clinsim_torch", "distill", "baselines", "export")
    return f"{commit}-dirty" if commit and changed else commit or None
