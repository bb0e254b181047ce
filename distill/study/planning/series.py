"""One model's ladder, at each of its seeds, as steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from clinsim.results import Role, Variant
from clinsim.runtime.manifest import Origin
from distill.families import FAMILIES
from distill.study.planning.inputs import Inputs, Start
from distill.study.steps.ladder import Export, Predict, Quantize, ScorePairs
from distill.study.steps.step import Step, in_order
from distill.study.steps.training import Train

Models = Sequence[Train | Export | Quantize]  # one for each seed


@dataclass(frozen=True)
class Series:
    name: str
    model: str
    label: str
    role: Role
    teacher: str | None
    stand_in: str | None
    seeds: tuple[Train, ...]
    rungs: dict[Variant, tuple[Predict, ...]]  # a step for each seed
    side_scores: dict[Variant, dict[str, tuple[ScorePairs, ...]]]  # by the name of a side test
    control: str | None = None  # names of series
    assistant_control: str | None = None

    @property
    def steps(self) -> list[Step]:
        sides = [steps for by_name in self.side_scores.values() for steps in by_name.values()]
        return in_order(chain(*self.rungs.values(), *sides))


def ladder(
    name: str, start: Start, seeds: Sequence[Train], inputs: Inputs, published: bool, teachers: Sequence[Series]
) -> dict[Variant, Models]:
    origin = Origin(
        label=start.label,
        family=seeds[0].family,
        checkpoint=start.checkpoint.source,
        teacher=" + ".join(teacher.label for teacher in teachers) or None,
        stand_ins=(*([start.label] if start.stand_in else []), *(one.label for one in teachers if one.stand_in)),
        data=inputs.dataset.name,
        model_labelled=inputs.dataset.model_labelled,
    )
    floats = [
        Export(step, origin.model_copy(update={"seed": step.seed}), title=f"Export {name}, seed {step.seed}")
        for step in seeds
    ]
    # Padding is masked, so the published way of running the weights gives the same scores, only slower.
    rungs: dict[Variant, Models] = {"as-published": seeds} if published else {}
    rungs |= {"torch": seeds, "onnx": floats}
    if not FAMILIES[seeds[0].family].no_int8:
        rungs["int8"] = [Quantize(step, title=f"Quantize {name}, seed {step.trained.seed}") for step in floats]
    return rungs


def scored_series(
    name: str,
    model: str,
    start: Start,
    role: Role,
    seeds: tuple[Train, ...],
    models: dict[Variant, Models],
    inputs: Inputs,
    teachers: Sequence[Series] = (),
) -> Series:
    """Adds the steps that score each rung on dev, test and the side tests."""
    data = inputs.dataset
    rungs: dict[Variant, tuple[Predict, ...]] = {}
    sides: dict[Variant, dict[str, tuple[ScorePairs, ...]]] = {}
    for variant, steps in models.items():
        point = f"{name}-{'torch' if variant == 'as-published' else variant}"
        rungs[variant] = tuple(
            Predict(step, data.dev, data.test.texts, title=f"Evaluate {point}, seed {seed}")
            for seed, step in enumerate(steps)
        )
        sides[variant] = {
            side: tuple(
                ScorePairs(step, pairs, title=f"Score {side} with {point}, seed {seed}")
                for seed, step in enumerate(steps)
            )
            for side, pairs in inputs.side_tests.pairs.items()
        }
    teacher = "+".join(teacher.model for teacher in teachers) or None
    return Series(name, model, start.label, role, teacher, start.stand_in, seeds, rungs, sides)
