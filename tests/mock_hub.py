"""A model hub on loopback that speaks enough of the real protocol for the real client."""

import hashlib
import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

REVISION = "a" * 40


@contextmanager
def using_hub(endpoint, home):
    """Points this process's hub client at `endpoint`, with its cache under `home`. It read its variables on import."""
    settings = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint),
        "HF_HUB_CACHE": str(home / "cache"),
        "HF_TOKEN_PATH": str(home / "token"),
        "HF_HUB_OFFLINE": False,
    }
    look_up = socket.getaddrinfo

    def only_loopback(host, *others, **options):
        if host != "127.0.0.1":
            pytest.fail(f"The hub's client looked for {host}.")
        return look_up(host, *others, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", only_loopback)
        for name, value in settings.items():
            patch.setattr(constants, name, value)
        yield


@contextmanager
def serving(repositories, cut=()):
    """Yields the endpoint and the list of files downloaded. Those named in `cut` arrive one byte short."""
    downloads = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.do_GET()

        def do_GET(self):
            path = self.path.partition("?")[0]
            repository, _, name = path.removeprefix("/api/models").strip("/").partition(f"/resolve/{REVISION}/")
            folder = repositories.get(repository)
            if folder is None:
                return self.send_error(404)
            if name:
                body = (folder / name).read_bytes()[: -1 if name in cut and self.command == "GET" else None]
                downloads.extend([name] * (self.command == "GET"))
            else:
                names = [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]
                siblings = [{"rfilename": file} for file in [*names, "model.ckpt.data-00000-of-00001"]]
                body = json.dumps({"id": repository, "sha": REVISION, "siblings": siblings}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", REVISION)
            self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
            self.end_headers()
            return self.wfile.write(body if self.command == "GET" else b"")

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", downloads
        server.shutdown()
