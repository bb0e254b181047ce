"""A cascade's `manifest.json`: how its two bundles share a deadline, and the proof that they are the ones measured."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from clinsim.files import checksum
from clinsim.runtime.manifest import (
    MANIFEST_FILE,
    REFERENCE_FILE,
    Origin,
    read_sealed,
    readable,
    verify_file,
    write_sealed,
)

STAGES = ("fast", "slow")  # the folders of its bundles

# Each stage's manifest vouches for that stage's own files.
_SEALED = (REFERENCE_FILE, *(f"{stage}/{MANIFEST_FILE}" for stage in STAGES))


class Split(BaseModel):
    """How the work is divided."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    share: float = Field(gt=0, lt=1)  # the most of a deadline that the fast model may take
    depth: PositiveInt  # the candidates that the slow model reads when there is no deadline
    candidate_ms: PositiveFloat  # the slow model's time for one, where it was measured


class CascadeManifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: Literal[2] = 2
    kind: Literal["cascade"] = "cascade"
    version: str
    origin: Origin
    split: Split
    files: dict[str, str] = {}  # checksums


def write_cascade_manifest(manifest: CascadeManifest, folder: Path) -> None:
    files = {name: checksum(folder / name) for name in _SEALED}
    write_sealed(manifest.model_dump(mode="json") | {"files": files}, folder)


def read_cascade(folder: Path) -> CascadeManifest:
    with readable(folder):
        manifest = read_sealed(folder, CascadeManifest)
        for name in _SEALED:
            verify_file(folder, name, manifest.files.get(name))
    return manifest
