"""The steps that train: token tables, teachers, transfer sets and their scores, students."""

import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from baselines.hub import Checkpoint
from baselines.token_table import write_token_table
from clinsim.data import Pair, Pairs, Scale
from clinsim.errors import ClinsimError
from clinsim.family import Fitting, Settings
from clinsim.files import replacing
from clinsim.metrics import pearson
from clinsim.progress import notice, track
from clinsim.store import Store
from clinsim.training.model import TorchModel
from clinsim.training.scores import to_unit
from distill.families import FAMILIES, load_trained
from distill.students.geometry import join_teachers, load_geometry, save_geometry
from distill.students.lessons import Lessons
from distill.students.settings import TransferSettings
from distill.students.transfer import TransferSet, build_transfer_set
from distill.study.step import Context, Step

_SAVED_EVERY = 512  # transfer inputs: under two minutes of BERT-base on two cores, even at full length
_GPU_BATCH = 256


@dataclass(frozen=True, eq=False)
class MakeTokenTable(Step):
    kind = "token-table"

    checkpoint: Checkpoint

    def run(self, context: Context) -> None:
        write_token_table(self.checkpoint.folder, context.out)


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
    geometry: "JoinVectors | None" = None

    def run(self, context: Context) -> None:
        lessons = self._lessons(context) if self.teachers else None
        model = FAMILIES[self.family].fit(self.settings, self.fitting(context), lessons)
        record_dev(self.dev, model.pipeline().score(self.dev.texts).scores, context.out)
        model.save(context.out)

    def fitting(self, context: Context) -> Fitting:
        start = context.folder(self.start) if isinstance(self.start, Step) else self.start.path
        return Fitting(self.train, self.dev, self.scale, self.seed, context.work, context.device, start)

    def _lessons(self, context: Context) -> Lessons:
        """Scores are the teachers' mean. Layers come from the first teacher."""
        scores = [to_unit(np.load(context.folder(label) / "scores.npy"), self.scale) for label in self.teachers]
        return Lessons(
            TransferSet.load(context.folder(self.teachers[0].transfer)),
            np.mean(scores, axis=0),
            load_geometry(context.folder(self.geometry)) if self.geometry else None,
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
class MakeTransferSet(Step):
    kind = "transfer-set"
    version = 2

    train: tuple[Pair, ...]
    text: tuple[str, ...]
    held_out: frozenset[str]
    settings: TransferSettings

    def run(self, context: Context) -> None:
        transfer = build_transfer_set(self.train, self.text, self.held_out, self.settings)
        if not transfer.pairs:
            raise ClinsimError("The transfer set has no pairs. Raise settings.transfer.max_pairs, or add --text.")
        sizes = (len(transfer.sentences), len(transfer.pairs), len(transfer.contrasts))
        notice("  {:,} sentences, {:,} pairs and {:,} contrasts".format(*sizes))
        transfer.save(context.out)

    def planned_size(self) -> tuple[int, int]:
        """Sentences and pairs, at most: duplicates and held-out sentences are not yet removed."""
        sources = 2 * len(self.train) + min(len(self.text), self.settings.max_text)
        edits = min(self.settings.edits_per_sentence * sources, self.settings.max_edits)
        made = min(self.settings.pairs_per_gold * len(self.train), self.settings.max_pairs)
        return round(sources + edits + made / 2), round(len(self.train) + made)


@dataclass(frozen=True, eq=False)
class LabelShard(Step):
    """The teacher's output for every `shards`-th input: a vector for a sentence, or a score for a pair."""

    kind = "label-shard"

    teacher: tuple[Train, ...]  # its seeds; the best on dev teaches
    transfer: MakeTransferSet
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
    transfer: MakeTransferSet
    shards: tuple[LabelShard, ...]

    def run(self, context: Context) -> None:
        parts = [np.load(context.folder(shard) / "outputs.npy") for shard in self.shards]
        outputs = np.empty((sum(map(len, parts)), parts[0].shape[1]), parts[0].dtype)
        for shard, part in enumerate(parts):
            outputs[shard :: len(parts)] = part.reshape(-1, outputs.shape[1])
        cosine = load_best(self.teacher, context).pipeline().cosine
        if cosine is None:
            np.save(context.out / "scores.npy", outputs[:, 0])
            return
        transfer = TransferSet.load(context.folder(self.transfer))
        place = {sentence: at for at, sentence in enumerate(transfer.sentences)}
        first, second = (outputs[[place[pair[side]] for pair in transfer.pairs]].astype(np.float32) for side in (0, 1))
        np.save(context.out / "scores.npy", cosine.score(first, second))
        np.save(context.out / "vectors.npy", outputs)


@dataclass(frozen=True, eq=False)
class JoinVectors(Step):
    kind = "join-vectors"

    labels: tuple[Label, ...]  # of two-tower models

    def run(self, context: Context) -> None:
        vectors = [np.load(context.folder(label) / "vectors.npy") for label in self.labels]
        lines = [load_best(label.teacher, context).pipeline().cosine for label in self.labels]
        save_geometry(join_teachers(vectors, [line for line in lines if line], context.device), context.out)
