"""Rewrites the tables of the README and docs/benchmarks.md that come from the published studies' results.json.

    python benchmarks/headline.py [--check]

Each table stands between two comments that name it and its folder in reports/. --check changes nothing, and fails if
one is out of date.
"""

import argparse
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from clinsim.report import formatting as fmt
from clinsim.report.ladders import ladders, teacher_of
from clinsim.results import ALL_KINDS, Point, Results, read_results

ROOT = Path(__file__).parents[1]
BERT = "clinicalbert"

Rows = Iterator[Sequence[str]]  # the header first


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


def best_on_dev(points: Sequence[Point]) -> Point:
    return max(points, key=lambda point: point.dev.pearson or -1)


def chosen(results: Results, target: Target) -> Point:
    """The best on dev of those that are fast and small enough; failing that, the fastest that is small enough."""
    small = [point for point in students(results) if point.size_mb <= target.megabytes]
    fast = [point for point in small if speedup(results, point) >= target.speed]
    return best_on_dev(fast) if fast else max(small, key=lambda point: point.pairs_in_budget)


def right_probes(point: Point) -> str:
    return fmt.percent(next(one.right for one in point.probes if (one.kind, one.split) == (ALL_KINDS, "test")))


def headline(results: Results) -> Rows:
    yield "Model", "Teacher", "Test Pearson", "Pairs in 300 ms", "Against `as-published`", "Against `torch`", "MB"
    ours = sorted((one for one in students(results) if one.variant == "int8"), key=lambda one: one.pairs_in_budget)
    for point in (results.point(f"{BERT}-as-published"), *ours):
        teacher = teacher_of(results, point) if point.teacher else None
        yield (
            f"`{point.id}`" if point.teacher else point.label,
            teacher.label if teacher else fmt.MISSING,
            fmt.score(point.test.pearson),
            fmt.amount(point.pairs_in_budget),
            *(fmt.ratio(speedup(results, point, variant)) for variant in ("as-published", "torch")),
            fmt.amount(point.size_mb),
        )


def models(results: Results) -> Rows:
    """Each at its highest rung, without the controls and the peers."""
    yield "Bundle", "Test Pearson (95% interval)", "Pairs in 300 ms", "Against the teacher's `torch`", "Reranks", "MB"
    ours = [ladder[-1] for ladder in ladders(results) if ladder[-1].role not in ("control", "peer")]
    for point in sorted(ours, key=lambda one: one.pairs_in_budget):
        teacher = teacher_of(results, point)
        assert teacher is not None and point.rerank_in_budget is not None
        yield (
            f"`{point.id}`",
            f"{fmt.score(point.test.pearson)} ({fmt.score_range(point.test_interval)})",
            fmt.amount(point.pairs_in_budget),
            fmt.ratio(point.pairs_in_budget / teacher.pairs_in_budget),
            f"{point.rerank_in_budget:,}",
            fmt.amount(point.size_mb),
        )


def targets(results: Results) -> Rows:
    yield "Aim", "Best on dev", "Test Pearson (aim)", "Against `as-published` (aim)", "MB (aim)", "Missed"
    for target in TARGETS:
        point = chosen(results, target)
        met = {
            "Pearson": (point.test.pearson or -1) >= target.pearson,
            "speed": speedup(results, point) >= target.speed,
            "size": point.size_mb <= target.megabytes,
        }
        yield (
            target.name,
            f"`{point.id}`",
            f"{point.test.pearson:.4f} ({target.pearson:.3f})",
            f"{speedup(results, point):,.0f}× ({target.speed:,.0f}×)",
            f"{point.size_mb:.1f} ({target.megabytes:g})",
            ", ".join(name for name, reached in met.items() if not reached) or "nothing",
        )


def kept(results: Results) -> Rows:
    yield (
        *("Bundle", "Seeds", "Of its teacher's test Pearson", "Over its control (95% interval)"),
        *("BIOSSES (95% interval)", "Of its teacher's BIOSSES", "Test probes right"),
    )
    for point in students(results):
        if point.variant == "int8":
            teacher, gain = teacher_of(results, point), point.from_control
            assert teacher is not None and gain is not None
            ours, theirs = point.other_tests[0], teacher.other_tests[0]
            yield (
                f"`{point.id}`",
                str(len(point.seeds)),
                f"{(point.test.pearson or 0) / (teacher.test.pearson or 1):.1%}",
                f"{fmt.difference(gain.pearson)} ({fmt.difference_range(gain.interval)})",
                f"{fmt.score(ours.pearson)} ({fmt.score_range(ours.interval)})",
                f"{(ours.pearson or 0) / (theirs.pearson or 1):.1%}",
                right_probes(point),
            )


def peers(results: Results) -> Rows:
    """Ours is the best on dev of the bundles that are no slower."""
    yield "Peer", "Test Pearson", "Pairs in 300 ms", "Ours", "Its Pearson", "Its pairs", "Matched on both"
    bundles = [point for point in results.points if point.bundle]
    for peer in (point for point in results.points if point.role == "peer"):
        faster = [one for one in bundles if one.pairs_in_budget >= peer.pairs_in_budget]
        ours = best_on_dev(faster) if faster else max(bundles, key=lambda one: one.pairs_in_budget)
        matched = bool(faster) and (ours.test.pearson or -1) >= (peer.test.pearson or -1)
        yield (
            *(peer.label, fmt.precise(peer.test.pearson or 0), fmt.amount(peer.pairs_in_budget)),
            *(f"`{ours.id}`", fmt.precise(ours.test.pearson or 0), fmt.amount(ours.pairs_in_budget)),
            "yes" if matched else "no",
        )


TABLES = {"headline": headline, "models": models, "targets": targets, "kept": kept, "peers": peers}


def refreshed(text: str) -> str:
    def table(found: re.Match[str]) -> str:
        header, *rows = TABLES[found[1]](read_results(ROOT / "reports" / found[2]))
        rule = ["--:" if re.match(r"[-+]?\d", cell) else "---" for cell in rows[-1]]
        lines = "".join(f"| {' | '.join(cells)} |\n" for cells in (header, rule, *rows))
        return f"<!-- table: {found[1]} of {found[2]} -->\n\n{lines}\n<!-- end -->"

    return re.sub(r"<!-- table: (\w+) of (\w+) -->\n.*?<!-- end -->", table, text, flags=re.DOTALL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    for path in (ROOT / "README.md", ROOT / "docs" / "benchmarks.md"):
        before = path.read_text(encoding="utf-8")
        after = refreshed(before)
        if after == before:
            continue
        if check:
            raise SystemExit(f"{path.name} differs from reports/. Run: python benchmarks/headline.py")
        path.write_text(after, encoding="utf-8")


if __name__ == "__main__":
    main()
