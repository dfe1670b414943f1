"""Logs, metrics and the three probes that every process answers."""

import logging
from collections.abc import Awaitable, Callable

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest


def configure_logging(level: str, process: str) -> None:
    """Libraries speak only of trouble; `level` applies to voxfleet's own messages."""
    logging.basicConfig(
        level=logging.WARNING,
        format=f"%(asctime)s {process}: %(message)s",
        datefmt="%H:%M:%S",
        force=True,
    )
    for package in ("voxfleet", "voxfleet_gateway", "voxfleet_services", "voxfleet_shared"):
        logging.getLogger(package).setLevel(level.upper())


def probe_routes(waiting_for: Callable[[], Awaitable[list[str]]]) -> APIRouter:
    """`waiting_for` names whatever keeps the process from being ready."""
    router = APIRouter(tags=["probes"])

    @router.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @router.get("/readyz")
    async def readiness() -> Response:
        if missing := await waiting_for():
            return JSONResponse({"status": "waiting", "waiting_for": missing}, 503)
        return JSONResponse({"status": "ready"})

    @router.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    return router
