"""Runs a plan's steps, here or on Ray, and says how long those that are left should take."""

import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing

import torch

from baselines.vector_files import VectorFile
from clinsim.errors import ClinsimError
from clinsim.progress import duration, notice
from clinsim.timing.machine import usable_cores
from clinsim_torch.checkpoints.bundle_folder import BundleFolder
from clinsim_torch.checkpoints.hub import Checkpoint
from clinsim_torch.imported import check_loadable
from clinsim_torch.training.device import choose_device
from distill.config import StudyConfig, raise_together
from distill.study.measuring.points import TrainedStudy
from distill.study.measuring.timing import timing_step
from distill.study.planning.inputs import Inputs
from distill.study.planning.plan import plan_study
from distill.study.planning.starts import VERIFIER_START, collecting
from distill.study.running.ray_start import connected
from distill.study.steps.step import CostModel, Step, StepError, Unfinished, attempt, in_order, is_done, run_step
from distill.study.store import Store

_PRIOR_SECONDS = 60  # keeps the first short steps from swinging the estimate
_THREAD_SCALING = 0.6  # two threads are about 1.5 times as fast as one
Endings = Generator[tuple[Step, Unfinished | None], None, None]


class Forecast:
    def __init__(self, steps: Sequence[Step], seconds: Mapping[str, float], timing_seconds: float, cores: int) -> None:
        """`seconds` holds the CPU time that each step still to do should take."""
        self._steps, self._left = steps, dict(seconds)
        self._speedup = cores**_THREAD_SCALING
        self.timing_seconds = timing_seconds
        self._expected = self._spent = 0.0

    def lines(self) -> Iterator[str]:
        """The table that `--dry-run` prints."""
        for step in self._steps:
            yield _line(step.title, self._left.get(step.key, 0))
        yield _line("Time every point on one core", self.timing_seconds)
        if self._left:
            work, chain = sum(self._left.values()), self.longest_chain()
            length = sum(self._left[step.key] for step in chain)
            yield f"Total work before timing: about {duration(work)} of one core."
            yield f"Longest chain: about {duration(length)}: {' > '.join(step.title for step in chain)}."
            yield f"More than about {round(work / length)} steps at once would end no sooner."
        yield self.summary()

    def summary(self) -> str:
        total, todo = len(self._steps) + 1, len(self._left) + bool(self.timing_seconds)
        estimate = f", about {duration(self.seconds_left())} on this machine if it is idle" if todo else ""
        return f"{total} steps: {total - todo} done, {todo} to do{estimate}."

    def longest_chain(self) -> list[Step]:
        """Of the steps still to do, each of which waits for the one before it."""
        chains: dict[str, tuple[float, list[Step]]] = {}
        for step in self._steps:
            seconds, chain = max((chains[one.key] for one in step.inputs), key=lambda c: c[0], default=(0.0, []))
            chains[step.key] = (
                (seconds + self._left[step.key], [*chain, step]) if step.key in self._left else (seconds, chain)
            )
        return max(chains.values(), key=lambda c: c[0])[1]

    def settle(self, step: Step, seconds: float | None) -> None:
        """Takes an ended step off the list. `seconds` is its CPU time, or None where that is not known."""
        expected = self._left.pop(step.key, 0.0)
        if seconds is not None:
            self._expected += expected
            self._spent += seconds

    def seconds_left(self) -> float:
        """The wall time left, corrected by how the estimates have held so far."""
        correction = (self._spent + _PRIOR_SECONDS) / (self._expected + _PRIOR_SECONDS)
        return correction * sum(self._left.values()) / self._speedup + self.timing_seconds


def _line(title: str, seconds: float) -> str:
    return f"{'to do' if seconds else 'done':<6}{duration(seconds) if seconds else '':>8}  {title}"


class Runner:
    def __init__(self, config: StudyConfig, inputs: Inputs) -> None:
        self.config, self.inputs, self.store = config, inputs, Store()
        # On a cluster, the GPUs need not be on this machine.
        self.device = choose_device("auto" if config.ray and config.device == "cuda" else config.device)
        self._costs = CostModel.measure(inputs.dataset.train.texts, inputs.task.paired_text(inputs.text), self.device)
        self._cores = min(torch.get_num_threads(), usable_cores())
        self._measuring = False  # whether the last step of the list has been announced
        self._planned: int | None = None  # the length of that list, once its other steps have ended
        self._make_plan()

    def _make_plan(self) -> None:
        config, store = self.config, self.store
        self.plan = plan_study(
            config, self.inputs, lambda step: store.folder(step.key) if is_done(step, store) else None
        )
        self.inputs = self.plan.inputs
        self.steps = in_order([*self.plan.first, *self.plan.steps])
        self.pending = [step for step in self.steps if not is_done(step, store)]
        if self.pending:  # the seeds that will be timed are not known yet
            points = ((node, node.models[0]) for one in self.plan.series for node in one.variants.values())
            timing_seconds = timing_step(points, self.plan).cost(self._costs)
            lasts = [one.last.models[0] for one in self.plan.series]
            timing_seconds += self.inputs.task.evaluation_seconds(config, lasts, self._costs)
        else:
            timing = TrainedStudy(self.plan, store, unfinished={}, run=self._run_further).timing
            timing_seconds = 0.0 if is_done(timing, store) else timing.cost(self._costs)
        seconds = {step.key: step.cost(self._costs) for step in self.pending}
        self.forecast = Forecast(self.steps, seconds, timing_seconds, self._cores)

    def run_first(self) -> None:
        """Runs, on this machine and before all else, the steps whose results shape the rest of the plan."""
        while self.plan.first:
            for step in in_order(self.plan.first):
                if not is_done(step, self.store):
                    notice(f"[first] {step.title}")
                    if outcome := attempt(step, self.store, "cpu" if step.alone else self.device):
                        hint = " Or give its shape in the settings." if step.alone else ""
                        raise ClinsimError(f"{step.title} failed: {outcome.failure}{hint}")
            self._make_plan()

    def check_checkpoints(self) -> None:
        """Loads each checkpoint that is still needed, so that the last model's fault shows before the first trains."""
        needed = {
            value.folder for step in self.pending for value in vars(step).values() if isinstance(value, Checkpoint)
        }
        faults: list[str] = []
        as_they_are = (*self.config.trained_teacher, VERIFIER_START)
        checks = {(start.checkpoint, name in as_they_are) for name, start in self.inputs.starts.items()}
        for checkpoint, trained in sorted(checks, key=lambda check: check[0].source):
            # Vector files and bundles were checked when they were found.
            if checkpoint.folder in needed and not isinstance(checkpoint, VectorFile | BundleFolder):
                with collecting(faults):
                    check_loadable(checkpoint, trained)
        raise_together(faults)

    def run(self) -> TrainedStudy:
        self.check_checkpoints()
        self.store.create()
        self.run_first()
        for series in self.plan.series:
            notice(f"Plan: {series.role} {series.name}, {len(series.seeds)} seed(s): {' > '.join(series.variants)}")
        notice(self.forecast.summary())
        unfinished = self.run_steps()
        remarks = (
            unfinished[step.key].note if step.key in unfinished else step.note(self.store) for step in self.steps
        )
        self.plan.notes += filter(None, remarks)
        self._planned = len(self.steps) + 1
        return TrainedStudy(self.plan, self.store, unfinished, run=self._run_further)

    def run_steps(self, first: int = 0) -> dict[str, Unfinished]:
        """Those from the place `first` on. Gives, by key, why each step without a result has none."""
        unfinished: dict[str, Unfinished] = {}
        on_ray = self.config.ray and self.pending
        with closing(self._on_ray(self.config.ray or "") if on_ray else self._in_turn(first, unfinished)) as endings:
            last = time.process_time()
            for step, outcome in endings:
                self.forecast.settle(step, None if outcome or on_ray else time.process_time() - last)
                last = time.process_time()
                if outcome:
                    unfinished[step.key] = outcome
                    if outcome.failure:
                        notice(f"  failed: {outcome.failure}")
                    elif outcome.reason:
                        notice(f"  left out: {outcome.reason}")
        return unfinished

    def _run_further(self, goals: Sequence[Step]) -> None:
        """Runs steps that only the finished models could plan. The study cannot go on without them."""
        for step in (goal for goal in goals if goal.alone):
            self._run_alone(step)
        first, known = len(self.steps), {step.key for step in self.steps}
        needed = in_order((goal for goal in goals if not goal.alone), only_required=True)
        self.steps += [step for step in needed if step.key not in known]
        self.pending = [step for step in self.steps[first:] if not is_done(step, self.store)]
        self.forecast = Forecast(
            self.steps, {step.key: step.cost(self._costs) for step in self.pending}, 0, self._cores
        )
        for outcome in self.run_steps(first).values():
            raise ClinsimError(f"Measuring failed: {outcome.failure} The trained models are kept in the store.")

    def _in_turn(self, first: int, unfinished: Mapping[str, Unfinished]) -> Endings:
        for place, step in enumerate(self.steps[first:], start=first + 1):
            if any(needed.key in unfinished for needed in step.required):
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
        left = duration(self.forecast.seconds_left())
        if self._planned is None:
            notice(f"[{place}/{len(self.steps) + 1}] {what} (about {left} left in all)")
        else:
            self._announce_part(f"{what} (about {left} left of this scoring)")

    def _announce_part(self, what: str) -> None:
        """Measuring is one step of the list, since only the finished models can tell how many parts it has."""
        if not self._measuring:
            notice(f"[{self._planned}/{self._planned}] Measure every point")
            self._measuring = True
        notice(f"  {what}")

    def _run_alone(self, step: Step) -> None:
        if not is_done(step, self.store):
            self._announce_part(f"{step.title} (keep the machine idle)")
            try:
                run_step(step, self.store, "cpu")
            except StepError as error:
                raise ClinsimError(f"{error} The trained models are kept in the store.") from error
