"""The three probes that every process answers."""

import contextlib
import os
from collections.abc import Awaitable, Callable

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
"""The buckets of a histogram of time."""

_SPARE_DESCRIPTORS = 8


def probe_routes(
    waiting_for: Callable[[], Awaitable[list[str]]],
    read_gauges: Callable[[], Awaitable[None]] | None = None,
) -> APIRouter:
    """`waiting_for` names whatever keeps the process from being ready."""
    router = APIRouter(tags=["probes"])

    @router.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @router.get("/readyz")
    async def readiness() -> Response:
        if missing := ["file descriptors"] * _lacks_descriptors() or await waiting_for():
            return JSONResponse({"status": "waiting", "waiting_for": missing}, 503)
        return JSONResponse({"status": "ready"})

    @router.get("/metrics")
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
