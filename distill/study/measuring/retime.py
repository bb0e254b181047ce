"""Times a finished run's bundles on this machine and chooses again. It needs neither the store nor a checkpoint."""

import datetime
import tempfile
from pathlib import Path

import numpy as np

import clinsim
from clinsim.data import Dataset
from clinsim.errors import ClinsimError
from clinsim.evaluation.criteria import CRITERIA
from clinsim.evaluation.metrics import pearson
from clinsim.evaluation.significance import compare_models
from clinsim.progress import notice, track
from clinsim.report.ladders import student_of
from clinsim.results import Point, Results
from clinsim.timing.machine import describe_machine, usable_cores
from distill.presets import preset
from distill.study.measuring.ensemble import summed_costs
from distill.study.measuring.points import (
    Conclusion,
    Measured,
    Scores,
    capacities_wanted,
    choose_bundle,
    compared_points,
    verdict_fields,
    with_speeds,
)
from distill.study.measuring.predictions import read_predictions
from distill.study.measuring.run_folder import write_run
from distill.study.measuring.timing_process import Speeds, TimedPoint, TimingJob, time_points
from distill.study.planning.destination import check_out

_DRIFT = 0.005  # of dev Pearson


def retime_run(results: Results, run: Path, dataset: Dataset, out: Path) -> None:
    folders = _check(results, run, dataset, out)
    test = read_predictions(results, run)
    dev = {
        name: clinsim.load(folders[name], usable_cores()).score(dataset.dev.texts)
        for name in track(list(folders), "scoring dev")
    }
    criterion, settings = CRITERIA[results.criterion], preset("timing", results.effort)
    job = TimingJob(
        points=[_timed(results, results.point(name), folder) for name, folder in folders.items()],
        pairs=list(dataset.test.texts),
        budget_ms=results.budget_ms,
        candidates=results.candidates,
        settings=settings,
    )
    notice(f"Timing {len(folders)} bundles on one core; keep the machine idle.")
    speeds, sizes = _time(job), (results.budget_ms, len(dataset.test))
    measured = [
        Measured(
            point.model_copy(update={"parent": point.parent if point.parent in folders else None}),
            # Only the bundle's own seed is here to score dev, and only its row is read.
            Scores(np.tile(dev[point.id], (len(point.seeds), 1)), test[point.id]),
            speeds.points[point.id].throughput,
            bundle_source=folders[point.id],
        )
        for point in map(results.point, folders)
    ]
    verdict = choose_bundle(measured := with_speeds(measured, speeds, *sizes), dataset.dev, criterion, by_probes=True)
    wanted = capacities_wanted(measured, verdict, settings.every_bundle)
    speeds = _time(job.model_copy(update={"points": [one for one in job.points if one.id in wanted], "speeds": speeds}))
    by_id = {one.point.id: one for one in with_speeds(measured, speeds, *sizes)}
    for point in results.points:
        if point.members and by_id.keys() >= set(point.members):
            throughput, costs = summed_costs([by_id[name] for name in point.members], *sizes)
            point = point.model_copy(update=costs | {"parent": point.parent if point.parent in by_id else None})
            by_id[point.id] = Measured(point, Scores(np.empty(0), test[point.id]), throughput)
    measured = list(by_id.values())
    compared = compared_points(measured, dataset, criterion)
    retimed = {
        "version": clinsim.__version__,
        "created": datetime.date.today().isoformat(),
        "machine": describe_machine(),
        **verdict_fields(verdict, speeds),
        "points": compared,
        "comparisons": compare_models(compared),
        "notes": [*results.notes, *_notes(results, dev, dataset)],
    }
    write_run(*Conclusion.of_pairs(results.model_copy(update=retimed), measured, dataset.test), out)


def _check(results: Results, run: Path, dataset: Dataset, out: Path) -> dict[str, Path]:
    """The folder of each bundle."""
    if results.task != "labelled":
        raise ClinsimError(
            f"{run} has no labelled pairs to choose again by. Time its bundles here with `distill bench`, or repeat "
            "the run's command on this machine with a copy of its store."
        )
    if out.resolve() == run.resolve():
        raise ClinsimError("--out is the run's own folder, whose timings would be lost. Name a new one.")
    check_out(out)
    if dataset.fingerprint != results.data.fingerprint:
        raise ClinsimError(
            f"{dataset.name} is not the data of this run, {results.data.name}. Give the same --data, and any "
            "--columns, --scale, --group-by or --skip-bad-rows that the run had."
        )
    folders = {point.id: (run / point.bundle).absolute() for point in results.points if point.bundle}
    if any(
        Path(point.bundle).parts[:-1] != ("bundles",) or ".." in Path(point.bundle).parts
        for point in results.points
        if point.bundle
    ):
        raise ClinsimError(f"{run / 'results.json'} names a bundle outside its bundles folder. Copy the run again.")
    if not folders:
        raise ClinsimError(f"{run} made no bundles, so there is nothing to time. Its report says what failed.")
    if missing := [name for name, folder in folders.items() if not folder.is_dir()]:
        raise ClinsimError(f"{run} lacks the bundles {', '.join(missing)}. Copy the whole run folder to this machine.")
    return folders


def _timed(results: Results, point: Point, folder: Path) -> TimedPoint:
    student = student_of(results, point) or point
    return TimedPoint(id=point.id, twins=student.control or student.series, variant=point.variant, folder=folder)


def _time(job: TimingJob) -> Speeds:
    with tempfile.TemporaryDirectory() as scratch:
        return time_points(job, Path(scratch, "speeds.json"))


def _notes(results: Results, dev: dict[str, np.ndarray], dataset: Dataset) -> list[str]:
    notes = [
        f"The bundles of a run made on {results.created} were timed again on this machine. Accuracy is that run's. "
        "Its PyTorch rungs are left out, since one report never mixes machines."
    ]
    for name, scores in dev.items():
        here, there = pearson(dataset.dev.scores or (), scores) or 0.0, results.point(name).bundle_dev.pearson or 0.0
        if abs(here - there) > _DRIFT:
            notes.append(f"{name} scores differently on this CPU: its dev Pearson is {here:.3f}, and was {there:.3f}.")
            notice(f"Warning: {notes[-1]}")
    return notes
