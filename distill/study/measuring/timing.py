"""The steps that time every point which the earlier steps managed to make."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from clinsim.data import Pair
from clinsim.timing.machine import Machine, describe_machine, host_key
from clinsim.timing.throughput import period_of
from distill.points import AS_PUBLISHED, Variant
from distill.settings import TimingSettings
from distill.study.measuring.timing_process import Speeds, TimedPoint, TimingJob, time_points
from distill.study.planning.tree import Node, Plan
from distill.study.steps.adopting import MODEL_FOLDER, FitPeer
from distill.study.steps.model import ModelStep
from distill.study.steps.step import Context, CostModel, Step
from distill.study.store import Store

_FILE = "speeds.json"
_SEARCH_BUDGETS = 45  # two or three trials of 20 queries
_TRIAL_BUDGETS = 4  # most bundles pass or fail their one trial quickly


@dataclass(frozen=True, eq=False)
class Timing(Step):
    """Times every point in one interleaved run, and tries which bundles fit the budget.

    Once the verdict is known, a second one, `after` that, finds the capacity of the bundles that the report wants.
    """

    kind = "timing"
    version = 4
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
                published=model.training.row.published if variant == AS_PUBLISHED else None,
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

    def cost(self, costs: CostModel) -> float:
        """Its own seconds, and those of the search for capacities that follows it."""
        settings, bundles = self.settings, sum(model.is_bundle for *_, model in self.points)
        searched = bundles if settings.every_bundle else 1.5
        total = 8 + (_SEARCH_BUDGETS * searched + _TRIAL_BUDGETS * bundles) * self.budget_ms / 1000
        groups = Counter((twins, variant) for _, twins, variant, _ in self.points)
        for _, twins, variant, model in self.points:
            period = period_of(settings.round_seconds, groups[twins, variant] > 1)
            turn = settings.fewest_pairs * model.pair_seconds(costs)
            if variant == AS_PUBLISHED and (published := model.training.row.published):
                turn *= published[1] / settings.fewest_pairs * (published[0] or costs.pair_tokens) / costs.pair_tokens
            total += settings.rounds * max(period, turn) + (1 if model.is_bundle else 6) * turn
        return total


def timing_step(points: Iterable[tuple[Node, ModelStep]], plan: Plan) -> Timing:
    timed = tuple((node.id, node.series.twins or node.series.name, node.variant, model) for node, model in points)
    return Timing(
        points=timed,
        pairs=plan.data.test.texts,
        budget_ms=plan.config.budget_ms,
        candidates=plan.config.candidates,
        settings=plan.task.timing_settings(plan.config),
        machine=describe_machine(),
        host=host_key(),
        title=f"Time {len(timed)} points on one core",
    )
