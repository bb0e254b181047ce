"""A study as a pure function: from its config and inputs to the models that it shows and the steps that make them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from baselines.checkpoints.catalog import CHECKPOINTS, PAPER_BERTS, VECTOR_MODELS
from baselines.checkpoints.hub import Checkpoint
from baselines.checkpoints.vector_files import VectorFile
from clinsim.family import Settings
from clinsim.results import Role
from clinsim.timing.machine import describe_machine, host_key
from distill.config import NamedStudent, StudyConfig, baselines_of, peers_of, settings_of, students_of, teachers_of
from distill.families import FAMILIES, STUDENTS
from distill.peers.catalog import PEERS
from distill.presets import BASELINES
from distill.students.family import Family
from distill.study.planning.inputs import Inputs, Start, is_cross_encoder, pretrained_of
from distill.study.planning.series import Series, ladder, scored_series
from distill.study.steps.labelling import JoinVectors, Label, labelling
from distill.study.steps.peers import FitPeer, PeerSettings
from distill.study.steps.sizing import FitShape, Shape, describe
from distill.study.steps.step import Step, in_order
from distill.study.steps.tables import MakeTokenTable, starting_vectors, token_table_of
from distill.study.steps.training import Train
from distill.study.steps.transfer import MakeTransferSet, SubstituteWords
from distill.teaching.settings import StudentSettings

Fitted = Callable[[FitShape], tuple[Shape, bool] | None]  # what a timing chose, or None if it has yet to run


@dataclass(frozen=True)
class Plan:
    series: tuple[Series, ...]
    notes: tuple[str, ...]
    unfitted: tuple[FitShape, ...] = ()  # until these have run, their students are planned at their largest

    @property
    def steps(self) -> list[Step]:
        return in_order(step for series in self.series for step in series.steps)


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


def plan_study(config: StudyConfig, inputs: Inputs, fitted: Fitted = lambda _: None) -> Plan:
    planner = _Planner(config, inputs, fitted)
    # The cheap models go first, so that a fault deep in a vector file shows before hours of BERT.
    cheap = [planner.vector_model(name) for name in baselines_of(config) if name in VECTOR_MODELS]
    pretrained = list(planner.pretrained_models())
    students = [series for name, one in students_of(config).items() for series in planner.student(name, one)]
    peers = [planner.peer(name) for name in peers_of(config)]
    return Plan((*cheap, *pretrained, *students, *peers), tuple(dict.fromkeys(planner.notes)), tuple(planner.unfitted))


class _Planner:
    def __init__(self, config: StudyConfig, inputs: Inputs, fitted: Fitted) -> None:
        self.config, self.inputs, self.data, self._fitted = config, inputs, inputs.dataset, fitted
        self.notes: list[str] = []
        self.unfitted: list[FitShape] = []
        self._names = {*STUDENTS, *CHECKPOINTS, *BASELINES, *PEERS, *config.named_students}
        self._pretrained: dict[str, Series] = {}  # by the name in the config
        self._twins: dict[str, str] = {}  # the series that shows each trained model, by its key
        self._transfer = MakeTransferSet(
            self.data.train.texts,
            inputs.text,
            inputs.held_out,
            settings_of(config, "transfer"),
            title="Make the transfer set",
        )

    def pretrained_models(self) -> Iterator[Series]:
        config, sharing = self.config, dict[str, list[str]]()
        for name in pretrained_of(config):
            sharing.setdefault(self.inputs.starts[name].stand_in or f"own:{name}", []).append(name)
        for name, *twins in sharing.values():
            start = self.inputs.starts[name]
            for twin in twins:
                self.notes.append(
                    f"{CHECKPOINTS[twin].title} has the same stand-in, so it is shown once, as {start.label}."
                )
            count = max(self._seed_count(one, one in baselines_of(config)) for one in (name, *twins))
            family = "cross-encoder" if is_cross_encoder(name, self.inputs.starts) else "towers"
            model = name if name in CHECKPOINTS else self._new_name(start.checkpoint.source)
            seeds = self._train(model, family, settings_of(config, family), count, start.checkpoint)
            role: Role = "teacher" if name in teachers_of(config) else "baseline"
            series = self._series(model, model, start, role, seeds, published=name in PAPER_BERTS)
            self._pretrained |= dict.fromkeys((name, *twins), series)
            yield series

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
        seeds = self._train(name, name, settings, self._seed_count(name), vectors)
        return self._series(name, name, start, "baseline", seeds, published=FAMILIES[name].published is not None)

    def student(self, name: str, student: NamedStudent) -> list[Series]:
        """The student, and those of its controls that the study does not show already."""
        teachers = list({self._pretrained[one].name: self._pretrained[one] for one in student.teacher}.values())
        if lines := len(self.inputs.text):
            most = self._transfer.settings.max_text
            taken = f"{most:,} of the " if most < lines else ""
            self.notes.append(f"The transfer set draws on {taken}{lines:,} lines of unlabelled text.")
        own = self._student_start(name, student, teachers[0])
        labels = tuple(labelling(one.name, one.seeds, self._transfer) for one in teachers)
        towers = tuple(one for one in labels if FAMILIES[one.teacher[0].family].two_towers)
        assisted = not towers and "vectors" in own.family.learns
        taught = self._teach(own, name, labels, (self._assistant(labels),) if assisted else towers)
        self._twin(name, taught)
        series = self._series(name, own.model, own.start, "student", taught, teachers=teachers)
        if not self.config.controls:
            return [series]
        control, controls = self._control(own, f"{name}-control", "control", ())
        second = None
        if assisted:
            kind = f"control taught by {self.inputs.starts['minilm'].label} alone"
            second, more = self._control(own, f"{name}-assistant-control", kind, (self._untaught_assistant(),))
            controls += more
        series = replace(series, control=control, assistant_control=second)
        return [replace(one, twins=control) for one in (series, *controls)]

    def _student_start(self, name: str, student: NamedStudent, first_teacher: Series) -> _StudentStart:
        family = STUDENTS[student.student].form(FAMILIES[first_teacher.seeds[0].family].two_towers)
        start = self.inputs.starts[family.starts_from]
        weights = start.checkpoint if "layers" in family.needs else token_table_of(start.checkpoint)
        table = token_table_of(start.checkpoint) if {"layers", "table"} <= set(family.needs) else None
        settings = self._sized(name, student, family, weights, table)
        start = replace(start, label=settings.label(start.label))
        return _StudentStart(student.student, family, start, weights, table, settings, self._seed_count(name))

    def _teach(
        self, own: _StudentStart, name: str, labels: tuple[Label, ...], towers: tuple[Label, ...]
    ) -> tuple[Train, ...]:
        """Trains a student on the scores of `labels` and the vectors of `towers`, or with no labels its control."""
        vectors = self._teacher_vectors(own, towers) if towers and "vectors" in own.family.learns else None
        settings = own.settings if labels else own.settings.as_control()
        contrasts = self._transfer if settings.teaching.contrast_weight and not labels else None
        given = {"teachers": labels, "teacher_vectors": vectors, "table": own.table, "contrasts": contrasts}
        return self._train(name, own.family.name, settings, own.seeds, own.weights, **given)

    def _teacher_vectors(self, own: _StudentStart, towers: tuple[Label, ...]) -> JoinVectors:
        substituted: tuple[Label, ...] = ()
        if "substituted words" in own.family.learns:
            settings = settings_of(self.config, "substitution")
            words = SubstituteWords(
                self._transfer, token_table_of(own.start.checkpoint), settings, title="Substitute words"
            )
            if words.planned_size()[0]:
                substituted = tuple(labelling(one.name, one.teacher, words) for one in towers)
        return JoinVectors(towers, substituted, title="Join the vectors and mine neighbours")

    def _control(self, own: _StudentStart, name: str, kind: str, towers: tuple[Label, ...]) -> tuple[str, list[Series]]:
        """The name of the series that shows it, and that series if the study does not have it yet."""
        seeds = self._teach(own, name, towers, towers)
        if (shown := self._twin(name, seeds)) != name:
            return shown, []
        start = replace(own.start, label=f"{own.start.label}, {kind}")
        return name, [self._series(name, own.model, start, "control", seeds)]

    def peer(self, name: str) -> Series:
        peer, found = PEERS[name], self.inputs.peers
        assert found is not None
        source, exported = "minilm", tuple[Train, ...]()
        if not peer.from_minilm:
            source = next(one for one in self._pretrained if is_cross_encoder(one, self.inputs.starts))
            exported = self._pretrained[source].seeds
        start, data = self.inputs.starts[source], self.data
        seeds = tuple(
            FitPeer(
                *(name, PeerSettings(version=found.versions[name]), seed, data.train, data.dev, data.scale),
                start.checkpoint,
                exported=exported,
                python=found.python,
                title=f"Run the peer {name}, seed {seed}",
            )
            for seed in range(self._seed_count(name, repeated=False))
        )
        self.notes.append(f"The peer {name} is {peer.distributions[0]} {found.versions[name]}.")
        shown = replace(start, label=peer.label.format(start.label))
        return scored_series(name, name, shown, "peer", {peer.variant: seeds}, self.inputs)

    def _sized(
        self, name: str, student: NamedStudent, form: Family, start: Checkpoint | Step, table: Step | None
    ) -> StudentSettings:
        """A student's settings, fitted to the budget unless the config says anything of its shape."""
        config, family = self.config, student.student
        settings: StudentSettings = settings_of(config, family, student.settings)
        given = {*config.settings.get(family, {}), *student.settings}
        if not settings.shapes or given & settings.shapes[0].keys():
            return settings
        step = FitShape(
            *(form.name, settings.as_control(), start, self.data.train, self.data.scale),
            *(config.budget_ms, config.candidates, describe_machine(), host_key(), table),
            title=f"Fit {name} to the budget",
        )
        found = self._fitted(step)
        if found is None:
            self.unfitted.append(step)
            return settings
        shape, fits = found
        verdict = "the largest of its shapes that fitted the budget" if fits else "its smallest shape; none fitted"
        self.notes.append(f"{name} has {describe(shape)}: {verdict} when timed untrained.")
        return settings.model_copy(update=shape)

    def _assistant(self, teachers: tuple[Label, ...]) -> Label:
        minilm = self.inputs.starts["minilm"]
        self.notes.append(
            f"A cross-encoder has no sentence vectors, so small students take them from an assistant: {minilm.label}, "
            "trained on that teacher's scores and the gold labels."
        )
        settings = settings_of(self.config, "assistant")
        seeds = self._train("assistant", "assistant", settings, 1, minilm.checkpoint, teachers=teachers)
        return labelling("assistant", seeds, self._transfer)

    def _untaught_assistant(self) -> Label:
        """The same steps as the teacher `minilm`, so a study that has it trains nothing more."""
        settings, start = settings_of(self.config, "towers"), self.inputs.starts["minilm"].checkpoint
        return labelling("minilm", self._train("minilm", "towers", settings, 1, start), self._transfer)

    def _twin(self, name: str, seeds: tuple[Train, ...]) -> str:
        """The name of the first series with these very models, and perhaps more seeds of them."""
        shown = self._twins.get(seeds[-1].key, name)
        self._twins = dict.fromkeys((step.key for step in seeds), name) | self._twins
        return shown

    def _seed_count(self, name: str, repeated: bool = True) -> int:
        return self.config.model_seeds.get(name, self.config.seeds if repeated else 1)

    def _new_name(self, source: str) -> str:
        """Safe as a folder name and a column, and unlike any other model's."""
        name = re.sub(r"[^a-z0-9]+", "-", source.rpartition("/")[2].lower()).strip("-") or "teacher"
        while name in self._names or name.endswith("-control"):
            name += "-own"
        self._names.add(name)
        return name

    def _train(
        self, name: str, family: str, settings: Settings, count: int, start: Checkpoint | Step, **given: Any
    ) -> tuple[Train, ...]:
        shared = (self.data.train, self.data.dev, self.data.scale, start)
        return tuple(
            Train(family, settings, seed, *shared, **given, title=f"Train {name}, seed {seed}") for seed in range(count)
        )

    def _series(
        self,
        name: str,
        model: str,
        start: Start,
        role: Role,
        seeds: tuple[Train, ...],
        published: bool = False,
        teachers: Sequence[Series] = (),
    ) -> Series:
        for variant, reason in FAMILIES[seeds[0].family].lacks.items():
            self.notes.append(f"{start.label} has no {variant} rung: {reason}.")
        models = ladder(name, seeds, self.data.dev, published)
        return scored_series(name, model, start, role, models, self.inputs, teachers)
