import os
import re
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
import uvicorn

from clinsim.serve.app import create_app
from clinsim.serve.launch import listen


@pytest.fixture(scope="session")
def command_server(bundles):
    """`distill serve` as a user starts it. Yields its address and its process."""

    @contextmanager
    def start(*flags, **variables):
        command = [Path(sys.executable).with_name("distill"), "serve", bundles["bilstm-int8"], "--port", "0", *flags]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | variables
        ) as process:
            try:
                line = process.stdout.readline()
                address = re.search(r"http://127\.0\.0\.1:\d+", line)
                assert address, line
                yield address[0], process
            finally:
                process.kill()

    return start


@pytest.fixture
def serve():
    """Serves a model from a thread of this process, so that a test can hold it up or break it. Gives a client."""
    with ExitStack() as stack:

        def start(model, **options):
            listener = stack.enter_context(listen("127.0.0.1", 0))
            server = uvicorn.Server(uvicorn.Config(create_app(model, **options), log_config=None, ws="none"))
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            stack.callback(thread.join, 10)
            stack.callback(setattr, server, "should_exit", True)
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            return stack.enter_context(httpx.Client(base_url=address, trust_env=False, timeout=30))

        yield start
