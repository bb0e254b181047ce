"""Finds everything that a study reads, and reports every fault at once, before any work."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from clinsim.clinical.word_lists import read_user_lists
from clinsim.data import Dataset, read_sentences, sentence_key
from clinsim.errors import ClinsimError
from clinsim.evaluation.probes import built_in_keys, named_probes
from distill.config import (
    StudyConfig,
    baselines_of,
    peers_of,
    raise_together,
    settings_of,
    students_of,
)
from distill.peers.catalog import PeerEnvironment, find_peers
from distill.study.planning.side_tests import SideTests, read_other_test
from distill.study.planning.starts import Start, collecting, find_starts, is_cross_encoder, pretrained_of
from distill.tasks.choice import task_of
from distill.tasks.task import Task


@dataclass(frozen=True)
class Inputs:
    task: Task
    dataset: Dataset
    text: tuple[str, ...]
    starts: dict[str, Start]
    side_tests: SideTests
    lexicon: tuple[str, ...] = ()  # the user's clinical terms, for the forest
    peers: PeerEnvironment | None = None
    word_lists: str = ""  # the entries of the user's --lexicon files

    @cached_property
    def sources(self) -> frozenset[str]:
        """The keys of the sentences that a transfer set is made from."""
        return frozenset(map(sentence_key, (*self.dataset.train.sentences(), *self.text)))

    @cached_property
    def held_out(self) -> frozenset[str]:
        """The keys of the sentences that no transfer set may hold."""
        own = frozenset(map(sentence_key, (*self.dataset.dev.sentences(), *self.dataset.test.sentences())))
        # Of other test sets, only those that occur, so that naming one does not retrain the students for nothing.
        return own.union(self.side_tests.keys & self.sources, built_in_keys())

    def downloaded(self) -> "Inputs":
        starts = {name: replace(start, checkpoint=start.checkpoint.downloaded()) for name, start in self.starts.items()}
        return replace(self, starts=starts)


def gather_inputs(config: StudyConfig, command: Sequence[str] | None, faults: list[str]) -> Inputs:
    """`faults` holds those found so far. `command` is the user's own, to print again with each way out."""
    others = {}
    for source in config.also_test:
        with collecting(faults):
            others[source] = read_other_test(source, config)
    own_probes, word_lists = {}, ""
    with collecting(faults):
        own_probes = named_probes(config.probes)
    with collecting(faults):
        word_lists = read_user_lists(config.lexicon)
    text: list[str] = []
    before = len(faults)
    for source in config.text:
        with collecting(faults):
            text += [line for file in _text_files(Path(source)) for line in read_sentences(file, config.encoding)]
    task, read = task_of(config), None
    if task.has_labels or len(faults) == before:  # text that could not be read is not also too short
        with collecting(faults):
            read = task.read(config, text)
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
    if "optimum" in peers_of(config) and not any(
        is_cross_encoder(name, starts) for name in pretrained_of(config) if name not in config.trained_teacher
    ):
        raise ClinsimError("--peer optimum exports a study's BERT, and this one has none. Add --baseline clinicalbert.")

    assert read is not None
    dataset, usable = read
    side_tests = SideTests.beside(dataset, others, own_probes, settings_of(config, "probes").most)
    inputs = Inputs(task, dataset, tuple(usable), starts, side_tests, tuple(lexicon), peers, word_lists)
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
