"""Starting the server, with a plain message for each way that it can fail to start."""

import ipaddress
import os
import socket
from importlib.util import find_spec

from clinsim.errors import ClinsimError
from clinsim.progress import notice
from clinsim.runtime import Scorer
from clinsim.serve.limits import Limits


def require_extra() -> None:
    if missing := [name for name in ("fastapi", "uvicorn") if find_spec(name) is None]:
        raise ClinsimError(
            f"Serving needs the `serve` extra, and this environment lacks {' and '.join(missing)}. "
            'Run `pip install fastapi uvicorn`, or `pip install ".[serve]"` in a clone.'
        )


def run_server(
    model: Scorer, host: str, port: int, api_key: str | None, limits: Limits, budget_ms: float | None
) -> None:
    import uvicorn

    from clinsim.serve.app import create_app

    app = create_app(model, api_key=api_key, limits=limits, budget_ms=budget_ms)
    with listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if api_key is None and not ipaddress.ip_address(address).is_loopback:
            notice("Other machines can reach this address, and there is no API key. Set one in CLINSIM_API_KEY.")
        notice(f"Serving on http://{f'[{address}]' if ':' in address else address}:{port} until Ctrl-C.")
        # No access log: it would print query strings, where a mistaken client may have put a sentence.
        uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="warning", ws="none")).run([listener])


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
