"""A trained model and text: models are chosen and reported by how they agree with it on held-out queries."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from clinsim.data import Dataset, Pairs, sentence_key
from clinsim.data.pairs import fingerprint
from clinsim.errors import ClinsimError
from clinsim.evaluation.criteria import QUERY_SPEARMAN
from clinsim.evaluation.metrics import top_hit_share
from clinsim.results import Metrics, TaskName
from distill.config import StudyConfig, settings_of
from distill.study.steps.reference import ScoreReference, read_reference
from distill.study.steps.step import Step
from distill.study.steps.training import Train
from distill.tasks.settings import AgreementSettings
from distill.tasks.task import Task
from distill.transfer.neighbours import Neighbours

_FEWEST_SENTENCES = 100
_HELD_OUT_SHARE = 0.1  # for dev, and again for test
_MOST_HELD_OUT = 3000
_MOST_SEARCHED = 20_000
_REACH = 50  # a query's candidates come from this many of its nearest sentences, as a first stage's would
_TRAINING_CANDIDATES = 2
_ROOM = 0.05  # beyond the scores seen, for a teacher whose own have no bounds


class Agreement(Task):
    name: ClassVar[TaskName] = "agreement"
    criterion = QUERY_SPEARMAN
    has_labels = False
    teaching: ClassVar[Mapping[str, Any]] = {"contrast_weight": 0}

    def read(self, config: StudyConfig, text: Sequence[str]) -> tuple[Dataset, Sequence[str]]:
        by_key = {key: sentence for sentence in sorted(text) if (key := sentence_key(sentence))}
        # By hash, so that neither the files' names nor the order of their lines decides a split.
        sentences = [by_key[key] for key in sorted(by_key, key=fingerprint)]
        if len(sentences) < _FEWEST_SENTENCES:
            raise ClinsimError(
                f"--text has {len(sentences)} different sentences, and a study with no labels needs at least "
                f"{_FEWEST_SENTENCES}; thousands are better. Add text, one sentence a line, or give --data."
            )
        settings: AgreementSettings = settings_of(config, "agreement")
        held = min(round(_HELD_OUT_SHARE * len(sentences)), _MOST_HELD_OUT)
        dev, test, rest = sentences[:held], sentences[held : 2 * held], sentences[2 * held :]
        train = _queries(rest[:_MOST_SEARCHED], settings.training_pairs // _TRAINING_CANDIDATES, _TRAINING_CANDIDATES)
        name = "+".join(Path(source).resolve().name for source in config.text)
        dev_pairs, test_pairs = (_queries(split, settings.queries, settings.candidates) for split in (dev, test))
        return Dataset(name, (0.0, 1.0), replace(train, groups=None), dev_pairs, test_pairs), rest

    def reference_steps(self, data: Dataset, teacher: Train) -> tuple[Step, ...]:
        return tuple(
            ScoreReference(teacher, pairs.texts, title=f"Score the {split} pairs with the teacher")
            for split, pairs in data.splits.items()
        )

    def with_references(self, data: Dataset, folders: Sequence[Path]) -> Dataset:
        (seen, scale), *_ = references = [read_reference(folder) for folder in folders]
        if not np.ptp(seen):
            raise ClinsimError(
                "The teacher gives every pair of this text the same score. Check the model and the text."
            )
        if scale is None:
            room = _ROOM * np.ptp(seen)
            scale = (round(float(seen.min() - room), 3), round(float(seen.max() + room), 3))
        train, dev, test = (
            replace(pairs, scores=tuple(scores.tolist()))
            for pairs, (scores, _) in zip(data.splits.values(), references, strict=True)
        )
        return Dataset(data.name, scale, train, dev, test)

    def metrics(self, gold: Pairs, scores: np.ndarray) -> Metrics:
        assert gold.scores is not None and gold.groups is not None
        by_query = {
            "query_spearman": self.criterion.quality(gold, scores),
            "top_hit": top_hit_share(gold.scores, scores, gold.groups),
        }
        return super().metrics(gold, scores).model_copy(update=by_query)

    def notes(self, data: Dataset, trained_teachers: Sequence[str]) -> list[str]:
        queries = len(set(data.test.groups or ()))
        return [
            f"There are no labels, so every figure is agreement with {trained_teachers[0]}, mistakes included. Dev and "
            f"test each have {queries} queries of held-out sentences, with candidates that share words with them.",
            "Students have no controls, since without a teacher there is nothing to learn from.",
        ]


def _queries(sentences: list[str], count: int, candidates: int) -> Pairs:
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
