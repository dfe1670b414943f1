"""A web server on loopback, for the gateway to fetch from and to call back."""

import contextlib
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Received:
    method: str
    path: str
    headers: dict
    body: bytes


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.received.append(Received(self.command, self.path, headers, body))
        replies = self.server.replies.get(self.path.partition("?")[0], [(404, {}, b"")])
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        if reply is None:
            self.server.closing.wait()
            return
        self.send_response(reply[0])
        for name, value in reply[1].items():
            self.send_header(name, value)
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(reply[2])

    do_POST = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def web_server():
    """`replies` has each path's (status, headers, body) in turn. The last repeats; None hangs."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.received, server.replies, server.closing = [], {}, threading.Event()
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.host}"
        server.other_name = f"http://localhost:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
