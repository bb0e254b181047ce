import shutil
from types import SimpleNamespace

import pytest

from clinsim.data import sample_pairs
from clinsim.runtime import cascade, deadline, ranking, verified, verifier


@pytest.fixture(scope="session")
def pairs():
    return list(sample_pairs().texts[::9])


@pytest.fixture
def copy(bundles, tmp_path):
    """A bundle that a test may damage."""
    return shutil.copytree(bundles["bilstm-int8"], tmp_path / "bundle")


@pytest.fixture
def clock(monkeypatch):
    """A clock that only the test moves, as `clock.now += seconds`, and by `clock.tick` at each look."""
    clock = SimpleNamespace(now=0.0, tick=0.0)

    def look():
        clock.now += clock.tick
        return clock.now

    for module in (cascade, deadline, ranking, verified, verifier):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=look, thread_time=look))
    return clock
