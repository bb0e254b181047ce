"""A student's last phase: the teachers' scores, the gold labels, and ranking the rule-made contrasts."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from clinsim.data import Pair
from clinsim.family import Fitting
from clinsim.training.loop import Phase, train
from clinsim.training.model import TorchModel, Towers
from clinsim.training.scores import EncodedPairs, calibrate, to_unit
from distill.teaching.lessons import Lessons, target_vectors, vector_gaps, vector_phase
from distill.teaching.query_matching import query_phase, ranking_targets
from distill.teaching.settings import ScoreTeaching, StudentSettings
from distill.transfer.contrasts import Contrast

_SAME_MEANING = 0.9  # of the scale: the least that a meaning-keeping edit should score
_COSINE_WEIGHT = 0.25  # an index gets no help from a head, so the cosine must stay a good score by itself
_CONTRASTS_SORTED_TOGETHER = 4096


def teach_towers(model: TorchModel, settings: StudentSettings, fitting: Fitting, lessons: Lessons) -> TorchModel:
    """Trains two towers: on vectors where the teachers have any, then on scores."""
    model.network.to(fitting.device)
    targets = target_vectors(model, lessons) if lessons.teacher_vectors else None
    if targets is not None:
        train(model, vector_phase(model, lessons, settings.teaching, targets), fitting)
    train(model, score_phase(model, lessons, settings.teaching, fitting, targets), fitting)
    return model


def score_phase(
    model: TorchModel, lessons: Lessons, teaching: ScoreTeaching, fitting: Fitting, vectors: Tensor | None = None
) -> Phase:
    """The phase that learns scores. Two towers are held near `vectors`, those of the transfer sentences."""
    texts, targets, weights, order = _scored_rows(lessons, teaching, fitting)
    model.network.to(fitting.device)
    if lessons.ordered:
        model.network.heed_order()
    known = len(lessons.scores)
    calibrate(model, texts[:known] or texts, lessons.scores if known else targets[:, 1])
    if teaching.within_query:
        return query_phase(model, texts[:known], ranking_targets(lessons.scores, fitting.scale), teaching.scores)
    pairs = EncodedPairs(model, texts)
    place = {sentence: at for at, sentence in enumerate(lessons.transfer.sentences)}
    places = np.array([[place.get(pair[side], -1) for pair in texts] for side in (0, 1)])
    contrasts = lessons.transfer.contrasts if teaching.contrast_weight else []
    contrast_loss = _contrast_loss(model, contrasts, teaching) if contrasts else None

    def loss(turns: list[int]) -> Tensor:
        rows = order[turns].tolist()
        scores, own = pairs.forward(rows)
        wanted, weighed = model.tensor(targets[rows]), model.tensor(weights[rows])  # [rows, teachers and gold]
        total = (weighed * (scores[:, None] - wanted) ** 2).sum(dim=1).mean()
        if own is not None and isinstance(model.network, Towers) and model.network.head:
            cosines = model.network.compare(*([side] for side in own.chunk(2)))
            total = total + _COSINE_WEIGHT * (weighed * (cosines[:, None] - wanted) ** 2).sum(dim=1).mean()
        if vectors is not None and own is not None:
            at = model.tensor(places[:, rows].ravel())
            total = total + teaching.vector_weight * (vector_gaps(own, vectors[at]) * (at >= 0)).mean()
        return total + teaching.contrast_weight * contrast_loss(turns) if contrast_loss else total

    return Phase("scores", teaching.scores, [pairs.lengths[row] for row in order], loss)


def _scored_rows(
    lessons: Lessons, teaching: ScoreTeaching, fitting: Fitting
) -> tuple[list[Pair], np.ndarray, np.ndarray, np.ndarray]:
    """Pairs; their targets and weights, with a column for the teachers and one for gold; and an epoch's rows.

    The transfer pairs come first, then mined ones, then training pairs that were kept out of the transfer set and so
    have only a gold label.
    """
    assert fitting.train.scores is not None
    transfer, taught, scores = lessons.transfer, list(lessons.transfer.pairs), lessons.scores
    if (
        lessons.teacher_vectors
        and lessons.scores_from_vectors
        and (anchors := lessons.first_sentences(teaching.mined_share))
    ):
        near = lessons.teacher_vectors.neighbours
        taught += [(anchor, transfer.sentences[near[at]]) for at, anchor in enumerate(anchors)]
        scores = np.concatenate([scores, lessons.teacher_vectors.scores[: len(anchors)]])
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

    def loss(turns: list[int]) -> Tensor:
        count = min(max(1, round(teaching.contrast_share * len(turns))), len(order))
        start = np.random.default_rng(turns[:4]).integers(len(order) - count + 1)
        chosen = 2 * order[start : start + count]
        kept, changed = pairs.forward([*chosen.tolist(), *(chosen + 1).tolist()])[0].chunk(2)
        # Held to the top of the scale, as scores are, or the margin could be won above it.
        shortfall = (teaching.contrast_margin - kept.clamp(max=1) + changed).relu()
        return (shortfall.square() + (_SAME_MEANING - kept).relu().square()).mean()

    return loss
