import re
from pathlib import Path

import pytest

from tests.offline import only_loopback  # noqa: F401


@pytest.fixture
def samples(stored):
    return stored / "v3/run/bundles"


@pytest.fixture
def example(samples, tmp_path, monkeypatch):
    """Runs the example under a heading of the manual, beside the bundles that it names. Gives its variables."""
    monkeypatch.chdir(tmp_path)
    Path("reranker").symlink_to(samples / "own-tinybert-onnx")
    Path("encoder").symlink_to(samples / "retriever-onnx")  # it has a prompt for queries
    manual = (Path(__file__).parents[3] / "docs/integrations.md").read_text(encoding="utf-8")

    def run(heading):
        names = {}
        exec(re.search(rf"^## {heading}\n.*?```python\n(.*?)```", manual, re.DOTALL | re.MULTILINE)[1], names)
        return names

    return run
