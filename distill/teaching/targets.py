"""What teachers hand a student, their vectors joined as one space, and the phase in which it matches those."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from scipy.linalg import orthogonal_procrustes
from torch import Tensor, nn

from clinsim.progress import track
from clinsim.runtime.comparison import Cosine
from clinsim_torch.training.loop import Phase, to_unit
from clinsim_torch.training.model import TorchModel
from distill.teaching.settings import Teaching
from distill.transfer.transfer_set import TransferSet

_SENTENCES_TO_ALIGN = 2048
_READ_AT_ONCE = 512  # sentences, whose token states are all held until their vectors are taken
_ASYMMETRY = 0.12  # of the scores' spread; a cross-encoder trained on a symmetric task stays below it

_FILE = "geometry.npz"
_WIDEST = 512
_SEARCH_WIDTH = 128  # neighbours need only be near, not the nearest
_SEARCHED_TOGETHER = 50_000  # bounds the work for each sentence, however large the set
_NEAREST = 64
_BLOCK = 1024


@dataclass(frozen=True)
class TeacherVectors:
    """The transfer sentences as two-tower teachers see them."""

    vectors: np.ndarray  # along principal axes, the strongest first
    neighbours: np.ndarray  # for each sentence, the place of a near one
    scores: np.ndarray  # of each sentence with that neighbour, from 0 to 1


@dataclass(frozen=True)
class TeacherTargets:
    """What a model learns from beside the gold labels. A control's hold contrasts and nothing else."""

    transfer: TransferSet = field(default_factory=lambda: TransferSet([], [], []))
    scores: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))  # of transfer.pairs, from 0 to 1
    teacher_vectors: TeacherVectors | None = None  # a cross-encoder has none
    load_teacher: Callable[[], TorchModel] | None = None
    scores_from_vectors: bool = True  # whether the teachers' cosines are their scores; an assistant's are not
    text: Sequence[str] = ()  # the user's unlabelled lines, unedited

    @cached_property
    def ordered(self) -> bool:
        """Whether the teachers score a pair differently once its sentences swap places."""
        scores = dict(zip(self.transfer.pairs, self.scores.tolist(), strict=True))
        gaps = [abs(score - scores[b, a]) for (a, b), score in scores.items() if a < b and (b, a) in scores]
        return bool(gaps) and float(np.mean(gaps)) > _ASYMMETRY * float(self.scores.std())

    def first_sentences(self, share: float) -> list[str]:
        return self.transfer.sentences[: math.ceil(share * len(self.transfer.sentences))]


def target_vectors(model: TorchModel, teachers: TeacherTargets) -> Tensor:
    """The teachers' vectors, cut to the student's width and turned to lie nearest to where it starts.

    A rotation keeps their cosines, which are what the student is scored by. A learned projection would not.
    """
    assert teachers.teacher_vectors is not None
    pipeline, sample = model.pipeline(), teachers.transfer.sentences[:_SENTENCES_TO_ALIGN]
    own = np.concatenate(
        [pipeline.outputs(sample[at : at + _READ_AT_ONCE])[0] for at in range(0, len(sample), _READ_AT_ONCE)]
    )
    theirs = torch.from_numpy(teachers.teacher_vectors.vectors[:, : own.shape[1]]).float()
    theirs = nn.functional.normalize(nn.functional.pad(theirs, (0, own.shape[1] - theirs.shape[1])), dim=-1)
    rotation = orthogonal_procrustes(theirs[: len(own)].numpy(), own)[0]
    return (theirs @ torch.from_numpy(rotation)).to(model.device)


def vector_gaps(student: Tensor, teacher: Tensor) -> Tensor:
    return 1 - nn.functional.cosine_similarity(student.float(), teacher.float(), dim=-1)


def vector_phase(model: TorchModel, teachers: TeacherTargets, teaching: Teaching, targets: Tensor) -> Phase:
    encoded = model.featurizer.encode(teachers.first_sentences(teaching.imitation_share))

    def loss(rows: list[int]) -> Tensor:
        vectors = model.network(**model.tensors([encoded[row] for row in rows]))
        return vector_gaps(vectors, targets[model.tensor(rows)]).mean()

    return Phase("vectors", teaching.imitation, [row.length for row in encoded], loss, choose_on_dev=False)


def join_teachers(vectors: Sequence[np.ndarray], calibrations: Sequence[Cosine], device: str) -> TeacherVectors:
    """Side by side, so that a cosine in the joint space is the mean of the teachers' cosines."""
    joint = torch.from_numpy(np.concatenate(vectors, axis=1)).to(device)
    blocks = joint.split(8 * _BLOCK)
    moments = torch.stack([block.float().T @ block.float() for block in blocks]).sum(dim=0)
    axes = torch.linalg.eigh(moments.cpu()).eigenvectors.flip(1)[:, :_WIDEST].to(device) / len(vectors) ** 0.5
    turned = torch.cat([(block.float() @ axes).half() for block in blocks])
    neighbours = _neighbours(torch.nn.functional.normalize(turned[:, :_SEARCH_WIDTH].float(), dim=-1))
    slices = [slice(start, start + _BLOCK) for start in range(0, len(joint), _BLOCK)]
    scores = []
    for own, calibration in zip(vectors, calibrations, strict=True):
        assert calibration.low is not None and calibration.high is not None  # a dot product lends no vectors
        parts = [calibration.score(own[at].astype(np.float32), own[neighbours[at]].astype(np.float32)) for at in slices]
        scores.append(to_unit(np.concatenate(parts), (calibration.low, calibration.high)))
    return TeacherVectors(turned.cpu().numpy(), neighbours, np.mean(scores, axis=0))


def _neighbours(vectors: torch.Tensor) -> np.ndarray:
    """Ranks are drawn on a log scale, so that the pairs run from near copies to a shared topic."""
    generator = np.random.default_rng(0)
    groups = np.array_split(generator.permutation(len(vectors)), -(-len(vectors) // _SEARCHED_TOGETHER))
    chosen = np.empty(len(vectors), np.int64)
    for group, start in track([(one, at) for one in groups for at in range(0, len(one), _BLOCK)], "neighbours"):
        rows, top_k = group[start : start + _BLOCK], min(_NEAREST, len(group))
        nearest = (vectors[rows] @ vectors[group].T).topk(top_k).indices.cpu().numpy()  # the first is the row itself
        ranks = np.minimum(top_k ** generator.random(len(rows)), top_k - 1).astype(int)
        chosen[rows] = group[nearest[np.arange(len(rows)), ranks]]
    return chosen


def save_teacher_vectors(teacher_vectors: TeacherVectors, folder: Path) -> None:
    np.savez(folder / _FILE, **vars(teacher_vectors))


def load_teacher_vectors(folder: Path) -> TeacherVectors:
    with np.load(folder / _FILE) as saved:
        return TeacherVectors(**saved)
