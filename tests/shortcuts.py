"""Timing and saving figures cost more than all of a tiny study's steps, so only the studies that test them pay."""

from contextlib import contextmanager

import numpy as np
import pytest

from clinsim.timing.capacity import Capacity
from clinsim.timing.throughput import throughputs
from distill import StudyConfig, run_study
from distill.study.measuring.timing_process import Speed, Speeds

SMALL_PRUNING = {"pruning": {"ranking_tokens": 1000, "repair_tokens": 2000, "min_tokens": 1000}}
_PAIR_SECONDS = {"as-published": 8e-3, "torch": 2e-3, "onnx": 1e-3, "int8": 5e-4}


def set_speeds(job, core_shared):
    """Each variant is faster than its parent, no two points tie, and every bundle fits."""
    if job.speeds:
        reranked = {"rerank": Capacity(candidates=10 * job.candidates, interval=None)}
        found = {point.id: job.speeds.points[point.id].model_copy(update=reranked) for point in job.points}
        return Speeds(points=job.speeds.points | found, core_shared=core_shared)
    count, generator = len(job.points), np.random.default_rng(0)
    seconds = np.array([_PAIR_SECONDS[point.variant] for point in job.points]) * generator.uniform(0.8, 1.2, count)
    turns = seconds[:, None] * generator.uniform(0.95, 1.05, (count, 3 * job.settings.rounds))  # [points, rounds]
    timed = throughputs(turns, pairs=[1] * count, shares=np.ones(count), periods=job.settings.rounds)
    points = {
        point.id: Speed(throughput=one, size_mb=None if point.is_bundle else 1, fits=point.is_bundle or None)
        for point, one in zip(job.points, timed, strict=True)
    }
    return Speeds(points=points, core_shared=core_shared)


@contextmanager
def set_timer(core_shared=False):
    """Answers for the timing process. Yields the jobs that it is given."""
    jobs = []

    def time_points(job, result):
        jobs.append(job)
        speeds = set_speeds(job, core_shared)
        result.write_text(speeds.model_dump_json())
        return speeds

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("distill.study.measuring.timing.time_points", time_points)
        patch.setattr("distill.tasks.retime.time_points", time_points)
        yield jobs


@contextmanager
def blank_figures():
    """Figures are still laid out, but Matplotlib renders none."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", lambda _, file, **__: file.write(b"<svg></svg>"))
        yield


def run_under(root, **values):
    """Runs a study with set speeds, with its store and its run folder under `root`."""
    with set_timer(), pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLINSIM_STORE", str(root / "store"))
        assert run_study(StudyConfig(**values, out=root / "run")).failures == ()
