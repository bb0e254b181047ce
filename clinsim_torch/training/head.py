"""A head that aligns two sentences' tokens, and so sees what the cosine of their vectors cannot hold."""

import torch
from torch import Tensor, nn

_MATCH_WIDTH = 128  # of the part of a token's state that finds its match
_COMPARE_WIDTH = 32  # of the part that is compared with the match
_HIDDEN = 64
_SHARPNESS = 10.0  # of the soft alignment, in logits for a cosine of 1


def both_sides(first: Tensor, second: Tensor, ordered: Tensor) -> Tensor:
    """Joins two sides' features, [batch, n] each, as [batch, 3n]. Where `ordered` is 0, the sides can swap places."""
    gap = first - second
    return torch.cat([first + second, gap.abs(), ordered * gap], dim=-1)


class AlignmentHead(nn.Module):
    ordered: Tensor

    def __init__(self, width: int) -> None:
        """`width` is that of the encoder's states, which open with the numbers that best tell tokens apart."""
        super().__init__()
        self.match_width = min(_MATCH_WIDTH, width)
        self.project = nn.Linear(width, self.match_width + _COMPARE_WIDTH)
        self.token = nn.Linear(3 * _COMPARE_WIDTH + 1, _COMPARE_WIDTH)
        features = 1 + 3 * (2 * _COMPARE_WIDTH + 2)
        self.output = nn.Sequential(nn.Linear(features, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 1))
        self.register_buffer("ordered", torch.zeros(()))  # 1 under a teacher that is not symmetric
        with torch.no_grad():
            self.project.weight[: self.match_width] = torch.eye(self.match_width, width)
            self.project.bias.zero_()
            self.output[-1].weight.mul_(0.1)  # type: ignore[operator]
            self.output[-1].bias.zero_()  # type: ignore[operator]

    def token_states(self, states: Tensor, weights: Tensor, mask: Tensor) -> Tensor:
        """The work that needs one sentence alone, so that it is the encoder's: [batch, tokens, match + compare + 1].

        `weights` and `mask` are [batch, tokens, 1]. The last number is the token's weight, and is 0 only for padding.
        """
        match, compare = self.project(states).split([self.match_width, _COMPARE_WIDTH], dim=-1)
        match = match * (match.square().sum(dim=-1, keepdim=True) + 1e-12).rsqrt()
        return torch.cat([match, compare.tanh(), (weights + 1e-6) * mask], dim=-1)

    def forward(self, left: Tensor, right: Tensor, cosine: Tensor) -> Tensor:
        """The corrected cosine, [batch, 1]."""
        first, second = (side.split([self.match_width, _COMPARE_WIDTH, 1], dim=-1) for side in (left, right))
        cosines = first[0] @ second[0].transpose(1, 2)  # [batch, left tokens, right tokens]
        sides = self._aligned(first, second, cosines), self._aligned(second, first, cosines.transpose(1, 2))
        return cosine + self.output(torch.cat([cosine, both_sides(*sides, self.ordered)], dim=-1))

    def _aligned(self, own: tuple[Tensor, ...], other: tuple[Tensor, ...], cosines: Tensor) -> Tensor:
        """How well one side's tokens are matched by the other's: [batch, 2 * compare + 2]."""
        (_, states, weights), (_, other_states, other_weights) = own, other
        cosines = cosines + 10 * (other_weights.sign().transpose(1, 2) - 1)  # padding matches nothing
        best = cosines.amax(dim=2, keepdim=True)
        aligned = (_SHARPNESS * cosines).softmax(dim=2) @ other_states
        compared = self.token(torch.cat([states, aligned, states * aligned, 4 * (1 - best)], dim=-1)).relu()
        mean = weights.transpose(1, 2) @ torch.cat([compared, best, best.square()], dim=-1)
        return torch.cat([mean[:, 0], (compared * weights.sign()).amax(dim=1)], dim=-1)
