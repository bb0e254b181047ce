"""Measures what a second one-core Ray worker buys on ten seeds of the cheap baselines.

    python benchmarks/cluster.py [--data NAME] [--effort LEVEL] [--seeds N]

Run it on an idle Linux machine with two or more cores, and the `ray` extra installed. It times everything that Ray
does, from starting the cluster to stopping it.
Making the stand-in's word table and the study's timing step are left out.
"""

import argparse
import os
import shutil
import tempfile
import time

from clinsim.timing.machine import describe_machine, pin
from distill import StudyConfig
from distill.entry import check_study
from distill.study.running.runner import Runner
from distill.study.steps.step import run_step
from distill.study.steps.transfer import MakeTokenTable, MakeWordTable
from distill.study.store import Store


def copy_word_table(runner: Runner, source: Store) -> None:
    """The stand-in's table is made once for all studies, so it comes from the user's own store."""
    source.create()
    for step in runner.steps:
        if isinstance(step, MakeTokenTable | MakeWordTable):
            run_step(step, source, "cpu")
            shutil.copytree(source.folder(step.key).parent, runner.store.folder(step.key).parent)


def seconds_on(workers: int, config: StudyConfig, own: Store) -> float:
    cores = os.sched_getaffinity(0)
    with tempfile.TemporaryDirectory() as store:
        os.environ["CLINSIM_STORE"] = store
        runner = Runner(config, check_study(config).downloaded())
        runner.store.create()
        copy_word_table(runner, own)
        pin(workers)  # a local cluster has a worker for each usable core
        started = time.perf_counter()
        unfinished = runner.run_steps()
        seconds = time.perf_counter() - started
        os.sched_setaffinity(0, cores)
    if unfinished:
        raise SystemExit(f"{len(unfinished)} steps have no result, so the time means nothing.")
    print(f"{workers} worker(s): {len(runner.steps)} steps in {seconds:.0f} s", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", default="sample")
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--seeds", type=int, default=10)
    cheap = {"teacher": "none", "baseline": ["cnn", "biosentvec", "forest"], "stand_in": True}
    config = StudyConfig(**cheap, **vars(parser.parse_args()), ray="local", device="cpu")
    print(describe_machine().cpu)
    own = Store()
    two, one = seconds_on(2, config, own), seconds_on(1, config, own)
    print(f"two workers take {two / one:.2f} of the time of one")


if __name__ == "__main__":
    main()
