"""The steps that lay word lists and a conflict head over a bundle."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from random import Random

import numpy as np
import torch

from clinsim.clinical.head import BUILT_IN_HEAD, ConflictHead, penalty_span
from clinsim.clinical.lexicon import compiled
from clinsim.clinical.word_lists import built_in_lists, parse, with_built_in
from clinsim.data import Pairs, Scale
from clinsim.data.pairs import fingerprint
from clinsim.evaluation.criteria import CRITERIA
from clinsim.runtime import load
from clinsim.runtime.clinical import CONFLICT_HEAD_FILE, TextReader
from distill.study.steps.bundles import BundleStep
from distill.study.steps.model import SCORING_COPIES, ModelStep
from distill.study.steps.step import Context, CostModel, Needs, Step
from distill.study.steps.transfer import MakeTransferSet
from distill.teaching.conflict_head import Examiner, choose_strictness, fit_conflict_head
from distill.transfer.contrasts.clinical import rule_made_contrasts, written_contrasts
from export.clinical import clinical_bundle, measured_span

_MOST_SOURCES = 10_000  # sentences that the rules edit
_CONFLICTING_SHARE = 0.5  # of gold pairs, at most about

AtStrictness = Callable[[float], np.ndarray]


def _examiner(bundle: Path, lexicon: str) -> Examiner:
    scorer = load(bundle, torch.get_num_threads())
    return Examiner(lambda pairs: scorer.score_counted(pairs).scores, TextReader(compiled(with_built_in(lexicon))))


@cache
def built_in_digest() -> str:
    """Of the package's word lists, triples and head, so that an edit of one makes the clinical bundles again."""
    return fingerprint([built_in_lists(), written_contrasts(), BUILT_IN_HEAD.read_text(encoding="utf-8")])


@dataclass(frozen=True, eq=False)
class FitConflictHead(Step):
    kind, version = "conflict-head", 2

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
        examiner = _examiner(context.folder(self.model), self.lexicon)
        head = fit_conflict_head(examiner, contrasts, self.gold.texts, self.gold.scores or (), self.scale)
        (context.out / CONFLICT_HEAD_FILE).write_text(head.to_json(), encoding="utf-8")

    def cost(self, costs: CostModel) -> float:
        pairs = 2 * (self.written_triples + self.rule_made_triples) + _CONFLICTING_SHARE * len(self.gold)
        return 2 + pairs / 4000 + self.model.scoring_cost(pairs, costs)

    def needs(self) -> Needs:
        return Needs.of_model(self.model.training.weight_bytes, SCORING_COPIES)


@dataclass(frozen=True, eq=False)
class StrictBundle(BundleStep):
    """A bundle that heeds conflicts, as far as `strictness` says or else as far as dev allows."""

    dev: Pairs
    criterion: str
    probes: tuple[tuple[str, str, str], ...]  # of the dev halves
    strictness: float | None
    max_drop: float

    def chosen_strictness(self, plain: np.ndarray, dev: AtStrictness, probes: AtStrictness | None) -> float:
        def quality(scores: np.ndarray) -> float:
            value = CRITERIA[self.criterion].quality(self.dev, scores)
            return -1.0 if value is None else value

        return choose_strictness(lambda strictness: quality(dev(strictness)), probes, quality(plain) - self.max_drop)

    def cost(self, costs: CostModel) -> float:
        choosing = len(self.dev) + 2 * len(self.probes) if self.strictness is None else 0
        return 1 + self.below.scoring_cost(choosing, costs)

    @property
    def relative_cost(self) -> float:  # type: ignore[override]
        return self.below.relative_cost

    def _write_clinical(self, context: Context, weights: Path, span: Scale, lexicon: str) -> None:
        head, source = ConflictHead.from_json(weights.read_text(encoding="utf-8"), *span), context.folder(self.below)
        examiner, strictness = _examiner(source, lexicon), self.strictness
        if strictness is None:
            plain = examiner.score(self.dev.texts)
            dev = partial(examiner.pairs(self.dev.texts, plain).adjusted, head)
            probes = partial(examiner.triples(self.probes).adjusted, head) if self.probes else None
            strictness = self.chosen_strictness(plain, dev, probes)
        clinical_bundle(source, context.out, examiner.reader.lexicon.lists, head, strictness, len(parse(lexicon)))


@dataclass(frozen=True, eq=False)
class AddConflictHead(StrictBundle):
    kind, version = "add-conflict-head", 2

    head: FitConflictHead

    def run(self, context: Context) -> None:
        weights = context.folder(self.head) / CONFLICT_HEAD_FILE
        self._write_clinical(context, weights, penalty_span(self.head.scale), self.head.lexicon)


@dataclass(frozen=True, eq=False)
class AddBuiltInHead(StrictBundle):
    """For a model that would take long to score a head's training pairs, or whose owner has no labels."""

    kind = "add-built-in-head"

    scale: Scale | None  # of the labels, if there are any
    lexicon: str
    built_in: str

    def run(self, context: Context) -> None:
        span = penalty_span(self.scale) if self.scale else measured_span(load(context.folder(self.below)))
        self._write_clinical(context, BUILT_IN_HEAD, span, self.lexicon)
