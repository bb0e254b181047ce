"""For tests of other people's libraries, some of which report to their makers or fetch lists as they are imported."""

import sys

import pytest

QUIET = {
    "HAYSTACK_TELEMETRY_ENABLED": "False",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",  # or it reads any .env file
    "no_proxy": "*",
}
_attempts = None


def _refuse_other_hosts(event, arguments):
    if _attempts is None or event not in (
        "socket.connect",
        "socket.sendto",
        "socket.getaddrinfo",
        "socket.gethostbyname",
    ):
        return
    address = arguments[1] if event in ("socket.connect", "socket.sendto") else arguments
    if isinstance(address, tuple) and address[0] not in ("127.0.0.1", b"127.0.0.1", "::1", "localhost"):
        _attempts.append(address[0])
        raise ConnectionRefusedError(f"a test may not reach {address[0]}")


sys.addaudithook(_refuse_other_hosts)


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Stops an attempt to reach another host, and fails the test even if the library hides the error."""
    global _attempts
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)
    _attempts = attempts = []
    yield
    _attempts = None
    assert not attempts, f"it tried to reach {attempts}"
