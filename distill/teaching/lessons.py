"""What teachers hand a student, and the phase in which it matches their sentence vectors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from scipy.linalg import orthogonal_procrustes
from torch import Tensor, nn

from clinsim.training.loop import Phase
from clinsim.training.model import TorchModel
from distill.teaching.settings import Teaching
from distill.transfer.transfer_set import TransferSet

_SENTENCES_TO_ALIGN = 2048
_ASYMMETRY = 0.12  # of the scores' spread; a cross-encoder trained on a symmetric task stays below it


@dataclass(frozen=True)
class TeacherVectors:
    """The transfer sentences as two-tower teachers see them."""

    vectors: np.ndarray  # along principal axes, the strongest first
    neighbours: np.ndarray  # for each sentence, the place of a near one
    scores: np.ndarray  # of each sentence with that neighbour, from 0 to 1


@dataclass(frozen=True)
class Lessons:
    """What a model learns from beside the gold labels. A control's hold contrasts and nothing else."""

    transfer: TransferSet = field(default_factory=lambda: TransferSet([], [], []))
    scores: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))  # of transfer.pairs, from 0 to 1
    teacher_vectors: TeacherVectors | None = None  # a cross-encoder has none
    load_teacher: Callable[[], TorchModel] | None = None
    scores_from_vectors: bool = True  # whether the teachers' cosines are their scores; an assistant's are not

    @cached_property
    def ordered(self) -> bool:
        """Whether the teachers score a pair differently once its sentences swap places."""
        scores = dict(zip(self.transfer.pairs, self.scores.tolist(), strict=True))
        gaps = [abs(score - scores[b, a]) for (a, b), score in scores.items() if a < b and (b, a) in scores]
        return bool(gaps) and float(np.mean(gaps)) > _ASYMMETRY * float(self.scores.std())

    def first_sentences(self, share: float) -> list[str]:
        return self.transfer.sentences[: math.ceil(share * len(self.transfer.sentences))]


def target_vectors(model: TorchModel, lessons: Lessons) -> Tensor:
    """The teachers' vectors, cut to the student's width and turned to lie nearest to where it starts.

    A rotation keeps their cosines, which are what the student is scored by. A learned projection would not.
    """
    assert lessons.teacher_vectors is not None
    own = model.pipeline().outputs(lessons.transfer.sentences[:_SENTENCES_TO_ALIGN])[0]
    theirs = torch.from_numpy(lessons.teacher_vectors.vectors[:, : own.shape[1]]).float()
    theirs = nn.functional.normalize(nn.functional.pad(theirs, (0, own.shape[1] - theirs.shape[1])), dim=-1)
    rotation = orthogonal_procrustes(theirs[: len(own)].numpy(), own)[0]
    return (theirs @ torch.from_numpy(rotation)).to(model.device)


def vector_gaps(student: Tensor, teacher: Tensor) -> Tensor:
    return 1 - nn.functional.cosine_similarity(student.float(), teacher.float(), dim=-1)


def vector_phase(model: TorchModel, lessons: Lessons, teaching: Teaching, targets: Tensor) -> Phase:
    encoded = model.featurizer.encode(lessons.first_sentences(teaching.imitation_share))

    def loss(rows: list[int]) -> Tensor:
        vectors = model.network(**model.tensors([encoded[row] for row in rows]))
        return vector_gaps(vectors, targets[model.tensor(rows)]).mean()

    return Phase("vectors", teaching.imitation, [row.length for row in encoded], loss, choose_on_dev=False)
