"""The steps in which a teacher reads a transfer set, and those that draw further pairs by what it scored."""

import math
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from clinsim.data import Pair
from clinsim.files import replacing
from clinsim.progress import track
from clinsim.runtime.comparison import Cosine
from clinsim_torch.token_table import read_token_table
from clinsim_torch.training.device import mixed_precision
from distill.study.steps.model import SCORING_COPIES, ModelStep, SourceModel, load_best
from distill.study.steps.step import LIBRARIES_BYTES, UNKEYED, Context, CostModel, Needs, Step, is_done
from distill.study.steps.transfer import MakeTokenTable, MakeTransferSet, TextStep
from distill.teaching.targets import join_teachers, save_teacher_vectors
from distill.transfer.mining import PairMiner
from distill.transfer.transfer_set import TransferSet

_SAVED_EVERY = 512  # transfer inputs: under two minutes of BERT-base on two cores, even at full length
_GPU_BATCH = 256
_SENTENCES_IN_SHARD, _PAIRS_IN_SHARD = 40_000, 4_000


@dataclass(frozen=True, eq=False)
class LabelShard(Step):
    """The teacher's output for every `shards`-th input: a vector for a sentence, or a score for a pair."""

    kind = "label-shard"

    teacher: tuple[SourceModel, ...]  # its seeds; the best on dev teaches
    transfer: TextStep
    shard: int
    shards: int
    bundle: ModelStep | None = None  # a faster form of a teacher that lends only scores, used on a CPU

    @property
    def required(self) -> tuple[Step, ...]:
        """PyTorch scores for a teacher that would not export."""
        return (*self.teacher, self.transfer)

    def run(self, context: Context) -> None:
        transfer = TransferSet.load(context.folder(self.transfer))
        saved_every = _SAVED_EVERY if context.device == "cpu" else 32 * _SAVED_EVERY
        texts = (transfer.sentences if self.teacher[0].row.two_towers else transfer.pairs)[self.shard :: self.shards]
        read, parts = self._reader(context), []
        for start in track(range(0, len(texts), saved_every), "teacher's outputs"):
            path = context.work / f"{start}-{start + saved_every}.npz"
            part = _saved_part(path)
            if part is None:
                part = read(texts[start : start + saved_every])
                with replacing(path) as draft:
                    np.savez(draft, outputs=part)
            parts.append(part)
        np.save(context.out / "outputs.npy", np.concatenate(parts) if parts else np.empty((0, 1)))

    def _reader(self, context: Context) -> Callable[[Sequence[Any]], np.ndarray]:
        exported = self.bundle if self.bundle and is_done(self.bundle, context.store) else None
        if (exported and context.device == "cpu") or self.teacher[0].is_bundle:
            score = (exported or self.teacher[0]).scorer(context)
            return lambda pairs: score(pairs).scores[:, None]
        model = load_best(self.teacher, context)
        pipeline = model.pipeline(32 if context.device == "cpu" else _GPU_BATCH)

        def read(texts: Sequence[Any]) -> np.ndarray:
            with mixed_precision(model.network):
                if self.teacher[0].row.two_towers:
                    return pipeline.outputs(texts)[0].astype(np.float16)
                return pipeline.score(texts).scores[:, None]

        return read

    def cost(self, costs: CostModel) -> float:
        costs = costs.on_transfer()
        (sentences, pairs), teacher = self.transfer.planned_size(), self.teacher[0]
        count = (sentences / 2 if teacher.row.two_towers else pairs) / self.shards
        if self.bundle and costs.device == costs.cpu:
            return 1 + self.bundle.scoring_cost(count, costs)
        return 1 + count * teacher.pair_flops(costs) / costs.mixed

    def needs(self) -> Needs:
        return Needs.of_model(self.teacher[0].weight_bytes, SCORING_COPIES, gpu=not self.teacher[0].is_bundle)


def _saved_part(path: Path) -> np.ndarray | None:
    try:
        with np.load(path) as saved:  # a zip, so its CRC shows damage
            return saved["outputs"]
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
        return None


@dataclass(frozen=True, eq=False)
class Label(Step):
    """Joins the shards into the stored scores, and vectors, that every student of this teacher reads."""

    kind = "label"

    teacher: tuple[SourceModel, ...]
    transfer: TextStep
    shards: tuple[LabelShard, ...]
    name: str = field(metadata=UNKEYED)  # the teacher's

    def transfer_set(self, context: Context) -> TransferSet:
        return TransferSet.load(context.folder(self.transfer))

    def scores(self, context: Context) -> np.ndarray:
        """Of its transfer set's pairs, on the study's scale."""
        path = context.folder(self) / "scores.npy"
        return np.load(path) if path.exists() else np.empty(0, np.float32)

    def calibration(self, context: Context) -> Cosine | None:
        if not self.teacher[0].row.two_towers:
            return None
        comparison = load_best(self.teacher, context).pipeline().comparison
        return comparison.cosine if comparison else None

    def needs(self) -> Needs:
        return Needs(1, LIBRARIES_BYTES + SCORING_COPIES * self.teacher[0].weight_bytes)

    def run(self, context: Context) -> None:
        transfer = self.transfer_set(context)
        if not transfer.sentences:  # the text had no word to substitute, or no new pair
            return
        parts = [np.load(context.folder(shard) / "outputs.npy") for shard in self.shards]
        outputs = np.empty((sum(map(len, parts)), parts[0].shape[1]), parts[0].dtype)
        for shard, part in enumerate(parts):
            outputs[shard :: len(parts)] = part.reshape(-1, outputs.shape[1])
        cosine = self.calibration(context)
        if cosine is None:
            np.save(context.out / "scores.npy", outputs[:, 0])
            return
        place = {sentence: at for at, sentence in enumerate(transfer.sentences)}
        first, second = (outputs[[place[pair[side]] for pair in transfer.pairs]].astype(np.float32) for side in (0, 1))
        np.save(context.out / "scores.npy", cosine.score(first, second))
        np.save(context.out / "vectors.npy", outputs)


def labelling(name: str, seeds: tuple[SourceModel, ...], transfer: TextStep, bundle: ModelStep | None = None) -> Label:
    """The steps in which the teacher `name` reads a transfer set."""
    sentences, pairs = transfer.planned_size()
    count = math.ceil(sentences / _SENTENCES_IN_SHARD if seeds[0].row.two_towers else pairs / _PAIRS_IN_SHARD)
    title, joining = transfer.labelling_titles(name)
    shards = tuple(
        LabelShard(seeds, transfer, shard, count, bundle, title=f"{title}, part {shard + 1} of {count}")
        for shard in range(count)
    )
    return Label(seeds, transfer, shards, name, title=joining)


@dataclass(frozen=True, eq=False)
class JoinVectors(Step):
    kind = "join-vectors"

    labels: tuple[Label, ...]  # of two-tower models
    substituted: tuple[Label, ...] = ()  # the same models' vectors for more sentences

    def transfer_set(self, context: Context) -> TransferSet:
        """Its sentences are in the order of the joined vectors."""
        transfer = self.labels[0].transfer_set(context)
        return (
            transfer.mixed_with(self.substituted[0].transfer_set(context).sentences) if self.substituted else transfer
        )

    def planned_sentences(self) -> int:
        return sum(label.transfer.planned_size()[0] for label in (*self.labels[:1], *self.substituted[:1]))

    def cost(self, costs: CostModel) -> float:
        sentences = self.planned_sentences()
        return 1 + 500 * sentences * min(sentences, 50_000) / costs.device

    def needs(self) -> Needs:
        return Needs(1, 4 * LIBRARIES_BYTES, gpu=True)

    def run(self, context: Context) -> None:
        sentences = self.transfer_set(context).sentences
        vectors = [
            _vectors_of(sentences, (label, *self.substituted[at : at + 1]), context)
            for at, label in enumerate(self.labels)
        ]
        calibrations = [label.calibration(context) for label in self.labels]
        save_teacher_vectors(
            join_teachers(vectors, [calibration for calibration in calibrations if calibration], context.device),
            context.out,
        )


def _vectors_of(sentences: Sequence[str], labels: Sequence[Label], context: Context) -> np.ndarray:
    read = {label: own for label in labels if (own := label.transfer_set(context).sentences)}
    place = {sentence: at for at, sentence in enumerate(chain(*read.values()))}
    vectors = np.concatenate([np.load(context.folder(label) / "vectors.npy") for label in read])
    return vectors[[place[sentence] for sentence in sentences]]


@dataclass(frozen=True, eq=False)
class MinePairs(TextStep):
    """Its key knows the shards before it and not those after, so a larger run keeps a smaller run's shards."""

    kind = "mine-pairs"
    version = 2

    transfer: MakeTransferSet
    table: MakeTokenTable | None
    size: int
    earlier: tuple["MinePairs", ...]
    scored: tuple[Label, ...]  # these steer the draw; more would make every shard wait for the one before

    def run(self, context: Context) -> None:
        base, made = self.transfer, TransferSet.load(context.folder(self.transfer))
        miner = PairMiner(
            *base.sources(),
            made.pairs[: len(made.gold_rows)],
            read_token_table(context.folder(self.table)) if self.table else None,
        )
        known = {pair for step in (base, *self.earlier) for pair in TransferSet.load(context.folder(step)).pairs}
        scored = [pair for label in self.scored for pair in label.transfer_set(context).pairs]
        scores = np.concatenate([label.scores(context) for label in self.scored])
        pairs = miner.draw(self.size, len(self.earlier), base.held_out, known, (scored, scores))
        TransferSet.of_pairs(pairs).save(context.out)

    def planned_size(self) -> tuple[int, int]:
        return 2 * self.size, self.size

    def labelling_titles(self, teacher: str) -> tuple[str, str]:
        what = f"shard {len(self.earlier) + 1} of further pairs"
        return f"Score {what} with {teacher}", f"Join the scores of {teacher} for {what}"

    def cost(self, costs: CostModel) -> float:
        return 2 + self.size * costs.transfer_tokens / 15_000


@dataclass(frozen=True, eq=False)
class QueryPairs(MinePairs):
    """A shard of queries with their hits. They are drawn beforehand, so that no worker needs the corpus's index."""

    kind = "query-pairs"
    version = 1

    pairs: tuple[Pair, ...]

    def run(self, context: Context) -> None:
        TransferSet.of_pairs(list(self.pairs)).save(context.out)

    def cost(self, costs: CostModel) -> float:
        return 1
