"""OpenTelemetry traces. They are set up by its standard variables, and are off without them."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from voxfleet_shared.errors import SetupError
from voxfleet_shared.telemetry.context import RequestContext

_TRACER = trace.get_tracer("voxfleet")
_W3C = TraceContextTextMapPropagator()
_PROTOCOL = "http/protobuf"


def _otel_variable(name: str) -> str | None:
    prefixes = ("OTEL_EXPORTER_OTLP_TRACES_", "OTEL_EXPORTER_OTLP_")
    return next(filter(None, (os.environ.get(prefix + name) for prefix in prefixes)), None)


@contextlib.contextmanager
def exporting(process: str) -> Iterator[None]:
    if not _otel_variable("ENDPOINT"):
        yield
        return
    if _otel_variable("PROTOCOL") not in (None, _PROTOCOL):
        raise SetupError(f"traces are sent only as {_PROTOCOL}; unset OTEL_EXPORTER_OTLP_PROTOCOL")
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    name = f"{os.environ.get('OTEL_SERVICE_NAME') or 'voxfleet'}-{process}"
    resource = Resource.create({"service.name": name, "service.version": version("voxfleet")})
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    with contextlib.ExitStack() as stack:
        stack.callback(provider.shutdown)
        yield


@contextlib.contextmanager
def span(
    name: str, kind: SpanKind, attributes: Mapping[str, Any], parent: Context | None = None
) -> Iterator[Span]:
    """Open a span without making it current, so that a generator may yield inside it."""
    opened = _TRACER.start_span(name, parent, kind, attributes)
    try:
        yield opened
    except Exception as error:
        mark_failed(opened, type(error).__name__)
        raise
    finally:
        opened.end()


@contextlib.contextmanager
def current_span(name: str, kind: SpanKind, parent: Context | None = None) -> Iterator[Span]:
    """Open a span for the whole request context, and make it current."""
    attributes = {"voxfleet.request_id": RequestContext.current().id}
    with span(name, kind, attributes, parent) as opened, as_current(opened):
        yield opened


def as_current(opened: Span) -> contextlib.AbstractContextManager[Span]:
    return trace.use_span(opened, record_exception=False, set_status_on_exception=False)


def mark_failed(opened: Span, kind: str) -> None:
    """Record only the error's type, because its message may quote the caller's input."""
    opened.set_status(StatusCode.ERROR)
    opened.set_attribute("error.type", kind)


def to_headers(opened: Span) -> dict[str, str]:
    headers: dict[str, str] = {}
    _W3C.inject(headers, trace.set_span_in_context(opened))
    return headers


def from_headers(headers: Mapping[str, str]) -> Context:
    return _W3C.extract(headers)


def trace_id() -> str:
    context = trace.get_current_span().get_span_context()
    return trace.format_trace_id(context.trace_id) if context.is_valid else ""
