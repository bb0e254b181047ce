"""A trained model and text: models are chosen and reported by how they agree with it on held-out queries."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from clinsim.data import Dataset, Pairs, Scale, sentence_key
from clinsim.data.pairs import fingerprint
from clinsim.errors import ClinsimError
from clinsim.evaluation.criteria import QUERY_SPEARMAN
from clinsim.evaluation.metrics import Metrics, top_hit_share
from distill.config import StudyConfig, settings_of
from distill.settings import AgreementSettings
from distill.study.planning.task import Task, TooLittleTextError
from distill.study.steps.model import ModelStep, ScoreReference, read_reference
from distill.study.steps.step import Step
from distill.transfer.neighbours import Neighbours

_FEWEST_SENTENCES = 100
_HELD_OUT_SHARE = 0.1  # for dev, and again for test
_MOST_HELD_OUT = 3000
_MOST_SEARCHED = 20_000
_REACH = 50  # a query's candidates come from this many of its nearest sentences, as a first stage's would
_TRAINING_CANDIDATES = 2
_ROOM = 0.05  # beyond the scores seen, for a teacher whose own have no bounds


class Agreement(Task):
    name = presenter = "agreement"
    criterion = QUERY_SPEARMAN
    has_labels = False
    teaching: ClassVar[Mapping[str, Any]] = {"contrast_weight": 0}

    @staticmethod
    def applies(config: StudyConfig) -> bool:
        return config.data is None

    def read(self, config: StudyConfig, text: Sequence[str]) -> tuple[Dataset, Sequence[str]]:
        dev, test, rest = split_sentences(text)
        settings: AgreementSettings = settings_of(config, "agreement")
        train = queries_among(
            rest[:_MOST_SEARCHED], settings.training_pairs // _TRAINING_CANDIDATES, _TRAINING_CANDIDATES
        )
        dev_pairs, test_pairs = (queries_among(split, settings.queries, settings.candidates) for split in (dev, test))
        return Dataset(text_name(config), (0.0, 1.0), replace(train, groups=None), dev_pairs, test_pairs), rest

    def reference_steps(self, data: Dataset, teacher: ModelStep) -> tuple[Step, ...]:
        return tuple(
            ScoreReference(teacher, pairs.texts, title=f"Score the {split} pairs with the teacher")
            for split, pairs in data.splits.items()
        )

    def with_references(self, data: Dataset, folders: Sequence[Path]) -> Dataset:
        references = [read_reference(folder) for folder in folders]
        train, dev, test = (
            replace(pairs, scores=tuple(scores.tolist()))
            for pairs, (scores, _) in zip(data.splits.values(), references, strict=True)
        )
        return Dataset(data.name, self.scale_of(*references[0]), train, dev, test)

    @staticmethod
    def scale_of(seen: np.ndarray, scale: Scale | None) -> Scale:
        """The teacher's own, or else the range of the scores that it was seen to give."""
        if not np.ptp(seen):
            raise ClinsimError(
                "The teacher gives every pair of this text the same score. Check the model and the text."
            )
        room = _ROOM * np.ptp(seen)
        return scale or (round(float(seen.min() - room), 3), round(float(seen.max() + room), 3))

    def metrics(self, gold: Pairs, scores: np.ndarray) -> Metrics:
        assert gold.scores is not None and gold.groups is not None
        by_query = {
            "query_spearman": self.criterion.quality(gold, scores),
            "top_hit": top_hit_share(gold.scores, scores, gold.groups),
        }
        return super().metrics(gold, scores).updated(**by_query)

    def notes(self, data: Dataset, trained_teachers: Sequence[str]) -> list[str]:
        queries = len(set(data.test.groups or ()))
        return [
            f"There are no labels, so every figure is agreement with {trained_teachers[0]}, mistakes included. Dev and "
            f"test each have {queries} queries of held-out sentences, with candidates that share words with them.",
            "Students have no controls, since without a teacher there is nothing to learn from.",
        ]


def text_name(config: StudyConfig) -> str:
    return "+".join(Path(source).resolve().name for source in config.text)


def split_sentences(text: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """Its different sentences: those of dev, those of test, and the rest."""
    by_key = {key: sentence for sentence in sorted(text) if (key := sentence_key(sentence))}
    # By hash, so that neither the files' names nor the order of their lines decides a split.
    sentences = [by_key[key] for key in sorted(by_key, key=fingerprint)]
    if len(sentences) < _FEWEST_SENTENCES:
        raise TooLittleTextError(
            f"--text has {len(sentences)} different sentences, and with no labels at least {_FEWEST_SENTENCES} are "
            "needed; thousands are better. Add text, one sentence a line, or give --data."
        )
    held = min(round(_HELD_OUT_SHARE * len(sentences)), _MOST_HELD_OUT)
    return sentences[:held], sentences[held : 2 * held], sentences[2 * held :]


def queries_among(sentences: list[str], count: int, candidates: int) -> Pairs:
    """The first sentences as queries, each with others whose ranks are drawn on a log scale."""
    nearest = Neighbours(sentences).of(sentences[:count], _REACH)
    reach, generator = nearest.shape[1], np.random.default_rng(0)
    chances = 1 / np.arange(1, reach + 1)
    rows = [
        (number, sentences[place])
        for number, near in enumerate(nearest)
        for place in generator.choice(near, min(candidates, reach), replace=False, p=chances / chances.sum())
    ]
    return Pairs(tuple((sentences[n], other) for n, other in rows), None, tuple(str(n) for n, _ in rows))
