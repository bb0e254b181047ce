"""A copy of a bundle that also carries word lists and a conflict head, and that copy with a verifier."""

import shutil
from pathlib import Path

import numpy as np

import clinsim
from clinsim.clinical.head import ConflictHead, penalty_span
from clinsim.clinical.word_lists import OWN_HEADING, users_part
from clinsim.data import Scale
from clinsim.runtime import Scorer
from clinsim.runtime.clinical import CONFLICT_HEAD_FILE, LISTS_FILE, ClinicalManifest
from clinsim.runtime.manifest import REFERENCE_FILE, read_manifest
from clinsim.runtime.verified import VerifiedManifest
from export.bundle import open_draft, seal
from export.composite import write_composite
from export.parity import builtin_pairs

_SPAN_SENTENCES = 100
_UNRELATED_PERCENTILE = 5


def measured_span(model: Scorer) -> Scale:
    """For a model that no labels put on a scale: a cosine of 0.7 means "unrelated" to some, and "alike" to others."""
    sentences = [first for first, _ in builtin_pairs(_SPAN_SENTENCES)]
    others = sentences[len(sentences) // 3 :] + sentences[: len(sentences) // 3]
    unrelated = model.score_counted(list(zip(sentences, others, strict=True))).scores
    top = model.scale[1] if model.scale else model.score_counted([(one, one) for one in sentences]).scores.max()
    low = float(np.percentile(unrelated, _UNRELATED_PERCENTILE))
    return penalty_span((min(low, float(top) - 1e-3), float(top)))


def clinical_bundle(
    source: Path, folder: Path, lists: str, head: ConflictHead, strictness: float, own_entries: int = 0
) -> None:
    """Fills the empty `folder`. `lists` are those that the head was trained with; only the user's part is kept."""
    manifest = read_manifest(source)
    for name in manifest.checksums.keys() - {REFERENCE_FILE}:
        shutil.copyfile(source / name, folder / name)
    (folder / LISTS_FILE).write_text(OWN_HEADING + users_part(lists), encoding="utf-8", newline="\n")
    (folder / CONFLICT_HEAD_FILE).write_text(head.to_json(), encoding="utf-8", newline="\n")
    clinical = ClinicalManifest(strictness=strictness, span=(head.low, head.high), own_entries=own_entries)
    manifest = manifest.model_copy(update={"clinical": clinical})
    seal(folder, manifest, open_draft(folder, manifest))


def verified_bundle(base: Path, verifier: Path, folder: Path, strictness: float, span: Scale | None = None) -> None:
    """Fills the empty `folder` from a clinical bundle and an inference model's. `span` replaces the first's own."""
    own = read_manifest(base)
    assert own.clinical is not None
    origin = own.origin.model_copy(update={"label": f"{own.origin.label}, verified"})
    manifest = VerifiedManifest(
        version=clinsim.__version__, origin=origin, strictness=strictness, span=span or own.clinical.span
    )
    write_composite(manifest, (base, verifier), folder)
