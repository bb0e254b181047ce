"""The steps that give a clinical bundle a verifier. It reads a study's pairs once, for all of its bundles."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from clinsim.clinical.lexicon import compiled
from clinsim.clinical.word_lists import with_built_in
from clinsim.data import Pair
from clinsim.evaluation.metrics import pearson
from clinsim.progress import track
from clinsim.runtime import Scorer, load
from clinsim.runtime.clinical import TextReader
from clinsim.runtime.composite import read_composite
from clinsim.runtime.manifest import CARD_FILE, Origin, read_manifest
from clinsim.runtime.model import Model
from clinsim.runtime.pipeline import Scored
from clinsim.runtime.verified import Examined, VerifiedManifest, examine, verified_scores
from clinsim.runtime.verifier import Verifier
from clinsim_torch.checkpoints.bundle_folder import BundleFolder
from clinsim_torch.checkpoints.hub import Checkpoint
from clinsim_torch.imported import import_trained
from distill.students.family import transformer_flops
from distill.study.steps.clinical import StrictBundle
from distill.study.steps.model import SCORING_COPIES
from distill.study.steps.step import Context, CostModel, Needs, Step
from export.clinical import measured_span, verified_bundle
from export.fp32 import export_bundle
from export.guard import MAX_DROP, quantize_guarded
from export.parity import builtin_pairs

_EXPORT_COPIES = 6  # of the weights
_GUARD_PAIRS = 100
_EXPORT_PAIRS = 1200  # as many as take about the time of an export and its checks
_INT8_COST = 0.4
_USUAL_FLOPS = 45e6  # for a token, where a bundle's shape is not known
_CHUNK = 256
_FILE = "examined.npz"


@dataclass(frozen=True, eq=False)
class PrepareVerifier(Step):
    """An inference model as an int8 bundle. One that is a bundle already, such as a pruned one, is taken as it is."""

    kind = "prepare-verifier"

    start: Checkpoint
    label: str

    def run(self, context: Context) -> None:
        if isinstance(self.start, BundleFolder):
            for name in (*self.start.files, CARD_FILE):
                if (self.start.folder / name).is_file():
                    shutil.copyfile(self.start.folder / name, context.out / name)
            return
        exported, pairs = context.work / "float", builtin_pairs(_GUARD_PAIRS)
        shutil.rmtree(exported, ignore_errors=True)
        exported.mkdir()
        origin = Origin(label=self.label, family="imported", checkpoint=self.label)
        export_bundle(import_trained(self.start.folder), origin, exported)
        exact = load(exported).score_counted(pairs).scores

        def quality(scorer: Scorer) -> float | None:
            return pearson(exact, scorer.score_counted(pairs).scores)

        quantize_guarded(exported, context.out, pairs, quality, MAX_DROP, threads=torch.get_num_threads())

    def pair_seconds(self, costs: CostModel) -> float:
        known = "num_hidden_layers" in self.start.config
        flops = transformer_flops(None, self.start.config) if known else _USUAL_FLOPS
        return _INT8_COST * flops * costs.pair_tokens / costs.cpu

    def cost(self, costs: CostModel) -> float:
        return 1 if isinstance(self.start, BundleFolder) else 15 + _EXPORT_PAIRS * self.pair_seconds(costs)

    def needs(self) -> Needs:
        return Needs.of_model(self.start.weight_bytes, _EXPORT_COPIES)


@dataclass(frozen=True, eq=False)
class VerifyPairs(Step):
    kind, version = "verify-pairs", 2

    verifier: PrepareVerifier
    pairs: tuple[Pair, ...]
    lexicon: str  # the user's
    built_in: str

    def run(self, context: Context) -> None:
        verifier = Verifier(Model(context.folder(self.verifier), torch.get_num_threads()))
        reader, distinct = TextReader(compiled(with_built_in(self.lexicon))), list(dict.fromkeys(self.pairs))
        starts = track(range(0, len(distinct), _CHUNK), "verifying")
        chunks = [examine(distinct[start : start + _CHUNK], reader, verifier) for start in starts]
        agreement, cut = map(np.concatenate, zip(*chunks, strict=True))
        np.savez(context.out / _FILE, agreement=agreement, cut=cut)

    def found(self, context: Context) -> dict[Pair, tuple[float, bool]]:
        saved = np.load(context.folder(self) / _FILE)
        return dict(zip(dict.fromkeys(self.pairs), zip(saved["agreement"], saved["cut"], strict=True), strict=True))

    def cost(self, costs: CostModel) -> float:
        return 2 + len(set(self.pairs)) * self.verifier.pair_seconds(costs.on(self.pairs))

    def needs(self) -> Needs:
        return Needs.of_model(self.verifier.start.weight_bytes, SCORING_COPIES)


@dataclass(frozen=True, eq=False)
class AddVerifier(StrictBundle):
    """`below` is a clinical bundle. `read` holds all the pairs that the study will ask it to score."""

    kind = "add-verifier"

    verifier: PrepareVerifier
    read: tuple[VerifyPairs, ...]
    has_labels: bool

    def run(self, context: Context) -> None:
        folder = context.folder(self.below)
        base, clinical = Model(folder, torch.get_num_threads(), strictness=0), read_manifest(folder).clinical
        assert clinical is not None
        span, strictness = clinical.span if self.has_labels else measured_span(base), self.strictness
        if strictness is None:

            def scores_of(pairs: Sequence[Pair]) -> Callable[[float], np.ndarray]:
                agreement = self._examined(pairs, context).agreement
                return partial(verified_scores, base.score_each(pairs).scores, agreement, span)

            dev = scores_of(self.dev.texts)
            probes = [(sentence, other) for sentence, *others in self.probes for other in others]
            strictness = self.chosen_strictness(dev(0), dev, scores_of(probes) if probes else None)
        verified_bundle(folder, context.folder(self.verifier), context.out, strictness, span)

    def scorer(self, context: Context) -> Callable[[Sequence[Pair]], Scored]:
        """The bundle's own scores, from what its verifier has read already."""
        manifest = read_composite(context.folder(self), VerifiedManifest)
        base = Model(context.folder(self) / "base", torch.get_num_threads(), strictness=0)

        def score(pairs: Sequence[Pair]) -> Scored:
            (scores, cut), examined = base.score_each(pairs), self._examined(pairs, context)
            cut |= examined.cut & (scores > manifest.span[0])
            return Scored(verified_scores(scores, examined.agreement, manifest.span, manifest.strictness), cut.sum())

        return score

    def _examined(self, pairs: Sequence[Pair], context: Context) -> Examined:
        found = {pair: row for step in self.read for pair, row in step.found(context).items()}
        return Examined(*map(np.array, zip(*map(found.__getitem__, pairs), strict=True)))

    def needs(self) -> Needs:
        return Needs.of_model(self.training.weight_bytes + self.verifier.start.weight_bytes, SCORING_COPIES)
