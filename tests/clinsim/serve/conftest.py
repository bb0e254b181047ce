import logging
import os
import re
import subprocess
import sys
import tarfile
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest

from clinsim.serve.app import create_app
from clinsim.serve.launch import listen, resolve
from clinsim.serve.limits import DEFAULT_LIMITS
from clinsim.serve.server import Server


@pytest.fixture(scope="session")
def bundles(tmp_path_factory):
    """The stored sample's tiny bundles, so that no test of the server waits for a study."""
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).parents[2] / "formats" / "v1-students.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return {path.name: path for path in (folder / "run" / "bundles").iterdir()}


@pytest.fixture(scope="session")
def command_server(bundles):
    """`distill serve` as a user starts it, with at most `files` open. Yields its address and its process."""

    @contextmanager
    def start(*flags, bundle=bundles["bilstm-int8"], files=None, **variables):
        command = [Path(sys.executable).with_name("distill"), "serve", bundle, "--port", "0", *flags]
        if files:
            command = ["bash", "-c", f'ulimit -n {files} && exec "$@"', "bash", *command]
        with subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | variables,
            process_group=0,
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
            listener = stack.enter_context(listen(*resolve("127.0.0.1", 0)))
            server = Server(create_app(model, **options), options.get("limits", DEFAULT_LIMITS))
            logging.getLogger("uvicorn").propagate = True  # for caplog
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            stack.callback(thread.join, 10)
            stack.callback(setattr, server, "should_exit", True)
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            return stack.enter_context(httpx.Client(base_url=address, trust_env=False, timeout=30))

        yield start
