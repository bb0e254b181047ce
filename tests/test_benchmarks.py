"""No test runs the benchmarks, so this at least keeps them in step with the names that they import."""

import runpy
from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parents[1] / "benchmarks").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_a_benchmark_can_be_imported(script, monkeypatch):
    monkeypatch.syspath_prepend(script.parent)  # as when it is run
    try:
        assert runpy.run_path(str(script))["__doc__"]
    except ModuleNotFoundError as error:
        if error.name.partition(".")[0] != "model2vec":
            raise
        pytest.skip("it needs model2vec, which its docstring says how to install")
