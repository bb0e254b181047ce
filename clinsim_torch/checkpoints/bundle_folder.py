"""One of our own bundles, given where a checkpoint is expected."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from clinsim.data.pairs import fingerprint
from clinsim.runtime.manifest import MANIFEST_FILE, MODEL_FILE, Manifest, read_manifest, verify_files
from clinsim_torch.checkpoints.hub import Checkpoint


@dataclass(frozen=True)
class BundleFolder(Checkpoint):
    @classmethod
    def at(cls, folder: Path) -> "BundleFolder":
        found = cls(folder.resolve().name, folder.absolute(), from_hub=False)
        verify_files(found.manifest, folder)
        return found

    @cached_property
    def manifest(self) -> Manifest:
        return read_manifest(self.folder)

    @property
    def two_towers(self) -> bool:
        """A bundle lends its scores and nothing else."""
        return False

    @property
    def files(self) -> list[str]:
        return [MANIFEST_FILE, *self.manifest.checksums]

    @property
    def weight_bytes(self) -> int:
        return (self.folder / MODEL_FILE).stat().st_size

    @cached_property
    def identity(self) -> str:
        return fingerprint(self.manifest.model_dump(mode="json", exclude={"origin", "version"}, exclude_defaults=True))
