"""The steps in which a teacher reads a transfer set."""

import math
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np

from clinsim.files import replacing
from clinsim.progress import track
from clinsim.runtime.comparison import Cosine
from clinsim.training.device import mixed_precision
from distill.families import FAMILIES
from distill.study.steps.costs import LIBRARIES_BYTES, Needs, Pace
from distill.study.steps.step import UNKEYED, Context, Step
from distill.study.steps.training import SCORING_COPIES, Train, load_best
from distill.study.steps.transfer import MakeTransferSet, SubstituteWords
from distill.teaching.teacher_vectors import join_teachers, save_teacher_vectors
from distill.transfer.transfer_set import TransferSet

_SAVED_EVERY = 512  # transfer inputs: under two minutes of BERT-base on two cores, even at full length
_GPU_BATCH = 256
_SENTENCES_IN_SHARD, _PAIRS_IN_SHARD = 40_000, 4_000


@dataclass(frozen=True, eq=False)
class LabelShard(Step):
    """The teacher's output for every `shards`-th input: a vector for a sentence, or a score for a pair."""

    kind = "label-shard"

    teacher: tuple[Train, ...]  # its seeds; the best on dev teaches
    transfer: MakeTransferSet | SubstituteWords
    shard: int
    shards: int

    def run(self, context: Context) -> None:
        transfer = TransferSet.load(context.folder(self.transfer))
        model = load_best(self.teacher, context)
        pipeline = model.pipeline(32 if context.device == "cpu" else _GPU_BATCH)
        saved_every = _SAVED_EVERY if context.device == "cpu" else 32 * _SAVED_EVERY
        texts = (transfer.sentences if pipeline.encodes_apart else transfer.pairs)[self.shard :: self.shards]
        parts = []
        for start in track(range(0, len(texts), saved_every), "teacher's outputs"):
            path = context.work / f"{start}-{start + saved_every}.npz"
            part = _saved_part(path)
            if part is None:
                with mixed_precision(model.network):
                    part = pipeline.outputs(texts[start : start + saved_every])[0]
                part = part.astype(np.float16) if pipeline.encodes_apart else part
                with replacing(path) as draft:
                    np.savez(draft, outputs=part)
            parts.append(part)
        np.save(context.out / "outputs.npy", np.concatenate(parts) if parts else np.empty(0))

    def cost(self, pace: Pace) -> float:
        (sentences, pairs), teacher = self.transfer.planned_size(), self.teacher[0]
        count = sentences / 2 if FAMILIES[teacher.family].two_towers else pairs
        return 1 + count / self.shards * teacher.pair_flops(pace) / pace.mixed

    def needs(self) -> Needs:
        return Needs.of_model(self.teacher[0].weight_bytes, SCORING_COPIES, gpu=True)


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

    teacher: tuple[Train, ...]
    transfer: MakeTransferSet | SubstituteWords
    shards: tuple[LabelShard, ...]
    name: str = field(metadata=UNKEYED)  # the teacher's

    def transfer_set(self, context: Context) -> TransferSet:
        return TransferSet.load(context.folder(self.transfer))

    def calibration(self, context: Context) -> Cosine | None:
        comparison = load_best(self.teacher, context).pipeline().comparison
        return comparison.cosine if comparison else None

    def needs(self) -> Needs:
        return Needs(1, LIBRARIES_BYTES + SCORING_COPIES * self.teacher[0].weight_bytes)

    def run(self, context: Context) -> None:
        transfer = self.transfer_set(context)
        if not transfer.sentences:  # the text had no word to substitute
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


def labelling(name: str, seeds: tuple[Train, ...], transfer: MakeTransferSet | SubstituteWords) -> Label:
    sentences, pairs = transfer.planned_size()
    two_towers = FAMILIES[seeds[0].family].two_towers
    count = math.ceil(sentences / _SENTENCES_IN_SHARD if two_towers else pairs / _PAIRS_IN_SHARD)
    if isinstance(transfer, SubstituteWords):
        title, joining = f"Read the substituted sentences with {name}", f"Join the further vectors of {name}"
    else:
        title, joining = f"Score the transfer set with {name}", f"Join the scores of {name}"
    shards = tuple(
        LabelShard(seeds, transfer, shard, count, title=f"{title}, part {shard + 1} of {count}")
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

    def cost(self, pace: Pace) -> float:
        sentences = self.planned_sentences()
        return 1 + 500 * sentences * min(sentences, 50_000) / pace.device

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
