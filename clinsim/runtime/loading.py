"""Opens a bundle of either kind."""

import os
from pathlib import Path

from clinsim.runtime.cascade import Cascade
from clinsim.runtime.manifest import is_cascade, readable
from clinsim.runtime.scorer import Scorer


def load(
    bundle: str | os.PathLike[str],
    threads: int = 1,
    *,
    exact: bool = False,
    windows: bool = False,
    strictness: float | None = None,
) -> Scorer:
    """Opens a bundle after checking its files.

    With `exact`, a pair's score never depends on its batch mates. With `windows`, `rerank` reads a long candidate as
    overlapping windows, and gives it the best of their scores. `strictness` replaces that of a clinical bundle.
    """
    with readable(Path(bundle)):
        kind = Cascade if is_cascade(Path(bundle)) else Scorer
    return kind(bundle, threads, exact=exact, windows=windows, strictness=strictness)
