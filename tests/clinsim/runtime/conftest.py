import shutil

import pytest

from clinsim.data import sample_pairs


@pytest.fixture(scope="session")
def pairs():
    return list(sample_pairs().texts[::9])


@pytest.fixture
def copy(bundles, tmp_path):
    """A bundle that a test may damage."""
    return shutil.copytree(bundles["bilstm-int8"], tmp_path / "bundle")
