"""Rewrites the tables of the README and docs/benchmarks.md that come from the published studies' results.json.

    python benchmarks/headline.py [--check]

Each table stands between two comments that name it and its folder in reports/. --check changes nothing, and fails if
one is out of date.
"""

import argparse
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from clinsim.report import formatting as fmt
from clinsim.report.clinical_tables import conflict_heads
from clinsim.report.ladders import find, ladders
from clinsim.report.search_advice import reach
from clinsim.results import Change, Point, Results, read_results

ROOT = Path(__file__).parents[1]

Rows = Iterator[Sequence[str]]  # the header first

_RANKERS = {"teacher": "The teacher alone, in int8", "student": "Its student alone", "cascade": "Student, then teacher"}


def rankers(results: Results) -> Rows:
    first_stage = results.first_stage
    assert first_stage is not None
    yield "Ranker", "Candidates reranked", "Time for a query (p95)", "Ranking quality (nDCG@10)", "Gain (95% interval)"
    yield f"{first_stage.name} alone", fmt.MISSING, fmt.MISSING, fmt.score(first_stage.test.ndcg10), fmt.MISSING
    for point in results.points:
        assert point.from_first_stage is not None
        gain = point.from_first_stage["test"]
        yield (
            _RANKERS[point.role] + " (recommended)" * (point.id == results.recommended),
            *(reach(point), f"{point.p95_ms:.0f} ms", fmt.score(point.test.ndcg10)),
            f"{gain.ndcg10:+.3f} ({fmt.score_range(gain.interval)})",
        )


def baselines(results: Results) -> Rows:
    """The paper's models, each at its first rung and its last."""
    yield "Model", "Seeds", "Test Pearson", "Pairs in 300 ms, as the paper ran it", "As a bundle"
    for first, *_, last in (ladder for ladder in ladders(results) if ladder[0].model in _PAPERS):
        speeds = (fmt.amount(point.pairs_in_budget) for point in (first, last))
        yield first.label, str(len(first.seeds)), fmt.score(first.test.pearson), *speeds


def students(results: Results) -> Rows:
    """Each teacher as it came, and the last rung of every teacher, student and peer."""
    bert = find(results, "clinicalbert-as-published")
    start = bert or next(point for point in results.points if point.role == "teacher")
    against = "BERT" if bert else "the teacher"
    yield "Point", "Seeds", "Dev", "Test (95% interval)", "Pairs in 300 ms", f"Times {against}'s speed", "Fits", "MB"
    for point in (start, *_last_rungs(results, "teacher", "student", "clinical", "peer")):
        yield (
            f"`{point.id}`" + " (recommended)" * (point.id == results.recommended),
            *(str(len(point.seeds)), fmt.score(point.dev.pearson)),
            f"{fmt.score(point.test.pearson)} ({fmt.score_range(point.test_interval)})",
            *(fmt.amount(point.pairs_in_budget), fmt.amount(point.pairs_in_budget / start.pairs_in_budget)),
            *({True: "yes", False: "no", None: fmt.MISSING}[point.fits], fmt.amount(point.size_mb)),
        )


def teaching(results: Results) -> Rows:
    def shown(change: Change | None) -> str:
        return f"{fmt.difference(change.pearson)} ({fmt.difference_range(change.interval)})" if change else fmt.MISSING

    yield "Student", "Against its teacher", "Against its control", "Against MiniLM's student"
    for point in _last_rungs(results, "student"):
        yield f"`{point.id}`", *map(shown, (point.from_teacher, point.from_control, point.from_assistant_control))


def heads(results: Results) -> Rows:
    table = conflict_heads(results)
    yield "Student", *(column.header.replace("\n", " ") for column in table.columns[1:])  # the first is the rung
    for *_, row in table.groups:
        yield f"`{row.point.plain}`", *row.texts[1:]


def _last_rungs(results: Results, *roles: str) -> list[Point]:
    return [ladder[-1] for ladder in ladders(results) if ladder[-1].role in roles]


_PAPERS = ("clinicalbert", "biobert", "bluebert", "cnn", "biosentvec", "forest")
TABLES = {table.__name__: table for table in (rankers, baselines, students, teaching, heads)}


def refreshed(text: str) -> str:
    def table(found: re.Match[str]) -> str:
        columns = zip(*TABLES[found[1]](read_results(ROOT / "reports" / found[2])), strict=True)
        header, *rows = zip(*(cells for cells in columns if set(cells[1:]) != {fmt.MISSING}), strict=True)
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
