"""Measures what a second one-core Ray worker buys on ten seeds of the cheap baselines.

    python benchmarks/cluster.py [--data NAME] [--effort LEVEL] [--seeds N]

Run it on an idle Linux machine with two or more cores, and the `ray` extra installed. It times everything that Ray
does, from starting the cluster to stopping it. The study's own timing step, which always runs alone, is left out.
"""

import argparse
import os
import tempfile
import time

from clinsim.timing.machine import describe_machine, pin
from distill import StudyConfig
from distill.study.run import check_study
from distill.study.runner import Runner


def seconds_on(workers: int, config: StudyConfig) -> float:
    cores = os.sched_getaffinity(0)
    with tempfile.TemporaryDirectory() as store:
        os.environ["CLINSIM_STORE"] = store
        runner = Runner(config, check_study(config).downloaded())
        runner.store.create()
        pin(workers)  # a local cluster has a worker for each usable core
        started = time.perf_counter()
        setbacks = runner.run_steps()
        seconds = time.perf_counter() - started
        os.sched_setaffinity(0, cores)
    if setbacks:
        raise SystemExit(f"{len(setbacks)} steps have no result, so the time means nothing.")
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
    two, one = seconds_on(2, config), seconds_on(1, config)
    print(f"two workers take {two / one:.2f} of the time of one")


if __name__ == "__main__":
    main()
