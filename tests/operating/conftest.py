import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.processes import Gateway, serve

CONFIG = {
    "models": {
        "asr": {"source": "openai/whisper-tiny"},
        "voice": {"family": "piper", "source": "rhasspy/piper-voices"},
    },
    "keys": {"red": "sk-red-secret", "blue": {"key": "sk-blue-secret", "max_audio_s": 60}},
    "log_format": "json",
    "log_level": "debug",
}


@pytest.fixture(scope="package")
def collector():
    """Takes OTLP, and keeps each span with the name of its service."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            for each in ExportTraceServiceRequest.FromString(body).resource_spans:
                [name] = [a.value for a in each.resource.attributes if a.key == "service.name"]
                spans = (span for scope in each.scope_spans for span in scope.spans)
                server.spans += [(name.string_value, span) for span in spans]
            self.send_response_only(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="package")
def keyed_fleet(tmp_path_factory, collector, steady_voices):
    """A fleet with keys and traces. `red`, `blue` and `default` are its clients."""
    variables = {
        "VOXFLEET_API_KEY": "sk-default-secret",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
        "OTEL_BSP_SCHEDULE_DELAY": "100",
        "NO_PROXY": "127.0.0.1",
    }
    folder = tmp_path_factory.mktemp("guarded")
    with (
        serve(folder, CONFIG, **variables, **steady_voices) as fleet,
        contextlib.ExitStack() as stack,
    ):
        for name in ("red", "blue", "default"):
            setattr(fleet, name, client := Gateway(fleet.url, f"sk-{name}-secret"))
            stack.enter_context(client.http)
        yield fleet
