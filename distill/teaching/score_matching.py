"""A student's last phase: the teachers' scores or their ranking within each query, gold labels, and contrasts."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from clinsim.data import Pair, Scale
from clinsim_torch.family import Fitting, Schedule
from clinsim_torch.training.lengths import rows_at_once
from clinsim_torch.training.loop import EncodedPairs, Phase, calibrate, to_unit, train
from clinsim_torch.training.model import TorchModel, Towers
from distill.teaching.settings import ScoreTeaching, StudentSettings
from distill.teaching.targets import TeacherTargets, target_vectors, vector_gaps, vector_phase
from distill.transfer.contrasts import Contrast

_SAME_MEANING = 0.9  # of the scale: the least that a meaning-keeping edit should score
_COSINE_WEIGHT = 0.25  # an index gets no help from a head, so the cosine must stay a good score by itself
_CONTRASTS_SORTED_TOGETHER = 4096

_LARGEST_LOGIT = 12.0
_LEVEL_WEIGHT = 0.1  # of a query's mean score, which ranks nothing but lets a user set a threshold
_SHARPNESS = 2.0  # of the softmax, for each standard deviation of the teacher within a query


def teach_towers(
    model: TorchModel, settings: StudentSettings, fitting: Fitting, teachers: TeacherTargets
) -> TorchModel:
    """Trains two towers: on vectors where the teachers have any, then on scores."""
    model.network.to(fitting.device)
    targets = target_vectors(model, teachers) if teachers.teacher_vectors else None
    if targets is not None:
        train(model, vector_phase(model, teachers, settings.teaching, targets), fitting)
    train(model, score_phase(model, teachers, settings.teaching, fitting, targets), fitting)
    return model


def score_phase(
    model: TorchModel,
    teachers: TeacherTargets,
    teaching: ScoreTeaching,
    fitting: Fitting,
    vectors: Tensor | None = None,
) -> Phase:
    """The phase that learns scores. Two towers are held near `vectors`, those of the transfer sentences."""
    texts, targets, weights, order = _scored_rows(teachers, teaching, fitting)
    model.network.to(fitting.device)
    if teachers.ordered:
        model.network.heed_order()
    known = len(teachers.scores)
    calibrate(model, texts[:known] or texts, teachers.scores if known else targets[:, 1])
    if teaching.within_query:
        return query_phase(model, texts[:known], ranking_targets(teachers.scores, fitting.scale), teaching.scores)
    pairs = EncodedPairs(model, texts)
    place = {sentence: at for at, sentence in enumerate(teachers.transfer.sentences)}
    places = np.array([[place.get(pair[side], -1) for pair in texts] for side in (0, 1)])
    contrasts = teachers.transfer.contrasts if teaching.contrast_weight else []
    contrast_loss = _contrast_loss(model, contrasts, teaching) if contrasts else None

    def loss(batch: list[int]) -> Tensor:
        rows = order[batch].tolist()
        scores, own = pairs.forward(rows)
        wanted, weighed = model.tensor(targets[rows]), model.tensor(weights[rows])  # [rows, teachers and gold]
        total = (weighed * (scores[:, None] - wanted) ** 2).sum(dim=1).mean()
        if own is not None and isinstance(model.network, Towers) and model.network.head:
            cosines = model.network.compare(*([side] for side in own.chunk(2)))
            total = total + _COSINE_WEIGHT * (weighed * (cosines[:, None] - wanted) ** 2).sum(dim=1).mean()
        if vectors is not None and own is not None:
            at = model.tensor(places[:, rows].ravel())
            total = total + teaching.vector_weight * (vector_gaps(own, vectors[at]) * (at >= 0)).mean()
        return total + teaching.contrast_weight * contrast_loss(batch) if contrast_loss else total

    return Phase("scores", teaching.scores, [pairs.lengths[row] for row in order], loss)


def _scored_rows(
    teachers: TeacherTargets, teaching: ScoreTeaching, fitting: Fitting
) -> tuple[list[Pair], np.ndarray, np.ndarray, np.ndarray]:
    """Pairs; their targets and weights, with a column for the teachers and one for gold; and an epoch's rows.

    The transfer pairs come first, then mined ones, then training pairs that were kept out of the transfer set and so
    have only a gold label.
    """
    assert fitting.train.scores is not None
    transfer, taught, scores = teachers.transfer, list(teachers.transfer.pairs), teachers.scores
    if (
        teachers.teacher_vectors
        and teachers.scores_from_vectors
        and (anchors := teachers.first_sentences(teaching.mined_share))
    ):
        near = teachers.teacher_vectors.neighbours
        taught += [(anchor, transfer.sentences[near[at]]) for at, anchor in enumerate(anchors)]
        scores = np.concatenate([scores, teachers.teacher_vectors.scores[: len(anchors)]])
    left_out = sorted(set(range(len(fitting.train))) - set(transfer.gold_rows)) if teaching.gold_weight else []
    texts = taught + [fitting.train.texts[row] for row in left_out]

    targets, weights = np.zeros((2, len(texts), 2), np.float32)
    targets[: len(taught), 0], weights[: len(taught), 0] = scores, 1 - teaching.gold_weight
    labelled = [*range(len(transfer.gold_rows)), *range(len(taught), len(texts))]
    targets[labelled, 1] = to_unit(fitting.train.scores, fitting.scale)[transfer.gold_rows + left_out]
    weights[labelled, 1] = teaching.gold_weight
    return texts, targets, weights, np.array([*range(len(texts)), *labelled * (teaching.gold_repeats - 1)])


def _contrast_loss(
    model: TorchModel, contrasts: Sequence[Contrast], teaching: ScoreTeaching
) -> Callable[[list[int]], Tensor]:
    """Each batch of pairs draws contrasts of like length, chosen by its rows so that a resumed run draws the same."""
    pairs = EncodedPairs(model, [(sentence, other) for sentence, *others in contrasts for other in others])
    lengths = np.maximum(pairs.lengths[0::2], pairs.lengths[1::2])
    order = np.lexsort((lengths, np.arange(len(contrasts)) // _CONTRASTS_SORTED_TOGETHER))

    def loss(batch: list[int]) -> Tensor:
        count = min(max(1, round(teaching.contrast_share * len(batch))), len(order))
        start = np.random.default_rng(batch[:4]).integers(len(order) - count + 1)
        drawn = order[start : start + count]  # they may be far longer than the batch's own pairs
        chosen = 2 * drawn[: rows_at_once(count, lengths[drawn].max())]
        kept, changed = pairs.forward([*chosen.tolist(), *(chosen + 1).tolist()])[0].chunk(2)
        # Held to the top of the scale, as scores are, or the margin could be won above it.
        shortfall = (teaching.contrast_margin - kept.clamp(max=1) + changed).relu()
        return (shortfall.square() + (_SAME_MEANING - kept).relu().square()).mean()

    return loss


def ranking_targets(scores: np.ndarray, scale: Scale) -> np.ndarray:
    """From 0 to 1. A teacher's probabilities crowd at the ends, so their logits are learned in their place."""
    if scale != (0, 1):
        return scores
    return 0.5 + logit(scores.clip(0, 1)).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT) / (2.2 * _LARGEST_LOGIT)


def query_phase(model: TorchModel, pairs: Sequence[Pair], scores: np.ndarray, schedule: Schedule) -> Phase:
    """`scores` run from 0 to 1. A row is a query, with every pair that starts with it."""
    by_query: dict[str, list[int]] = {}
    for row, (query, _) in enumerate(pairs):
        by_query.setdefault(query, []).append(row)
    lists, encoded = list(by_query.values()), EncodedPairs(model, pairs)
    targets = model.tensor(scores).float()
    spread = max(float(torch.cat([targets[rows] - targets[rows].mean() for rows in lists]).std()), 0.02)

    def loss(queries: list[int]) -> Tensor:
        rows, sizes = [row for query in queries for row in lists[query]], [len(lists[query]) for query in queries]
        student = encoded.forward(rows)[0]
        own, taught = ((side / spread).split(sizes) for side in (student, targets[model.tensor(rows)]))
        return torch.stack(list(map(within_query_loss, own, taught))).mean()

    in_queries = schedule.model_copy(
        update={"batch_size": max(1, round(schedule.batch_size * len(lists) / len(pairs)))}
    )
    return Phase("queries", in_queries, [max(encoded.lengths[row] for row in rows) for rows in lists], loss)


def within_query_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """Squared error once each side's mean is taken away, and a softmax's divergence, which dwells on the top."""
    errors = student - teacher
    own, taught = ((_SHARPNESS * side).log_softmax(dim=0) for side in (student, teacher))
    divergence = (taught.exp() * (taught - own)).sum()
    return (errors - errors.mean()).square().mean() + _LEVEL_WEIGHT * errors.square().mean() + divergence
