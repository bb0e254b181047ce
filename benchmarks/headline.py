"""Rewrites the tables of the README and docs/benchmarks.md that come from the published studies' results.json.

    python benchmarks/headline.py [--check]

Each table stands between two comments that name it and its folders in reports/. --check changes nothing, and fails if
one is out of date.
"""

import argparse
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from clinsim.evaluation.probes import NOTES
from distill.points import CombinedPoint, Point, StudentPoint, by_series
from distill.report import formatting as fmt
from distill.report.search import best_on_dev, reach
from distill.report.sizes import Sizes, fidelity_of, reductions
from distill.results import Results, read_results

ROOT = Path(__file__).parents[1]

Rows = Iterator[Sequence[str]]  # the header first

_DOCUMENTS = {"scifact": "Sentences", "scifact-abstracts": "Abstracts"}


def sizes(results: Results) -> Rows:
    """Of `distill compress` on a judged corpus."""
    original, int8 = results.points[:2]
    yield (
        *("Model", f"Time for {results.candidates} candidates", "Speed", "Over int8"),
        *("Spearman in a query", "Same top ten", "nDCG@10", "MB"),
    )
    for point in results.points:
        kept, speed = fidelity_of(point), point.pairs_in_budget
        assert kept.quality is not None
        yield (
            ("The original, in PyTorch" if point is original else _done_to(point)) + _mark(results, point),
            f"{Sizes(results).ms(point):,.0f} ms",
            *(f"{speed / other.pairs_in_budget:.1f}×" for other in (original, int8)),
            fmt.score(kept.spearman.value),
            f"{kept.top_ten.value:.0%}",
            fmt.score(kept.quality.value),
            fmt.amount(point.size_mb),
        )


def rankers(*studies: Results) -> Rows:
    """For each search study: its first stage, the teacher with a deadline and without, and the choice."""
    yield "Documents", "Ranker", "Candidates reranked", "Time for a query (p95)", "nDCG@10", "Gain (95% interval)"
    for results in studies:
        stage, full = results.first_stage, results.full_depth
        assert stage is not None
        alone = fmt.score(stage.test.ndcg10)
        yield _DOCUMENTS[results.data.name], f"{stage.name} alone", fmt.MISSING, fmt.MISSING, alone, fmt.MISSING
        if full and full.p95_ms:
            figure = ("at most " if full.depth < results.candidates else "") + fmt.score(full.ndcg10)
            name, time = "The model in int8, with no deadline", f"about {full.p95_ms:,.0f} ms"
            yield "", name, str(results.candidates), time, figure, fmt.MISSING
        chosen = results.recommended or best_on_dev(results).id
        for point in results.points:
            if point.role == "teacher" or point.id == chosen:
                assert point.from_first_stage is not None
                gain = point.from_first_stage["test"]
                name = "The model in int8" if point.role == "teacher" else _ranker(results, point)
                name += " (best on dev)" if point.id == chosen and not results.recommended else ""
                yield (
                    *("", name + _mark(results, point), reach(point), f"{point.p95_ms:.0f} ms"),
                    *(fmt.score(point.test.ndcg10), f"{gain.ndcg10:+.3f} ({fmt.score_range(gain.interval)})"),
                )


def _done_to(point: Point) -> str:
    return ", ".join(["int8", *reductions(point)])


def _ranker(results: Results, point: Point) -> str:
    if isinstance(point, CombinedPoint):
        return f"A student, then {_done_to(results.point(point.members[-1]))}"
    return "A student" if point.role == "student" else _done_to(point)


def baselines(results: Results) -> Rows:
    """The paper's models, each at its first variant and its last."""
    yield "Model", "Seeds", "Test Pearson", "Pairs in 300 ms, as the paper ran it", "As a bundle"
    for first, *_, last in (own for name, own in by_series(results.points).items() if name in _PAPERS):
        speeds = (fmt.amount(point.pairs_in_budget) for point in (first, last))
        yield first.label, str(len(first.seeds)), fmt.score(first.test.pearson), *speeds


def students(results: Results) -> Rows:
    """BERT as the paper ran it, then the last variant of each model that has no penalty for conflicts."""
    bert = results.point("clinicalbert-as-published")
    lasts = {name: own[-1] for name, own in by_series(results.points).items()}
    yield (
        "Point",
        "Seeds",
        "Dev",
        "Test (95% interval)",
        "Control's test",
        "Pairs in 300 ms",
        "Times BERT",
        "Fits",
        "MB",
    )
    for point in (bert, *sorted(filter(_is_plain, lasts.values()), key=lambda point: point.pairs_in_budget)):
        control = lasts.get(point.control or "") if isinstance(point, StudentPoint) else None
        yield (
            f"`{point.id}`" + _mark(results, point),
            str(len(point.seeds)),
            fmt.score(point.dev.pearson),
            f"{fmt.score(point.test.pearson)} ({fmt.score_range(point.test_interval)})",
            fmt.score(control.test.pearson) if control else fmt.MISSING,
            fmt.amount(point.pairs_in_budget),
            fmt.amount(point.pairs_in_budget / bert.pairs_in_budget),
            {True: "yes", False: "no", None: fmt.MISSING}[point.fits],
            fmt.amount(point.size_mb),
        )


def _is_plain(point: Point) -> bool:
    if isinstance(point, CombinedPoint):  # the paper's ensemble has no bundle, and is a baseline
        return point.bundle is not None and point.plain is None
    return point.role in ("teacher", "student", "pruned", "peer")


def penalties(results: Results) -> Rows:
    """Each model that has a verified bundle: plain, with the rules, and verified."""
    yield "Plain, clinical, verified", "Test Pearson", "Probes worded as notes", "Pairs in 300 ms"
    for verified in (point for point in results.points if point.role == "verified"):
        clinical = results.point(verified.made_from or "")
        forms = (results.point(clinical.made_from or ""), clinical, verified)
        probes = (point.probed(NOTES) for point in forms)
        yield (
            f"`{forms[0].series}`" + "".join(_mark(results, point) for point in forms),
            ", ".join(fmt.score(point.test.pearson) for point in forms),
            ", ".join(f"{one.right:.0%}" if one else fmt.MISSING for one in probes),
            "; ".join(fmt.amount(point.pairs_in_budget) for point in forms),
        )


def _mark(results: Results, point: Point) -> str:
    return " (recommended)" if point.id == results.recommended else ""


_PAPERS = ("clinicalbert", "biobert", "bluebert", "cnn", "biosentvec", "forest")
TABLES: dict[str, Callable[..., Rows]] = {
    table.__name__: table for table in (sizes, rankers, baselines, students, penalties)
}


def refreshed(text: str) -> str:
    def table(found: re.Match[str]) -> str:
        studies = (read_results(ROOT / "reports" / name) for name in found[2].split(" and "))
        columns = zip(*TABLES[found[1]](*studies), strict=True)
        header, *rows = zip(*(cells for cells in columns if set(cells[1:]) != {fmt.MISSING}), strict=True)
        rule = ["--:" if re.match(r"[-+]?\d", cell) else "---" for cell in rows[-1]]
        lines = "".join(f"| {' | '.join(cells)} |\n" for cells in (header, rule, *rows))
        return f"<!-- table: {found[1]} of {found[2]} -->\n\n{lines}\n<!-- end -->"

    return re.sub(r"<!-- table: (\w+) of ([\w ]+) -->\n.*?<!-- end -->", table, text, flags=re.DOTALL)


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
