"""Finds everything that a study reads, and reports every fault at once, before any work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from clinsim.clinical.word_lists import read_user_lists
from clinsim.data import Dataset, Pair, Pairs, ReadOptions, Scale, load_scored, read_sentences, sentence_key
from clinsim.data.decoding import suffix_of
from clinsim.errors import ClinsimError
from clinsim.evaluation.metrics import mean_metrics, measure, pearson_interval
from clinsim.evaluation.probes import (
    NOTES,
    PLAIN,
    Probe,
    built_in_keys,
    load_probes,
    named_probes,
    probe_pairs,
    summarize_probes,
    thinned,
    unseen,
)
from distill.config import (
    StudyConfig,
    baselines_of,
    peers_of,
    raise_together,
    settings_of,
    students_of,
    wants_clinical,
)
from distill.peers.catalog import PeerEnvironment, find_peers
from distill.points import OtherTest
from distill.study.planning.starts import Start, collecting, find_starts, is_cross_encoder, pretrained_of
from distill.study.planning.task import Task

PROBES = "the probes"


@dataclass(frozen=True)
class SideTests:
    """What every model is scored on beside dev and test: the clinical probes, and the sets named by --also-test."""

    probes: tuple[Probe, ...]
    others: dict[str, Pairs]  # by the name that a report shows
    warnings: tuple[str, ...]
    probe_sets: dict[str, tuple[Probe, ...]] = field(default_factory=dict)  # those worded as notes, and the user's
    of_task: dict[str, tuple[Pair, ...]] = field(default_factory=dict)

    @classmethod
    def beside(
        cls,
        dataset: Dataset,
        by_source: Mapping[str, Pairs],
        own_probes: Mapping[str, Sequence[Probe]],
        most: int | None,
    ) -> "SideTests":
        trained = set(map(sentence_key, dataset.train.sentences()))
        offered = [*(thinned(load_probes(name=name), most) for name in (PLAIN, NOTES)), *own_probes.values()]
        (probes, *sets), warnings = [unseen(one, trained) for one in offered], []
        if left_out := sum(map(len, offered)) - sum(map(len, (probes, *sets))):
            warnings.append(f"Probes left out, since a sentence of theirs is in the training split: {left_out}.")
        others: dict[str, Pairs] = {}
        for source, pairs in by_source.items():
            name = source if source.startswith("hf:") else Path(source).resolve().name
            while name in (*others, PROBES):
                name += "'"
            others[name] = pairs
            if shared := sum(not trained.isdisjoint(map(sentence_key, pair)) for pair in pairs.texts):
                warnings.append(
                    f"{shared:,} of the {len(pairs):,} pairs of {name} have a sentence of the training split."
                )
            if source == "sample":
                warnings.append(f"The test set {name} is model-written and model-labelled.")
        return cls(probes, others, tuple(warnings), dict(zip((NOTES, *own_probes), sets, strict=True)))

    @cached_property
    def pairs(self) -> dict[str, tuple[Pair, ...]]:
        named = {PROBES: probe_pairs(self.probes)} | {name: pairs.texts for name, pairs in self.others.items()}
        return {name: pairs for name, pairs in (named | self.of_task).items() if pairs}

    @cached_property
    def bundle_pairs(self) -> dict[str, tuple[Pair, ...]]:
        """The further probes too, which are worth their time only for what can be deployed."""
        sets = self.probe_sets.items()
        return self.pairs | {_side_name(name): probe_pairs(probes, swapped=False) for name, probes in sets if probes}

    @property
    def dev_triples(self) -> tuple[tuple[str, str, str], ...]:
        built_in = (*self.probes, *self.probe_sets.get(NOTES, ()))
        return tuple((one.sentence, one.same, one.changed) for one in built_in if one.split == "dev")

    @cached_property
    def keys(self) -> frozenset[str]:
        others = (sentence_key(sentence) for pairs in self.others.values() for sentence in pairs.sentences())
        return frozenset(others).union(
            *(one.keys for probes in (self.probes, *self.probe_sets.values()) for one in probes)
        )

    def fields(self, scores: Mapping[str, np.ndarray], kept: int, scale: Scale) -> dict[str, Any]:
        """The fields of a `Point` that these scores, a row for each seed, decide."""
        return {
            "probes": summarize_probes(self.probes, scores[PROBES], kept, scale) if PROBES in scores else [],
            "probe_sets": {
                name: summarize_probes(probes, scores[_side_name(name)], kept, scale, quote=False)
                for name, probes in self.probe_sets.items()
                if _side_name(name) in scores
            },
            "other_tests": [
                _tested(name, pairs, scores[name]) for name, pairs in self.others.items() if name in scores
            ],
        }


def _side_name(probe_set: str) -> str:
    return f"{PROBES} ({probe_set})"


def read_other_test(source: str, config: StudyConfig) -> Pairs:
    options = ReadOptions(encoding=config.encoding, skip_bad_rows=config.skip_bad_rows)
    try:
        pairs, _ = load_scored(source, options, models=config.models, offline=config.offline)
    except ClinsimError as error:
        layout_flag = any(flag in str(error) for flag in ("--columns", "--scale"))
        hint = "\nThat flag is for --data alone, so give this file the header sentence1, sentence2, score."
        raise ClinsimError(f"--also-test: {error}{hint if layout_flag else ''}") from None
    if len(set(pairs.scores or ())) < 2:
        raise ClinsimError(
            f"--also-test: every pair of {source} has the same score, so it has no Pearson. Name another set."
        )
    return pairs


def _tested(name: str, pairs: Pairs, scores: np.ndarray) -> OtherTest:
    assert pairs.scores is not None
    mean = mean_metrics([measure(pairs.scores, row) for row in scores])
    interval = pearson_interval(pairs.scores, scores, pairs.groups)
    return OtherTest(
        name=name, pairs=len(pairs), pearson=mean.pearson, interval=interval, spearman=mean.spearman, auc=mean.auc
    )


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


def gather_inputs(config: StudyConfig, task: Task, command: Sequence[str] | None, faults: list[str]) -> Inputs:
    """`faults` holds those found so far. `command` is the user's own, to print again with each way out."""
    others = {}
    for source in config.also_test:
        with collecting(faults):
            others[source] = read_other_test(source, config)
    own_probes, word_lists = {}, ""
    with collecting(faults):
        own_probes = named_probes(config.probes, config.encoding)
    with collecting(faults):
        word_lists = read_user_lists(config.lexicon)
    text: list[str] = []
    before = len(faults)
    for source in config.text:
        with collecting(faults):
            text += [line for file in text_files(Path(source)) for line in read_sentences(file, config.encoding)]
    read = None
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
    if config.trained_teacher:
        task.check_model(starts[config.trained_teacher[0]].checkpoint)
    side_tests = SideTests(probes=(), others={}, warnings=())
    if task.probed or (config.compress and (wants_clinical(config) or config.probes)):
        side_tests = SideTests.beside(dataset, others, own_probes, settings_of(config, "probes").most)
    side_tests = replace(side_tests, of_task=task.side_pairs())
    inputs = Inputs(
        task, dataset, tuple(usable), starts, side_tests, lexicon=tuple(lexicon), peers=peers, word_lists=word_lists
    )
    if students_of(config) and len(inputs.sources - inputs.held_out - {""}) < 2:
        raise ClinsimError(
            "Every training sentence also occurs in dev or test, which leaves nothing for the students' transfer set. "
            "Add unlabelled sentences with --text FILE, or split the data with --group-by."
        )
    return inputs


def text_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in sorted(path.rglob("*"))
        if suffix_of(file) == ".txt"
        and not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    if not files:
        raise ClinsimError(f"--text {path} is a folder with no .txt file. Name the file that holds the sentences.")
    return files
