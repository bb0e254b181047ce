"""On PYTHONPATH, this stops any Python process at its first attempt to reach the network."""

import os
import sys


def _refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print(f"network guard: {event}", file=sys.stderr, flush=True)
        os._exit(99)  # an exception could be caught and hidden


sys.addaudithook(_refuse)
