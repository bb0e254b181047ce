"""Rewrites the tables of the README and docs/benchmarks.md that come from reports/stsb/results.json.

    python benchmarks/headline.py [--check]

Each table stands between two comments that name it. --check changes nothing, and fails if one is out of date.
"""

import argparse
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from clinsim.report import formatting as fmt
from clinsim.results import ALL_KINDS, Point, Results, read_results

ROOT = Path(__file__).parents[1]
BERT = "clinicalbert"


class Target(NamedTuple):
    name: str
    pearson: float
    speed: float  # over BERT-base as published
    megabytes: float


TARGETS = (Target("accurate", 0.855, 150, 25), Target("balanced", 0.840, 1000, 15), Target("fastest", 0.810, 4000, 10))


def speedup(results: Results, point: Point, variant: str = "as-published") -> float:
    return point.pairs_in_budget / results.point(f"{BERT}-{variant}").pairs_in_budget


def students(results: Results) -> list[Point]:
    return [point for point in results.points if point.role == "student" and point.bundle]


def chosen(results: Results, target: Target) -> Point:
    """The best on dev of those that are fast and small enough; failing that, the fastest that is small enough."""
    small = [point for point in students(results) if point.size_mb <= target.megabytes]
    fast = [point for point in small if speedup(results, point) >= target.speed]
    if not fast:
        return max(small, key=lambda point: point.pairs_in_budget)
    return max(fast, key=lambda point: point.dev.pearson or -1)


def teachers(results: Results, point: Point) -> list[Point]:
    return [results.point(f"{name}-torch") for name in point.teacher.split("+")] if point.teacher else []


def right_probes(point: Point) -> str:
    return fmt.percent(next(one.right for one in point.probes if (one.kind, one.split) == (ALL_KINDS, "test")))


def headline(results: Results) -> Iterator[Sequence[str]]:
    yield "Point", "Model", "Teacher", "Test Pearson", "Pairs in 300 ms", "× `as-published`", "× `torch`", "MB"
    bert = results.point(f"{BERT}-as-published")
    for name, point in (("BERT-base", bert), *((target.name, chosen(results, target)) for target in TARGETS)):
        taught = " + ".join(teacher.label.rpartition("/")[2] for teacher in teachers(results, point))
        speeds = (point.pairs_in_budget, speedup(results, point), speedup(results, point, "torch"), point.size_mb)
        model = f"{point.label}, `{point.variant}`"
        yield name, model, taught or fmt.MISSING, fmt.score(point.test.pearson), *map(fmt.amount, speeds)


def targets(results: Results) -> Iterator[Sequence[str]]:
    yield "Point", "Bundle", "Test Pearson (aim)", "× `as-published` (aim)", "MB (aim)", "Missed", "Test probes right"
    for target in TARGETS:
        point = chosen(results, target)
        met = {
            "Pearson": (point.test.pearson or -1) >= target.pearson,
            "speed": speedup(results, point) >= target.speed,
            "size": point.size_mb <= target.megabytes,
        }
        yield (
            *(target.name, f"`{point.id}`", f"{point.test.pearson:.4f} ({target.pearson:.3f})"),
            f"{speedup(results, point):,.0f} ({target.speed:,.0f})",
            f"{point.size_mb:.1f} ({target.megabytes:g})",
            ", ".join(name for name, reached in met.items() if not reached) or "nothing",
            right_probes(point),
        )


def kept(results: Results) -> Iterator[Sequence[str]]:
    yield "Bundle", "Best teacher", "Test Pearson", "Of the teacher's", "BIOSSES (95% interval)", "Of the teacher's"
    for point in students(results):
        if point.variant == "int8":
            teacher = max(teachers(results, point), key=lambda one: one.dev.pearson or -1)
            ours, theirs = point.other_tests[0], teacher.other_tests[0]
            yield (
                *(f"`{point.id}`", teacher.label, fmt.score(point.test.pearson)),
                f"{(point.test.pearson or 0) / (teacher.test.pearson or 1):.1%}",
                f"{fmt.score(ours.pearson)} ({fmt.score_range(ours.interval)})",
                f"{(ours.pearson or 0) / (theirs.pearson or 1):.1%}",
            )


def peers(results: Results) -> Iterator[Sequence[str]]:
    yield "Peer", "Test Pearson", "Pairs in 300 ms", "Ours", "Test Pearson", "Pairs in 300 ms", "Matched on both"
    for peer in (point for point in results.points if point.role == "peer"):
        faster = [one for one in results.points if one.bundle and one.pairs_in_budget >= peer.pairs_in_budget]
        fastest = max(students(results), key=lambda one: one.pairs_in_budget)
        ours = max(faster, key=lambda one: one.dev.pearson or -1, default=fastest)
        matched = bool(faster) and (ours.test.pearson or -1) >= (peer.test.pearson or -1)
        yield (
            *(peer.label, fmt.score(peer.test.pearson), fmt.amount(peer.pairs_in_budget)),
            *(
                f"`{ours.id}`",
                fmt.score(ours.test.pearson),
                fmt.amount(ours.pairs_in_budget),
                "yes" if matched else "no",
            ),
        )


TABLES = {"headline": headline, "targets": targets, "kept": kept, "peers": peers}


def refreshed(text: str, results: Results) -> str:
    def table(found: re.Match[str]) -> str:
        header, *rows = TABLES[found[1]](results)
        rule = ["--:" if cell[0].isdigit() else "---" for cell in rows[-1]]
        lines = "".join(f"| {' | '.join(cells)} |\n" for cells in (header, rule, *rows))
        return f"<!-- table: {found[1]} -->\n{lines}<!-- end -->"

    return re.sub(r"<!-- table: (\w+) -->\n.*?<!-- end -->", table, text, flags=re.DOTALL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true")
    check, results = parser.parse_args().check, read_results(ROOT / "reports" / "stsb")
    for path in (ROOT / "README.md", ROOT / "docs" / "benchmarks.md"):
        before = path.read_text(encoding="utf-8")
        after = refreshed(before, results)
        if after != before and check:
            raise SystemExit(f"{path.name} differs from reports/stsb. Run: python benchmarks/headline.py")
        if after != before:
            path.write_text(after, encoding="utf-8")


if __name__ == "__main__":
    main()
