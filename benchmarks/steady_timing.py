"""Shows that timing holds on a shared machine: it times copies of one bundle beside busy loops.

    python benchmarks/steady_timing.py BUNDLE [--data NAME] [--copies 6] [--loops 2] [--trials 3]

Every copy is loaded and timed apart, as a study times a student and its control. Any gap is the method's error.
"""

import argparse
import subprocess
import sys
from contextlib import ExitStack

import clinsim
from clinsim.data import load_dataset
from clinsim.timing.machine import describe_machine, pin
from clinsim.timing.throughput import Workload, interleave, size_workload


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle")
    parser.add_argument("--data", default="sample")
    for name, default in (("copies", 6), ("loops", 2), ("trials", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    print(describe_machine().cpu)
    with ExitStack() as loops:
        for _ in range(given.loops):
            loop = loops.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            loops.callback(loop.kill)
        pin()
        copies = [clinsim.load(given.bundle).score_counted for _ in range(given.copies)]
        pairs = size_workload(copies[0], load_dataset(given.data).test.texts, fewest=32).pairs
        for _ in range(given.trials):
            twins = {str(n): Workload(score, pairs, group="copies") for n, score in enumerate(copies)}
            timed = interleave(twins, 3, 0.5).values()
            rates, share = [one.rate for one in timed], min(one.cpu_share for one in timed)
            print(f"fastest over slowest: {max(rates) / min(rates) - 1:.1%}, with {share:.0%} of the core")


if __name__ == "__main__":
    main()
