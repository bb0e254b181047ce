"""A study as a pure function: from its config and inputs to the models that it shows and the steps that make them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from baselines.checkpoints.bundle_folder import BundleFolder
from baselines.checkpoints.catalog import CHECKPOINTS, PAPER_BERTS, VECTOR_MODELS
from baselines.checkpoints.vector_files import VectorFile
from clinsim.data import Pairs
from clinsim.results import Role
from clinsim.rungs import RUNGS
from distill import trained_teachers
from distill.config import StudyConfig, baselines_of, peers_of, settings_of, students_of, teachers_of
from distill.families import FAMILIES, STUDENTS
from distill.peers.catalog import PEERS
from distill.presets import BASELINES
from distill.study.planning.draft import Draft, Finished
from distill.study.planning.inputs import Inputs
from distill.study.planning.series import Series, scored_series
from distill.study.planning.starts import Start, is_cross_encoder, pretrained_of
from distill.study.planning.students import StudentPlanner
from distill.study.steps.adopting import Adopt, AdoptBundle
from distill.study.steps.peers import FitPeer, PeerSettings
from distill.study.steps.step import Step, in_order
from distill.study.steps.tables import starting_vectors


@dataclass(frozen=True)
class Plan:
    series: tuple[Series, ...]
    notes: tuple[str, ...]
    inputs: Inputs  # with the scores of the task's reference, once it has them
    first: tuple[Step, ...] = ()  # until these have run, the rest is only a sketch: their results shape it

    @property
    def steps(self) -> list[Step]:
        return in_order(step for series in self.series for step in series.steps)


def plan_study(config: StudyConfig, inputs: Inputs, finished: Finished = lambda _: None) -> Plan:
    planner = _Planner(Draft(config, inputs, finished))
    # The cheap models go first, so that a fault deep in a vector file shows before hours of BERT.
    cheap = [planner.vector_model(name) for name in baselines_of(config) if name in VECTOR_MODELS]
    pretrained = list(planner.pretrained_models())
    taught = StudentPlanner(planner.draft, planner.pretrained)
    students = [series for name, one in students_of(config).items() for series in taught.student(name, one)]
    peers = [planner.peer(name) for name in peers_of(config)]
    draft = planner.draft
    return Plan(
        (*cheap, *pretrained, *students, *peers), tuple(dict.fromkeys(draft.notes)), draft.inputs, tuple(draft.first)
    )


class _Planner:
    """Plans every model that no teacher teaches."""

    def __init__(self, draft: Draft) -> None:
        self.draft, self.config, self.starts = draft, draft.config, draft.inputs.starts
        self.pretrained: dict[str, Series] = {}  # by the name in the config
        taken = {*STUDENTS, *CHECKPOINTS, *BASELINES, *PEERS, *self.config.named_students}
        self._names = {name: _series_name(name, self.starts[name], taken) for name in pretrained_of(self.config)}
        if trained := self.config.trained_teacher:
            self._find_references(self._adopted(trained[0]))
            draft.notes += draft.task.notes(draft.data, [self.starts[name].label for name in trained])

    def _find_references(self, teacher: Adopt) -> None:
        draft = self.draft
        steps = draft.task.reference_steps(draft.data, teacher)
        folders = [folder for step in steps if (folder := draft.result_of(step))]
        if len(folders) == len(steps):
            draft.inputs = replace(draft.inputs, dataset=draft.task.with_references(draft.data, folders))

    def pretrained_models(self) -> Iterator[Series]:
        config, draft, sharing = self.config, self.draft, dict[str, list[str]]()
        for name in pretrained_of(config):
            stand_in = name not in config.trained_teacher and self.starts[name].stand_in
            sharing.setdefault(stand_in or f"own:{name}", []).append(name)
        for name, *twins in sharing.values():
            start, model = self.starts[name], self._names[name]
            for twin in twins:
                draft.notes.append(
                    f"{CHECKPOINTS[twin].title} has the same stand-in, so it is shown once, as {start.label}."
                )
            if name in config.trained_teacher:
                series = self._trained_teacher(name)
            else:
                count = max(draft.seed_count(one, one in baselines_of(config)) for one in (name, *twins))
                family = "cross-encoder" if is_cross_encoder(name, self.starts) else "towers"
                seeds = draft.train(model, family, settings_of(config, family), count, start.checkpoint)
                role: Role = "teacher" if name in teachers_of(config) else "baseline"
                series = draft.series(model, model, start, role, seeds, published=name in PAPER_BERTS)
            self.pretrained |= dict.fromkeys((name, *twins), series)
            yield series

    def _trained_teacher(self, name: str) -> Series:
        start, model = self.starts[name], self._names[name]
        bundle = start.checkpoint.manifest if isinstance(start.checkpoint, BundleFolder) else None
        given = bundle.variant if bundle else None
        series = self.draft.series(model, model, start, "teacher", (self._adopted(name),), given=given)
        untrained_here = series.origin.model_copy(update={"data": None, "model_labelled": False})
        return replace(series, origin=bundle.origin if bundle else untrained_here)

    def _adopted(self, name: str) -> Adopt:
        """The step that takes a trained teacher in. All but the one that stands for gold are put on gold's scale."""
        checkpoint, data = self.starts[name].checkpoint, self.draft.data
        is_reference = not self.draft.task.has_labels and name == self.config.trained_teacher[0]
        mapped = (Pairs(()), Pairs(()), (0.0, 1.0)) if is_reference else (data.train, Pairs(()), data.scale)
        title = f"Take in {self._names[name]}"
        if isinstance(checkpoint, BundleFolder):
            settings = trained_teachers.TrainedSettings(identity=checkpoint.identity)
            return AdoptBundle("bundle", settings, 0, *mapped, checkpoint, title=title)
        family = trained_teachers.TOWERS if checkpoint.two_towers else trained_teachers.CROSS_ENCODER
        settings = trained_teachers.TrainedSettings(identity=checkpoint.trained_identity)
        return Adopt(family.name, settings, 0, *mapped, checkpoint, title=title)

    def vector_model(self, name: str) -> Series:
        draft, found = self.draft, self.starts[VECTOR_MODELS[name].vectors]
        start = Start(found.checkpoint, VECTOR_MODELS[name].label.format(found.label), found.stand_in)
        settings = settings_of(self.config, name)
        if name == "forest":
            settings = settings.model_copy(update={"lexicon": (*settings.lexicon, *draft.inputs.lexicon)})
            draft.notes.append("The paper does not list the forest's features, so ours are a reconstruction.")
        vectors = starting_vectors(found.checkpoint)
        if isinstance(vectors, VectorFile):
            draft.notes.append(f"{start.label} reads that file where it lies, and its sizes do not count the file.")
        seeds = draft.train(name, name, settings, draft.seed_count(name), vectors)
        return draft.series(name, name, start, "baseline", seeds, published=FAMILIES[name].published is not None)

    def peer(self, name: str) -> Series:
        draft, peer, found = self.draft, PEERS[name], self.draft.inputs.peers
        assert found is not None
        source = "minilm"
        if not peer.from_minilm:
            source = next(one for one, series in self.pretrained.items() if series.seeds[0].family == "cross-encoder")
        start, data = self.starts[source], draft.data
        seeds = tuple(
            FitPeer(
                *(name, PeerSettings(version=found.versions[name]), seed, data.train, data.dev, data.scale),
                start.checkpoint,
                exported=() if peer.from_minilm else self.pretrained[source].seeds,
                python=found.python,
                title=f"Run the peer {name}, seed {seed}",
            )
            for seed in range(draft.seed_count(name, repeated=False))
        )
        draft.notes.append(f"The peer {name} is {peer.distributions[0]} {found.versions[name]}.")
        shown = replace(start, label=peer.label.format(start.label))
        return scored_series(name, name, shown, "peer", {peer.variant: seeds}, draft.inputs)


def _series_name(name: str, start: Start, taken: set[str]) -> str:
    """Safe as a folder name and a column, and unlike any other model's. It is added to `taken`."""
    if name in CHECKPOINTS:
        return name
    name = re.sub(r"[^a-z0-9]+", "-", start.checkpoint.source.rpartition("/")[2].lower()).strip("-") or "teacher"
    # A bundle's folder is named for a point, and its series must not pass for one.
    while name in taken or name.endswith(("-control", "-clinical", *(f"-{variant}" for variant in RUNGS))):
        name += "-own"
    taken.add(name)
    return name
