"""The step that times every point which the earlier steps managed to make."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clinsim.data import Dataset, Pair, Pairs
from clinsim.results import Machine, Variant
from clinsim.store import Store
from clinsim.timing.machine import describe_machine, host_key
from distill.config import StudyConfig, settings_of
from distill.families import FAMILIES
from distill.presets import TimingSettings
from distill.study.measuring.timing_process import Speeds, TimedPoint, TimingJob, time_points
from distill.study.planning.plan import Plan
from distill.study.planning.series import Series
from distill.study.steps.ladder import Predict, ScorePairs
from distill.study.steps.peers import MODEL_FOLDER, FitPeer
from distill.study.steps.step import Context, Step
from distill.study.steps.training import Train, best_on_dev

_FILE = "speeds.json"


@dataclass(frozen=True)
class Rung:
    """A point of the report: one variant of a series, at the seeds that finished."""

    series: Series
    variant: Variant
    predictions: dict[int, Predict]  # by seed
    kept: Train  # the best seed on dev, which is the one timed and shipped
    side_scores: dict[str, list[ScorePairs]]  # the side tests that every one of those seeds finished

    @property
    def id(self) -> str:
        return f"{self.series.name}-{self.variant}"

    @property
    def model(self) -> Step:
        return self.predictions[self.kept.seed].model

    @cached_property
    def is_bundle(self) -> bool:
        return not isinstance(self.model, Train)


def finished_rungs(plan: Plan, failed: Collection[str], store: Store) -> list[Rung]:
    """`failed` holds the keys of steps that failed or could not start."""
    rungs = []
    for series in plan.series:
        trained = [step for step in series.seeds if step.key not in failed]
        for variant, steps in series.rungs.items():
            done = {seed: step for seed, step in enumerate(steps) if step.key not in failed}
            if not done:
                continue
            sides = {name: [seeds[seed] for seed in done] for name, seeds in series.side_scores[variant].items()}
            whole = {name: seeds for name, seeds in sides.items() if not any(step.key in failed for step in seeds)}
            kept = best_on_dev([step for step in trained if step.seed in done], store)
            rungs.append(Rung(series, variant, done, kept, whole))
    return rungs


@dataclass(frozen=True, eq=False)
class Timing(Step):
    """One step for the whole study, so that every ratio in a report comes from one interleaved run."""

    kind = "timing"
    alone = True

    points: tuple[tuple[str, Variant, Step, Predict], ...]  # series, variant, model, its predictions
    pairs: tuple[Pair, ...]
    dev: Pairs
    budget_ms: float
    candidates: int
    settings: TimingSettings
    machine: Machine
    host: str

    def run(self, context: Context) -> None:
        points = [
            TimedPoint(
                id=f"{series}-{variant}",
                series=series,
                variant=variant,
                folder=context.folder(model) / (MODEL_FOLDER if isinstance(model, FitPeer) else ""),
                peer=(model.python, model.family) if isinstance(model, FitPeer) else None,
                published=FAMILIES[model.family].published
                if variant == "as-published" and isinstance(model, Train)
                else None,
                dev_scores=np.load(context.folder(predicted) / "predictions.npz")["dev"].tolist(),
            )
            for series, variant, model, predicted in self.points
        ]
        job = TimingJob.of(points, self.pairs, self.dev, self.budget_ms, self.candidates, self.settings)
        time_points(job, self.machine, context.out / _FILE)

    def speeds(self, store: Store) -> Speeds:
        return Speeds.model_validate_json((store.folder(self.key) / _FILE).read_bytes())


def timing_step(rungs: list[Rung], dataset: Dataset, config: StudyConfig) -> Timing:
    return Timing(
        tuple((rung.series.name, rung.variant, rung.model, rung.predictions[rung.kept.seed]) for rung in rungs),
        dataset.test.texts,
        dataset.dev,
        config.budget_ms,
        config.candidates,
        settings_of(config, "timing"),
        describe_machine(),
        host_key(),
        title=f"Time {len(rungs)} points on one core",
    )
