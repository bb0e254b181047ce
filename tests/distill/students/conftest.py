import pytest

from clinsim_torch.token_table import write_token_table


@pytest.fixture(scope="session")
def table(once, checkpoints):
    return once("table", lambda folder: write_token_table(checkpoints["minilm"], folder))
