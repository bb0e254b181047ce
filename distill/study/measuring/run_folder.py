"""The run folder: report, results, predictions and copies of the bundles. It needs nothing else to be read."""

import csv
import errno
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from clinsim.errors import ClinsimError, is_full_disk
from clinsim.runtime.card import write_card, write_composite_card
from clinsim.runtime.composite import read_composite, write_composite_manifest
from clinsim.runtime.ensemble import EnsembleManifest
from clinsim.runtime.manifest import Origin, read_manifest, write_manifest
from clinsim.runtime.verified import VerifiedManifest
from distill.outputs import Destination, Study
from distill.points import CombinedPoint
from distill.report import presenter_of, write_report
from distill.results import RESULTS_FILE, Results
from distill.study.measuring.points import Evaluation, Measured
from distill.study.steps.bundles import NOTE_FILE
from export.cascade import write_cascade
from export.composite import write_composite


def write_run(evaluation: Evaluation, destination: Destination) -> None:
    """Builds everything aside, then swaps it in. Files that the user added are left alone."""
    results, measured = evaluation.results, evaluation.measured
    destination.study = Study.of(results, destination.study)
    try:
        with destination.writing() as draft:
            _write_bundles(results, measured, draft)
            write_predictions(results, {one.point.id: one.scores.test for one in measured}, draft)
            evaluation.resamples.save(draft)
            write_report(results, draft)
            (draft / RESULTS_FILE).write_text(results.model_dump_json(indent=1) + "\n", encoding="utf-8")
    except OSError as error:
        if is_full_disk(error):  # a failed copy names its source, which may be on another disk
            raise OSError(errno.ENOSPC, "No space left on device", str(destination.name)) from error
        raise


def _write_bundles(results: Results, measured: Sequence[Measured], draft: Path) -> None:
    card = presenter_of(results).card
    for one in measured:
        if isinstance(one.point, CombinedPoint) and one.bundle_source:
            _write_ensemble(one, one.point, draft, card(one.point))
        elif one.point.role == "verified" and one.point.bundle and one.bundle_source:
            _write_verified(one.bundle_source, one.origin, draft / one.point.bundle, card(one.point))
        elif one.point.bundle and one.bundle_source:
            folder = Path(shutil.copytree(one.bundle_source, draft / one.point.bundle))
            (folder / NOTE_FILE).unlink(missing_ok=True)
            if one.origin:
                write_manifest(read_manifest(folder).model_copy(update={"origin": one.origin}), folder)
            write_card(folder, read_manifest(folder), card(one.point))
        elif isinstance(one.point, CombinedPoint) and one.split and one.origin:
            fast, slow, folder = (draft / "bundles" / name for name in (*one.point.members, one.point.id))
            write_cascade(fast, slow, one.split, one.origin, folder, card(one.point))


def _write_ensemble(one: Measured, point: CombinedPoint, draft: Path, figures: Mapping[str, str]) -> None:
    """From the run's copies of its members, which have their cards."""
    assert one.bundle_source
    manifest = read_composite(one.bundle_source, EnsembleManifest)
    *members, folder = (draft / "bundles" / name for name in (*point.members, point.id))
    write_composite(manifest.model_copy(update={"origin": one.origin or manifest.origin}), members, folder, figures)


def _write_verified(source: Path, origin: Origin | None, folder: Path, figures: Mapping[str, str]) -> None:
    manifest, base = read_composite(source, VerifiedManifest), Path(shutil.copytree(source, folder)) / "base"
    if origin:
        own = origin.model_copy(update={"label": origin.label.removesuffix(", verified")})
        write_manifest(read_manifest(base).model_copy(update={"origin": own}), base)
        write_card(base, read_manifest(base))
        manifest = manifest.model_copy(update={"origin": origin})
    write_composite_manifest(manifest, folder)
    write_composite_card(folder, manifest, figures)


def write_predictions(results: Results, scores: Mapping[str, np.ndarray], run: Path) -> None:
    """predictions.csv has a row for each test pair, and a column for each point and seed."""
    columns = {
        f"{point.id}@{seed}": own
        for point in results.points
        for seed, own in zip(point.seeds, scores[point.id], strict=True)
    }
    with (run / "predictions.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows([f"{score:.7g}" for score in row] for row in zip(*columns.values(), strict=True))


def read_predictions(results: Results, run: Path) -> dict[str, np.ndarray]:
    """Each point's test scores, a row for each seed."""
    path = run / "predictions.csv"
    try:
        rows = list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
        if len(rows) == results.data.rows["test"]:
            return {
                point.id: np.array([[float(row[f"{point.id}@{seed}"]) for row in rows] for seed in point.seeds])
                for point in results.points
            }
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        pass
    raise ClinsimError(f"{path} is missing or damaged. Copy the whole run folder again.")
