"""Running means and covariances, whose memory does not grow with the text."""

import torch
from torch import Tensor

_SCARCITY_RIDGE = 0.2


class Moments:
    """The weighted mean of a stream of rows, and the covariance of their first `leading` columns with all of them."""

    def __init__(self, leading: int, columns: int, device: torch.device) -> None:
        self._weight = self._squared_weight = 0.0
        self._mean, self._scatter = torch.zeros(columns, device=device), torch.zeros(leading, columns, device=device)

    def add(self, rows: Tensor, weights: Tensor) -> None:
        """Each batch is centred on its own mean, or channels that are large for every token would lose all digits."""
        if not (weight := weights.sum().item()):
            return
        mean, leading = weights @ rows.float() / weight, len(self._scatter)
        centred, shift = (rows - mean) * weights.sqrt()[:, None], mean - self._mean
        share = weight / (self._weight + weight)
        self._scatter.addmm_(centred[:, :leading].T, centred).addr_(shift[:leading], shift, alpha=self._weight * share)
        self._mean += share * shift
        self._weight += weight
        self._squared_weight += weights.square().sum().item()

    @property
    def mean(self) -> Tensor:
        return self._mean.cpu().double()

    def covariance(self, ridge: float) -> Tensor:
        """[leading, columns], in float64. `ridge` times the mean variance is added to each variance."""
        covariance = self._scatter.cpu().double() / (self._weight or 1)
        covariance.diagonal().add_(ridge * covariance.diagonal().mean() + 1e-12)
        return covariance

    def regression(self, ridge: float, intercept: bool = True) -> tuple[Tensor, Tensor]:
        """The matrix [others, leading] and the bias that best give the other columns from the leading ones.

        The ridge is raised where there are few rows for each unknown, as for the first tokens of long texts.
        """
        leading, mean = len(self._scatter), self.mean
        scarcity = leading * self._squared_weight / (self._weight or 1) ** 2
        covariance = self.covariance(ridge + _SCARCITY_RIDGE * scarcity)
        if not intercept:
            covariance.addr_(mean[:leading], mean)
        matrix = torch.linalg.solve(covariance[:, :leading], covariance[:, leading:]).T
        return matrix, mean[leading:] - matrix @ mean[:leading]
