"""The steps that time every point which the earlier steps managed to make."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from clinsim.data import Dataset, Pair
from clinsim.results import Machine, Variant
from clinsim.rungs import RUNGS
from clinsim.store import Store
from clinsim.timing.machine import describe_machine, host_key
from clinsim.timing.settings import TimingSettings
from clinsim.timing.throughput import period_of
from distill.config import StudyConfig, settings_of
from distill.study.measuring.timing_process import Speeds, TimedPoint, TimingJob, time_points
from distill.study.planning.plan import Plan
from distill.study.planning.series import Series
from distill.study.steps.costs import Pace
from distill.study.steps.ladder import Predict, ScorePairs
from distill.study.steps.peers import MODEL_FOLDER, FitPeer
from distill.study.steps.step import Context, Step
from distill.study.steps.training import ModelStep, Train, best_on_dev

_FILE = "speeds.json"
_SEARCH_BUDGETS = 45  # two or three trials of 20 queries
_TRIAL_BUDGETS = 4  # most bundles pass or fail their one trial quickly


@dataclass(frozen=True)
class Finished:
    """A point of the report: one rung of a series, at the seeds that finished."""

    series: Series
    variant: Variant
    parent: str | None  # the point of the nearest rung below that finished
    predictions: dict[int, Predict]  # by seed
    kept: Train  # the best seed on dev, which is the one timed and shipped
    side_scores: dict[str, list[ScorePairs]]  # the side tests that every one of those seeds finished

    @property
    def id(self) -> str:
        return f"{self.series.name}-{self.variant}"

    @property
    def model(self) -> ModelStep:
        return self.predictions[self.kept.seed].model


def finished_rungs(plan: Plan, failed: Collection[str], store: Store) -> list[Finished]:
    """The plan's points. `failed` holds the keys of steps that failed or could not start."""
    rungs: list[Finished] = []
    for series in plan.series:
        parent = None
        trained = [step for step in series.seeds if step.key not in failed]
        for variant, steps in series.rungs.items():
            done = {seed: step for seed, step in enumerate(steps) if step.key not in failed}
            if not done:
                continue
            sides = {name: [seeds[seed] for seed in done] for name, seeds in series.side_scores[variant].items()}
            whole = {name: seeds for name, seeds in sides.items() if not any(step.key in failed for step in seeds)}
            kept = best_on_dev([step for step in trained if step.seed in done], store)
            rungs.append(Finished(series, variant, parent, done, kept, whole))
            parent = rungs[-1].id
    return rungs


@dataclass(frozen=True, eq=False)
class Timing(Step):
    """Times every point in one interleaved run, and tries which bundles fit the budget.

    Once the verdict is known, a second one, `after` that, finds the capacity of the bundles that the report wants.
    """

    kind = "timing"
    version = 3
    alone = True

    points: tuple[tuple[str, str, Variant, ModelStep], ...]  # id, twins, variant and model
    pairs: tuple[Pair, ...]
    budget_ms: float
    candidates: int
    settings: TimingSettings
    machine: Machine
    host: str
    after: "Timing | None" = None

    def run(self, context: Context) -> None:
        points = [
            TimedPoint(
                id=name,
                twins=twins,
                variant=variant,
                folder=context.folder(model) / (MODEL_FOLDER if isinstance(model, FitPeer) else ""),
                is_bundle=model.is_bundle,
                peer=(model.python, model.family) if isinstance(model, FitPeer) else None,
                published=model.training.row.published if RUNGS[variant].padded else None,
            )
            for name, twins, variant, model in self.points
        ]
        job = TimingJob(
            points=points,
            pairs=list(self.pairs),
            budget_ms=self.budget_ms,
            candidates=self.candidates,
            settings=self.settings,
            speeds=self.after.speeds(context.store) if self.after else None,
        )
        time_points(job, context.out / _FILE)

    def stands(self, folder: Path) -> bool:
        return not Speeds.model_validate_json((folder / _FILE).read_bytes()).core_shared

    def speeds(self, store: Store) -> Speeds:
        return Speeds.model_validate_json((store.folder(self.key) / _FILE).read_bytes())

    def of_capacities(self, ids: Collection[str]) -> "Timing":
        points = tuple(point for point in self.points if point[0] in ids)
        return replace(
            self, points=points, after=self, title=f"Find how many candidates {len(points)} bundle(s) rerank"
        )

    def cost(self, pace: Pace) -> float:
        """Its own seconds, and those of the search for capacities that follows it."""
        settings, bundles = self.settings, sum(model.is_bundle for *_, model in self.points)
        searched = bundles if settings.every_bundle else 1.5
        total = 8 + (_SEARCH_BUDGETS * searched + _TRIAL_BUDGETS * bundles) * self.budget_ms / 1000
        groups = Counter((twins, variant) for _, twins, variant, _ in self.points)
        for _, twins, variant, model in self.points:
            period = period_of(settings.round_seconds, groups[twins, variant] > 1)
            turn = model.relative_cost * settings.fewest_pairs * model.training.pair_flops(pace) / pace.cpu
            if RUNGS[variant].padded and (published := model.training.row.published):
                turn *= published[1] / settings.fewest_pairs * (published[0] or pace.pair_tokens) / pace.pair_tokens
            total += settings.rounds * max(period, turn) + (1 if model.is_bundle else 6) * turn
        return total


def timing_step(points: Iterable[tuple[Series, Variant, ModelStep]], dataset: Dataset, config: StudyConfig) -> Timing:
    timed = tuple((f"{one.name}-{variant}", one.twins or one.name, variant, model) for one, variant, model in points)
    return Timing(
        *(timed, dataset.test.texts, config.budget_ms, config.candidates, settings_of(config, "timing")),
        *(describe_machine(), host_key()),
        title=f"Time {len(timed)} points on one core",
    )
