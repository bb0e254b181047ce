"""A study as a pure function: from its config and inputs to the models that it shows and the steps that make them."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from baselines.vector_files import VectorFile
from clinsim.data import Pairs
from clinsim.evaluation.criteria import PEARSON
from clinsim.timing.machine import describe_machine, host_key
from clinsim_torch.checkpoints.bundle_folder import BundleFolder
from clinsim_torch.checkpoints.catalog import CHECKPOINTS, PAPER_BERTS, VECTOR_MODELS
from clinsim_torch.checkpoints.hub import Checkpoint
from clinsim_torch.family import Settings
from distill.config import NamedStudent, StudyConfig, baselines_of, peers_of, settings_of, students_of, teachers_of
from distill.families import FAMILIES, STUDENTS, TrainedSettings, trained_family_of
from distill.peers.catalog import PEERS
from distill.points import AS_PUBLISHED, FAIR_VARIANT, VARIANTS
from distill.presets import BASELINES, preset
from distill.students.family import Family
from distill.study.planning.inputs import Inputs
from distill.study.planning.passages import main_selection
from distill.study.planning.starts import Start, form_of, is_cross_encoder, pretrained_of
from distill.study.planning.tree import Plan, Series
from distill.study.planning.variants import grow
from distill.study.steps.adopting import Adopt, AdoptBundle, FitPeer, PeerSettings
from distill.study.steps.labelling import JoinVectors, Label, MinePairs, labelling
from distill.study.steps.sizing import FitShape, describe
from distill.study.steps.step import Step
from distill.study.steps.training import Train
from distill.study.steps.transfer import (
    MakeContrasts,
    MakeTokenTable,
    SubstituteWords,
    TextStep,
    starting_vectors,
    token_table_of,
)
from distill.teaching.settings import ScoreTeaching, StudentSettings

Labels = tuple[Label, ...]  # one for each teacher


@dataclass(frozen=True)
class _StudentStart:
    """What a student shares with its controls."""

    model: str
    family: Family
    start: Start
    weights: Checkpoint | Step
    table: MakeTokenTable | None  # if it needs one besides those weights
    settings: StudentSettings
    seeds: int


def training_steps(
    plan: Plan, name: str, family: str, settings: Settings, seeds: int, start: Checkpoint | Step, **given: Any
) -> tuple[Train, ...]:
    criterion = None if plan.task.criterion is PEARSON else plan.task.criterion.name
    given |= {"train": plan.data.train, "dev": plan.data.dev, "scale": plan.data.scale, "criterion": criterion}
    return tuple(
        Train(family, settings, seed, start=start, **given, title=f"Train {name}, seed {seed}") for seed in range(seeds)
    )


class StudentPlanner:
    """Plans each student, what it is taught from, and its controls. All that it knows of a family is its row."""

    def __init__(self, plan: Plan, teachers: Mapping[str, Series]) -> None:
        self.plan, self.config, self.inputs, self._teachers = plan, plan.config, plan.inputs, teachers
        self._shown: dict[str, str] = {}  # the series that shows each trained model, by its key

    def student(self, name: str, student: NamedStudent) -> None:
        """The student's tree, and those of its controls that the study does not show already."""
        teachers = list({self._teachers[one].name: self._teachers[one] for one in student.teacher}.values())
        if lines := len(self.inputs.text):
            most = self.plan.transfer.settings.max_text
            taken = f"{most:,} of the " if most < lines else ""
            self.plan.note(f"The transfer set draws on {taken}{lines:,} lines of unlabelled text.")
        own, labels = self._student_start(name, student), self._labels(teachers, self.plan.transfer)
        towers = tuple(one for one in labels if one.teacher[0].row.two_towers)
        mines = len(towers) < len(labels) or self.plan.task.needs_further_pairs
        mined = self._mined(teachers, labels) if mines else ()
        assisted = not towers and "vectors" in own.family.learns
        taught = self._teach(own, name, labels, (self._assistant(labels, mined),) if assisted else towers, mined)
        self._shown_as(name, taught)
        root = self.plan.root(name, taught, own.start, "student", model=own.model, teachers=teachers)
        series = grow(self.plan, root)
        if not (self.config.controls and self.plan.task.has_labels):
            return
        counts = self.config.model_seeds
        if counts.get(f"{name}-control", own.seeds):
            series.control = series.twins = self._control(own, f"{name}-control", "control", towers=())
        if assisted and counts.get(f"{name}-assistant-control", own.seeds):
            kind = f"control taught by {self.inputs.starts['minilm'].label} alone"
            towers = (self._untaught_assistant(),)
            twins = series.twins or name
            series.assistant_control = self._control(own, f"{name}-assistant-control", kind, towers, twins)

    def _student_start(self, name: str, student: NamedStudent) -> _StudentStart:
        family, key = form_of(student, self.inputs.starts)
        start = self.inputs.starts[key]
        weights = start.checkpoint if "layers" in family.needs else token_table_of(start.checkpoint)
        table = token_table_of(start.checkpoint) if {"layers", "table"} <= set(family.needs) else None
        settings = self._sized(name, student, family, weights, table)
        start = replace(start, label=settings.label(start.label))
        return _StudentStart(student.student, family, start, weights, table, settings, self.plan.seed_count(name))

    def _sized(
        self, name: str, student: NamedStudent, family: Family, start: Checkpoint | Step, table: Step | None
    ) -> StudentSettings:
        """A student's settings, fitted to the budget unless the config says anything of its shape."""
        config, data = self.config, self.plan.data
        of_task = {"teaching": self.plan.task.teaching}
        settings: StudentSettings = settings_of(config, student.student, of_task, student.settings)
        given = {*config.settings.get(student.student, {}), *student.settings}
        if not settings.shapes or given & settings.shapes[0].keys():
            return settings
        # Neither its scores nor its scale bear on its speed, and a task may not know them yet.
        step = FitShape(
            family=family.name,
            settings=settings.as_control(),
            start=start,
            train=replace(data.train, scores=None),
            scale=(0.0, 1.0),
            budget_ms=config.budget_ms * self.plan.task.student_share,
            candidates=config.candidates,
            machine=describe_machine(),
            host=host_key(),
            table=table,
            title=f"Fit {name} to the budget",
        )
        folder = self.plan.result_of(step)
        if folder is None:
            return settings
        shape, fits = step.chosen(folder)
        verdict = "the largest of its shapes that fitted the budget" if fits else "its smallest shape; none fitted"
        self.plan.note(f"{name} has {describe(shape)}: {verdict} when timed untrained.")
        return settings.model_copy(update=shape)

    def _labels(self, teachers: Sequence[Series], text: TextStep) -> Labels:
        def labelled(teacher: Series) -> Label:
            # A trained cross-encoder is one model that is exported anyway, so its last variant does the scoring.
            fast = isinstance(teacher.seeds[0], Adopt) and not teacher.seeds[0].row.two_towers
            reader = main_selection(self.plan, teacher) or teacher
            if reader is not teacher:
                self.plan.note(f"Students read whole documents, and learn the scores of {reader.label}.")
            return labelling(teacher.name, teacher.seeds, text, reader.last.models[0] if fast else None)

        return tuple(map(labelled, teachers))

    def _mined(self, teachers: Sequence[Series], labels: Labels) -> tuple[Labels, ...]:
        """The teachers' scores for shards of further pairs. The first teacher's steer the draws."""
        settings = self.plan.settings_for_length(
            "mining", "max_pairs", least=preset("mining", self.config.effort).shard
        )
        count = self.config.teacher_pairs
        if count is None:
            shards = math.ceil(settings.pairs_per_sentence * len(self.inputs.sources) / settings.shard)
            count = min(shards * settings.shard, settings.max_pairs)
        minilm = self.inputs.starts.get("minilm")
        table = token_table_of(minilm.checkpoint) if minilm else None
        drawn: tuple[MinePairs, ...] = ()
        scored: tuple[Labels, ...] = ()
        for start in range(0, count, settings.shard):
            size = min(settings.shard, count - start)
            steering = tuple(shard[0] for shard in (labels, *scored[:1]))
            drawn += (self.plan.task.further_pairs(self.plan.transfer, table, size, drawn, steering),)
            scored += (self._labels(teachers, drawn[-1]),)
        if drawn:
            names = " and ".join(teacher.label for teacher in teachers)
            self.plan.note(f"{names} scored up to {count:,} further pairs.")
        return scored

    def _teach(
        self, own: _StudentStart, name: str, labels: Labels, towers: Labels, mined: tuple[Labels, ...] = ()
    ) -> tuple[Train, ...]:
        """Trains a student on the scores of `labels` and the vectors of `towers`, or with no labels its control."""
        vectors = self._teacher_vectors(own, towers) if towers and "vectors" in own.family.learns else None
        settings = own.settings if labels else own.settings.as_control()
        contrasts = self._contrasts(settings.teaching)
        given = {"teachers": labels, "mined": mined, "teacher_vectors": vectors, "contrasts": contrasts}
        return training_steps(
            self.plan, name, own.family.name, settings, own.seeds, own.weights, table=own.table, **given
        )

    def _contrasts(self, teaching: ScoreTeaching) -> MakeContrasts | None:
        return MakeContrasts(self.plan.transfer, title="Make the contrasts") if teaching.contrast_weight else None

    def _teacher_vectors(self, own: _StudentStart, towers: Labels) -> JoinVectors:
        substituted: Labels = ()
        if "substituted words" in own.family.learns:
            settings = self.plan.settings_for_length("substitution", "max_sentences")
            words = SubstituteWords(
                self.plan.transfer, token_table_of(own.start.checkpoint), settings, title="Substitute words"
            )
            if words.planned_size()[0]:
                substituted = tuple(labelling(one.name, one.teacher, words) for one in towers)
        return JoinVectors(towers, substituted, title="Join the vectors and mine neighbours")

    def _control(self, own: _StudentStart, name: str, kind: str, towers: Labels, twins: str | None = None) -> str:
        """The name of the series that shows it, which is planned unless the study has it already."""
        own = replace(own, seeds=self.config.model_seeds.get(name, own.seeds))
        seeds = self._teach(own, name, towers, towers)
        if (shown := self._shown_as(name, seeds)) == name:
            start = replace(own.start, label=f"{own.start.label}, {kind}")
            grow(self.plan, self.plan.root(name, seeds, start, "control", model=own.model)).twins = twins or name
        return shown

    def _assistant(self, teachers: Labels, mined: tuple[Labels, ...]) -> Label:
        minilm = self.inputs.starts["minilm"]
        self.plan.note(
            f"The teacher lends no sentence vectors, so small students take them from an assistant: {minilm.label}, "
            "trained on that teacher's scores and any gold labels."
        )
        settings = settings_of(self.config, "assistant")
        # One shard is as much as a cosine can hold, and a larger run then keeps its assistant.
        given = {"teachers": teachers, "mined": mined[:1], "contrasts": self._contrasts(settings.teaching)}
        seeds = training_steps(self.plan, "assistant", "assistant", settings, 1, minilm.checkpoint, **given)
        return labelling("assistant", seeds, self.plan.transfer)

    def _untaught_assistant(self) -> Label:
        """The same steps as the teacher `minilm`, so a study that has it trains nothing more."""
        settings, start = settings_of(self.config, "towers"), self.inputs.starts["minilm"].checkpoint
        return labelling(
            "minilm", training_steps(self.plan, "minilm", "towers", settings, 1, start), self.plan.transfer
        )

    def _shown_as(self, name: str, seeds: tuple[Train, ...]) -> str:
        """The name of the first series with these very models, and perhaps more seeds of them."""
        shown = self._shown.get(seeds[-1].key, name)
        self._shown = dict.fromkeys((step.key for step in seeds), name) | self._shown
        return shown


def plan_study(config: StudyConfig, inputs: Inputs, finished: Callable[[Step], Path | None] = lambda _: None) -> Plan:
    plan = Plan(config, inputs, finished)
    planner = _Planner(plan)
    # The cheap models go first, so that a fault deep in a vector file shows before hours of BERT.
    for name in baselines_of(config):
        if name in VECTOR_MODELS:
            planner.vector_model(name)
    planner.pretrained_models()
    students = StudentPlanner(plan, planner.pretrained)
    for name, student in students_of(config).items():
        students.student(name, student)
    for name in peers_of(config):
        planner.peer(name)
    return plan


class _Planner:
    """Plans every model that no teacher teaches."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.config, self.starts = plan, plan.config, plan.inputs.starts
        self.pretrained: dict[str, Series] = {}  # by the name in the config
        taken = {*STUDENTS, *CHECKPOINTS, *BASELINES, *PEERS, *self.config.named_students}
        self._names = {name: _series_name(name, self.starts[name], taken) for name in pretrained_of(self.config)}
        if trained := self.config.trained_teacher:
            self._find_references(self._adopted(trained[0]))
            plan.notes += plan.task.notes(plan.data, [self.starts[name].label for name in trained])

    def _find_references(self, teacher: Adopt) -> None:
        plan = self.plan
        steps = plan.task.reference_steps(plan.data, teacher)
        folders = [folder for step in steps if (folder := plan.result_of(step))]
        if len(folders) == len(steps):
            plan.inputs = replace(plan.inputs, dataset=plan.task.with_references(plan.data, folders))

    def pretrained_models(self) -> None:
        config, plan, sharing = self.config, self.plan, dict[str, list[str]]()
        for name in pretrained_of(config):
            stand_in = name not in config.trained_teacher and self.starts[name].stand_in
            sharing.setdefault(stand_in or f"own:{name}", []).append(name)
        for name, *twins in sharing.values():
            start, model = self.starts[name], self._names[name]
            for twin in twins:
                plan.note(f"{CHECKPOINTS[twin].title} has the same stand-in, so it is shown once, as {start.label}.")
            if name in config.trained_teacher:
                series = self._trained_teacher(name)
            else:
                count = max(plan.seed_count(one, one in baselines_of(config)) for one in (name, *twins))
                family = "cross-encoder" if is_cross_encoder(name, self.starts) else "towers"
                seeds = training_steps(plan, model, family, settings_of(config, family), count, start.checkpoint)
                role = "teacher" if name in teachers_of(config) else "baseline"
                variant = AS_PUBLISHED if name in PAPER_BERTS else FAIR_VARIANT
                root = plan.root(model, seeds, start, role, variant)
                root.series.given_as = name
                series = grow(plan, root)
            self.pretrained |= dict.fromkeys((name, *twins), series)

    def _trained_teacher(self, name: str) -> Series:
        start, model = self.starts[name], self._names[name]
        bundle = start.checkpoint.manifest if isinstance(start.checkpoint, BundleFolder) else None
        root = self.plan.root(
            model, (self._adopted(name),), start, "teacher", bundle.variant if bundle else FAIR_VARIANT
        )
        untrained_here = root.series.origin.model_copy(update={"data": None, "model_labelled": False})
        root.series.origin = bundle.origin if bundle else untrained_here
        root.series.given_as = name
        return grow(self.plan, root)

    def _adopted(self, name: str) -> Adopt:
        """The step that takes a trained teacher in. All but the one that stands for gold are put on gold's scale."""
        checkpoint, data = self.starts[name].checkpoint, self.plan.data
        is_reference = not self.plan.task.has_labels and name == self.config.trained_teacher[0]
        step, family = (
            (AdoptBundle, "bundle")
            if isinstance(checkpoint, BundleFolder)
            else (Adopt, trained_family_of(checkpoint).name)
        )
        return step(
            family=family,
            settings=TrainedSettings(identity=checkpoint.identity if step.is_bundle else checkpoint.trained_identity),
            seed=0,
            train=Pairs(()) if is_reference else data.train,
            dev=Pairs(()),
            scale=(0.0, 1.0) if is_reference else data.scale,
            start=checkpoint,
            title=f"Take in {self._names[name]}",
        )

    def vector_model(self, name: str) -> None:
        plan, found = self.plan, self.starts[VECTOR_MODELS[name].vectors]
        start = Start(found.checkpoint, VECTOR_MODELS[name].label.format(found.label), found.stand_in)
        settings = settings_of(self.config, name)
        if name == "forest":
            settings = settings.model_copy(update={"lexicon": (*settings.lexicon, *plan.inputs.lexicon)})
            plan.note("The paper does not list the forest's features, so ours are a reconstruction.")
        vectors = starting_vectors(found.checkpoint)
        if isinstance(vectors, VectorFile):
            plan.note(f"{start.label} reads that file where it lies, and its sizes do not count the file.")
        seeds = training_steps(plan, name, name, settings, plan.seed_count(name), vectors)
        grow(
            plan, plan.root(name, seeds, start, "baseline", AS_PUBLISHED if FAMILIES[name].published else FAIR_VARIANT)
        )

    def peer(self, name: str) -> None:
        plan, peer, found = self.plan, PEERS[name], self.plan.inputs.peers
        assert found is not None
        source = "minilm"
        if not peer.from_minilm:
            source = next(one for one, series in self.pretrained.items() if series.seeds[0].family == "cross-encoder")
        start, data = self.starts[source], plan.data
        seeds = tuple(
            FitPeer(
                family=name,
                settings=PeerSettings(version=found.versions[name]),
                seed=seed,
                train=data.train,
                dev=data.dev,
                scale=data.scale,
                start=start.checkpoint,
                exported=() if peer.from_minilm else self.pretrained[source].seeds,
                python=found.python,
                title=f"Run the peer {name}, seed {seed}",
            )
            for seed in range(plan.seed_count(name, repeated=False))
        )
        plan.note(f"The peer {name} is {peer.distributions[0]} {found.versions[name]}.")
        shown = replace(start, label=peer.label.format(start.label))
        plan.root(name, seeds, shown, "peer", peer.variant)


def _series_name(name: str, start: Start, taken: set[str]) -> str:
    """Safe as a folder name and a column, and unlike any other model's. It is added to `taken`."""
    if name in CHECKPOINTS:
        return name
    name = re.sub(r"[^a-z0-9]+", "-", start.checkpoint.source.rpartition("/")[2].lower()).strip("-") or "teacher"
    # A bundle's folder is named for a point, and its series must not pass for one.
    while name in taken or name.endswith(
        ("-control", "-clinical", "-verified", *(f"-{variant}" for variant in VARIANTS))
    ):
        name += "-own"
    taken.add(name)
    return name
