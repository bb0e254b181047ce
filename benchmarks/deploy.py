"""Measures what a deployed bundle promises: start-up, the deadline, steady scores, the server's cost and streaming.

    python benchmarks/deploy.py BUNDLE... [--stream]

Run it on an idle Linux machine, with the `serve` extra installed.
"""

import argparse
import http.client
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from serving import serving

import clinsim
from clinsim.data import Pair, sample_pairs
from clinsim.timing.capacity import Trials
from clinsim.timing.machine import describe_machine, pin
from clinsim.timing.throughput import interleave, size_workload, spread_sample

BUDGET_MS = 300
OFFERED = 20_000
QUERIES = 40
STARTS = 5
REQUESTS = 30

# A child's own peak: what wait4 reports would include this process's memory at the fork.
PEAK_AT_EXIT = """
import atexit, sys
atexit.register(lambda: print(*(line for line in open("/proc/self/status") if "VmHWM" in line), file=sys.stderr))
"""
FIRST_SCORE = "import clinsim; clinsim.load(sys.argv[1]).score([('No chest pain.', 'Denies chest pain.')])"
COMMAND_LINE = "from distill.cli import main; main(sys.argv[1:])"


def show(name: str, value: str) -> None:
    print(f"  {name:<34}{value}", flush=True)


@contextmanager
def one_core() -> Iterator[None]:
    """Child processes inherit the core."""
    cores = os.sched_getaffinity(0)
    pin()
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def run_python(code: str, *arguments: str | Path) -> tuple[float, float]:
    """Seconds from process start to exit, and peak memory in MB."""
    command = [sys.executable, "-c", PEAK_AT_EXIT + code, *map(str, arguments)]
    started = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=False)
    seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(done.stderr)
    return seconds, int(re.findall(r"VmHWM:\s*(\d+)", done.stderr)[-1]) * 1024 / 1e6


def start_up(name: str, code: str, argument: str | Path) -> None:
    seconds, peaks = zip(*(run_python(code, argument) for _ in range(STARTS)), strict=True)
    show(name, f"{statistics.median(seconds):.2f} s, {max(peaks):.0f} MB (median of {STARTS} starts)")


def deadline(bundle: Path, pairs: Sequence[Pair]) -> None:
    model = clinsim.load(bundle)
    speed = interleave({"": size_workload(model.score_counted, pairs, 32)}, 1, 1.0)[""].in_budget(BUDGET_MS)
    capacity = Trials(BUDGET_MS).rerank_capacities({"": model}, pairs, {"": speed})[""].candidates
    generator = np.random.default_rng(0)
    times, counts = [], []
    for query, _ in spread_sample(pairs, QUERIES):
        candidates = [pairs[place][1] for place in generator.integers(len(pairs), size=OFFERED)]
        started = time.perf_counter()
        counts.append(model.rerank(query, candidates, top_k=10, budget_ms=BUDGET_MS).scored)
        times.append((time.perf_counter() - started) * 1000)
    scored = statistics.median(counts)
    show(f"{OFFERED:,} offered, {BUDGET_MS} ms", f"p95 {np.percentile(times, 95):.1f} ms, slowest {max(times):.1f} ms")
    share = f"{scored / capacity:.0%} of" if capacity else "against"
    show("scored", f"median {scored:,.0f}, fewest {min(counts):,}: {share} rerank_in_budget ({capacity:,})")


def movement(bundle: Path, pairs: Sequence[Pair]) -> None:
    model = clinsim.load(bundle)
    together = model.score_counted(pairs).scores
    order = np.random.default_rng(0).permutation(len(pairs))
    changed = {
        "batch mates": np.concatenate([model.score_counted([pair]).scores for pair in pairs]),
        "position": model.score_counted([pairs[place] for place in order]).scores[np.argsort(order)],
        "threads (4)": clinsim.load(bundle, threads=4).score_counted(pairs).scores,
    }
    low, high = model.scale or (together.min(), together.max())
    for cause, scores in changed.items():
        gap = float(np.abs(scores - together).max())
        show(f"largest move with {cause}", f"{gap:.6f} ({gap / (high - low):.3%} of the scale)")


def server_cost(bundle: Path, pairs: Sequence[Pair]) -> None:
    """Each request is paired with the same call made directly, so that a slow spell falls on both."""
    model = clinsim.load(bundle)
    query, documents = pairs[0][0], [second for _, second in spread_sample(pairs, 100)]
    direct, added = [], []
    with serving(bundle) as port, closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        for _ in range(REQUESTS):
            started = time.perf_counter()
            connection.request("POST", "/v2/rerank", json.dumps({"query": query, "documents": documents}).encode())
            assert len(json.load(connection.getresponse())["results"]) == len(documents)
            answered = time.perf_counter()
            model.rerank(query, documents)
            direct.append(time.perf_counter() - answered)
            added.append(answered - started - direct[-1])
    low, middle, high = np.percentile(added, [25, 50, 75]) * 1000
    base = statistics.median(direct) * 1000
    show("server adds, 100 candidates", f"{middle:.1f} ms to {base:.1f} ms (quartiles {low:.1f} to {high:.1f})")


def cpu_seconds_of_children() -> float:
    return os.times().children_user + os.times().children_system


def streaming(bundle: Path, pairs: Sequence[Pair], counts: Sequence[int] = (100_000, 1_000_000)) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pairs.tsv")
        for count in counts:
            with path.open("w", encoding="utf-8") as file:
                file.write("sentence1\tsentence2\n")
                file.writelines(f"{first}\t{second}\n" for first, second in islice(cycle(pairs), count))
            before = cpu_seconds_of_children()
            _, peak = run_python(COMMAND_LINE, "score", bundle, path)
            show(f"distill score, {count:,} pairs", f"{cpu_seconds_of_children() - before:.1f} s of CPU, {peak:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundles", metavar="BUNDLE", type=Path, nargs="+")
    parser.add_argument("--stream", action="store_true", help="score 1,100,000 pairs instead; give a fast bundle")
    arguments = parser.parse_args()
    pairs = sample_pairs().texts
    print(f"{describe_machine().cpu}, one core, the built-in sample")
    if arguments.stream:
        for bundle in arguments.bundles:
            streaming(bundle, pairs)
        return
    with one_core():
        start_up("distill --help", COMMAND_LINE, "--help")
    for bundle in arguments.bundles:
        print(bundle.name)
        movement(bundle, pairs)
        with one_core():
            start_up("process start to first score", FIRST_SCORE, bundle)
            deadline(bundle, pairs)
            server_cost(bundle, pairs)


if __name__ == "__main__":
    main()
