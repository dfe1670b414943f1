"""A model hub on loopback, for provoking refusals and outages."""

import functools
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

TOKEN = "hf_for_tests"
GATED = "owner/gated"
OPEN = "owner/open"
BROKEN = "owner/broken"
MISSING_COMMIT = "d" * 40
COMMIT = "c" * 40
OLD_COMMIT = "b" * 40
OLD_TAG = "v1.0"

_POLL_S = 0.01
"""Closing waits for the server's next poll, which is half a second by default."""


class Hub(ThreadingHTTPServer):
    """Serves one folder as `OPEN`, and as `GATED` to those who have `TOKEN`.

    At `OLD_COMMIT`, which `OLD_TAG` names, it has `old_files` too.
    """

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.files["flax_model.msgpack"] = b"unwanted"
        self.requests = []
        self.old_files = {"generation_config.json": b"{}"}
        self.named_commit = COMMIT
        self.withheld = None
        self.corrupted = None
        """A file that is served partly zeroed, under its true digest."""
        self.stalled = None
        """A file whose download stops halfway, until the hub closes."""
        self.stalling, self.closed = threading.Event(), threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[_POLL_S], daemon=True).start()

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, files = urlsplit(self.path).path, self.server.files
        self.server.requests.append(path)
        is_old = OLD_COMMIT in path or OLD_TAG in path
        self._commit = OLD_COMMIT if is_old else COMMIT
        files = files | self.server.old_files if is_old else files
        allowed = self.headers.get("authorization") == f"Bearer {TOKEN}"
        if BROKEN in path:
            self._reply(500)
        elif OPEN not in path and not (GATED in path and allowed):
            self._reply(401)
        elif MISSING_COMMIT in path:
            self._reply(404)
        elif path.endswith(f"/{self.server.withheld}"):
            self._reply(403)
        elif "/resolve/" in path:
            self._reply(200, files[path.partition("/resolve/")[2].partition("/")[2]])
        elif "/tree/" in path:
            entries = [_entry(name, content) for name, content in files.items()]
            self._reply(200, json.dumps(entries).encode())
        else:
            named = OLD_COMMIT if is_old else self.server.named_commit
            self._reply(200, json.dumps({"id": OPEN, "sha": named}).encode())

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass

    def _reply(self, status, body=b""):
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.send_header("etag", _digest(body))
        self.send_header("x-repo-commit", self._commit)
        self.end_headers()
        if self.command != "GET":
            return
        name = self.path.rpartition("/")[2]
        if name == self.server.stalled:
            self.wfile.write(body[: len(body) // 2])
            self.server.stalling.set()
            self.server.closed.wait()
        else:
            self.wfile.write(zeroed(body) if name == self.server.corrupted else body)


def zeroed(content):
    """With its last quarter lost, which leaves the header of a file of weights readable."""
    return content[: len(content) * 3 // 4].ljust(len(content), b"\0")


def _is_large(content):
    return len(content) > 10_000_000


@functools.lru_cache(maxsize=64)  # Every listing would hash the weights again.
def _digest(content):
    """The hub knows a large file by its SHA-256, and any other as git does."""
    if _is_large(content):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def _entry(name, content):
    entry = {"type": "file", "path": name, "size": len(content), "oid": _digest(content)}
    lfs = {"oid": entry["oid"], "size": len(content), "pointerSize": 130}
    return entry | {"lfs": lfs} if _is_large(content) else entry
