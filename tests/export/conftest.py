import pytest

from clinsim.timing.throughput import interleave


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    """Quantizing times its bundles for seconds, and no test here needs a precise speed."""
    monkeypatch.setattr("export.guard.interleave", lambda workloads, periods, _: interleave(workloads, periods, 0.01))
