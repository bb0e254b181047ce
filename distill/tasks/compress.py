"""`distill compress`: a trained model and its smaller forms, which are held against it on held-out queries.

There is a task for each kind of text: a corpus, lines of text, labelled pairs, and none. Each samples its queries by
their tokens, so that paragraphs cost about what sentences do.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import ClassVar

import numpy as np

from clinsim.data import Dataset, Pair, Pairs, fingerprint, sample_pairs, sentence_key
from clinsim.runtime.featurizer import Featurizer
from clinsim.runtime.unreadable import is_unreadable
from clinsim.search.collection import Collection
from clinsim.search.loading import load_collection
from clinsim.timing.throughput import spread_sample
from clinsim_torch.checkpoints.bundle_folder import BundleFolder
from clinsim_torch.checkpoints.hub import Checkpoint
from clinsim_torch.checkpoints.pretrained import load_featurizer
from clinsim_torch.training.lengths import MAX_LENGTH
from distill.config import StudyConfig, settings_of, wants_clinical, wants_verifier
from distill.settings import CompressSettings, TimingSettings
from distill.study.planning.task import Task, TooLittleTextError
from distill.study.steps.bundles import GUARD_PAIRS, guard_pairs
from distill.study.steps.model import ModelStep, RecallReference, ScoreReference, SourceModel, read_reference
from distill.study.steps.step import CostModel, Step, pair_tokens
from distill.tasks.agreement import Agreement, queries_among, split_sentences, text_name
from distill.tasks.pairs import LabelledPairs
from distill.tasks.search import SPLITS, Query, calibration_pairs, split_queries

DEFAULT_KEEP = 0.95
_CALIBRATION_QUERIES, _CALIBRATION_CANDIDATES = 2500, 2
_MOST_SEARCHED = 20_000  # sentences
_MEASURED_PAIRS = 200  # for the length of the texts
_MOST_UNREAD = 0.5  # of those
_GUARDED_SHARE = 1 / 3  # of dev, at most
_SENTENCE_PAIR_TOKENS, _FEWEST_TIMED = 80, 12
_BUILT_IN_TOKENS = 20_000
_PROBE_PAIRS, _EXPORT_PAIRS, _VERIFIER_FLOPS, _TIMING_SECONDS = 1500, 2500, 18e6, 10  # for the forecast


class UnusableTextError(Exception):
    """The user's text can neither prune the model nor test it. The message says why."""


@contextmanager
def _falling_back() -> Iterator[None]:
    try:
        yield
    except TooLittleTextError as error:
        raise UnusableTextError(str(error)) from None


class Compress(Task):
    """What the four share."""

    name = presenter = "compress"
    every_variant = False
    measures_original = True
    probed = False
    source: ClassVar[str]

    queries: Mapping[str, Pairs]  # by split, grouped by query
    tokens: tuple[float, float]  # in a query, and in a candidate

    def check_model(self, checkpoint: Checkpoint) -> None:
        featurizer: Featurizer
        if isinstance(checkpoint, BundleFolder):
            featurizer = checkpoint.manifest.featurizer.load(checkpoint.folder)
        else:
            featurizer = load_featurizer(checkpoint.folder, MAX_LENGTH)
        sample = spread_sample(self.queries["test"].texts, _MEASURED_PAIRS)
        unread = np.mean([any(is_unreadable(text, featurizer) for text in pair) for pair in sample])
        if unread > _MOST_UNREAD and self.source != "built-in":
            raise UnusableTextError(
                f"{unread:.0%} of this text's pairs are in a script that the model's vocabulary lacks, so it cannot "
                "rank them. Choose a model that was trained on the text's language and script."
            )
        query, candidate = np.mean([[len(featurizer.tokens(text)) for text in pair] for pair in sample], axis=0)
        self.tokens = (query, candidate)

    def timing_settings(self, config: StudyConfig) -> TimingSettings:
        settings = super().timing_settings(config)
        shorter = min(1, _SENTENCE_PAIR_TOKENS / sum(self.tokens))
        pairs = min(settings.fewest_pairs, max(_FEWEST_TIMED, round(shorter * settings.fewest_pairs)))
        return settings.model_copy(update={"fewest_pairs": pairs, "every_bundle": False})

    def evaluation_seconds(self, config: StudyConfig, models: Sequence[ModelStep], costs: CostModel) -> float:
        """Of what is added to the chosen bundle, which no step can be planned for until it is chosen."""
        pairs = sum(map(len, self.queries.values())) + _PROBE_PAIRS
        verifying = _VERIFIER_FLOPS * costs.pair_tokens / costs.cpu * (pairs + _EXPORT_PAIRS)
        adding = models[0].scoring_cost(pairs, costs) + _TIMING_SECONDS if wants_clinical(config) else 0
        return 2 * adding + verifying if wants_verifier(config) else adding

    def _described(self) -> str:
        counts = (len(set(pairs.groups or ())) for pairs in self.queries.values())
        return "{:,} dev and {:,} test queries".format(*counts)

    def notes(self, data: Dataset, trained_teachers: Sequence[str]) -> list[str]:
        return []


def sample_size(pairs: Sequence[Pair], config: StudyConfig, settings: CompressSettings) -> tuple[int, int]:
    """The queries of a split and the candidates of each, for texts as long as these."""
    affordable = settings.scored_tokens / pair_tokens(pairs)
    hits = int(np.clip(affordable / settings.fewest_queries, settings.hits // 2, settings.hits))
    hits = max(2, min(hits, config.candidates))
    return min(settings.most_queries, max(settings.fewest_queries, int(affordable / hits))), hits


def _neighbour_queries(sentences: list[str], config: StudyConfig, settings: CompressSettings) -> Pairs:
    count, hits = sample_size([(one, one) for one in sentences], config, settings)
    return queries_among(sentences[:_MOST_SEARCHED], count, hits)


class _Unlabelled(Compress, Agreement):
    """The original's scores stand for gold. Nothing learns from them, so it scores only dev and test."""

    def reference_steps(self, data: Dataset, teacher: ModelStep) -> tuple[ScoreReference, ...]:
        return tuple(
            ScoreReference(teacher, data.splits[split].texts, title=f"Score the {split} queries with the original")
            for split in SPLITS
        )

    def with_references(self, data: Dataset, folders: Sequence[Path]) -> Dataset:
        references = [read_reference(folder) for folder in folders]
        dev, test = (
            replace(data.splits[split], scores=tuple(scores.tolist()))
            for split, (scores, _) in zip(SPLITS, references, strict=True)
        )
        return replace(data, scale=self.scale_of(*references[0]), dev=dev, test=test)

    def prediction_step(self, model: ModelStep, data: Dataset, title: str) -> Step:
        if isinstance(model, SourceModel):
            return RecallReference(*self.reference_steps(data, model), title=title)
        return super().prediction_step(model, data, title)

    def guard_pairs(self, dev: Pairs) -> Pairs:
        return guard_pairs(dev, most=min(GUARD_PAIRS, max(1, round(_GUARDED_SHARE * len(dev)))))

    def int8_loss(self, config: StudyConfig) -> float:
        """Any rounding reorders candidates that nearly tie, so int8 may take half of what `keep` allows."""
        loss = super().int8_loss(config)
        if "max_drop" in config.settings.get("int8", {}):
            return loss
        return max(loss, (1 - (config.keep or DEFAULT_KEEP)) / 2)


class CompressOnSearch(_Unlabelled):
    source = "search"

    collection: Collection
    held_out: dict[str, list[Query]]  # the queries of `queries`, each with just its reranked hits

    @staticmethod
    def applies(config: StudyConfig) -> bool:
        return config.compress and config.search is not None

    def read(self, config: StudyConfig, text: Sequence[str]) -> tuple[Dataset, Sequence[str]]:
        assert config.search is not None
        settings: CompressSettings = settings_of(config, "compress")
        self.collection = corpus = load_collection(
            config.search, config.first_stage, config.encoding, config.skip_bad_rows
        )
        wanted = {"max_queries": settings.most_queries, "unjudged_queries": settings.most_queries}
        with _falling_back():
            splits = split_queries(corpus, settings.hits, settings_of(config, "search", wanted))
        train = calibration_pairs(splits.training, corpus)
        count, hits = sample_size(self._pairs(splits.held_out["dev"]).texts, config, settings)
        self.held_out = {
            split: list(islice((replace(one, hits=one.hits[:hits]) for one in own if len(one.hits) > 1), count))
            for split, own in splits.held_out.items()
        }
        self.queries = {split: self._pairs(own) for split, own in self.held_out.items()}
        dev, test = self.queries.values()
        return Dataset(corpus.name, (0.0, 1.0), train, dev, test, corpus.model_written, corpus.warnings), ()

    def _pairs(self, queries: Sequence[Query]) -> Pairs:
        rows = [(number, one.text, place) for number, one in enumerate(queries) for place in one.hits]
        texts = tuple((query, self.collection.texts[place]) for _, query, place in rows)
        return Pairs(texts, groups=tuple(str(number) for number, *_ in rows))

    def calibration_pairs(self, data: Dataset, held_out: frozenset[str]) -> Pairs:
        return data.train

    def describe(self, data: Dataset) -> str:
        return f"{self.collection.size:,} documents: {self._described()}"

    def notes(self, data: Dataset, trained_teachers: Sequence[str]) -> list[str]:
        notes = [
            "Pruning read the hits of queries that are in neither dev nor test: yours, then ones made from the corpus."
        ]
        for split, queries in self.held_out.items():
            if len(queries) < len(judged := self.collection.held_out.get(split, ())):
                notes.append(
                    f"The {split} figures are of a sample: {len(queries):,} of {len(judged):,} judged queries. "
                    "settings.compress.scored_tokens sets its size."
                )
            if any(query.made for query in queries):
                notes.append(f"The {split} queries were made from the corpus, and BM25 found their hits.")
        return notes


class CompressOnText(_Unlabelled):
    source = "text"

    @staticmethod
    def applies(config: StudyConfig) -> bool:
        return config.compress and config.data is None and bool(config.text)

    def read(self, config: StudyConfig, text: Sequence[str]) -> tuple[Dataset, Sequence[str]]:
        with _falling_back():
            dev, test, rest = split_sentences(text)
        settings = settings_of(config, "compress")
        dev_pairs, test_pairs = (_neighbour_queries(own, config, settings) for own in (dev, test))
        self.queries = {"dev": dev_pairs, "test": test_pairs}
        train = queries_among(rest[:_MOST_SEARCHED], _CALIBRATION_QUERIES, _CALIBRATION_CANDIDATES)
        return Dataset(text_name(config), (0.0, 1.0), Pairs(train.texts), dev_pairs, test_pairs), ()

    def describe(self, data: Dataset) -> str:
        return f"with no labels: {self._described()}"


class CompressAlone(_Unlabelled):
    """int8 is checked on built-in sentences. `reason` is why the user's text was not used, if any was given."""

    source = "built-in"

    def __init__(self, reason: str | None = None) -> None:
        self.against_pruning = reason or (
            "Pruning needs text like that which the model will read. Give --search DIR, --text PATH or --data PAIRS, "
            "and you also get sizes with half to a fifth of the work, each measured on that text."
        )

    @staticmethod
    def applies(config: StudyConfig) -> bool:
        return config.compress

    def read(self, config: StudyConfig, text: Sequence[str]) -> tuple[Dataset, Sequence[str]]:
        settings: CompressSettings = settings_of(config, "compress")
        settings = settings.model_copy(update={"scored_tokens": min(settings.scored_tokens, _BUILT_IN_TOKENS)})
        dev, test, rest = split_sentences(list(sample_pairs().sentences()))
        dev_pairs, test_pairs = (_neighbour_queries(own, config, settings) for own in (dev, test))
        self.queries = {"dev": dev_pairs, "test": test_pairs}
        unread = queries_among(rest, count=settings.fewest_queries, candidates=1)  # for the estimates of time
        return Dataset("built-in sentences", (0.0, 1.0), Pairs(unread.texts), dev_pairs, test_pairs), ()

    def describe(self, data: Dataset) -> str:
        return f"to check int8 on: {self._described()}"


class CompressOnLabels(Compress, LabelledPairs):
    """The labels choose. Agreement is measured beside them, on queries made of each split's own sentences."""

    source = "labelled"

    @staticmethod
    def applies(config: StudyConfig) -> bool:
        return config.compress and config.data is not None

    def read(self, config: StudyConfig, text: Sequence[str]) -> tuple[Dataset, Sequence[str]]:
        data, _ = super().read(config, text)
        settings: CompressSettings = settings_of(config, "compress")
        settings = settings.model_copy(update={"scored_tokens": settings.scored_tokens // 2})  # the labels cost too
        self.queries = {}
        for split in SPLITS:
            by_key = {sentence_key(sentence): sentence for sentence in sorted(data.splits[split].sentences())}
            if len(by_key) < 3:
                raise UnusableTextError(f"The {split} split has fewer than three different sentences. Give more pairs.")
            sentences = [by_key[key] for key in sorted(by_key, key=fingerprint)]
            self.queries[split] = _neighbour_queries(sentences, config, settings)
        return data, ()

    def side_pairs(self) -> dict[str, tuple[Pair, ...]]:
        return {side_name(split): pairs.texts for split, pairs in self.queries.items()}

    def notes(self, data: Dataset, trained_teachers: Sequence[str]) -> list[str]:
        return [f"If {trained_teachers[0]} has seen these pairs, every Pearson here is optimistic."]


def side_name(split: str) -> str:
    return f"the {split} queries"
