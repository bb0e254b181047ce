"""Two bundles as one cascade."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import clinsim
from clinsim.runtime.card import write_cascade_card
from clinsim.runtime.cascade import to_unit
from clinsim.runtime.cascade_manifest import STAGES, CascadeManifest, Split, write_cascade_manifest
from clinsim.runtime.manifest import Origin, read_manifest
from clinsim.runtime.reference import read_reference, write_reference


def write_cascade(
    fast: Path, slow: Path, split: Split, origin: Origin, folder: Path, figures: Mapping[str, str] | None = None
) -> None:
    """Fills `folder`, which is empty or new. `figures` are for its card."""
    for stage, source in zip(STAGES, (fast, slow), strict=True):
        shutil.copytree(source, folder / stage)
    pairs, scores = read_reference(slow)
    write_reference(folder, pairs, to_unit(scores, read_manifest(slow).scale))
    manifest = CascadeManifest(version=clinsim.__version__, origin=origin, split=split)
    write_cascade_manifest(manifest, folder)
    write_cascade_card(folder, manifest, figures)
