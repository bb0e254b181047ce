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
from clinsim.progress import notice, track
from clinsim.timing.machine import describe_machine, usable_cores
from distill.analysis.statistics import compare_models
from distill.outputs import Destination
from distill.points import CombinedPoint, Point, StudentPoint
from distill.presets import preset
from distill.results import Method, Results
from distill.study.measuring.points import Evaluation, Measured, Scores, speed_fields, verdict_fields, with_capacities
from distill.study.measuring.run_folder import read_predictions, write_run
from distill.study.measuring.timing_process import Speeds, TimedPoint, TimingJob, time_points
from distill.tasks.pairs import advised, choose_bundle, compared, summed_costs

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
            point.updated(
                parent=point.parent if point.parent in folders else None,
                made_from=point.made_from if point.made_from in folders else None,
            ),
            # Only the bundle's own seed is here to score dev, and only its row is read.
            Scores(np.tile(dev[point.id], (len(point.seeds), 1)), test[point.id]),
            speeds.points[point.id].throughput,
            bundle_source=folders[point.id],
        )
        for point in map(results.point, folders)
    ]
    measured = [one.updated(**speed_fields(speeds.points[one.point.id], *sizes)) for one in measured]
    verdict = choose_bundle(measured, dataset.dev, criterion, by_probes=True)
    wanted = folders if settings.every_bundle else advised(measured, verdict, criterion)
    speeds = _time(job.model_copy(update={"points": [one for one in job.points if one.id in wanted], "speeds": speeds}))
    by_id = {one.point.id: one for one in with_capacities(measured, speeds)}
    for point in results.points:
        if isinstance(point, CombinedPoint) and not point.bundle and by_id.keys() >= set(point.members):
            throughput, costs = summed_costs([by_id[name] for name in point.members], *sizes)
            point = point.updated(**costs, parent=point.parent if point.parent in by_id else None)
            by_id[point.id] = Measured(point, Scores(np.empty(0), test[point.id]), throughput)
    measured = compared(list(by_id.values()), dataset.test, criterion)
    points = [one.point for one in measured]
    retimed = results.updated(
        version=clinsim.__version__,
        created=datetime.date.today().isoformat(),
        machine=describe_machine(),
        method=Method(),
        core_shared=speeds.core_shared,
        points=points,
        comparisons=compare_models(points),
        notes=[*results.notes, *_notes(results, dev, dataset)],
        **verdict_fields(verdict),
    )
    write_run(Evaluation.of_pairs(retimed, measured, dataset.test), Destination(out))


def _check(results: Results, run: Path, dataset: Dataset, out: Path) -> dict[str, Path]:
    """The folder of each bundle."""
    if results.task != "labelled":
        raise ClinsimError(
            f"{run} is no study of labelled pairs to choose by. Time its bundles here with `distill bench`, or repeat "
            "the run's command on this machine with a copy of its store."
        )
    if out.resolve() == run.resolve():
        raise ClinsimError("--out is the run's own folder, whose timings would be lost. Name a new one.")
    Destination(out).folder()
    if dataset.fingerprint != results.data.fingerprint:
        raise ClinsimError(
            f"{dataset.name} is not the data of this run, {results.data.name}. Give the same --data, and any "
            "--columns, --scale, --group-by or --skip-bad-rows that the run had."
        )
    bundles = {point.id: Path(point.bundle) for point in results.points if point.bundle}
    folders = {name: (run / bundle).absolute() for name, bundle in bundles.items()}
    if any(bundle.parts[:-1] != ("bundles",) or ".." in bundle.parts for bundle in bundles.values()):
        raise ClinsimError(f"{run / 'results.json'} names a bundle outside its bundles folder. Copy the run again.")
    if not folders:
        raise ClinsimError(f"{run} made no bundles, so there is nothing to time. Its report says what failed.")
    if missing := [name for name, folder in folders.items() if not folder.is_dir()]:
        raise ClinsimError(f"{run} lacks the bundles {', '.join(missing)}. Copy the whole run folder to this machine.")
    return folders


def _timed(results: Results, point: Point, folder: Path) -> TimedPoint:
    student = results.student_of(point) or point
    control = student.control if isinstance(student, StudentPoint) else None
    return TimedPoint(id=point.id, twins=control or student.series, variant=point.variant, folder=folder)


def _time(job: TimingJob) -> Speeds:
    with tempfile.TemporaryDirectory() as scratch:
        return time_points(job, Path(scratch, "speeds.json"))


def _notes(results: Results, dev: dict[str, np.ndarray], dataset: Dataset) -> list[str]:
    notes = [
        f"The bundles of a run made on {results.created} were timed again on this machine. Accuracy is that run's. "
        "Its PyTorch variants are left out, since one report never mixes machines."
    ]
    for name, scores in dev.items():
        here, there = pearson(dataset.dev.scores or (), scores) or 0.0, results.point(name).bundle_dev.pearson or 0.0
        if abs(here - there) > _DRIFT:
            notes.append(f"{name} scores differently on this CPU: its dev Pearson is {here:.3f}, and was {there:.3f}.")
            notice(f"Warning: {notes[-1]}")
    return notes
