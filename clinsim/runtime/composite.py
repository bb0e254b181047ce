"""The `manifest.json` of a bundle of bundles: which parts it has, and the proof that they are the ones measured.

A kind is a subclass with its settings, and a row of `_KINDS` in `loading.py`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict

from clinsim.files import checksum
from clinsim.runtime.manifest import (
    BUNDLE_FORMAT,
    MANIFEST_FILE,
    REFERENCE_FILE,
    Origin,
    read_sealed,
    readable,
    verify_file,
    write_sealed,
)


class CompositeManifest(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    parts: ClassVar[tuple[str, ...]]  # the folders of its bundles
    purpose: ClassVar[str]  # the first sentence of its card

    format: int = BUNDLE_FORMAT
    kind: str
    version: str
    origin: Origin
    files: dict[str, str] = {}  # checksums

    def card_sections(self, labels: Sequence[str]) -> dict[str, str]:
        """What its card says of this kind, by title, given each part's label. "Use" replaces the usual example."""
        raise NotImplementedError


_Kind = TypeVar("_Kind", bound=CompositeManifest)


def _sealed_files(manifest: CompositeManifest) -> tuple[str, ...]:
    """Each part's manifest vouches for that part's own files."""
    return (REFERENCE_FILE, *(f"{part}/{MANIFEST_FILE}" for part in manifest.parts))


def write_composite_manifest(manifest: CompositeManifest, folder: Path) -> None:
    files = {name: checksum(folder / name) for name in _sealed_files(manifest)}
    write_sealed(manifest.model_dump(mode="json") | {"files": files}, folder)


def read_composite(folder: Path, schema: type[_Kind]) -> _Kind:
    with readable(folder):
        manifest = read_sealed(folder, schema)
        for name in _sealed_files(manifest):
            verify_file(folder, name, manifest.files.get(name))
    return manifest
