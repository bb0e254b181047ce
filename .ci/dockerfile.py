"""Runs the Dockerfile's commands without Docker, in the current folder as its WORKDIR, and calls what they start.

python .ci/dockerfile.py BUNDLE
"""

import json
import re
import shutil
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
IMAGE_ONLY = ("FROM", "WORKDIR", "USER", "EXPOSE")


def copy(*sources: str, target: str) -> None:
    sent = (ROOT / ".dockerignore").read_text().split()
    Path(target).mkdir(parents=True, exist_ok=True)
    for source in sources:
        assert f"!{source}" in sent, f".dockerignore keeps {source} from the build"
        if (ROOT / source).is_dir():
            shutil.copytree(ROOT / source, target, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / source, target)


def build() -> list[str]:
    """Follows each instruction, and returns the entry point."""
    entry_point = []
    for line in (ROOT / "Dockerfile").read_text().splitlines():
        instruction, _, rest = line.partition(" ")
        if instruction == "COPY":
            *sources, target = rest.split()
            copy(*sources, target=target)
        elif instruction == "RUN":
            subprocess.run(rest, shell=True, check=True)
        elif instruction == "ENTRYPOINT":
            entry_point = json.loads(rest)
        else:
            assert instruction in ("", "#", *IMAGE_ONLY), f"this check cannot follow: {line}"
    return entry_point


def check_serving(entry_point: list[str]) -> None:
    # Flags are added as `docker run` adds them. The later --host wins, and keeps the check on loopback.
    command = [*entry_point, "--host", "127.0.0.1", "--port", "0", "--workers", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline()
            address = re.search(r"http://(\S+)", line)
            assert address, line
            with closing(HTTPConnection(address[1], timeout=60)) as connection:
                connection.request(
                    "POST", "/rerank", json.dumps({"query": "No fever.", "texts": ["Afebrile.", "Cough."]})
                )
                assert sorted(result["index"] for result in json.load(connection.getresponse())) == [0, 1]
                connection.request("GET", "/metrics")
                assert b'clinsim_inputs_scored_total{route="/rerank"} 2.0' in connection.getresponse().read()
        finally:
            server.terminate()


if __name__ == "__main__":
    Path("bundle").symlink_to(sys.argv[1])  # in place of the mount
    check_serving(build())
