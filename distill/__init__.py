"""Run a compression study. The names in `__all__` are the package's whole public API."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distill.config import StudyConfig
    from distill.entry import StudyOutcome, run_study

__all__ = ["StudyConfig", "StudyOutcome", "run_study"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that `distill --help` does not wait for what a study needs.
    if name in __all__:
        return getattr(importlib.import_module("distill.config" if name == "StudyConfig" else "distill.entry"), name)
    raise AttributeError(f"module 'distill' has no attribute {name!r}")
