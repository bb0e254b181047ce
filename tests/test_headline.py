"""The tables that the README and docs/benchmarks.md take from the published studies."""

import re

import pytest

from benchmarks import headline
from clinsim.results import read_results

RESULTS = read_results(headline.ROOT / "reports" / "stsb")


@pytest.mark.parametrize("name", ["README.md", "docs/benchmarks.md"])
def test_the_published_tables_are_those_of_the_published_run(name):
    text = (headline.ROOT / name).read_text(encoding="utf-8")
    emptied, tables = re.subn(r"(<!-- table: .*? -->\n).*?(<!-- end -->)", r"\1\2", text, flags=re.DOTALL)
    assert tables > 0
    assert headline.refreshed(emptied) == text


def with_students(**figures):
    """Each is dev Pearson, test Pearson, speed over BERT as published, and megabytes."""
    bert, student = RESULTS.point("clinicalbert-as-published"), RESULTS.point("bilstm-int8")
    points = [
        student.model_copy(
            update={
                "id": name,
                "dev": student.dev.model_copy(update={"pearson": dev}),
                "test": student.test.model_copy(update={"pearson": test}),
                "pairs_in_budget": speed * bert.pairs_in_budget,
                "size_mb": size,
            }
        )
        for name, (dev, test, speed, size) in figures.items()
    ]
    return RESULTS.model_copy(update={"points": [bert, *points]})


def test_dev_chooses_among_the_students_that_are_fast_and_small_enough():
    results = with_students(
        slow=(0.9, 0.9, 900, 10), large=(0.9, 0.9, 2000, 16), lucky=(0.7, 0.9, 2000, 10), best=(0.8, 0.8, 1100, 10)
    )
    assert headline.chosen(results, headline.Target("balanced", 0.84, 1000, 15)).id == "best"


def test_a_missed_aim_is_named():
    rows = list(headline.targets(with_students(only=(0.9, 0.8399, 1200, 9))))
    assert [row[-1] for row in rows[1:]] == ["Pearson", "Pearson", "speed"]
