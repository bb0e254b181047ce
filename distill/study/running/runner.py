"""Runs a plan's steps, here or on Ray, then times what they made and writes the run folder."""

import datetime
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

import clinsim
from baselines.checkpoints.bundle_folder import BundleFolder
from baselines.checkpoints.hub import Checkpoint
from baselines.checkpoints.imported import check_loadable
from baselines.checkpoints.vector_files import VectorFile
from clinsim.errors import ClinsimError
from clinsim.evaluation.significance import compare_models
from clinsim.progress import duration, notice
from clinsim.results import DataSummary, Failure, Results
from clinsim.store import Store
from clinsim.timing.machine import describe_machine, usable_cores
from clinsim.training.device import choose_device
from distill.config import StudyConfig, baselines_of, raise_together
from distill.study.measuring.commit import own_commit
from distill.study.measuring.ensemble import measure_ensemble
from distill.study.measuring.points import (
    Conclusion,
    Measured,
    capacities_wanted,
    choose_bundle,
    compared_points,
    measure_rung,
    verdict_fields,
    with_speeds,
)
from distill.study.measuring.run_folder import write_run
from distill.study.measuring.search import Workbench
from distill.study.measuring.timed_rungs import Finished, Timing, finished_rungs, timing_step
from distill.study.measuring.timing_process import Speeds
from distill.study.planning.inputs import Inputs
from distill.study.planning.plan import plan_study
from distill.study.planning.starts import collecting
from distill.study.running.attempt import Unfinished, attempt
from distill.study.running.forecast import Forecast
from distill.study.running.ray_start import connected
from distill.study.steps.costs import Pace
from distill.study.steps.step import Step, StepError, in_order, is_done, run_step

Endings = Generator[tuple[Step, Unfinished | None], None, None]


class Runner:
    def __init__(self, config: StudyConfig, inputs: Inputs) -> None:
        self.config, self.inputs, self.store = config, inputs, Store()
        # On a cluster, the GPUs need not be on this machine.
        self.device = choose_device("auto" if config.ray and config.device == "cuda" else config.device)
        self._pace = Pace.measure(inputs.dataset.train, self.device)
        self._cores = min(torch.get_num_threads(), usable_cores())
        self._make_plan()

    def _make_plan(self) -> None:
        config, store = self.config, self.store
        self.plan = plan_study(
            config, self.inputs, lambda step: store.folder(step.key) if is_done(step, store) else None
        )
        self.inputs = self.plan.inputs
        self.steps, self.notes = in_order([*self.plan.first, *self.plan.steps]), list(self.plan.notes)
        self.pending = [step for step in self.steps if not is_done(step, store)]
        if self.pending:  # the seeds that will be timed are not known yet
            points = [
                (one, variant, steps[0].model) for one in self.plan.series for variant, steps in one.rungs.items()
            ]
            timing = timing_step(points, self.inputs.dataset, config)
        else:
            timing = self._timing(finished_rungs(self.plan, (), store))
        timing_seconds = 0.0 if not self.pending and is_done(timing, store) else timing.cost(self._pace)
        timing_seconds += bool(self.pending) * self.inputs.task.concluding_seconds(config)
        seconds = {step.key: step.cost(self._pace) for step in self.pending}
        self.forecast = Forecast(self.steps, seconds, timing_seconds, self._cores)

    def _timing(self, rungs: Sequence[Finished]) -> Timing:
        return timing_step(((one.series, one.variant, one.model) for one in rungs), self.inputs.dataset, self.config)

    def run_first(self) -> None:
        """Runs, on this machine and before all else, the steps whose results shape the rest of the plan."""
        while self.plan.first:
            for step in in_order(self.plan.first):
                if not is_done(step, self.store):
                    notice(f"[first] {step.title}")
                    if outcome := attempt(step, self.store, "cpu" if step.alone else self.device):
                        hint = " Or give its shape in the settings." * step.alone
                        raise ClinsimError(f"{step.title} failed: {outcome.failure}{hint}")
            self._make_plan()

    def check_checkpoints(self) -> None:
        """Loads each checkpoint that is still needed, so that the last model's fault shows before the first trains."""
        needed = {
            value.folder for step in self.pending for value in vars(step).values() if isinstance(value, Checkpoint)
        }
        faults: list[str] = []
        checks = {(start.checkpoint, name in self.config.trained_teacher) for name, start in self.inputs.starts.items()}
        for checkpoint, trained in sorted(checks, key=lambda check: check[0].source):
            # Vector files and bundles were checked when they were found.
            if checkpoint.folder in needed and not isinstance(checkpoint, VectorFile | BundleFolder):
                with collecting(faults):
                    check_loadable(checkpoint, trained)
        raise_together(faults)

    def run(self, out: Path) -> Results:
        self.check_checkpoints()
        self.store.create()
        self.run_first()
        for series in self.plan.series:
            notice(f"Plan: {series.role} {series.name}, {len(series.seeds)} seed(s): {' > '.join(series.rungs)}")
        notice(self.forecast.summary())
        unfinished = self.run_steps()
        remarks = (
            unfinished[step.key].note if step.key in unfinished else step.note(self.store) for step in self.steps
        )
        self.notes += filter(None, remarks)
        measured, verdict = self._measure(unfinished)
        if "ensemble" in baselines_of(self.config):
            ensemble, notes = measure_ensemble(measured, self.inputs, self.config)
            measured += ensemble
            self.notes += notes
        results = self._results(measured, verdict, unfinished)
        models = {one.id: one.model for one in finished_rungs(self.plan, unfinished, self.store)}
        bench = Workbench(self.config, self.store, models, self._run_further)
        conclusion = self.inputs.task.conclude(Conclusion.of_pairs(results, measured, self.inputs.dataset.test), bench)
        write_run(*conclusion, out)
        return conclusion.results

    def run_steps(self) -> dict[str, Unfinished]:
        """Everything but timing. Gives, by key, why each step without a result has none."""
        unfinished: dict[str, Unfinished] = {}
        on_ray = self.config.ray and self.pending
        with closing(self._on_ray(self.config.ray or "") if on_ray else self._in_turn(unfinished)) as endings:
            last = time.process_time()
            for step, outcome in endings:
                self.forecast.settle(step, None if outcome or on_ray else time.process_time() - last)
                last = time.process_time()
                if outcome:
                    unfinished[step.key] = outcome
                    if outcome.failure:
                        notice(f"  failed: {outcome.failure}")
        return unfinished

    def _run_further(self, goals: Sequence[Step]) -> None:
        """Runs steps that only the finished models could plan. The study cannot go on without them."""
        for step in (goal for goal in goals if goal.alone):
            self._run_alone(step)
        self.steps = in_order(goal for goal in goals if not goal.alone)
        self.pending = [step for step in self.steps if not is_done(step, self.store)]
        self.forecast = Forecast(self.steps, {step.key: step.cost(self._pace) for step in self.pending}, 0, self._cores)
        for outcome in self.run_steps().values():
            raise ClinsimError(f"Measuring failed: {outcome.failure} The trained models are kept in the store.")

    def _in_turn(self, unfinished: Mapping[str, Unfinished]) -> Endings:
        for place, step in enumerate(self.steps, start=1):
            if any(needed.key in unfinished for needed in step.inputs):
                yield step, Unfinished()
            elif is_done(step, self.store):
                self.forecast.settle(step, None)
            else:
                self._announce(place, step.title)
                yield step, attempt(step, self.store, self.device)

    def _on_ray(self, address: str) -> Endings:
        # A finished step goes too if an input of its own does: that input may come out differently.
        stale = {step.key for step in self.pending}
        for step in self.steps:
            if any(needed.key in stale for needed in step.inputs):
                stale.add(step.key)
        with connected(address):
            from distill.study.running.cluster import run_on_cluster

            todo = [step for step in self.steps if step.key in stale]
            with closing(run_on_cluster(todo, self.store, self.config.device)) as endings:
                for place, (step, outcome) in enumerate(endings, start=len(self.steps) - len(todo) + 1):
                    if outcome != Unfinished():
                        self._announce(place, f"Ended: {step.title}")
                    yield step, outcome

    def _announce(self, place: int, what: str) -> None:
        notice(f"[{place}/{len(self.steps) + 1}] {what} (about {duration(self.forecast.seconds_left())} left in all)")

    def _measure(self, unfinished: Mapping[str, Unfinished]) -> tuple[list[Measured], dict[str, Any]]:
        """Times the points and chooses among them. Gives them, and the fields of `Results` that hold the verdict."""
        rungs, config, data = finished_rungs(self.plan, unfinished, self.store), self.config, self.inputs.dataset
        if not rungs:
            return [], verdict_fields(None, None)
        timing = self._timing(rungs)
        speeds = self._timed(timing)
        measured = [measure_rung(one, speeds.points[one.id], self.inputs, config, self.store) for one in rungs]
        verdict = choose_bundle(measured, data.dev, self.inputs.task.criterion, self.inputs.task.has_labels)
        if wanted := capacities_wanted(measured, verdict, timing.settings.every_bundle):
            speeds = self._timed(timing.of_capacities(wanted))
        return with_speeds(measured, speeds, config.budget_ms, len(data.test)), verdict_fields(verdict, speeds)

    def _timed(self, timing: Timing) -> Speeds:
        self._run_alone(timing)
        return timing.speeds(self.store)

    def _run_alone(self, step: Step) -> None:
        if not is_done(step, self.store):
            notice(f"[last] {step.title} (keep the machine idle)")
            try:
                run_step(step, self.store, "cpu")
            except StepError as error:
                raise ClinsimError(f"{error} The trained models are kept in the store.") from error

    def _failures(self, unfinished: Mapping[str, Unfinished]) -> Iterator[Failure]:
        for series in self.plan.series:
            for step in series.steps:
                if reason := unfinished.get(step.key, Unfinished()).failure:
                    yield Failure(model=series.name, step=step.title, reason=reason)

    def _results(self, measured: list[Measured], verdict: dict[str, Any], unfinished: dict[str, Unfinished]) -> Results:
        dataset, config = self.inputs.dataset, self.config
        truncated = {one.point.label: one.truncated for one in measured if one.truncated}
        points = compared_points(measured, dataset, self.inputs.task.criterion, self.inputs.side_tests.probes)
        return Results(
            version=clinsim.__version__,
            commit=own_commit(),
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
                warnings=[*dataset.warnings, *self.inputs.side_tests.warnings],
            ),
            task=self.inputs.task.name,
            criterion=self.inputs.task.criterion.name,
            **verdict,
            points=points,
            comparisons=compare_models(points),
            failures=list(self._failures(unfinished)),
            notes=[*self.notes, *(f"{label} truncated {count} test pairs." for label, count in truncated.items())],
        )
