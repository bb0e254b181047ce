"""Starting the server, with a plain message for each way that it can fail to start."""

import ipaddress
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from clinsim.errors import ClinsimError
from clinsim.progress import notice
from clinsim.runtime import Scorer
from clinsim.serve.limits import Limits

API_KEY_VARIABLE = "CLINSIM_API_KEY"


def run_server(
    open_model: Callable[[], Scorer],
    *,
    host: str,
    port: int,
    api_key: str | None,
    no_auth: bool,
    limits: Limits,
    budget_ms: float | None,
    keep_unscored: bool,
    workers: int,
) -> None:
    """Serves until a signal comes. Each worker calls `open_model`, so it must be picklable."""
    from clinsim.serve.app import create_app
    from clinsim.serve.server import Server
    from clinsim.serve.workers import LocalWorker, Worker, shorten_pauses, worker_processes

    family, address = resolve(host, port)
    key = _checked_key(api_key, no_auth=no_auth, address=address[0])
    with ExitStack() as stack:
        served: Sequence[Worker] = (
            stack.enter_context(worker_processes(open_model, workers)) if workers > 1 else [LocalWorker(open_model())]
        )
        app = create_app(served, api_key=key, limits=limits, budget_ms=budget_ms, keep_unscored=keep_unscored)
        server = Server(app, limits, workers, must_stop=lambda: any(worker.failure for worker in served))
        listener = stack.enter_context(listen(family, address))
        host, port = listener.getsockname()[:2]
        notice(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port} until Ctrl-C.")
        shorten_pauses()
        server.run([listener])
        failures = [worker.failure for worker in served if worker.failure]
    if failures:
        raise failures[0]


def resolve(host: str, port: int) -> tuple[socket.AddressFamily, tuple[Any, ...]]:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        raise ClinsimError(f"Cannot listen on {host}: it is not an address. Choose another --host.") from None
    return family, address


def listen(family: socket.AddressFamily, address: tuple[Any, ...]) -> socket.socket:
    try:
        # asyncio turns Nagle's delay off only on a socket that names its protocol. Left on, it adds 40 ms to a reply.
        listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        if os.name == "posix":  # on Windows this would let two servers share a port
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen()
    except OSError as error:
        raise ClinsimError(
            f"Cannot listen on {address[0]} port {address[1]}: {error.strerror}. Choose another --port or --host."
        ) from None
    return listener


def _checked_key(api_key: str | None, *, no_auth: bool, address: str) -> str | None:
    if no_auth:
        if api_key and api_key.strip():
            raise ClinsimError(f"--no-auth contradicts the API key from --api-key or {API_KEY_VARIABLE}. Drop one.")
        return None
    if api_key is None and not ipaddress.ip_address(address).is_loopback:
        raise ClinsimError(
            f"Other machines can reach {address}, so the server needs an API key. Set one in {API_KEY_VARIABLE}, "
            "or pass --no-auth to let anyone call it."
        )
    return api_key
