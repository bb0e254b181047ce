"""Connections that say nothing, stop halfway or never read."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from clinsim.serve.limits import Limits
from tests.clinsim.serve.held import PAIRS, HeldModel, begin_request, connect, metric, wait_until

HALF_HEADERS = b"POST /score HTTP/1.1\r\nHost: loc"
HALF_BODY = b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: 50\r\n\r\n{"
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
BRIEF = Limits(idle_seconds=0.2, upload_seconds=0.2)


def read_until_closed(connection):
    """Fails by the socket's timeout if the server never closes it."""
    received = b""
    try:
        while piece := connection.recv(65536):
            received += piece
    except ConnectionResetError:
        pass
    return received


@pytest.mark.parametrize("sent", [b"", HALF_HEADERS, HALF_BODY, HEALTH + HALF_HEADERS])
def test_a_connection_that_falls_silent_is_closed(serve, sent):
    with connect(serve(HeldModel(), limits=BRIEF), sent) as connection:
        assert read_until_closed(connection)[9:12] in (b"", b"408", b"200")


def test_a_connection_idle_between_requests_is_kept_for_longer_than_a_proxy_keeps_it(serve):
    assert Limits().keep_alive_seconds > 60
    http = serve(HeldModel(), limits=BRIEF)
    with connect(http, HEALTH) as kept:
        wait_until(lambda: metric(http, "clinsim_requests_total", route="/health"))
        with connect(http) as silent:
            read_until_closed(silent)  # it came later, so the first has been idle for longer than that timeout
        kept.sendall(HEALTH + HALF_HEADERS)
        assert read_until_closed(kept).count(b"HTTP/1.1 200") == 2
    with connect(serve(HeldModel(), limits=Limits(keep_alive_seconds=1)), HEALTH) as kept:
        assert read_until_closed(kept).count(b"HTTP/1.1 200") == 1


def test_a_byte_now_and_then_does_not_hold_a_connection(serve):
    with connect(serve(HeldModel(), limits=BRIEF), HALF_HEADERS) as connection, pytest.raises(ConnectionError):
        for _ in range(1500):
            connection.sendall(b"a")
            time.sleep(0.02)


def test_a_request_that_takes_longer_than_the_timeout_is_still_answered(serve):
    model = HeldModel()
    model.released.clear()
    http = serve(model, limits=Limits(idle_seconds=1))
    with begin_request(http, "Content-Length: 13", b'{"pairs": []}') as waiting:
        wait_until(lambda: model.calls)
        with connect(http) as silent:
            read_until_closed(silent)  # it came later, so the first has waited out its own timeout too
        model.released.set()
        assert waiting.recv(12) == b"HTTP/1.1 200"


def test_a_client_that_never_reads_its_reply_is_dropped(serve):
    http = serve(HeldModel(), limits=Limits(idle_seconds=1))
    # Escaped in the reply, this is 27 MB: more than the kernel will buffer.
    body = f'{{"query": "", "documents": ["{"é" * 4_500_000}", ""], "return_documents": true}}'.encode()
    head = f"POST /v1/rerank HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode()
    http.headers["Connection"] = "close"  # so that ours are never the silent ones
    with connect(http, head + body) as connection:
        wait_until(lambda: metric(http, "clinsim_connections_dropped_total", cause="silent"))
        assert 0 < len(read_until_closed(connection)) < 27_000_000


def test_at_the_cap_the_longest_silent_makes_room_and_one_being_answered_stays(serve):
    model = HeldModel()
    model.released.clear()
    http = serve(model, limits=Limits(connections=3, idle_seconds=600))
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(http.post, "/score", json=PAIRS)
        wait_until(lambda: model.calls)
        with connect(http) as oldest, connect(http) as newer:
            assert metric(http, "clinsim_connections_dropped_total", cause="cap") == 1
            assert read_until_closed(oldest) == b""
            newer.sendall(HEALTH)
            assert newer.recv(12) == b"HTTP/1.1 200"
        model.released.set()
    assert held.result().status_code == 200


def test_more_stalled_connections_than_the_server_has_files_do_not_stop_it(command_server):
    with (
        command_server(files=256) as (address, process),
        httpx.Client(base_url=address, trust_env=False, timeout=30) as http,
    ):
        with ExitStack() as stack:
            for sent in (b"", HALF_HEADERS, HALF_BODY) * 90:
                stack.enter_context(connect(http, sent))
            assert http.post("/score", json=PAIRS).status_code == 200
            assert metric(http, "clinsim_connections_dropped_total", cause="cap") > 270 - 256
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30)[0].strip() == ""
