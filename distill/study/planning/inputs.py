"""Finds everything that a study reads, and reports every fault at once, before any work."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from baselines.checkpoints.catalog import CHECKPOINTS, PAPER_BERTS, VECTOR_MODELS, VECTORS
from baselines.checkpoints.hub import Checkpoint, UnavailableError, from_folder, locate
from baselines.checkpoints.vector_files import own_vectors, published_vectors
from clinsim.data import Dataset, load_dataset, read_sentences, sentence_key
from clinsim.errors import ClinsimError
from clinsim.evaluation.probes import load_probes
from distill.config import (
    StudyConfig,
    baselines_of,
    peers_of,
    raise_together,
    read_options_of,
    students_of,
    teachers_of,
)
from distill.families import STUDENTS
from distill.peers.catalog import PEERS, PeerEnvironment, find_peers
from distill.presets import TEACHERS
from distill.study.planning.side_tests import SideTests, read_other_test

_NAMED = CHECKPOINTS | VECTORS
_DATA_FLAGS = ("data", "columns", "scale", "encoding", "group_by", "skip_bad_rows", "models", "offline")


@dataclass(frozen=True)
class Start:
    """The checkpoint that a name resolved to."""

    checkpoint: Checkpoint
    label: str
    stand_in: str | None = None


@dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    text: tuple[str, ...]
    starts: dict[str, Start]
    side_tests: SideTests
    lexicon: tuple[str, ...] = ()  # the user's clinical terms, for the forest
    peers: PeerEnvironment | None = None

    @cached_property
    def sources(self) -> frozenset[str]:
        """The keys of the sentences that a transfer set is made from."""
        return frozenset(map(sentence_key, (*self.dataset.train.sentences(), *self.text)))

    @cached_property
    def held_out(self) -> frozenset[str]:
        """The keys of the sentences that no transfer set may hold."""
        own = frozenset(map(sentence_key, (*self.dataset.dev.sentences(), *self.dataset.test.sentences())))
        probes = (probe.keys for probe in load_probes())  # all of them, since a rule's edit could happen on one
        # Of other test sets, only those that occur, so that naming one does not retrain the students for nothing.
        return own.union(self.side_tests.keys & self.sources, *probes)

    def downloaded(self) -> "Inputs":
        starts = {name: replace(start, checkpoint=start.checkpoint.downloaded()) for name, start in self.starts.items()}
        return replace(self, starts=starts)


@contextmanager
def collecting(faults: list[str]) -> Iterator[None]:
    try:
        yield
    except ClinsimError as error:
        faults.append(str(error))


def gather_inputs(config: StudyConfig, command: Sequence[str] | None, faults: list[str]) -> Inputs:
    """`faults` holds those found so far. `command` is the user's own, to print again with each way out."""
    dataset = None
    with collecting(faults):
        dataset = load_dataset(config.data, read_options_of(config), models=config.models, offline=config.offline)
    others = {}
    for source in config.also_test:
        with collecting(faults):
            others[source] = read_other_test(source, config)
    text: list[str] = []
    for source in config.text:
        with collecting(faults):
            text += [line for file in _text_files(Path(source)) for line in read_sentences(file, config.encoding)]
    lexicon: list[str] = []
    if "lexicon" in config.path and "forest" in baselines_of(config):
        with collecting(faults):
            lexicon += read_sentences(config.path["lexicon"].expanduser(), config.encoding)
    if config.models and not config.models.is_dir():
        faults.append(f"--models {config.models} is not a folder. Make it with `distill fetch --to {config.models}`.")

    peers = None
    if config.peer:
        with collecting(faults):
            peers = find_peers(peers_of(config), config.peer_python)

    starts = find_starts(config, command, faults)
    raise_together(faults)
    if "optimum" in peers_of(config) and not any(is_cross_encoder(name, starts) for name in pretrained_of(config)):
        raise ClinsimError("--peer optimum exports a study's BERT, and this one has none. Add --baseline clinicalbert.")

    assert dataset is not None
    inputs = Inputs(dataset, tuple(text), starts, SideTests.beside(dataset, others), tuple(lexicon), peers)
    if students_of(config) and len(inputs.sources - inputs.held_out - {""}) < 2:
        raise ClinsimError(
            "Every training sentence also occurs in dev or test, which leaves nothing for the students' transfer set. "
            "Add unlabelled sentences with --text FILE, or split the data with --group-by."
        )
    return inputs


def _text_files(path: Path) -> list[Path]:
    files = sorted(path.glob("*.txt")) if path.is_dir() else [path]
    if not files:
        raise ClinsimError(f"--text {path} is a folder with no .txt file. Name the file that holds the sentences.")
    return files


def pretrained_of(config: StudyConfig) -> tuple[str, ...]:
    """The fine-tuned checkpoints. Teachers come first, so that one which shares a stand-in keeps its name."""
    return tuple(dict.fromkeys([*teachers_of(config), *(name for name in baselines_of(config) if name in PAPER_BERTS)]))


def is_cross_encoder(name: str, starts: Mapping[str, Start]) -> bool:
    return name in PAPER_BERTS or (name != "minilm" and not starts[name].checkpoint.two_towers)


def find_starts(config: StudyConfig, command: Sequence[str] | None, faults: list[str]) -> dict[str, Start]:
    starts, missing = {}, {}
    baselines = [
        VECTOR_MODELS[name].vectors if name in VECTOR_MODELS else name
        for name in baselines_of(config)
        if name != "ensemble"
    ]
    students = [STUDENTS[one.student].family.starts_from for one in students_of(config).values()]
    peers = ["minilm" for name in peers_of(config) if PEERS[name].from_minilm]
    for name in dict.fromkeys([*teachers_of(config), *baselines, *students, *peers]):
        with collecting(faults):
            try:
                starts[name] = _resolve(name, config)
            except UnavailableError as error:
                missing[name] = str(error)
    if missing:
        faults.append(_ways_out(missing, config, command))
    return starts


def _resolve(name: str, config: StudyConfig) -> Start:
    named = _NAMED.get(name)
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
