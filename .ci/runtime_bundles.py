"""Scores and serves each bundle with the installed clinsim-runtime.

python .ci/runtime_bundles.py BUNDLE...
"""

import json
import multiprocessing
import os
import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

import clinsim
from clinsim.cli import main
from clinsim.cli.benchmark import check_reference

QUERY, CANDIDATES = "No chest pain.", ["Started metformin 500 mg daily.", "Denies chest pain."]
PAIRS = [(QUERY, candidate) for candidate in CANDIDATES]

# Forked from a process that has done the imports, a server starts in a fraction of the time.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["clinsim.cli.app", "clinsim.cli.benchmark", "clinsim.serve.app", "uvicorn"])


def distill_serve(bundle: str, stderr: Connection) -> None:
    os.dup2(stderr.fileno(), sys.stderr.fileno())
    sys.argv[1:] = ["serve", bundle, "--port", "0", "--exact"]
    main()


@contextmanager
def served(bundle: str) -> Iterator[HTTPConnection]:
    reader, writer = PROCESSES.Pipe(duplex=False)
    server = PROCESSES.Process(target=distill_serve, args=(bundle, writer))
    with writer:
        server.start()
    try:
        with reader, os.fdopen(reader.fileno(), closefd=False) as stderr:
            said = ""
            while not (address := re.search(r"Serving on http://(\S+)", said)):
                line = stderr.readline()
                assert line, f"{bundle} was not served: {said}"
                said += line
            with closing(HTTPConnection(address[1], timeout=60)) as connection:
                yield connection
    finally:
        server.kill()
        server.join()


def post(connection: HTTPConnection, route: str, **body: object) -> dict:
    connection.request("POST", route, json.dumps(body))
    response = connection.getresponse()
    assert response.status == 200, (route, response.status, response.read())
    return json.load(response)


def check(bundle: str) -> None:
    check_reference(Path(bundle))  # the scores that were stored with it
    model = clinsim.load(bundle, exact=True)
    scores, order = model.score(PAIRS), [hit.index for hit in model.rerank(QUERY, CANDIDATES)]
    with served(bundle) as connection:
        np.testing.assert_allclose(post(connection, "/score", pairs=PAIRS)["scores"], scores, atol=1e-5, err_msg=bundle)
        results = post(connection, "/v2/rerank", query=QUERY, documents=CANDIDATES)["results"]
    assert [result["index"] for result in results] == order and sorted(order) == [0, 1], bundle


if __name__ == "__main__":
    present = [name for name in ("torch", "transformers", "sklearn", "distill", "clinsim_torch") if find_spec(name)]
    assert not present, f"clinsim-runtime brought {present}"
    assert Path(clinsim.__file__).is_relative_to(sys.prefix), clinsim.__file__
    for bundle in sys.argv[1:]:
        check(bundle)
