"""The health, readiness and metrics routes that every process serves."""

import contextlib
import os
from collections.abc import Awaitable, Callable
from typing import NotRequired

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from typing_extensions import TypedDict

LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
"""In seconds."""

_SPARE_DESCRIPTORS = 8


class ProbeReply(TypedDict):
    status: str
    waiting_for: NotRequired[list[str]]


def probe_routes(
    waiting_for: Callable[[], Awaitable[list[str]]],
    read_gauges: Callable[[], Awaitable[None]] | None = None,
) -> APIRouter:
    """`waiting_for` names whatever keeps the process from being ready."""
    router = APIRouter(tags=["probes"])

    @router.get("/healthz", summary="Whether the process is running")
    async def health() -> ProbeReply:
        return {"status": "ok"}

    @router.get(
        "/readyz",
        summary="Whether the process should be sent requests",
        responses={503: {"model": ProbeReply, "description": "It is not ready"}},
    )
    async def readiness(response: Response) -> ProbeReply:
        if missing := ["file descriptors"] * _lacks_descriptors() or await waiting_for():
            response.status_code = 503
            return {"status": "waiting", "waiting_for": missing}
        return {"status": "ready"}

    @router.get("/metrics", summary="Metrics for Prometheus", response_class=PlainTextResponse)
    async def metrics() -> Response:
        if read_gauges:
            await read_gauges()
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    return router


def _lacks_descriptors() -> bool:
    """A probe on an open connection gets through even when no new client could."""
    with contextlib.ExitStack() as spare:
        try:
            for _ in range(_SPARE_DESCRIPTORS):
                spare.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        except OSError:
            return True
    return False
