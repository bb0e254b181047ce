"""The model card that travels in each bundle."""

from collections.abc import Mapping
from pathlib import Path

from clinsim.runtime.manifest import CARD_FILE, Manifest


def write_card(folder: Path, manifest: Manifest, figures: Mapping[str, str] | None = None) -> None:
    """`figures` maps what was measured to its value. A bundle that no study has measured has none."""
    (folder / CARD_FILE).write_text(f"# {manifest.origin.label}\n", encoding="utf-8")
