"""Times a study's points in a fresh process, pinned to one core."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from clinsim.data import Pair, Pairs
from clinsim.errors import ClinsimError
from clinsim.evaluation.frontier import Contender, recommend
from clinsim.evaluation.significance import summarize
from clinsim.family import Trained
from clinsim.files import megabytes
from clinsim.progress import notice, track
from clinsim.results import Machine, Record, Variant
from clinsim.runtime import Scorer, load
from clinsim.timing.capacity import indexed_capacity, rerank_capacity
from clinsim.timing.machine import ONE_THREAD, pin
from clinsim.timing.throughput import (
    SHORTEST_ROUND_SECONDS,
    ScoreCall,
    Throughput,
    Workload,
    interleave,
    rate_of,
    size_workload,
    spread_sample,
)
from distill.peers.process import PeerProcess
from distill.presets import TimingSettings

_BATCHES = (1, 4, 8, 16, 32, 64, 128, 256, 1024, 4096)
# Encoding the query once doubles a two-tower model's reach at best, and short candidates add a little.
_MOST_RERANK_GAIN = 3


class TimedPoint(BaseModel):
    id: str
    series: str
    variant: Variant
    folder: Path
    published: tuple[int | None, int] | None = None  # padded length and batch size
    dev_scores: list[float] | None = None  # of a bundle, to know whether it could be recommended
    peer: tuple[str, str] | None = None  # its Python, and the tool


class TimingJob(BaseModel):
    points: list[TimedPoint]
    pairs: list[Pair]
    dev_gold: list[float]
    dev_groups: list[str] | None
    budget_ms: float
    candidates: int
    settings: TimingSettings

    @classmethod
    def of(
        cls,
        points: list[TimedPoint],
        pairs: Sequence[Pair],
        dev: Pairs,
        budget_ms: float,
        candidates: int,
        settings: TimingSettings,
    ) -> "TimingJob":
        assert dev.scores is not None
        return cls(
            points=points,
            pairs=list(pairs),
            dev_gold=list(dev.scores),
            dev_groups=None if dev.groups is None else list(dev.groups),
            budget_ms=budget_ms,
            candidates=candidates,
            settings=settings,
        )


class Speed(Record):
    throughput: Throughput
    size_mb: float | None  # of a model in memory; a bundle's is that of its folder
    rerank: int | None
    indexed: int | None

    def fields(self, budget_ms: float, test_pairs: int) -> dict[str, Any]:
        """The fields of a `Point` that timing decides."""
        return {
            "pairs_in_budget": self.throughput.in_budget(budget_ms),
            "pairs_spread": self.throughput.spread(budget_ms),
            "test_seconds": summarize([test_pairs / rate for rate in self.throughput.rates]),
            "cpu_share": self.throughput.cpu_share,
            "rerank_in_budget": self.rerank,
            "indexed_in_budget": self.indexed,
        }


class Speeds(Record):
    machine: Machine
    points: dict[str, Speed]


def time_points(job: TimingJob, machine: Machine, result: Path) -> Speeds:
    # -P: a folder named `export` or `baselines` in the user's working folder must not shadow ours.
    command = [sys.executable, "-P", "-m", __name__, str(result), machine.model_dump_json()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | ONE_THREAD) as timer:
        assert timer.stdin is not None
        timer.stdin.write(job.model_dump_json().encode() + b"\n")
        timer.stdin.flush()
        if timer.wait():
            raise ClinsimError(
                f"The timing process ended with status {timer.returncode}. Free some memory and run again."
            )
    return Speeds.model_validate_json(result.read_bytes())


def _measure(job: TimingJob, peers: ExitStack) -> dict[str, Speed]:
    scorers = {one.id: load(one.folder) for one in job.points if one.variant in ("onnx", "int8") and not one.peer}
    load_model = cache(_load_trained)
    shortest = min(SHORTEST_ROUND_SECONDS, job.settings.round_seconds)
    workloads: dict[str, Workload] = {}
    ladder_pairs: dict[str, Sequence[Pair]] = {}

    def pairs_for(point: TimedPoint, score: ScoreCall) -> Sequence[Pair]:
        sized = size_workload(score, job.pairs, job.settings.round_seconds, job.settings.fewest_pairs)
        # The rungs of one ladder read the same pairs, so that their ratios owe nothing to the sample.
        return ladder_pairs.setdefault(point.series, sized.pairs)

    for point in track(job.points, "warming up"):
        if point.published:
            length, batch = point.published
            score = load_model(point.folder).pipeline(batch, length).score
            score(job.pairs[:2])
            workloads[point.id] = Workload(score, spread_sample(job.pairs, batch if length else len(job.pairs)))
        elif point.peer:
            peer = peers.enter_context(PeerProcess(*point.peer, point.folder))
            pairs = pairs_for(point, peer.workload(job.pairs, 32).score)
            workloads[point.id] = _best_batch(partial(peer.workload, pairs), shortest / 2)
        elif point.id in scorers:
            score = scorers[point.id].score_counted
            workloads[point.id] = Workload(score, pairs_for(point, score))
        else:
            model = load_model(point.folder)
            pairs = pairs_for(point, model.pipeline().score)
            workloads[point.id] = _best_batch(partial(_in_batches, model, pairs), shortest / 2)
    throughputs = interleave(workloads, job.settings.rounds, shortest)
    reranks = _reranks(job, scorers, throughputs)

    def size_mb(point: TimedPoint) -> float | None:
        if point.id in scorers:
            return None
        return megabytes(point.folder) if point.peer else load_model(point.folder).megabytes

    return {
        point.id: Speed(
            throughput=throughputs[point.id],
            size_mb=size_mb(point),
            rerank=reranks.get(point.id),
            indexed=indexed_capacity(scorers[point.id], job.pairs, job.budget_ms) if point.id in reranks else None,
        )
        for point in job.points
    }


def _load_trained(folder: Path) -> Trained:
    from distill.families import load_trained  # PyTorch is needed only where a rung runs in it

    return load_trained(folder)


def _in_batches(model: Trained, pairs: Sequence[Pair], batch_size: int) -> Workload:
    return Workload(model.pipeline(batch_size).score, pairs)


def _best_batch(workload: Callable[[int], Workload], shortest: float) -> Workload:
    """Climbs from 16 in whichever direction is faster, so that PyTorch and each peer are measured at their best."""
    rate: Callable[[int], float] = cache(lambda place: rate_of(workload(_BATCHES[place]), shortest)[0])
    best = _BATCHES.index(16)
    for direction in (1, -1):
        while 0 <= best + direction < len(_BATCHES) and rate(best + direction) > rate(best):
            best += direction
    return workload(_BATCHES[best])


def _reranks(job: TimingJob, scorers: dict[str, Scorer], throughputs: dict[str, Throughput]) -> dict[str, int]:
    speeds = {name: throughputs[name].in_budget(job.budget_ms) for name in scorers}
    found: dict[str, int] = {}

    def capacity(name: str) -> int:
        if name not in found:
            found[name] = rerank_capacity(scorers[name], job.pairs, job.budget_ms, speeds[name])
            notice(f"  {name} reranks {found[name]:,} candidates in {job.budget_ms:g} ms")
        return found[name]

    def fits(name: str) -> bool:
        return _MOST_RERANK_GAIN * speeds[name] >= job.candidates and capacity(name) >= job.candidates

    contenders = [Contender(p.id, np.array(p.dev_scores), speeds[p.id]) for p in job.points if p.id in scorers]
    if job.settings.every_bundle:
        for name in scorers:
            capacity(name)
    elif contenders and recommend(contenders, job.dev_gold, job.dev_groups, fits) is None:
        capacity(max(speeds, key=speeds.__getitem__))  # the report says what came nearest
    return found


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
        speeds = Speeds(machine=Machine.model_validate_json(sys.argv[2]), points=_measure(job, peers))
    Path(sys.argv[1]).write_text(speeds.model_dump_json(), encoding="utf-8")


if __name__ == "__main__":
    main()
