"""The steps that make a student's clinical bundles: train a conflict head over it, then choose a strictness."""

from dataclasses import dataclass
from functools import cache
from random import Random

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from clinsim.clinical.head import ConflictHead
from clinsim.clinical.lexicon import compiled
from clinsim.clinical.word_lists import built_in_lists, parse, with_built_in
from clinsim.data import Pairs, Scale
from clinsim.data.pairs import fingerprint
from clinsim.evaluation.criteria import CRITERIA
from clinsim.family import Settings
from clinsim.runtime import load
from clinsim.runtime.clinical import CONFLICT_HEAD_FILE, TextReader
from distill.study.steps.costs import Needs, Pace
from distill.study.steps.ladder import BundleStep
from distill.study.steps.step import Context, Step
from distill.study.steps.training import SCORING_COPIES, ModelStep
from distill.study.steps.transfer import MakeTransferSet
from distill.teaching.conflict_head import Examiner, choose_strictness, fit_conflict_head, penalty_span
from distill.transfer.contrasts.clinical import rule_made_contrasts, written_contrasts
from export.clinical import clinical_bundle

_MOST_SOURCES = 10_000  # sentences that the rules edit
_CONFLICTING_SHARE = 0.5  # of gold pairs, at most about


class ProbeSettings(Settings):
    most: PositiveInt | None = None  # of each kind in each half of a built-in set; None is all of them


class ClinicalSettings(Settings):
    strictness: NonNegativeFloat | None = None  # None is chosen on dev
    max_drop: float = Field(0.004, ge=0, le=1)  # on dev, that the chosen strictness may cost
    written_triples: NonNegativeInt = 3000
    rule_made_triples: NonNegativeInt = 1500
    gold_pairs: NonNegativeInt = 6000


@cache
def built_in_digest() -> str:
    """Of the package's word lists and triples, so that an edit of either trains the head again."""
    return fingerprint([built_in_lists(), written_contrasts()])


@dataclass(frozen=True, eq=False)
class FitConflictHead(Step):
    kind = "conflict-head"

    model: ModelStep  # a bundle
    transfer: MakeTransferSet  # for its sentences, and what it holds out
    probe_keys: frozenset[str] | None  # of the user's sentences that no triple may have
    gold: Pairs
    scale: Scale
    written_triples: int
    rule_made_triples: int
    lexicon: str  # the user's
    built_in: str

    def run(self, context: Context) -> None:
        held_out, chance = self.transfer.held_out | (self.probe_keys or frozenset()), Random(0)
        written, sources = written_contrasts(held_out), list(self.transfer.sources()[0])
        chance.shuffle(written)
        chance.shuffle(sources)
        written = written[: self.written_triples]
        sentences = sources[:_MOST_SOURCES] + [one.sentence for one in written]
        contrasts = [written, rule_made_contrasts(sentences, self.rule_made_triples, held_out)]
        examiner = self.examiner(self.model, context)
        head = fit_conflict_head(examiner, contrasts, self.gold.texts, self.gold.scores or (), self.scale)
        (context.out / CONFLICT_HEAD_FILE).write_text(head.to_json(), encoding="utf-8")

    def examiner(self, model: ModelStep, context: Context) -> Examiner:
        scorer = load(context.folder(model), torch.get_num_threads())
        reader = TextReader(compiled(with_built_in(self.lexicon)), scorer.max_length)
        return Examiner(lambda pairs: scorer.score_counted(pairs).scores, reader)

    def cost(self, pace: Pace) -> float:
        pairs = 2 * (self.written_triples + self.rule_made_triples) + _CONFLICTING_SHARE * len(self.gold)
        return 2 + pairs / 4000 + self.model.scoring_cost(pairs, pace)

    def needs(self) -> Needs:
        return Needs.of_model(self.model.training.weight_bytes, SCORING_COPIES)


@dataclass(frozen=True, eq=False)
class AddConflictHead(BundleStep):
    """With no `probes`, only the figure on dev chooses the strictness."""

    kind, verb = "add-conflict-head", "Add the conflict head to"

    head: FitConflictHead
    dev: Pairs
    criterion: str
    probes: tuple[tuple[str, str, str], ...]  # of the dev halves
    strictness: float | None
    max_drop: float

    def run(self, context: Context) -> None:
        weights = (context.folder(self.head) / CONFLICT_HEAD_FILE).read_text(encoding="utf-8")
        head, examiner = (
            ConflictHead.from_json(weights, *penalty_span(self.head.scale)),
            self.head.examiner(self.below, context),
        )
        strictness = self._chosen(head, examiner) if self.strictness is None else self.strictness
        lists, own = examiner.reader.lexicon.lists, len(parse(self.head.lexicon))
        clinical_bundle(context.folder(self.below), context.out, lists, head, strictness, own)

    def _chosen(self, head: ConflictHead, examiner: Examiner) -> float:
        def quality(scores: np.ndarray) -> float:
            value = CRITERIA[self.criterion].quality(self.dev, scores)
            return -1.0 if value is None else value

        plain = examiner.score(self.dev.texts)
        probes = examiner.triples(self.probes) if self.probes else None
        dev = examiner.pairs(self.dev.texts, plain)
        return choose_strictness(head, probes, dev, quality, quality(plain) - self.max_drop)

    def cost(self, pace: Pace) -> float:
        return super().cost(pace) + self.below.scoring_cost(len(self.dev) + 2 * len(self.probes), pace)
