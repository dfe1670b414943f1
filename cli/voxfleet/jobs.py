"""Follows a fleet's jobs, through restarts of the fleet or of this command."""

import asyncio
import contextlib
import hashlib
import json
import platform
import secrets
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import httpx2

from voxfleet.client import refusal
from voxfleet.inputs import version_of
from voxfleet.outputs import OutputFormat
from voxfleet_shared.errors import VoxfleetError

Job = dict[str, Any]

_PATIENCE_S = 120
_QUICKEST_POLL_S, _SLOWEST_POLL_S = 0.05, 1.0
_POLL_TIMEOUT_S = 15
"""A submission or a result can take minutes, so those keep the client's own."""
_OUTAGES = (502, 503, 504)


@dataclass(frozen=True)
class Order:
    """What is asked for every recording, whatever the formats."""

    route: str
    fields: dict[str, Any]

    def key_for(self, path: Path) -> str:
        """The same for as long as the file and the order are, so nothing need be remembered."""
        if not (version := version_of(path)):
            return secrets.token_hex(16)
        file = platform.node(), str(path.resolve()), *version
        return hashlib.sha256(json.dumps([*file, self.route, self.fields]).encode()).hexdigest()


class Jobs:
    def __init__(self, client: httpx2.AsyncClient, order: Order) -> None:
        self._client = client
        self._order = order
        self._failing_since: dict[str, float] = {}
        """By method, because a fleet that refuses new jobs may still answer polls."""

    async def find(self, path: Path) -> Job | None:
        query = {"idempotency_key": self._order.key_for(path)}
        found = (await self._poll("/v1/jobs", params=query))["data"]
        return found[0] if found else None

    async def cancel(self, job: Job) -> Job:
        """One that has just ended stays as it is, with its result."""
        after: Job = (await self._call("POST", f"/v1/jobs/{job['id']}/cancel")).json()
        return after

    async def remove(self, job: Job) -> None:
        await self._call("DELETE", f"/v1/jobs/{job['id']}")

    async def submit(self, path: Path) -> Job:
        with _rereadable(path) as file:
            response = await self._call(
                "POST",
                self._order.route,
                data=self._order.fields | {"background": "true"},
                files={"file": (path.name.encode(errors="replace").decode(), file)},
                headers={"idempotency-key": self._order.key_for(path)},
            )
        job: Job = response.json()
        return job

    async def follow(self, job: Job) -> AsyncIterator[Job]:
        """Its states, of which the last is `completed`."""
        started = time.monotonic()
        while job["status"] in ("queued", "running"):
            yield job
            waited = time.monotonic() - started
            await asyncio.sleep(min(max(waited / 10, _QUICKEST_POLL_S), _SLOWEST_POLL_S))
            job = await self._poll(f"/v1/jobs/{job['id']}")
        if job["status"] != "completed":
            raise VoxfleetError(job["error"]["message"] if job["error"] else "it was cancelled")
        yield job

    async def result(self, job: Job, kind: OutputFormat) -> str | dict[str, Any]:
        query = {"response_format": kind.value}
        if kind is OutputFormat.VERBOSE_JSON and job["kind"] == "transcription":
            query["timestamp_granularities[]"] = "word"
        response = await self._call("GET", f"/v1/jobs/{job['id']}/result", params=query)
        return response.json() if kind.is_json else response.text

    async def _poll(self, route: str, **request: Any) -> Any:
        return (await self._call("GET", route, timeout=_POLL_TIMEOUT_S, **request)).json()

    async def _call(self, method: str, route: str, **request: Any) -> httpx2.Response:
        """Each is safe to repeat, so a gateway or a worker that is restarting is waited for."""
        while True:
            try:
                response = await self._client.request(method, route, **request)
            except httpx2.HTTPError as error:
                fault = VoxfleetError(
                    f"lost the connection to the fleet; run this again to go on: {error!r}"
                )
            else:
                if response.status_code not in _OUTAGES:
                    break
                fault = refusal(response)
            now = time.monotonic()
            if now - self._failing_since.setdefault(method, now) > _PATIENCE_S:
                raise fault
            await asyncio.sleep(_SLOWEST_POLL_S)
        self._failing_since.pop(method, None)
        if not response.is_success:
            raise refusal(response)
        return response


@contextlib.contextmanager
def _rereadable(path: Path) -> Iterator[BinaryIO]:
    with path.open("rb") as file:
        if file.seekable():
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.flush()
            yield copy
