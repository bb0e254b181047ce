"""One model's ladder, at each of its seeds, as steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from clinsim.results import Role, Variant
from clinsim.rungs import FAIR_RUNG, RUNGS, height
from clinsim.runtime.manifest import Origin
from distill.study.planning.inputs import Inputs
from distill.study.planning.starts import Start
from distill.study.steps.ladder import RUNG_STEPS, Guard, Predict, ScorePairs
from distill.study.steps.step import Step, in_order
from distill.study.steps.training import ModelStep, Train

Ladder = Mapping[Variant, Sequence[ModelStep]]  # a model for each seed


@dataclass(frozen=True)
class Series:
    name: str
    model: str
    label: str
    role: Role
    teacher: str | None
    stand_in: str | None
    origin: Origin  # for its bundles in the run folder
    seeds: tuple[Train, ...]
    rungs: dict[Variant, tuple[Predict, ...]]  # a step for each seed
    side_scores: dict[Variant, dict[str, tuple[ScorePairs, ...]]]  # by the name of a side test
    control: str | None = None  # names of series
    assistant_control: str | None = None
    plain: str | None = None  # a clinical series': the student that it adds a conflict head to
    twins: str | None = None  # shared by a student and its controls, which are one network

    @property
    def steps(self) -> list[Step]:
        sides = [steps for by_name in self.side_scores.values() for steps in by_name.values()]
        return in_order(chain(*self.rungs.values(), *sides))


def ladder(
    name: str, seeds: Sequence[Train], guard: Guard, published: bool = False, given: Variant | None = None
) -> Ladder:
    """Every rung that applies to this family, each made from the one below. `given` is the rung of a user's bundle."""
    rungs: dict[Variant, Sequence[ModelStep]] = {given: seeds} if given else {}
    models: Sequence[ModelStep] = seeds
    for variant, rung in RUNGS.items():
        below_given = given and height(variant) <= height(given)
        if below_given or variant in seeds[0].row.lacks or (rung.padded and not published):
            continue
        if rung.step:
            step = RUNG_STEPS[rung.step]
            models = [step.above(one, guard, f"{step.verb} {name}, seed {seed}") for seed, one in enumerate(models)]
        rungs[variant] = models
    return rungs


def scored_series(
    name: str, model: str, start: Start, role: Role, models: Ladder, inputs: Inputs, teachers: Sequence[Series] = ()
) -> Series:
    """A ladder with the steps that score each rung on dev, test and the side tests."""
    data = inputs.dataset
    rungs: dict[Variant, tuple[Predict, ...]] = {}
    sides: dict[Variant, dict[str, tuple[ScorePairs, ...]]] = {}
    for variant, steps in models.items():
        point = f"{name}-{FAIR_RUNG if RUNGS[variant].padded else variant}"
        rungs[variant] = tuple(
            Predict(step, data.dev, data.test.texts, title=f"Evaluate {point}, seed {seed}")
            for seed, step in enumerate(steps)
        )
        deployable = steps[0].is_bundle or role == "peer"
        sides[variant] = {
            side: tuple(
                ScorePairs(step, pairs, title=f"Score {side} with {point}, seed {seed}")
                for seed, step in enumerate(steps)
            )
            for side, pairs in (inputs.side_tests.bundle_pairs if deployable else inputs.side_tests.pairs).items()
        }
    seeds = tuple(step.training for step in next(iter(models.values())))
    origin = Origin(
        label=start.label,
        family=seeds[0].family,
        checkpoint=start.checkpoint.source,
        teacher=" + ".join(teacher.label for teacher in teachers) or None,
        stand_ins=(*([start.label] if start.stand_in else []), *(one.label for one in teachers if one.stand_in)),
        data=data.name,
        model_labelled=data.model_labelled,
    )
    teacher = "+".join(teacher.model for teacher in teachers) or None
    return Series(name, model, start.label, role, teacher, start.stand_in, origin, seeds, rungs, sides)
