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
from clinsim.report.ladders import ladders
from clinsim.report.search_advice import reach
from clinsim.results import Results, read_results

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


_PAPERS = ("clinicalbert", "biobert", "bluebert", "cnn", "biosentvec", "forest")
TABLES = {"rankers": rankers, "baselines": baselines}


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
