"""A data set hub on loopback that speaks enough of the real protocol for the `datasets` library."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

REVISION = "b" * 40
_ROUTE = re.compile(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/(resolve|tree|revision|paths-info)/[^/]+/?(.*))?")


@contextmanager
def serving(repositories):
    """`repositories` maps an id to its files' contents by name. Yields the endpoint and the paths asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            form = unquote(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
            asked.append(unquote(self.path.partition("?")[0]))
            route = _ROUTE.fullmatch(asked[-1])
            if route is None or route[1] not in repositories:
                return self.reply(404, b"", "RepoNotFound")
            repository, action, name = route.groups()
            files = repositories[repository]
            if action == "resolve":
                return self.reply(200, files[name]) if name in files else self.reply(404, b"", "EntryNotFound")
            entries = [{"type": "file", "path": file, "size": len(body), "oid": "0"} for file, body in files.items()]
            if action == "tree" and name:
                return self.reply(404, b"", "EntryNotFound")  # there are no folders
            if action == "paths-info":
                entries = [entry for entry in entries if entry["path"] in form]
            listing = entries if action in ("tree", "paths-info") else {"id": repository, "sha": REVISION}
            return self.reply(200, json.dumps(listing).encode())

        do_HEAD = do_POST = do_GET

        def reply(self, status, body, error=""):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", REVISION)
            self.send_header("X-Error-Code", error)
            self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()
