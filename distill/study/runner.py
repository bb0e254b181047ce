"""Runs a plan's steps in order, then times what they made and writes the run folder."""

import datetime
import time
from collections.abc import Iterator
from pathlib import Path

import clinsim
from baselines.hub import Checkpoint
from baselines.pretrained import load_encoder, load_featurizer
from baselines.vector_files import VectorFile
from clinsim.errors import ClinsimError
from clinsim.progress import duration, notice
from clinsim.results import DataSummary, Failure, Results
from clinsim.store import Store
from clinsim.timing.machine import describe_machine
from clinsim.training.device import choose_device
from distill.config import StudyConfig, baselines_of, raise_together, settings_of
from distill.study.ensemble import measure_ensemble
from distill.study.estimate import Estimator
from distill.study.folder import write_run
from distill.study.inputs import Inputs, collecting
from distill.study.plan import plan_study
from distill.study.records import Measured, choose_bundle, compared_points, measure_rungs
from distill.study.step import StepError, in_order, is_done, run_step
from distill.study.timing import finished_rungs, timing_step
from export.int8 import NothingToQuantizeError


class Runner:
    def __init__(self, config: StudyConfig, inputs: Inputs) -> None:
        self.config, self.inputs, self.store = config, inputs, Store()
        self.device = choose_device(config.device)
        self.plan = plan_study(config, inputs)
        self.steps, self.notes = self.plan.steps, list(self.plan.notes)
        self.pending = [step for step in self.steps if not is_done(step, self.store)]
        estimator = Estimator(inputs.dataset, self.device)
        self.seconds = {step.key: estimator.seconds(step) for step in self.steps}
        timed = not self.pending and is_done(
            timing_step(finished_rungs(self.plan, (), self.store), inputs.dataset, config), self.store
        )
        self.timing_seconds = (
            0.0
            if timed
            else estimator.timing_seconds(self.plan.series, settings_of(config, "timing"), config.budget_ms)
        )

    def plan_lines(self) -> Iterator[str]:
        """The table that `--dry-run` prints."""
        for step in self.steps:
            yield _line(step.title, self.seconds[step.key] if step in self.pending else 0)
        yield _line("Time every point on one core", self.timing_seconds)
        yield self.outlook()

    def outlook(self) -> str:
        todo = len(self.pending) + bool(self.timing_seconds)
        left = sum(self.seconds[step.key] for step in self.pending) + self.timing_seconds
        estimate = f", about {duration(left)} on this machine" if todo else ""
        return f"{len(self.steps) + 1} steps: {len(self.steps) + 1 - todo} done, {todo} to do{estimate}."

    def check_checkpoints(self) -> None:
        """Loads each checkpoint that is still needed, so that the last model's fault shows before the first trains."""
        needed = {
            value.folder for step in self.pending for value in vars(step).values() if isinstance(value, Checkpoint)
        }
        faults: list[str] = []
        # Vector files were checked when they were found.
        starts = [start for start in self.inputs.starts.values() if not isinstance(start.checkpoint, VectorFile)]
        for start in {start.checkpoint.folder: start for start in starts}.values():
            if start.checkpoint.folder in needed and not start.checkpoint.pending:
                with collecting(faults):
                    load_featurizer(start.checkpoint.folder, max_length=128)
                    load_encoder(start.checkpoint.folder)
        raise_together(faults)

    def run(self, out: Path) -> Results:
        self.check_checkpoints()
        self.store.create()
        for series in self.plan.series:
            notice(f"Plan: {series.role} {series.name}, {len(series.seeds)} seed(s): {' > '.join(series.rungs)}")
        notice(self.outlook())
        reasons = self._run_steps()
        dataset = self.inputs.dataset
        rungs = finished_rungs(self.plan, reasons, self.store)
        measured: list[Measured] = []
        if rungs:
            timing = timing_step(rungs, dataset, self.config)
            if not is_done(timing, self.store):
                notice(f"[last] {timing.title} (about {duration(self.timing_seconds)}; keep the machine idle)")
                try:
                    run_step(timing, self.store, "cpu")
                except StepError as error:
                    raise ClinsimError(f"{error} The trained models are kept in the store.") from error
            measured = measure_rungs(rungs, timing.speeds(self.store), dataset, self.config, self.store)
        if "ensemble" in baselines_of(self.config):
            ensemble, notes = measure_ensemble(measured, dataset, self.config.show_text)
            measured += ensemble
            self.notes += notes
        results = self._results(measured, reasons)
        write_run(results, measured, out)
        return results

    def _run_steps(self) -> dict[str, str | None]:
        """The reason for each step that failed, and None for each that lacked an input or does not apply."""
        reasons: dict[str, str | None] = {}
        expected = spent = 0.0
        for place, step in enumerate(self.steps):
            if any(needed.key in reasons for needed in step.inputs):
                reasons[step.key] = None
                continue
            if is_done(step, self.store):
                continue
            ahead = self.timing_seconds + sum(
                self.seconds[later.key] for later in self.steps[place:] if later in self.pending
            )
            left = ahead * (spent + 60) / (expected + 60)  # corrected by how the estimates have held so far
            notice(f"[{place + 1}/{len(self.steps) + 1}] {step.title} (about {duration(left)} left in all)")
            started = time.monotonic()
            try:
                run_step(step, self.store, self.device)
                expected, spent = expected + self.seconds[step.key], spent + time.monotonic() - started
            except StepError as error:
                if isinstance(error.__cause__, NothingToQuantizeError):
                    reasons[step.key] = None
                    self.notes.append(f"{step.title} was left out. {error}")
                else:
                    reasons[step.key] = str(error)
                    notice(f"  failed: {error}")
        return reasons

    def _failures(self, reasons: dict[str, str | None]) -> Iterator[Failure]:
        for series in self.plan.series:
            for step in in_order(step for rung in series.rungs.values() for step in rung):
                if reason := reasons.get(step.key):
                    yield Failure(model=series.name, step=step.title, reason=reason)

    def _results(self, measured: list[Measured], reasons: dict[str, str | None]) -> Results:
        dataset, config = self.inputs.dataset, self.config
        recommended, best_fitting = choose_bundle(measured, dataset, config.candidates)
        truncated = {one.point.label: one.truncated for one in measured if one.truncated}
        return Results(
            version=clinsim.__version__,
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
                grouped=dataset.test.groups is not None,
                warnings=list(dataset.warnings),
            ),
            recommended=recommended,
            best_fitting=best_fitting,
            points=compared_points(measured, dataset),
            failures=list(self._failures(reasons)),
            notes=[*self.notes, *(f"{label} truncated {count} test pairs." for label, count in truncated.items())],
        )


def _line(title: str, seconds: float) -> str:
    return f"{'to do' if seconds else 'done':<6}{duration(seconds) if seconds else '':>8}  {title}"
