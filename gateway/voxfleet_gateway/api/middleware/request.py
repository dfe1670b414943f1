"""Gives each request an id, a span, metrics and a log line, and turns errors into replies."""

import asyncio
import logging
import time
import uuid

from opentelemetry.trace import Span, SpanKind
from prometheus_client import Counter, Histogram
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from voxfleet_gateway.api.openai.realtime.websocket import reject_busy
from voxfleet_gateway.api.responses import error_response
from voxfleet_gateway.schemas.errors import to_voxfleet_error
from voxfleet_shared.errors import RateLimitError, UnavailableError, VoxfleetError
from voxfleet_shared.telemetry import traces
from voxfleet_shared.telemetry.context import RequestContext
from voxfleet_shared.telemetry.probes import LATENCY_BUCKETS

log = logging.getLogger(__name__)

_PROBES = ("/healthz", "/readyz", "/metrics")
_START_MESSAGES = ("http.response.start", "websocket.http.response.start", "websocket.accept")
_SWITCHING_PROTOCOLS, _CLIENT_CLOSED = 101, 499
_REQUESTS = Counter("voxfleet_requests", "Requests that have ended", ["route", "status"])
_REFUSALS = Counter("voxfleet_refusals", "Requests that got a 429", ["limit"])
_SECONDS = Histogram("voxfleet_request_seconds", "Of a success", ["route"], buckets=LATENCY_BUCKETS)


class RequestMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = _Exchange(scope, receive, send)
        with exchange.context.running():
            if scope["path"] in _PROBES:
                await exchange.handle(self._app)
                return
            parent = traces.from_headers(Headers(scope=scope))
            with traces.current_span("request", SpanKind.SERVER, parent) as span:
                await exchange.handle(self._app)
                exchange.record(span)


class _Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.context = RequestContext(f"req_{uuid.uuid4().hex}")
        self._scope, self._receive, self._send = scope, receive, send
        self._started = time.monotonic()
        self._status: int | None = None

    async def handle(self, app: ASGIApp) -> None:
        try:
            await app(self._scope, self._receive, self._send_with_headers)
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:  # Only the server cancels a request, when it stops.
            await self._fail(UnavailableError("The gateway stopped before this ended (drain_s)."))
        except Exception as error:
            await self._fail(to_voxfleet_error(error))

    async def _fail(self, failure: VoxfleetError) -> None:
        self.context.failure = failure
        if self._status:  # The reply has begun, so returning makes the server abort it.
            return
        scope, receive, send = self._scope, self._receive, self._send_with_headers
        is_browser_websocket = scope["type"] == "websocket" and "origin" in Headers(scope=scope)
        if isinstance(failure, RateLimitError) and is_browser_websocket:
            await reject_busy(WebSocket(scope, receive, send), failure)
        else:
            await error_response(failure)(scope, receive, send)

    def record(self, span: Span) -> None:
        """Record the route's pattern and not the path, which holds whatever the caller wrote."""
        route = getattr(self._scope.get("route"), "path", "none")
        seconds = time.monotonic() - self._started
        record_request(span, self._scope.get("method", "GET"), route, self._status, seconds)

    async def _send_with_headers(self, message: Message) -> None:
        if message["type"] in _START_MESSAGES:
            self._status = message.get("status", _SWITCHING_PROTOCOLS)
            timings = {**self.context.seconds, "total": time.monotonic() - self._started}
            message.setdefault("headers", [])
            headers = MutableHeaders(scope=message)
            headers["x-request-id"] = self.context.id
            headers["server-timing"] = ", ".join(
                f"{step};dur={seconds * 1000:.1f}" for step, seconds in timings.items()
            )
        await self._send(message)


def record_request(span: Span, method: str, route: str, status: int | None, seconds: float) -> None:
    """Count and log the current request, which has ended. With no status, its client left."""
    context = RequestContext.current()
    failure = context.failure
    status = failure.status if failure else status or _CLIENT_CLOSED
    code = (failure and failure.code) or ""
    _REQUESTS.labels(route, status).inc()
    if isinstance(failure, RateLimitError):
        _REFUSALS.labels(failure.limit).inc()
    if 200 <= status < 400:
        _SECONDS.labels(route).observe(seconds)
    span.update_name(f"{method} {route}")
    span.set_attribute("http.request.method", method)
    span.set_attribute("http.route", route)
    span.set_attribute("http.response.status_code", status)
    if status >= 500:
        traces.mark_failed(span, code or str(status))
    fields = {"status": status, "code": code, "seconds": round(seconds, 3)}
    fields["caller"] = context.caller
    log.log(_log_level(method, status), "%s %s", method, route, extra={"fields": fields})


def _log_level(method: str, status: int) -> int:
    """Clients poll, so a successful read is logged only at debug level."""
    if status >= 500:
        return logging.WARNING
    return logging.DEBUG if method in ("GET", "HEAD") and 200 <= status < 400 else logging.INFO
