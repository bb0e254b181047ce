"""Two bundles as one cascade."""

from collections.abc import Mapping
from pathlib import Path

import clinsim
from clinsim.runtime.cascade_manifest import CascadeManifest, Split
from clinsim.runtime.manifest import Origin
from export.composite import write_composite


def write_cascade(
    fast: Path, slow: Path, split: Split, origin: Origin, folder: Path, figures: Mapping[str, str] | None = None
) -> None:
    manifest = CascadeManifest(version=clinsim.__version__, origin=origin, split=split)
    write_composite(manifest, (fast, slow), folder, figures)
