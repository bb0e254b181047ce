"""What a teacher hands a student, and the two phases that need nothing else: matching vectors and matching scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from clinsim.family import Fitting
from clinsim.training.loop import Phase
from clinsim.training.model import TorchModel
from clinsim.training.scores import EncodedPairs, calibrate, to_unit
from distill.students.settings import Teaching
from distill.students.transfer import TransferSet


@dataclass(frozen=True)
class Lessons:
    transfer: TransferSet
    scores: np.ndarray  # of transfer.pairs, from 0 to 1
    vectors: np.ndarray | None  # of transfer.sentences; only two towers have them
    load_teacher: Callable[[], TorchModel]

    def imitated_sentences(self, teaching: Teaching) -> list[str]:
        return self.transfer.sentences[: math.ceil(teaching.imitation_share * len(self.transfer.sentences))]


def projection(student_width: int, teacher_width: int) -> nn.Module:
    return nn.Identity() if student_width == teacher_width else nn.Linear(student_width, teacher_width, bias=False)


def vector_gaps(student: Tensor, teacher: Tensor) -> Tensor:
    return 1 - nn.functional.cosine_similarity(student.float(), teacher.float(), dim=-1)


def vector_phase(model: TorchModel, lessons: Lessons, teaching: Teaching, project: nn.Module) -> Phase:
    assert lessons.vectors is not None
    targets = torch.from_numpy(lessons.vectors)
    encoded = model.featurizer.encode(lessons.imitated_sentences(teaching))

    def loss(rows: list[int]) -> Tensor:
        vectors = model.network(**model.tensors([encoded[row] for row in rows]))
        return vector_gaps(project(vectors), targets[rows].to(model.device)).mean()

    return Phase("vectors", teaching.imitation, [row.length for row in encoded], loss, project, choose_on_dev=False)


def score_phase(
    model: TorchModel, lessons: Lessons, teaching: Teaching, fitting: Fitting, project: nn.Module | None
) -> Phase:
    """Rows are the transfer pairs, then the training pairs that were kept out of it and so have only a gold label."""
    assert fitting.train.scores is not None
    transfer = lessons.transfer
    left_out = sorted(set(range(len(fitting.train))) - set(transfer.gold_rows)) if teaching.gold_weight else []
    texts = transfer.pairs + [fitting.train.texts[row] for row in left_out]
    labels = to_unit(fitting.train.scores, fitting.scale)

    targets, weights = np.zeros((2, len(texts), 2), np.float32)  # columns: the teacher's score, the gold label
    targets[: len(transfer.pairs), 0], weights[: len(transfer.pairs), 0] = lessons.scores, 1 - teaching.gold_weight
    labelled = [*range(len(transfer.gold_rows)), *range(len(transfer.pairs), len(texts))]
    targets[labelled, 1], weights[labelled, 1] = labels[transfer.gold_rows + left_out], teaching.gold_weight

    model.network.to(fitting.device)
    calibrate(model, transfer.pairs, lessons.scores)
    pairs = EncodedPairs(model, texts)
    place = {sentence: at for at, sentence in enumerate(transfer.sentences)}

    def on_device(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(model.device)

    def loss(rows: list[int]) -> Tensor:
        scores, vectors = pairs.forward(rows)
        total = (on_device(weights[rows]) * (scores[:, None] - on_device(targets[rows])) ** 2).sum(dim=1).mean()
        if project is None or vectors is None or lessons.vectors is None:
            return total
        known = np.array([place.get(texts[row][side], -1) for side in (0, 1) for row in rows])
        gaps = vector_gaps(project(vectors), on_device(lessons.vectors[known]))
        return total + teaching.vector_weight * (gaps * on_device(known >= 0)).mean()

    return Phase("scores", teaching.scores, pairs.lengths, loss, project)
