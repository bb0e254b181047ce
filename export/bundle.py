"""Finishing a bundle folder, and putting it where the user asked without harming what is there."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clinsim.errors import ClinsimError
from clinsim.files import replacing
from clinsim.runtime.card import write_card
from clinsim.runtime.manifest import CARD_FILE, MANIFEST_FILE, Manifest, write_manifest
from clinsim.runtime.pipeline import Pipeline
from clinsim.runtime.reference import write_reference
from clinsim.runtime.scorer import open_pipeline
from export.parity import builtin_pairs

_REFERENCE_PAIRS = 24


def open_draft(folder: Path, manifest: Manifest) -> Pipeline:
    """A bundle that has no checksums yet, reading one input at a time."""
    return open_pipeline(folder, manifest, threads=1, exact=True)


def seal(folder: Path, manifest: Manifest, draft: Pipeline) -> None:
    pairs = builtin_pairs(_REFERENCE_PAIRS)
    write_reference(folder, pairs, draft.score(pairs).scores)
    write_manifest(manifest, folder)
    write_card(folder, manifest)


@contextmanager
def writing_bundle(out: Path) -> Iterator[Path]:
    """Yields an empty folder that becomes `out`. Only an empty folder, or a bundle with nothing added, is replaced."""
    if out.exists() and not (out.is_dir() and {path.name for path in out.iterdir()} <= _own_files(out)):
        raise ClinsimError(f"--out {out} already holds files that are not a clinsim bundle's. Name a new folder.")
    with replacing(out) as draft:
        draft.mkdir()
        yield draft


def _own_files(folder: Path) -> set[str]:
    try:
        content = json.loads((folder / MANIFEST_FILE).read_bytes())
        return {MANIFEST_FILE, CARD_FILE, *content["checksums"]} if "seal" in content else set()
    except (OSError, ValueError, KeyError, TypeError):
        return set()
