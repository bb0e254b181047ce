"""Rebuilds the model that `distill export onnx` names, and hands it to `export`."""

import shutil
from pathlib import Path

from clinsim.data import Scale
from clinsim.errors import ClinsimError
from clinsim.files import megabytes
from clinsim.progress import notice
from clinsim.runtime.card import write_card
from clinsim.runtime.manifest import (
    CARD_FILE,
    MANIFEST_FILE,
    Origin,
    Pruning,
    read_manifest,
    verify_files,
    write_manifest,
)
from clinsim_torch.checkpoints.hub import Checkpoint, locate
from clinsim_torch.family import Trained
from clinsim_torch.imported import Activation, check_before_download, import_cross_encoder, import_trained
from distill.families import load_trained
from distill.points import CombinedPoint, PrunedPoint
from distill.results import read_results
from distill.study.store import Store
from export.bundle import writing_bundle
from export.fp32 import export_bundle
from export.parity import TOLERANCE


def export_model(model: str, out: Path, activation: Activation | None, scale: Scale | None, offline: bool) -> str:
    run, colon, point_id = model.rpartition(":")
    if (Path(model) / "results.json").is_file():
        run, colon, point_id = model, ":", ""  # the error for an unknown point lists the real ones
    with writing_bundle(out) as folder:
        if colon and not (Path(model) / "config.json").exists():
            if activation or scale:
                raise ClinsimError("--activation and --scale are for another's cross-encoder. Leave them out here.")
            _export_point(Path(run), point_id, folder)
        else:
            _export_checkpoint(locate(model, offline=offline), activation, scale, folder)
    return f"Wrote {out} ({megabytes(out):.1f} MB). Its scores are within {TOLERANCE} of the model's."


def _export_checkpoint(checkpoint: Checkpoint, activation: Activation | None, scale: Scale | None, out: Path) -> None:
    if checkpoint.two_towers and (activation or scale):
        raise ClinsimError(
            f"{checkpoint.source} is a sentence encoder, whose score is a cosine or a dot product. "
            "Leave out --activation and --scale."
        )
    check_before_download(checkpoint, trained=True)
    folder = checkpoint.downloaded().folder
    model = import_trained(folder) if checkpoint.two_towers else import_cross_encoder(folder, activation, scale)
    _export(model, Origin(label=checkpoint.source, family="imported", checkpoint=checkpoint.source), out)


def _export(model: Trained, origin: Origin, folder: Path) -> None:
    if note := export_bundle(model, origin, folder):
        notice(note)


def _export_point(run: Path, point_id: str, folder: Path) -> None:
    results, store = read_results(run), Store()
    point = results.point(point_id)
    if point.bundle and (isinstance(point, CombinedPoint) or point.role == "verified"):
        raise ClinsimError(f"{point_id} is a bundle already, {run / point.bundle}. Copy that folder.")
    if isinstance(point, CombinedPoint):
        raise ClinsimError(f"{point_id} has no bundle. Export its members and average: {', '.join(point.members)}.")
    if point.role == "peer":
        raise ClinsimError(f"{point_id} is another tool's model, so it has no bundle. Choose a point of ours.")
    floats = [
        run / one.bundle
        for one in results.points
        if one.series == point.series and one.variant == "onnx" and one.bundle
    ]
    manifest = read_manifest(floats[0]) if floats and floats[0].is_dir() else None
    if point.role == "clinical" and not floats:
        raise ClinsimError(f"{point_id} was made in int8 alone, as {run / str(point.bundle)}. Copy that folder.")
    if point.role == "clinical" and not manifest:
        raise ClinsimError(
            f"{run} has lost the float bundle of {point_id}. Repeat the run's command to write it again."
        )
    if point.role != "clinical" and store.intact(point.trained_key):
        described = Origin(
            label=point.label,
            family=point.model,
            teacher=" + ".join(point.teachers) or None,
            stand_ins=(point.label,) if point.stand_in else (),
            data=results.data.name,
            model_labelled=results.data.model_labelled,
            seed=point.bundle_seed,
            pruning=Pruning(factor=point.shape.factor, text=results.data.name)
            if isinstance(point, PrunedPoint)
            else None,
        )
        shipped = run / point.bundle if point.bundle else None
        known = manifest or (read_manifest(shipped) if shipped and shipped.is_dir() else None)
        _export(load_trained(store.folder(point.trained_key)), known.origin if known else described, folder)
        if point.max_tokens_per_doc:
            budgeted = read_manifest(folder).model_copy(update={"max_tokens_per_doc": point.max_tokens_per_doc})
            write_manifest(budgeted, folder)
            write_card(folder, budgeted)
    elif manifest:
        cause = "It has a conflict head" if manifest.clinical else "The store no longer holds this model's weights"
        notice(f"{cause}, so the run's own float bundle is copied.")
        verify_files(manifest, floats[0])
        for name in (MANIFEST_FILE, CARD_FILE, *manifest.checksums):
            if (floats[0] / name).exists():
                shutil.copyfile(floats[0] / name, folder / name)
    else:
        raise ClinsimError(f"Neither the store nor {run} holds {point_id}. Repeat the run's command to train it again.")
