"""The steps that train: teachers, what they make of a transfer set, and students."""

import json
import math
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np

from baselines.checkpoints.hub import Checkpoint
from clinsim.data import Pairs, Scale
from clinsim.errors import ClinsimError
from clinsim.evaluation.metrics import pearson
from clinsim.family import Fitting, Settings
from clinsim.files import replacing
from clinsim.progress import notice, track
from clinsim.store import Store
from clinsim.training.model import TorchModel
from clinsim.training.scores import to_unit
from distill.families import FAMILIES, load_trained
from distill.study.steps.step import UNKEYED, Context, Step
from distill.study.steps.transfer import MakeTransferSet, SubstituteWords
from distill.teaching.lessons import Lessons
from distill.teaching.teacher_vectors import join_teachers, load_teacher_vectors, save_teacher_vectors
from distill.transfer.transfer_set import TransferSet

_SAVED_EVERY = 512  # transfer inputs: under two minutes of BERT-base on two cores, even at full length
_GPU_BATCH = 256
_SENTENCES_IN_SHARD, _PAIRS_IN_SHARD = 40_000, 4_000


@dataclass(frozen=True, eq=False)
class Train(Step):
    kind = "train"

    family: str
    settings: Settings
    seed: int
    train: Pairs
    dev: Pairs
    scale: Scale
    start: Checkpoint | Step
    teachers: tuple["Label", ...] = ()  # none for a model that learns from gold labels alone
    teacher_vectors: "JoinVectors | None" = field(default=None, metadata={"stored_as": "geometry"})
    table: Step | None = None  # for a model that starts from a token table as well

    def run(self, context: Context) -> None:
        lessons = self._lessons(context) if self.teachers else None
        model = FAMILIES[self.family].fit(self.settings, self.fitting(context), lessons)
        record_dev(self.dev, model.pipeline().score(self.dev.texts).scores, context.out)
        model.save(context.out)

    def fitting(self, context: Context) -> Fitting:
        start = context.folder(self.start) if isinstance(self.start, Step) else self.start.path
        table = context.folder(self.table) if self.table else None
        return Fitting(self.train, self.dev, self.scale, self.seed, context.work, context.device, start, table)

    def _lessons(self, context: Context) -> Lessons:
        """Scores are the teachers' mean. Layers come from the first teacher."""
        scores = [to_unit(np.load(context.folder(label) / "scores.npy"), self.scale) for label in self.teachers]
        return Lessons(
            self.teacher_vectors.transfer_set(context)
            if self.teacher_vectors
            else self.teachers[0].transfer_set(context),
            np.mean(scores, axis=0),
            load_teacher_vectors(context.folder(self.teacher_vectors)) if self.teacher_vectors else None,
            lambda: load_best(self.teachers[0].teacher, context),
        )


def record_dev(dev: Pairs, scores: np.ndarray, folder: Path) -> None:
    quality = require_varied(dev, scores)
    notice(f"  dev Pearson {quality:.3f}")
    (folder / "dev.json").write_text(json.dumps({"pearson": quality}))


def require_varied(dev: Pairs, scores: np.ndarray) -> float:
    assert dev.scores is not None
    quality = pearson(dev.scores, scores)
    if quality is None:
        cause = (
            "gives every dev pair the same score" if np.isfinite(scores).all() else "gives scores that are not numbers"
        )
        raise ClinsimError(f"The model {cause}, so it has no Pearson. Lower its learning_rate, or give it more data.")
    return quality


def best_on_dev(seeds: Sequence[Train], store: Store) -> Train:
    return max(seeds, key=lambda step: json.loads((store.folder(step.key) / "dev.json").read_bytes())["pearson"])


def load_best(seeds: Sequence[Train], context: Context) -> TorchModel:
    model = load_trained(context.folder(best_on_dev(seeds, context.store)))
    assert isinstance(model, TorchModel)
    model.network.to(context.device)
    return model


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
        pipeline = load_best(self.teacher, context).pipeline(32 if context.device == "cpu" else _GPU_BATCH)
        saved_every = _SAVED_EVERY if context.device == "cpu" else 32 * _SAVED_EVERY
        texts = (transfer.pairs if pipeline.cosine is None else transfer.sentences)[self.shard :: self.shards]
        parts = []
        for start in track(range(0, len(texts), saved_every), "teacher's outputs"):
            path = context.work / f"{start}-{start + saved_every}.npz"
            part = _saved_part(path)
            if part is None:
                part = pipeline.outputs(texts[start : start + saved_every])[0]
                part = part if pipeline.cosine is None else part.astype(np.float16)
                with replacing(path) as draft:
                    np.savez(draft, outputs=part)
            parts.append(part)
        np.save(context.out / "outputs.npy", np.concatenate(parts) if parts else np.empty(0))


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

    def run(self, context: Context) -> None:
        transfer = self.transfer_set(context)
        if not transfer.sentences:  # the text had no word to substitute
            return
        parts = [np.load(context.folder(shard) / "outputs.npy") for shard in self.shards]
        outputs = np.empty((sum(map(len, parts)), parts[0].shape[1]), parts[0].dtype)
        for shard, part in enumerate(parts):
            outputs[shard :: len(parts)] = part.reshape(-1, outputs.shape[1])
        cosine = load_best(self.teacher, context).pipeline().cosine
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

    def run(self, context: Context) -> None:
        sentences = self.transfer_set(context).sentences
        vectors = [
            _vectors_of(sentences, (label, *self.substituted[at : at + 1]), context)
            for at, label in enumerate(self.labels)
        ]
        calibrations = [load_best(label.teacher, context).pipeline().cosine for label in self.labels]
        save_teacher_vectors(
            join_teachers(vectors, [calibration for calibration in calibrations if calibration], context.device),
            context.out,
        )


def _vectors_of(sentences: Sequence[str], labels: Sequence[Label], context: Context) -> np.ndarray:
    read = {label: own for label in labels if (own := label.transfer_set(context).sentences)}
    place = {sentence: at for at, sentence in enumerate(chain(*read.values()))}
    vectors = np.concatenate([np.load(context.folder(label) / "vectors.npy") for label in read])
    return vectors[[place[sentence] for sentence in sentences]]
