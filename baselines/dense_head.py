"""The fully connected layers that end the CNN and the BioSentVec model."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class DenseHead(nn.Module):
    """Scores two sentence vectors from their absolute difference, their product and their cosine."""

    def __init__(self, width: int, dense: Sequence[int], dropout: float) -> None:
        super().__init__()
        widths = [2 * width, *dense]
        hidden = [layer for shape in pairwise(widths) for layer in (nn.Linear(*shape), nn.ReLU())]
        # Dropout only before the first dense layer: after a ReLU it would shift the scores between training and use.
        self.layers = nn.Sequential(nn.Dropout(dropout), *hidden, nn.Linear(widths[-1], 1))
        # The cosine goes straight to the score, so that a few thousand pairs need only teach a correction to it.
        self.slope = nn.Parameter(torch.ones(1))

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        joined = torch.cat([(left - right).abs(), left * right], dim=-1)
        cosine = (nn.functional.normalize(left, dim=-1) * nn.functional.normalize(right, dim=-1)).sum(-1, keepdim=True)
        # With a third axis the layers export as MatMul, which int8 quantizes, and not as Gemm, which it leaves.
        return self.layers(joined[:, None])[:, 0] + self.slope * cosine
