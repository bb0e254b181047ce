"""A study as a pure function: from its config and inputs to the models that it shows and the steps that make them."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from baselines.catalog import CHECKPOINTS, PAPER_BERTS, VECTOR_MODELS
from baselines.hub import Checkpoint
from baselines.vector_files import VectorFile
from clinsim.family import Settings
from clinsim.results import Role, Variant
from clinsim.runtime.manifest import Origin
from distill.config import StudyConfig, baselines_of, settings_of, students_of
from distill.families import FAMILIES
from distill.presets import BASELINES, STUDENTS
from distill.study.inputs import Inputs, Start
from distill.study.ladder import Export, Predict, Quantize, ScorePairs
from distill.study.step import Step, in_order
from distill.study.training import Label, LabelShard, MakeTokenTable, MakeTransferSet, Train
from distill.study.vectors import starting_vectors

_SENTENCES_IN_SHARD, _PAIRS_IN_SHARD = 40_000, 4_000


@dataclass(frozen=True)
class Series:
    """One model's ladder, at each of its seeds."""

    name: str
    model: str
    label: str
    role: Role
    teacher: str | None
    stand_in: str | None
    seeds: tuple[Train, ...]
    rungs: dict[Variant, tuple[Predict, ...]]  # a step for each seed
    side_scores: dict[Variant, dict[str, tuple[ScorePairs, ...]]]  # by the name of a side test

    @property
    def steps(self) -> list[Step]:
        sides = [steps for by_name in self.side_scores.values() for steps in by_name.values()]
        return in_order(chain(*self.rungs.values(), *sides))


@dataclass(frozen=True)
class Plan:
    series: tuple[Series, ...]
    notes: tuple[str, ...]

    @property
    def steps(self) -> list[Step]:
        return in_order(step for series in self.series for step in series.steps)


def plan_study(config: StudyConfig, inputs: Inputs) -> Plan:
    planner = _Planner(config, inputs)
    # The cheap models go first, so that a fault deep in a vector file shows before hours of BERT.
    cheap = [planner.vector_model(name) for name in baselines_of(config) if name in VECTOR_MODELS]
    pretrained = list(planner.pretrained_models())
    teachers = [series for series in pretrained if series.role == "teacher"]
    students = [series for name in students_of(config) for series in planner.student_and_control(name, teachers)]
    return Plan((*cheap, *pretrained, *students), tuple(planner.notes))


class _Planner:
    def __init__(self, config: StudyConfig, inputs: Inputs) -> None:
        self.config, self.inputs, self.data = config, inputs, inputs.dataset
        self.notes: list[str] = []
        self._names = {*STUDENTS, *CHECKPOINTS, *BASELINES}

    def pretrained_models(self) -> Iterator[Series]:
        """Teachers first, so that one which shares its stand-in with a baseline keeps its name."""
        config, baselines = self.config, [name for name in baselines_of(self.config) if name in PAPER_BERTS]
        sharing: dict[str, list[str]] = {}
        for name in dict.fromkeys([*config.teacher, *baselines]):
            sharing.setdefault(self.inputs.starts[name].stand_in or f"own:{name}", []).append(name)
        for name, *twins in sharing.values():
            start = self.inputs.starts[name]
            for twin in twins:
                self.notes.append(
                    f"{CHECKPOINTS[twin].title} has the same stand-in, so it is shown once, as {start.label}."
                )
            count = max(config.model_seeds.get(one, config.seeds if one in baselines else 1) for one in (name, *twins))
            towers = name == "minilm" or (name not in PAPER_BERTS and start.checkpoint.two_towers)
            family = "towers" if towers else "cross-encoder"
            model = name if name in CHECKPOINTS else self._new_name(start.checkpoint.source)
            seeds = self._train(model, family, settings_of(config, family), count, start.checkpoint)
            yield self._series(
                model, model, start, "teacher" if name in config.teacher else "baseline", seeds, name in PAPER_BERTS
            )

    def vector_model(self, name: str) -> Series:
        found = self.inputs.starts[VECTOR_MODELS[name].vectors]
        start = Start(found.checkpoint, VECTOR_MODELS[name].label.format(found.label), found.stand_in)
        settings = settings_of(self.config, name)
        if name == "forest":
            settings = settings.model_copy(update={"lexicon": (*settings.lexicon, *self.inputs.lexicon)})
            self.notes.append("The paper does not list the forest's features, so ours are a reconstruction.")
        vectors = starting_vectors(found.checkpoint)
        if isinstance(vectors, VectorFile):
            self.notes.append(f"{start.label} reads that file where it lies, and its sizes do not count the file.")
        seeds = self._train(name, name, settings, self.config.model_seeds.get(name, self.config.seeds), vectors)
        return self._series(name, name, start, "baseline", seeds, published=FAMILIES[name].published is not None)

    def student_and_control(self, name: str, teachers: list[Series]) -> tuple[Series, Series]:
        settings = settings_of(self.config, name)
        count = self.config.model_seeds.get(name, self.config.seeds)
        weights: Checkpoint | Step
        if name == "bilstm":
            start = Start(self.inputs.starts["minilm"].checkpoint, "BiLSTM")
            family, weights = name, MakeTokenTable(start.checkpoint, title="Make the token table")
        else:
            start = self.inputs.starts[name]
            family, weights = f"{name}-{teachers[0].seeds[0].family}", start.checkpoint
        taught = self._train(name, family, settings, count, weights, tuple(map(self._labels, teachers)))
        alone = self._train(f"{name}-control", family, settings.model_copy(update={"teaching": None}), count, weights)
        control = Start(start.checkpoint, f"{start.label}, control", start.stand_in)
        return (
            self._series(name, name, start, "student", taught, teachers=teachers),
            self._series(f"{name}-control", name, control, "control", alone),
        )

    def _new_name(self, source: str) -> str:
        """Safe as a folder name and a column, and unlike any other model's."""
        name = re.sub(r"[^a-z0-9]+", "-", source.rpartition("/")[2].lower()).strip("-") or "teacher"
        while name.removesuffix("-control") in self._names:
            name += "-own"
        self._names.add(name)
        return name

    def _train(
        self,
        name: str,
        family: str,
        settings: Settings,
        count: int,
        start: Checkpoint | Step,
        teachers: tuple[Label, ...] = (),
    ) -> tuple[Train, ...]:
        data = self.data
        return tuple(
            Train(
                family,
                settings,
                seed,
                data.train,
                data.dev,
                data.scale,
                start,
                teachers,
                title=f"Train {name}, seed {seed}",
            )
            for seed in range(count)
        )

    def _labels(self, teacher: Series) -> Label:
        settings = settings_of(self.config, "transfer")
        transfer = MakeTransferSet(
            self.data.train.texts, self.inputs.text, self.inputs.held_out, settings, title="Make the transfer set"
        )
        sentences, pairs = transfer.planned_size()
        two_towers = FAMILIES[teacher.seeds[0].family].two_towers
        count = math.ceil(sentences / _SENTENCES_IN_SHARD if two_towers else pairs / _PAIRS_IN_SHARD)
        title = f"Score the transfer set with {teacher.name}"
        shards = tuple(
            LabelShard(teacher.seeds, transfer, shard, count, title=f"{title}, part {shard + 1} of {count}")
            for shard in range(count)
        )
        return Label(teacher.seeds, transfer, shards, title=f"Join the scores of {teacher.name}")

    def _series(
        self,
        name: str,
        model: str,
        start: Start,
        role: Role,
        seeds: tuple[Train, ...],
        published: bool = False,
        teachers: list[Series] | None = None,
    ) -> Series:
        teachers = teachers or []
        origin = Origin(
            label=start.label,
            family=seeds[0].family,
            checkpoint=start.checkpoint.source,
            teacher=" + ".join(teacher.label for teacher in teachers) or None,
            stand_ins=(*([start.label] if start.stand_in else []), *(one.label for one in teachers if one.stand_in)),
            data=self.data.name,
            model_labelled=self.data.model_labelled,
        )
        floats = [
            Export(step, origin.model_copy(update={"seed": step.seed}), title=f"Export {name}, seed {step.seed}")
            for step in seeds
        ]
        int8 = [Quantize(step, title=f"Quantize {name}, seed {step.trained.seed}") for step in floats]

        def predictions(variant: Variant, models: Sequence[Train | Export | Quantize]) -> tuple[Predict, ...]:
            return tuple(
                Predict(step, self.data.dev, self.data.test.texts, title=f"Evaluate {name}-{variant}, seed {seed}")
                for seed, step in enumerate(models)
            )

        in_torch = predictions("torch", seeds)
        # Padding is masked, so the published way of running the weights gives the same scores, only slower.
        rungs: dict[Variant, tuple[Predict, ...]] = {"as-published": in_torch} if published else {}
        rungs |= {"torch": in_torch, "onnx": predictions("onnx", floats)}
        if reason := FAMILIES[seeds[0].family].no_int8:
            self.notes.append(f"{start.label} has no int8 rung: {reason}.")
        else:
            rungs["int8"] = predictions("int8", int8)
        teacher = "+".join(teacher.model for teacher in teachers) or None
        sides = {
            variant: self._side_scores(f"{name}-{'torch' if steps is in_torch else variant}", steps)
            for variant, steps in rungs.items()
        }
        return Series(name, model, start.label, role, teacher, start.stand_in, seeds, rungs, sides)

    def _side_scores(self, point: str, predictions: tuple[Predict, ...]) -> dict[str, tuple[ScorePairs, ...]]:
        return {
            side: tuple(
                ScorePairs(step.model, pairs, title=f"Score {side} with {point}, seed {seed}")
                for seed, step in enumerate(predictions)
            )
            for side, pairs in self.inputs.side_tests.pairs.items()
        }
