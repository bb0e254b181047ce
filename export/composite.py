"""Two bundles as one."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from clinsim.runtime import load
from clinsim.runtime.card import write_composite_card
from clinsim.runtime.composite import CompositeManifest, write_composite_manifest
from clinsim.runtime.reference import read_reference, write_reference


def write_composite(
    manifest: CompositeManifest, parts: Sequence[Path], folder: Path, figures: Mapping[str, str] | None = None
) -> None:
    """Fills `folder`, which is empty or new, with a bundle for each of `manifest.parts`. `figures` are for its card."""
    for name, source in zip(manifest.parts, parts, strict=True):
        shutil.copytree(source, folder / name)
    # Only a sealed bundle opens, so it is sealed first with a part's scores and then with its own.
    pairs, scores = read_reference(parts[0])
    write_reference(folder, pairs, scores)
    write_composite_manifest(manifest, folder)
    write_reference(folder, pairs, load(folder, exact=True).score_counted(pairs).scores)
    write_composite_manifest(manifest, folder)
    write_composite_card(folder, manifest, figures)
