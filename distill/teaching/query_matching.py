"""Teaching a student how a teacher ranks the candidates of each query."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from clinsim.data import Pair, Scale
from clinsim.training.loop import Phase
from clinsim.training.model import TorchModel
from clinsim.training.schedule import Schedule
from clinsim.training.scores import EncodedPairs

_LARGEST_LOGIT = 12.0
_LEVEL_WEIGHT = 0.1  # of a query's mean score, which ranks nothing but lets a user set a threshold
_SHARPNESS = 2.0  # of the softmax, for each standard deviation of the teacher within a query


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
