import numpy as np
import pytest
import torch

from distill.teaching.score_matching import ranking_targets, within_query_loss


def test_a_wrong_order_costs_more_than_a_wrong_level_and_most_at_the_top():
    teacher = torch.tensor([3.0, 2.0, 1.0, 0.0])
    shifted, top, bottom = (
        within_query_loss(student, teacher) for student in (teacher + 1, teacher[[1, 0, 2, 3]], teacher[[0, 1, 3, 2]])
    )
    assert within_query_loss(teacher, teacher) == 0 < shifted < bottom < top


def test_probabilities_are_learned_as_logits():
    probabilities = 1 / (1 + np.exp(-np.array([-9.0, -6, -3, 0])))
    assert np.diff(ranking_targets(probabilities, (0, 1)), 2) == pytest.approx(0)
    assert ranking_targets(np.array([0.0, 1.0]), (0, 1)) == pytest.approx([0.5 - 1 / 2.2, 0.5 + 1 / 2.2])
    assert (ranking_targets(probabilities, (0, 5)) == probabilities).all()
