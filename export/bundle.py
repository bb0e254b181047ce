"""Finishing a bundle folder, and putting it where the user asked without harming what is there."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from clinsim.errors import ClinsimError, refusal
from clinsim.files import replacing
from clinsim.runtime.card import write_card
from clinsim.runtime.clinical import LISTS_FILE
from clinsim.runtime.manifest import CARD_FILE, MANIFEST_FILE, Manifest, read_manifest, write_manifest
from clinsim.runtime.model import open_pipeline
from clinsim.runtime.pipeline import Pipeline
from clinsim.runtime.reference import read_reference, write_reference
from export.parity import builtin_pairs

_REFERENCE_PAIRS = 24
_SAME, _SAME_BUT_FOR_INT8 = 0.999999, 0.999  # correlations of two bundles' scores


def open_draft(folder: Path, manifest: Manifest) -> Pipeline:
    """A bundle that has no checksums yet, reading one input at a time."""
    return open_pipeline(folder, manifest, threads=1, exact=True)


def seal(folder: Path, manifest: Manifest, draft: Pipeline) -> None:
    pairs = builtin_pairs(_REFERENCE_PAIRS)
    # Without the clinical rules, which a later release may correct.
    write_reference(folder, pairs, replace(draft, clinical=None).score(pairs).scores)
    write_manifest(manifest, folder)
    write_card(folder, manifest)


@contextmanager
def writing_bundle(out: Path) -> Iterator[Path]:
    """Yields an empty folder that becomes `out`. Only a bundle of the same model, with nothing added, is replaced."""
    with replacing(out) as draft:
        _require_only_a_bundle(out)
        draft.mkdir()
        yield draft
        _require_only_a_bundle(out)
        if (out / MANIFEST_FILE).exists() and not _same_model(out, draft):
            raise refusal(out, "the bundle of another model")


def _require_only_a_bundle(out: Path) -> None:
    if out.exists() and not (out.is_dir() and {path.name for path in out.iterdir()} <= _own_files(out)):
        raise ClinsimError(f"--out {out} already holds files that are not a clinsim bundle's. Name a new folder.")


def _same_model(old: Path, new: Path) -> bool:
    """By their scores for the built-in pairs, since two sites' models can have one name."""
    try:
        earlier, later = read_manifest(old), read_manifest(new)
    except ClinsimError:
        return False
    if earlier.checksums.get(LISTS_FILE) != later.checksums.get(LISTS_FILE):
        return False
    try:
        before, after = read_reference(old)[1], read_reference(new)[1]
    except (OSError, ValueError, KeyError):
        return earlier.origin == later.origin  # a damaged bundle is mended by exporting it again
    if before.shape != after.shape:
        return False
    rounded = "int8" in (earlier.variant, later.variant) and earlier.origin == later.origin
    # Another --scale or --activation moves the scores, but by a line or a sigmoid.
    forms = ((before, after), (_sigmoid(before), after), (before, _sigmoid(after)))
    alike = (np.corrcoef(*form)[0, 1] for form in forms if np.ptp(form, axis=1).all())
    return np.array_equal(before, after) or max(alike, default=0) >= (_SAME_BUT_FOR_INT8 if rounded else _SAME)


def _sigmoid(scores: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(scores / 2)) / 2


def _own_files(folder: Path) -> set[str]:
    try:
        content = json.loads((folder / MANIFEST_FILE).read_bytes())
        return {MANIFEST_FILE, CARD_FILE, *content["checksums"]} if "seal" in content else set()
    except (OSError, ValueError, KeyError, TypeError):
        return set()
