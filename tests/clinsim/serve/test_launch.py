"""Starting the server: by hand, from the image and from the unit."""

import json
import re
from pathlib import Path

import httpx
import pytest

from clinsim import ClinsimError
from clinsim.serve.launch import listen, resolve
from tests.clinsim.serve.held import PAIRS

ROOT = Path(__file__).parents[3]
IMAGE = (ROOT / "Dockerfile").read_text()


@pytest.fixture
def refusal(distill, tmp_path, monkeypatch):
    """Why a server did not start. It has no bundle, which is opened after the key's check and before any socket."""
    monkeypatch.delenv("CLINSIM_API_KEY", raising=False)

    def start(flags, **variables):
        done = distill(f"distill serve {tmp_path} --port 0 {flags}", **variables)
        assert done.returncode == 2
        return done.stderr

    return start


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0"])
def test_off_loopback_a_server_with_no_key_is_refused(refusal, host):
    assert re.search("needs an API key.*CLINSIM_API_KEY.*--no-auth", refusal(f"--host {host}"))


@pytest.mark.parametrize("flags", ["--host 0.0.0.0 --no-auth", "--host 0.0.0.0 --api-key k", "--host localhost"])
def test_a_key_or_no_auth_or_loopback_passes_the_check(refusal, flags):
    assert "is not a bundle" in refusal(flags)


def test_no_auth_does_not_silently_override_a_key(refusal):
    assert "contradicts the API key" in refusal("--no-auth", CLINSIM_API_KEY="k")


def test_no_auth_serves_where_the_keys_variable_is_empty(command_server):
    with command_server("--no-auth", CLINSIM_API_KEY="") as (address, _):
        assert httpx.post(f"{address}/score", json=PAIRS, trust_env=False, timeout=30).status_code == 200


def test_the_image_starts_only_with_a_key(refusal):
    flags = " ".join(json.loads(re.search(r"^ENTRYPOINT (.*)", IMAGE, re.MULTILINE)[1])[3:])
    assert "needs an API key" in refusal(flags)
    assert "is not a bundle" in refusal(flags, CLINSIM_API_KEY="k")


def test_the_image_pins_the_server_and_runs_as_a_numbered_user():
    assert re.search(r"^USER [1-9]\d*:[1-9]\d*$", IMAGE, re.MULTILINE)
    assert re.search(r"pip install .*-c constraints.txt .*runtime\[serve\]", IMAGE)
    pinned = set(re.findall(r"^([\w-]+)==", (ROOT / "constraints.txt").read_text(), re.MULTILINE))
    assert {"fastapi", "h11", "starlette", "uvicorn"} <= pinned


def test_the_systemd_units_command_serves(command_server):
    unit = (ROOT / "deploy" / "clinsim.service").read_text()
    flags = re.search(r"^ExecStart=\S+/distill serve \S+ (.*)", unit, re.MULTILINE)[1].split()
    with command_server(*flags, "--port", "0") as (address, _):
        health = httpx.get(f"{address}/health", trust_env=False, timeout=30).json()
    assert (health["budget_ms"], health["keep_unscored"]) == (300, True)


def test_a_port_in_use_is_explained():
    with (
        listen(*resolve("127.0.0.1", 0)) as taken,
        pytest.raises(ClinsimError, match=r"already in use\. Choose another --port"),
    ):
        listen(taken.family, taken.getsockname())
