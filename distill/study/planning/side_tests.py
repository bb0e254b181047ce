"""What every model is scored on beside dev and test: the clinical probes, and the sets named by --also-test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from clinsim.data import Dataset, Pair, Pairs, ReadOptions, Scale, load_scored, sentence_key
from clinsim.errors import ClinsimError
from clinsim.evaluation.metrics import mean_metrics, measure, pearson_interval
from clinsim.evaluation.probes import Probe, load_probes, probe_pairs, summarize_probes, thinned, unseen
from clinsim.results import NOTES, PLAIN, OtherTest
from distill.config import StudyConfig

PROBES = "the probes"


@dataclass(frozen=True)
class SideTests:
    probes: tuple[Probe, ...]
    others: dict[str, Pairs]  # by the name that a report shows
    warnings: tuple[str, ...]
    probe_sets: dict[str, tuple[Probe, ...]] = field(default_factory=dict)  # those worded as notes, and the user's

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
        return {name: pairs for name, pairs in named.items() if pairs}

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
