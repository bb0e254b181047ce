"""A copy of a bundle that also carries word lists and a conflict head."""

import shutil
from pathlib import Path

from clinsim.clinical.head import ConflictHead
from clinsim.runtime.clinical import CONFLICT_HEAD_FILE, LISTS_FILE, ClinicalManifest
from clinsim.runtime.manifest import REFERENCE_FILE, read_manifest
from export.bundle import open_draft, seal


def clinical_bundle(
    source: Path, folder: Path, lists: str, head: ConflictHead, strictness: float, own_entries: int = 0
) -> None:
    """Fills the empty `folder`. `lists` are those that the head was trained with."""
    manifest = read_manifest(source)
    for name in manifest.checksums.keys() - {REFERENCE_FILE}:
        shutil.copyfile(source / name, folder / name)
    (folder / LISTS_FILE).write_text(lists, encoding="utf-8", newline="\n")
    (folder / CONFLICT_HEAD_FILE).write_text(head.to_json(), encoding="utf-8", newline="\n")
    clinical = ClinicalManifest(strictness=strictness, span=(head.low, head.high), own_entries=own_entries)
    manifest = manifest.model_copy(update={"clinical": clinical})
    seal(folder, manifest, open_draft(folder, manifest))
