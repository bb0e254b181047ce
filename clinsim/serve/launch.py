"""Starting the server, with a plain message for each way that it can fail to start."""

import ipaddress
import os
import socket
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec

from clinsim.errors import ClinsimError
from clinsim.progress import notice
from clinsim.runtime import Scorer
from clinsim.serve.limits import Limits


def require_extra() -> None:
    if missing := [name for name in ("fastapi", "uvicorn", "prometheus_client") if find_spec(name) is None]:
        raise ClinsimError(
            f"Serving needs the `serve` extra, and this environment lacks {' and '.join(missing)}. "
            f'Run `pip install {" ".join(missing)}`, or `pip install ".[serve]"` in a clone.'
        )


def run_server(
    model: Scorer | Callable[[], Scorer],
    host: str,
    port: int,
    api_key: str | None,
    limits: Limits,
    budget_ms: float | None,
    *,
    keep_unscored: bool = False,
    workers: int = 1,
) -> None:
    """Serves until a signal comes. For several workers, `model` is a picklable function that loads one."""
    from clinsim.serve.app import create_app
    from clinsim.serve.server import Server
    from clinsim.serve.workers import ProcessWorker, shorten_pauses, worker_processes

    with ExitStack() as stack:
        processes: list[ProcessWorker] = []
        if workers > 1:
            if not callable(model):
                raise ClinsimError("Each worker loads its own model. Pass a function that loads it.")
            processes = stack.enter_context(worker_processes(model, workers))
        served = processes or (model() if callable(model) else model)
        app = create_app(served, api_key=api_key, limits=limits, budget_ms=budget_ms, keep_unscored=keep_unscored)
        server = Server(app, limits, workers, must_stop=lambda: any(process.failure for process in processes))
        listener = stack.enter_context(listen(host, port))
        address, port = listener.getsockname()[:2]
        if api_key is None and not ipaddress.ip_address(address).is_loopback:
            notice("Other machines can reach this address, and there is no API key. Set one in CLINSIM_API_KEY.")
        notice(f"Serving on http://{f'[{address}]' if ':' in address else address}:{port} until Ctrl-C.")
        shorten_pauses()
        server.run([listener])
    for process in processes:
        if process.failure:
            raise process.failure


def listen(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        # asyncio turns Nagle's delay off only on a socket that names its protocol. Left on, it adds 40 ms to a reply.
        listener = socket.socket(family, kind, protocol)
        if os.name == "posix":  # on Windows this would let two servers share a port
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not an address")
        raise ClinsimError(f"Cannot listen on {host} port {port}: {cause}. Choose another --port or --host.") from None
    return listener
