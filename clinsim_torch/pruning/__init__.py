"""Drops a transformer's attention heads and feed-forward units, and repairs the rest by least squares.

`rank_parts` does the work that all sizes share, and `prune` makes one size from it. Neither trains or needs labels.
"""

from clinsim_torch.pruning.calibration import CannotPruneError, PruningSettings, unsuitable_text, unsupported
from clinsim_torch.pruning.ranking import Ranking, rank_parts
from clinsim_torch.pruning.repair import Pruned, prune

__all__ = [
    "CannotPruneError",
    "Pruned",
    "PruningSettings",
    "Ranking",
    "prune",
    "rank_parts",
    "unsuitable_text",
    "unsupported",
]
