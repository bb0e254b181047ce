"""The tables that the README and docs/benchmarks.md take from the published studies."""

import re

import pytest

from benchmarks import headline


@pytest.mark.parametrize("name", ["README.md", "docs/benchmarks.md"])
def test_the_published_tables_are_those_of_the_published_run(name):
    text = (headline.ROOT / name).read_text(encoding="utf-8")
    emptied, tables = re.subn(r"(<!-- table: .*? -->\n).*?(<!-- end -->)", r"\1\2", text, flags=re.DOTALL)
    assert tables > 0
    assert headline.refreshed(emptied) == text
