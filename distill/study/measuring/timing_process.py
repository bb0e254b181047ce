"""Times a study's points in a fresh process, pinned to one core."""

import gc
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from pydantic import BaseModel

from baselines.published import published_pipeline
from clinsim.data import Pair
from clinsim.errors import ClinsimError
from clinsim.files import megabytes
from clinsim.progress import notice, track
from clinsim.records import Record
from clinsim.runtime import load
from clinsim.timing.capacity import Capacity, Trials
from clinsim.timing.machine import ONE_THREAD, pin
from clinsim.timing.throughput import ScoreCall, Throughput, Workload, interleave, size_workload, take_turn
from clinsim_torch.family import Trained
from distill.analysis.verdict import with_spare
from distill.peers.catalog import PeerProcess
from distill.points import Variant
from distill.settings import TimingSettings

_BATCHES = (1, 4, 8, 16, 32, 64, 128, 256, 1024, 4096)
# Encoding the query once doubles a two-tower model's reach at best, and short candidates add a little.
_MOST_RERANK_GAIN = 3
_MOST_CANDIDATES = 10**7


class TimedPoint(BaseModel):
    id: str
    twins: str  # points of one network read the same pairs, so that their ratios owe nothing to the sample
    variant: Variant
    folder: Path
    is_bundle: bool = True
    published: tuple[int | None, int] | None = None  # padded length and batch size
    peer: tuple[str, str] | None = None  # its Python, and the tool


class Speed(Record):
    throughput: Throughput
    size_mb: float | None  # of a model in memory; a bundle's is that of its folder
    fits: bool | None  # of a bundle
    rerank: Capacity | None = None
    indexed: Capacity | None = None


class Speeds(Record):
    points: dict[str, Speed]
    core_shared: bool  # while reranking was timed


class TimingJob(BaseModel):
    """Times every point, and tries which bundles fit. Given those `speeds`, it finds its points' capacities instead."""

    points: list[TimedPoint]
    pairs: list[Pair]
    budget_ms: float
    candidates: int
    settings: TimingSettings
    speeds: Speeds | None = None


def time_points(job: TimingJob, result: Path) -> Speeds:
    # -P: a folder named `export` or `baselines` in the user's working folder must not shadow ours.
    command = [sys.executable, "-P", "-m", __name__, str(result)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | ONE_THREAD) as timer:
        assert timer.stdin is not None
        timer.stdin.write(job.model_dump_json().encode() + b"\n")
        timer.stdin.flush()
        if timer.wait():
            raise ClinsimError(
                f"The timing process ended with status {timer.returncode}. Free some memory and run again."
            )
    return Speeds.model_validate_json(result.read_bytes())


def _speeds(job: TimingJob, peers: ExitStack) -> Speeds:
    scorers = {one.id: load(one.folder) for one in job.points if one.is_bundle}
    load_model, settings = cache(_load_trained), job.settings
    workloads: dict[str, Workload] = {}
    samples: dict[str, Sequence[Pair]] = {}
    batches: dict[str, int] = {}

    def pairs_for(point: TimedPoint, workload: Workload) -> Sequence[Pair]:
        if point.twins not in samples:
            samples[point.twins] = size_workload(
                workload.score, job.pairs, settings.fewest_pairs, workload.cpu_clock
            ).pairs
        return samples[point.twins]

    def at_best_batch(point: TimedPoint, workload: Callable[[Sequence[Pair], int], Workload]) -> Workload:
        pairs = pairs_for(point, workload(job.pairs, 32))
        if point.twins not in batches:
            batches[point.twins] = _best_batch(partial(workload, pairs))
        return workload(pairs, batches[point.twins])

    for point in track(job.points[::-1], "sizing"):  # from the last variant back, so that the fastest sets the sample
        if point.published:
            length, batch = point.published
            workload = size_workload(
                published_pipeline(load_model(point.folder), length, batch).score, job.pairs, batch
            )
        elif point.peer:
            workload = at_best_batch(point, peers.enter_context(PeerProcess(*point.peer, point.folder)).workload)
        elif point.is_bundle:
            score: ScoreCall = scorers[point.id].score_counted
            workload = Workload(score, pairs_for(point, Workload(score, job.pairs)))
        else:
            workload = at_best_batch(point, partial(_in_batches, load_model(point.folder)))
        workloads[point.id] = replace(workload, group=f"{point.twins} {point.variant}")
    timed = interleave(workloads, settings.rounds, settings.round_seconds)

    trials, needed = Trials(job.budget_ms), with_spare(job.candidates)
    hopeful = {
        name: scorer
        for name, scorer in scorers.items()
        if scorer.verifies or _MOST_RERANK_GAIN * timed[name].in_budget(job.budget_ms) >= needed
    }
    fitting = trials.fitting(hopeful, job.pairs, needed)

    def speed(point: TimedPoint) -> Speed:
        if point.is_bundle:
            return Speed(throughput=timed[point.id], size_mb=None, fits=point.id in fitting)
        size = megabytes(point.folder) if point.peer else load_model(point.folder).megabytes
        return Speed(throughput=timed[point.id], size_mb=size, fits=None)

    return Speeds(points={point.id: speed(point) for point in job.points}, core_shared=trials.core_shared)


def _capacities(job: TimingJob, speeds: Speeds) -> Speeds:
    scorers, trials = {one.id: load(one.folder) for one in job.points}, Trials(job.budget_ms)
    needed, points = with_spare(job.candidates), dict(speeds.points)
    rates = {name: points[name].throughput.in_budget(job.budget_ms) for name in scorers}
    known = {name: (needed, _MOST_CANDIDATES) if points[name].fits else (0, needed - 1) for name in scorers}
    reranked = trials.rerank_capacities(scorers, job.pairs, rates, known)
    indexed = trials.indexed_capacities(scorers, job.pairs)
    for name in scorers:
        notice(f"  {name} reranks {reranked[name].candidates:,} candidates in {job.budget_ms:g} ms")
        points[name] = points[name].model_copy(update={"rerank": reranked[name], "indexed": indexed.get(name)})
    return Speeds(points=points, core_shared=speeds.core_shared or trials.core_shared)


def _load_trained(folder: Path) -> Trained:
    gc.disable()  # PyTorch's imports make a million lasting objects, which no timed turn should have to scan
    from distill.families import load_trained  # needed only where a variant runs in PyTorch

    model = load_trained(folder)
    gc.freeze()
    gc.enable()
    return model


def _in_batches(model: Trained, pairs: Sequence[Pair], batch_size: int) -> Workload:
    return Workload(model.pipeline(batch_size).score, pairs)


def _best_batch(workload: Callable[[int], Workload]) -> int:
    """Climbs from 16 in whichever direction is faster, so that PyTorch and each peer are measured at their best."""

    @cache
    def seconds(place: int) -> float:
        turn = workload(_BATCHES[place])
        first = take_turn(turn)[0]
        return first if first > 1 else min(first, take_turn(turn)[0])

    best = _BATCHES.index(16)
    for direction in (1, -1):
        while 0 <= best + direction < len(_BATCHES) and seconds(best + direction) < seconds(best):
            best += direction
    return _BATCHES[best]


def _exit_with_parent() -> None:
    """A timer left behind by a killed run would disturb the next run's timing."""
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the parent reports Ctrl-C
    pin()
    job = TimingJob.model_validate_json(sys.stdin.buffer.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with ExitStack() as peers:
        speeds = _capacities(job, job.speeds) if job.speeds else _speeds(job, peers)
    Path(sys.argv[1]).write_text(speeds.model_dump_json(), encoding="utf-8")


if __name__ == "__main__":
    main()
