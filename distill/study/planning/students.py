"""Plans each student, what it is taught from, and its controls. All that it knows of a family is its row."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from baselines.checkpoints.hub import Checkpoint
from clinsim.timing.machine import describe_machine, host_key
from distill.config import NamedStudent, settings_of
from distill.students.family import Family
from distill.study.planning.clinical import clinical_series
from distill.study.planning.draft import Draft
from distill.study.planning.series import Series
from distill.study.planning.starts import Start, form_of
from distill.study.steps.adopting import Adopt
from distill.study.steps.labelling import JoinVectors, Label, Text, labelling
from distill.study.steps.mining import MinePairs
from distill.study.steps.sizing import FitShape, describe
from distill.study.steps.step import Step
from distill.study.steps.tables import MakeTokenTable, token_table_of
from distill.study.steps.training import Train
from distill.study.steps.transfer import MakeContrasts, MakeTransferSet, SubstituteWords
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


class StudentPlanner:
    def __init__(self, draft: Draft, teachers: Mapping[str, Series]) -> None:
        self.draft, self.config, self.inputs, self._teachers = draft, draft.config, draft.inputs, teachers
        self._shown: dict[str, str] = {}  # the series that shows each trained model, by its key
        self._transfer = MakeTransferSet(
            draft.data.train.texts,
            self.inputs.text,
            self.inputs.held_out,
            settings_of(self.config, "transfer"),
            title="Make the transfer set",
        )

    def student(self, name: str, student: NamedStudent) -> list[Series]:
        """The student, its clinical series, and those of its controls that the study does not show already."""
        teachers = list({self._teachers[one].name: self._teachers[one] for one in student.teacher}.values())
        if lines := len(self.inputs.text):
            most = self._transfer.settings.max_text
            taken = f"{most:,} of the " if most < lines else ""
            self.draft.notes.append(f"The transfer set draws on {taken}{lines:,} lines of unlabelled text.")
        own, labels = self._student_start(name, student), self._labels(teachers, self._transfer)
        towers = tuple(one for one in labels if one.teacher[0].row.two_towers)
        mines = len(towers) < len(labels) or self.draft.task.needs_further_pairs
        mined = self._mined(teachers, labels) if mines else ()
        assisted = not towers and "vectors" in own.family.learns
        taught = self._teach(own, name, labels, (self._assistant(labels, mined),) if assisted else towers, mined)
        self._shown_as(name, taught)
        series = self.draft.series(name, own.model, own.start, "student", taught, teachers=teachers)
        clinical = clinical_series(self.draft, series, own.start, self._transfer)
        if not (self.config.controls and self.draft.task.has_labels):
            return [series, *clinical]
        control, controls = self._control(own, f"{name}-control", "control", ())
        second = None
        if assisted:
            kind = f"control taught by {self.inputs.starts['minilm'].label} alone"
            second, more = self._control(own, f"{name}-assistant-control", kind, (self._untaught_assistant(),))
            controls += more
        series = replace(series, control=control, assistant_control=second, twins=control)
        return [series, *clinical, *(replace(one, twins=control) for one in controls)]

    def _student_start(self, name: str, student: NamedStudent) -> _StudentStart:
        family, key = form_of(student, self.inputs.starts)
        start = self.inputs.starts[key]
        weights = start.checkpoint if "layers" in family.needs else token_table_of(start.checkpoint)
        table = token_table_of(start.checkpoint) if {"layers", "table"} <= set(family.needs) else None
        settings = self._sized(name, student, family, weights, table)
        start = replace(start, label=settings.label(start.label))
        return _StudentStart(student.student, family, start, weights, table, settings, self.draft.seed_count(name))

    def _sized(
        self, name: str, student: NamedStudent, family: Family, start: Checkpoint | Step, table: Step | None
    ) -> StudentSettings:
        """A student's settings, fitted to the budget unless the config says anything of its shape."""
        config, data = self.config, self.draft.data
        of_task = {"teaching": self.draft.task.teaching}
        settings: StudentSettings = settings_of(config, student.student, of_task, student.settings)
        given = {*config.settings.get(student.student, {}), *student.settings}
        if not settings.shapes or given & settings.shapes[0].keys():
            return settings
        # Neither its scores nor its scale bear on its speed, and a task may not know them yet.
        step = FitShape(
            *(family.name, settings.as_control(), start, replace(data.train, scores=None), (0.0, 1.0)),
            *(config.budget_ms, config.candidates, describe_machine(), host_key(), table),
            title=f"Fit {name} to the budget",
        )
        folder = self.draft.result_of(step)
        if folder is None:
            return settings
        shape, fits = step.chosen(folder)
        verdict = "the largest of its shapes that fitted the budget" if fits else "its smallest shape; none fitted"
        self.draft.notes.append(f"{name} has {describe(shape)}: {verdict} when timed untrained.")
        return settings.model_copy(update=shape)

    @staticmethod
    def _labels(teachers: Sequence[Series], text: Text) -> Labels:
        def labelled(teacher: Series) -> Label:
            # A trained cross-encoder is one model that is exported anyway, so its last rung does the scoring.
            fast = isinstance(teacher.seeds[0], Adopt) and not teacher.seeds[0].row.two_towers
            return labelling(
                teacher.name, teacher.seeds, text, [*teacher.rungs.values()][-1][0].model if fast else None
            )

        return tuple(map(labelled, teachers))

    def _mined(self, teachers: Sequence[Series], labels: Labels) -> tuple[Labels, ...]:
        """The teachers' scores for shards of further pairs. The first teacher's steer the draws."""
        settings, count = settings_of(self.config, "mining"), self.config.teacher_pairs
        if count is None:
            count = min(settings.pairs_per_sentence * len(self.inputs.sources), settings.max_pairs)
        minilm = self.inputs.starts.get("minilm")
        table = token_table_of(minilm.checkpoint) if minilm else None
        drawn: tuple[MinePairs, ...] = ()
        scored: tuple[Labels, ...] = ()
        for _ in range(math.ceil(count / settings.shard)):
            steering = tuple(shard[0] for shard in (labels, *scored[:1]))
            drawn += (self.draft.task.further_pairs(self._transfer, table, settings.shard, drawn, steering),)
            scored += (self._labels(teachers, drawn[-1]),)
        if drawn:
            names = " and ".join(teacher.label for teacher in teachers)
            self.draft.notes.append(f"{names} scored up to {len(drawn) * settings.shard:,} further pairs.")
        return scored

    def _teach(
        self, own: _StudentStart, name: str, labels: Labels, towers: Labels, mined: tuple[Labels, ...] = ()
    ) -> tuple[Train, ...]:
        """Trains a student on the scores of `labels` and the vectors of `towers`, or with no labels its control."""
        vectors = self._teacher_vectors(own, towers) if towers and "vectors" in own.family.learns else None
        settings = own.settings if labels else own.settings.as_control()
        contrasts = self._contrasts(settings.teaching)
        given = {"teachers": labels, "mined": mined, "teacher_vectors": vectors, "contrasts": contrasts}
        return self.draft.train(name, own.family.name, settings, own.seeds, own.weights, table=own.table, **given)

    def _contrasts(self, teaching: ScoreTeaching) -> MakeContrasts | None:
        return MakeContrasts(self._transfer, title="Make the contrasts") if teaching.contrast_weight else None

    def _teacher_vectors(self, own: _StudentStart, towers: Labels) -> JoinVectors:
        substituted: Labels = ()
        if "substituted words" in own.family.learns:
            settings = settings_of(self.config, "substitution")
            words = SubstituteWords(
                self._transfer, token_table_of(own.start.checkpoint), settings, title="Substitute words"
            )
            if words.planned_size()[0]:
                substituted = tuple(labelling(one.name, one.teacher, words) for one in towers)
        return JoinVectors(towers, substituted, title="Join the vectors and mine neighbours")

    def _control(self, own: _StudentStart, name: str, kind: str, towers: Labels) -> tuple[str, list[Series]]:
        """The name of the series that shows it, and that series if the study does not have it yet."""
        seeds = self._teach(own, name, towers, towers)
        if (shown := self._shown_as(name, seeds)) != name:
            return shown, []
        start = replace(own.start, label=f"{own.start.label}, {kind}")
        return name, [self.draft.series(name, own.model, start, "control", seeds)]

    def _assistant(self, teachers: Labels, mined: tuple[Labels, ...]) -> Label:
        minilm = self.inputs.starts["minilm"]
        self.draft.notes.append(
            f"A cross-encoder has no sentence vectors, so small students take them from an assistant: {minilm.label}, "
            "trained on that teacher's scores and any gold labels."
        )
        settings = settings_of(self.config, "assistant")
        # One shard is as much as a cosine can hold, and a larger run then keeps its assistant.
        given = {"teachers": teachers, "mined": mined[:1], "contrasts": self._contrasts(settings.teaching)}
        seeds = self.draft.train("assistant", "assistant", settings, 1, minilm.checkpoint, **given)
        return labelling("assistant", seeds, self._transfer)

    def _untaught_assistant(self) -> Label:
        """The same steps as the teacher `minilm`, so a study that has it trains nothing more."""
        settings, start = settings_of(self.config, "towers"), self.inputs.starts["minilm"].checkpoint
        return labelling("minilm", self.draft.train("minilm", "towers", settings, 1, start), self._transfer)

    def _shown_as(self, name: str, seeds: tuple[Train, ...]) -> str:
        """The name of the first series with these very models, and perhaps more seeds of them."""
        shown = self._shown.get(seeds[-1].key, name)
        self._shown = dict.fromkeys((step.key for step in seeds), name) | self._shown
        return shown
