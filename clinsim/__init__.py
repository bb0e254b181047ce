"""Score clinical sentence pairs with a compressed model. Public are `__all__`, `StsMetric` and `integrations`."""

import importlib
import os
from typing import TYPE_CHECKING

from clinsim.errors import ClinsimError, TruncationWarning

if TYPE_CHECKING:
    from clinsim.clinical.comparison import Conflict, conflicts
    from clinsim.runtime import Duplicates, Hit, Index, KeptApart, Ranking, Relation, Scored, Scorer, load

# ONNX Runtime reports to its maker unless it finds this as it loads; its call to turn that off comes too late.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

__version__ = "0.2.0"
__all__ = [
    "ClinsimError",
    "Conflict",
    "Duplicates",
    "Hit",
    "Index",
    "KeptApart",
    "Ranking",
    "Relation",
    "Scored",
    "Scorer",
    "TruncationWarning",
    "conflicts",
    "load",
]


def __getattr__(name: str) -> object:
    # ONNX Runtime loads on first use, so that `distill --help` does not wait for it.
    if name in ("Conflict", "conflicts"):
        return getattr(importlib.import_module("clinsim.clinical.comparison"), name)
    if name in __all__:
        return getattr(importlib.import_module("clinsim.runtime"), name)
    raise AttributeError(f"module 'clinsim' has no attribute {name!r}")
