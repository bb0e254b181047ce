"""Finds the checkpoint that each model starts from, or says how to get it."""

import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from baselines.vector_files import own_vectors, published_vectors
from clinsim.data import fetch_dataset
from clinsim.errors import ClinsimError
from clinsim.files import replacing
from clinsim.progress import notice
from clinsim.runtime.manifest import MANIFEST_FILE
from clinsim_torch.checkpoints.bundle_folder import BundleFolder
from clinsim_torch.checkpoints.catalog import CHECKPOINTS, PAPER_BERTS, VECTOR_MODELS, VECTORS, VERIFIER, Named
from clinsim_torch.checkpoints.hub import Checkpoint, Retriever, UnavailableError, fetched_folder, from_folder, locate
from clinsim_torch.checkpoints.layout import read_layout
from clinsim_torch.imported import check_before_download, is_inference_model
from distill.config import (
    NamedStudent,
    StudyConfig,
    asks_for_verifier,
    baselines_of,
    peers_of,
    raise_together,
    settings_of,
    students_of,
    teachers_of,
    wants_verifier,
)
from distill.families import STUDENTS
from distill.peers.catalog import PEERS
from distill.presets import TEACHERS
from distill.students.family import Family

VERIFIER_START = "the verifier"  # its key among the starts
_NAMED = CHECKPOINTS | VECTORS
_DATA_FLAGS = ("data", "columns", "scale", "encoding", "group_by", "skip_bad_rows", "models", "offline")


@dataclass(frozen=True)
class Start:
    """The checkpoint that a name resolved to."""

    checkpoint: Checkpoint
    label: str
    stand_in: str | None = None


@contextmanager
def collecting(faults: list[str]) -> Iterator[None]:
    try:
        yield
    except ClinsimError as error:
        faults.append(str(error))


def pretrained_of(config: StudyConfig) -> tuple[str, ...]:
    """The teachers and the BERT baselines. Teachers come first, so that one which shares a stand-in keeps its name."""
    return tuple(dict.fromkeys([*teachers_of(config), *(name for name in baselines_of(config) if name in PAPER_BERTS)]))


def is_cross_encoder(name: str, starts: Mapping[str, Start]) -> bool:
    return name in PAPER_BERTS or (name != "minilm" and not starts[name].checkpoint.two_towers)


def form_of(student: NamedStudent, starts: Mapping[str, Start]) -> tuple[Family, str]:
    """A student's family under its first teacher, and the name of its start among `starts`."""
    teacher = student.teacher[0]
    family = STUDENTS[student.student].form(teacher in starts and not is_cross_encoder(teacher, starts))
    return family, f"{family.starts_from} under {teacher}" if family.fallback else family.starts_from


def stand_in_labels(config: StudyConfig, starts: Mapping[str, Start]) -> list[str]:
    """Each once. A student's names the layers that its settings keep."""
    students = [(one, form_of(one, starts)[1]) for one in students_of(config).values()]
    labels = [(key, start.label) for key, start in starts.items() if key not in {key for _, key in students}]
    labels += [(key, settings_of(config, one.student, one.settings).label(starts[key].label)) for one, key in students]
    return list(dict.fromkeys(label for key, label in labels if starts[key].stand_in))


def find_starts(config: StudyConfig, command: Sequence[str] | None, faults: list[str]) -> dict[str, Start]:
    starts: dict[str, Start] = {}
    missing: dict[str, str] = {}
    tried: set[str] = set()

    def find(key: str, name: str, resolve: Callable[[str, StudyConfig], Start] = _resolve) -> None:
        if key not in tried:
            tried.add(key)
            with collecting(faults):
                try:
                    starts[key] = resolve(name, config)
                except UnavailableError as error:
                    missing[name] = str(error)

    for name in config.trained_teacher:
        find(name, name, _trained)
    baselines = [VECTOR_MODELS[one].vectors if one in VECTOR_MODELS else one for one in baselines_of(config)]
    for name in [*teachers_of(config), *(name for name in baselines if name != "ensemble")]:
        find(name, name)
    for student in students_of(config).values():
        family, key = form_of(student, starts)
        teacher = starts.get(student.teacher[0]) if student.teacher[0] in config.trained_teacher else None
        find(key, family.starts_from, partial(_student_start, family, teacher))
    if any(PEERS[name].from_minilm for name in peers_of(config)):
        find("minilm", "minilm")
    if wants_verifier(config):
        with collecting(faults):
            starts |= _verifier(config)
    if missing:
        faults.append(_ways_out(missing, config, command))
    elif "minilm" not in tried and students_of(config):
        with suppress(UnavailableError):  # its token table makes better pairs, but they can be made without it
            starts["minilm"] = _resolve("minilm", config)
    return starts


def _trained(name: str, config: StudyConfig) -> Start:
    folder = Path(name).expanduser()
    if not (folder / MANIFEST_FILE).is_file():
        start = _resolve(name, config.model_copy(update={"stand_in": False}))
        found = start.checkpoint
        check_before_download(found, trained=True)
        if found.two_towers and not read_layout(found.folder).symmetric_cosine:
            return replace(start, checkpoint=Retriever(found.source, found.folder, found.from_hub, found.pending))
        return start
    bundle = BundleFolder.at(folder)
    origin = bundle.manifest.origin
    return Start(bundle, f"{origin.label} (from {bundle.source})", "+".join(origin.stand_ins) or None)


def _verifier(config: StudyConfig) -> dict[str, Start]:
    """Nothing, if it was not asked for and cannot be had."""
    name = config.verifier or VERIFIER
    if (Path(name).expanduser() / MANIFEST_FILE).is_file():
        bundle = BundleFolder.at(Path(name).expanduser())
        start, infers = Start(bundle, bundle.manifest.origin.label), bundle.manifest.inference
    else:
        try:
            found = locate(name, config.models, config.offline)
        except UnavailableError as error:
            if not asks_for_verifier(config):
                return {}
            raise ClinsimError(
                f"The verifier {error} Name a folder with --verifier, or run `distill fetch --verify --to DIR` on a "
                "machine with a network and add --models DIR."
            ) from None
        start, infers = Start(found, found.source), is_inference_model(found.folder)
        if infers:
            check_before_download(found, trained=True)
    if not infers:
        raise ClinsimError(
            f"{name} is not an inference model, so it cannot verify. Give --verifier a cross-encoder whose three "
            "labels are entailment, neutral and contradiction."
        )
    return {VERIFIER_START: start}


def _student_start(family: Family, teacher: Start | None, name: str, config: StudyConfig) -> Start:
    """The named checkpoint. Failing that, a family with a `fallback` takes its teacher's layers or a stand-in."""
    if family.fallback is None:
        return _resolve(name, config)
    with suppress(UnavailableError):
        return _resolve(name, config.model_copy(update={"stand_in": False}))
    if teacher and not isinstance(teacher.checkpoint, BundleFolder) and family.fallback.fits(teacher.checkpoint.config):
        return replace(teacher, label=f"4 layers of {teacher.label}")
    with suppress(UnavailableError):  # a fetched folder may hold only the usual stand-in
        named = replace(CHECKPOINTS[name], stand_in=family.fallback.stand_in, stand_in_title=family.fallback.title)
        return _resolve(name, config, named)
    return _resolve(name, config)


def _resolve(name: str, config: StudyConfig, named: Named | None = None) -> Start:
    named = named or _NAMED.get(name)
    if named is None:
        checkpoint = locate(name, config.models, config.offline)
        return Start(checkpoint, checkpoint.source)
    if name in config.path:
        own = config.path[name].expanduser()
        checkpoint = own_vectors(name, own) if name in VECTORS else from_folder(own)
        # The folder is named because nothing proves that it holds the published weights.
        return Start(checkpoint, f"{named.title} (from {checkpoint.source})")
    try:
        if name in VECTORS:
            return Start(published_vectors(name, config.models, config.offline), named.title)
        return Start(locate(named.hub_id, config.models, config.offline), named.title)
    except UnavailableError:
        if not (config.stand_in and named.stand_in):
            raise
    own_copy = config.path.get("minilm") if named.stand_in == CHECKPOINTS["minilm"].hub_id else None
    checkpoint = (
        from_folder(own_copy.expanduser()) if own_copy else locate(named.stand_in, config.models, config.offline)
    )
    return Start(checkpoint, f"{named.stand_in_title} (stand-in for {named.title})", named.stand_in)


def _ways_out(missing: dict[str, str], config: StudyConfig, command: Sequence[str] | None) -> str:
    lines = list(dict.fromkeys(missing.values()))
    named = [name for name in missing if name in _NAMED]
    if len(named) < len(missing):
        lines.append(f"A teacher is one of {', '.join(TEACHERS)}, a hub id or a folder. Check its spelling.")
    if not named:
        return "\n".join(lines)
    same = shlex.join(command) if command else "distill run"
    lines.append("Nothing was trained. Ways out:")
    if not config.stand_in and "minilm" not in missing:
        if not config.trained_teacher:
            quick = ["distill", "run", "--teacher", "minilm", "--effort", "quick", "--stand-in", *_data_flags(config)]
            lines += ["  A quick run with a small public teacher:", f"    {shlex.join(quick)}"]
        lines += ["  This study with public stand-ins, named as such in the report:", f"    {same} --stand-in"]
    else:
        fetch = same.replace("distill run", "distill fetch", 1)
        lines += [
            "  Download on a machine with a network, carry DIR here, and add --models DIR:",
            f"    {fetch} --to DIR",
        ]
    lines += [
        "  This study with your own copies:",
        "    " + " ".join([same, *(f"--path {name}={'FILE' if name in VECTORS else 'DIR'}" for name in named)]),
    ]
    return "\n".join(lines)


def _data_flags(config: StudyConfig) -> Iterator[str]:
    for name in _DATA_FLAGS:
        value = getattr(config, name)
        if value != StudyConfig.model_fields[name].default:
            yield "--" + name.replace("_", "-")
            if value is not True:
                yield f"{value[0]:g}:{value[1]:g}" if name == "scale" else str(value)


def fetch_study(config: StudyConfig, folder: Path, command: Sequence[str] | None = None) -> None:
    """The user's own data is neither read nor copied, so this can run where patient text may not go."""
    faults: list[str] = []
    starts = find_starts(config, command, faults)
    raise_together(faults)
    folder.mkdir(parents=True, exist_ok=True)
    for source in filter(None, (config.data, *config.also_test)):
        fetch_dataset(source, folder)
    for start in starts.values():
        checkpoint = start.checkpoint.downloaded()
        target = fetched_folder(folder, checkpoint.source)
        if not checkpoint.from_hub:
            what = "folder" if checkpoint.path.is_dir() else "file"
            notice(f"{start.label} is a {what} of yours, and is not copied. Carry it along.")
        elif not target.is_dir():
            with replacing(target) as draft:
                for name in checkpoint.files:
                    (draft / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(checkpoint.folder / name, draft / name)
            notice(f"Fetched {checkpoint.source}")
