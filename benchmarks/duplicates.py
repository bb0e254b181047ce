"""Measures `model.duplicates` on one core: what it merges, beside SemHash, and how its cost grows.

    python benchmarks/duplicates.py merged BUNDLE... [--probes FILE] [--most N] [--semhash]
    python benchmarks/duplicates.py cost BUNDLE FILE... [--lines N] [--semhash]

`merged` offers each probe's sentence with its paraphrase, and again with its changed form. `cost` runs `distill dedupe`
on the files' first lines, and gives the CPU time and peak memory of its process (Linux only).

--semhash needs `pip install "semhash>=0.5"`. It runs at its default threshold, on the first bundle's vectors.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import clinsim
from clinsim.data import Pair, read_sentences
from clinsim.evaluation.probes import NOTES, PLAIN, load_probes, named_probes, probe_pairs

Merges = Callable[[Pair], bool]


def semhash_removes(texts: Sequence[str], model: clinsim.Scorer) -> list[Pair]:
    """Each text that it drops, after the one that it keeps in its place."""
    from semhash import SemHash

    encoder = SimpleNamespace(encode=lambda texts, **_: model.encode(texts))
    result = SemHash.from_records(list(texts), model=encoder).self_deduplicate()
    return [(dropped.duplicate_of, dropped.record) for dropped in result.filtered]


def print_merged(given: argparse.Namespace) -> None:
    sets = named_probes(given.probes) | {name: load_probes(name=name) for name in (PLAIN, NOTES)}
    methods: dict[str, Merges] = {}
    for bundle in given.bundles:
        model = clinsim.load(bundle)
        methods[bundle.name] = lambda pair, model=model: bool(model.duplicates(pair))
    if given.semhash:
        encoder = clinsim.load(given.bundles[0])
        methods["SemHash"] = lambda pair: bool(semhash_removes(pair, encoder))

    print("| Probes | Triples | Method | Paraphrases merged | Changed sentences merged |\n|---|--:|---|--:|--:|")
    for name, probes in sets.items():
        test = [probe for probe in probes if probe.split == "test"]
        drawn = [test[at] for at in np.random.default_rng(0).permutation(len(test))[: given.most]]
        for method, merges in methods.items():
            same, changed = np.reshape(list(map(merges, probe_pairs(drawn, swapped=False))), (-1, 2)).mean(axis=0)
            print(f"| {name} | {len(drawn):,} | {method} | {same:.1%} | {changed:.1%} |", flush=True)


def print_cost(given: argparse.Namespace) -> None:
    texts = [line for file in given.files for line in read_sentences(file)][: given.lines]
    print(f"{len(texts):,} texts of {np.mean([len(text.split()) for text in texts]):.1f} words on average")
    print("| Method | CPU seconds | Peak MB | Duplicates | In which the rules find a conflict |\n|---|--:|--:|--:|--:|")

    def print_row(method: str, seconds: float, megabytes: str, pairs: Sequence[Pair]) -> None:
        conflicting = sum(bool(clinsim.conflicts(*pair)) for pair in pairs)
        print(f"| {method} | {seconds:.0f} | {megabytes} | {len(pairs):,} | {conflicting:,} |", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "texts.txt"), Path(folder, "groups.csv")
        source.write_text("\n".join(texts), encoding="utf-8")
        command = [sys.executable, "-c", "from clinsim.cli import main; main()", "dedupe", given.bundle, source]
        _, status, usage = os.wait4(subprocess.Popen([*command, "--out", out]).pid, 0)
        if status:
            sys.exit("distill dedupe failed.")
        with out.open(encoding="utf-8-sig", newline="") as file:
            rows = list(zip(csv.DictReader(file), texts, strict=True))
    firsts = {row["group"]: text for row, text in rows if row["duplicate"] == "0"}
    pairs = [(firsts[row["group"]], text) for row, text in rows if row["duplicate"] == "1"]
    print_row(given.bundle.name, usage.ru_utime + usage.ru_stime, f"{usage.ru_maxrss * 1024 / 1e6:.0f}", pairs)
    if given.semhash:
        model, started = clinsim.load(given.bundle), time.process_time()
        pairs = semhash_removes(texts, model)
        print_row("SemHash", time.process_time() - started, "", pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    merged, cost = commands.add_parser("merged"), commands.add_parser("cost")
    merged.add_argument("bundles", nargs="+", type=Path)
    merged.add_argument("--probes", action="append", default=[], type=Path)
    merged.add_argument("--most", type=int, help="triples of each set, drawn at random")
    cost.add_argument("bundle", type=Path)
    cost.add_argument("files", nargs="+", type=Path)
    cost.add_argument("--lines", type=int)
    for command, run in ((merged, print_merged), (cost, print_cost)):
        command.add_argument("--semhash", action="store_true")
        command.set_defaults(run=run)
    given = parser.parse_args()
    given.run(given)


if __name__ == "__main__":
    main()
