"""A client for the jobs API that survives restarts of the fleet or of this command."""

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
from pathlib import Path
from typing import Any, BinaryIO

import httpx2

from voxfleet.client import raise_for_error, response_error
from voxfleet.files import file_version
from voxfleet_shared.errors import VoxfleetError
from voxfleet_shared.formats import SUBTITLE_FORMATS, TranscriptFormat

JobJson = dict[str, Any]

_RETRY_DEADLINE_S = 120
_MIN_POLL_S, _MAX_POLL_S = 0.05, 1.0
_POLL_TIMEOUT_S = 15
"""Submitting a job or fetching a result can take minutes, so those use the client's timeout."""
_OUTAGE_STATUSES = (502, 503, 504)


class JobClient:
    def __init__(
        self,
        client: httpx2.AsyncClient,
        route: str,
        fields: dict[str, Any],
        cue_fields: dict[str, float] | None = None,
    ) -> None:
        """`route` and `fields` are sent for every recording, whatever the output formats.

        `cue_fields` are sent only to fetch subtitles, so other limits need no second pass.
        """
        self._client = client
        self._route = route
        self._fields = fields
        self._cue_fields = cue_fields or {}
        self._failing_since: dict[str, float] = {}
        """By method, because a fleet that refuses new jobs may still answer polls."""

    async def find(self, path: Path) -> JobJson | None:
        query = {"idempotency_key": self._idempotency_key(path)}
        found = (await self._poll("/v1/jobs", params=query))["data"]
        return found[0] if found else None

    async def cancel(self, job: JobJson) -> JobJson:
        """A job that has just ended stays as it is, with its result."""
        after: JobJson = (await self._request("POST", f"/v1/jobs/{job['id']}/cancel")).json()
        return after

    async def remove(self, job: JobJson) -> None:
        await self._request("DELETE", f"/v1/jobs/{job['id']}")

    async def submit(self, path: Path) -> JobJson:
        with _open_seekable(path) as file:
            response = await self._request(
                "POST",
                self._route,
                data=self._fields | {"background": "true"},
                files={"file": (path.name.encode(errors="replace").decode(), file)},
                headers={"idempotency-key": self._idempotency_key(path)},
            )
        job: JobJson = response.json()
        return job

    async def follow(self, job: JobJson) -> AsyncIterator[JobJson]:
        """Poll the job and yield its states. The last is `completed`; any other end raises."""
        started = time.monotonic()
        while job["status"] in ("queued", "running"):
            yield job
            waited = time.monotonic() - started
            await asyncio.sleep(min(max(waited / 10, _MIN_POLL_S), _MAX_POLL_S))
            job = await self._poll(f"/v1/jobs/{job['id']}")
        if job["status"] != "completed":
            raise VoxfleetError(job["error"]["message"] if job["error"] else "it was cancelled")
        yield job

    async def result(self, job: JobJson, kind: TranscriptFormat) -> str | dict[str, Any]:
        query: dict[str, Any] = {"response_format": kind.value}
        if kind in SUBTITLE_FORMATS:
            query |= self._cue_fields
        if kind is TranscriptFormat.VERBOSE_JSON:
            query["timestamp_granularities[]"] = "word"
        response = await self._request("GET", f"/v1/jobs/{job['id']}/result", params=query)
        return response.json() if kind.is_json else response.text

    def _idempotency_key(self, path: Path) -> str:
        """Derived from the file and the request, so that the command need store no state."""
        if not (version := file_version(path)):
            return secrets.token_hex(16)
        file = platform.node(), str(path.resolve()), *version
        return hashlib.sha256(json.dumps([*file, self._route, self._fields]).encode()).hexdigest()

    async def _poll(self, route: str, **request: Any) -> Any:
        return (await self._request("GET", route, timeout=_POLL_TIMEOUT_S, **request)).json()

    async def _request(self, method: str, route: str, **request: Any) -> httpx2.Response:
        """Every request is idempotent, so retry while a gateway or a worker restarts."""
        while True:
            try:
                response = await self._client.request(method, route, **request)
            except httpx2.HTTPError as error:
                advice = "lost the connection to the fleet; run this again to go on"
                failure = VoxfleetError(f"{advice}: {error!r}")
            else:
                if response.status_code not in _OUTAGE_STATUSES:
                    self._failing_since.pop(method, None)
                    return await raise_for_error(response)
                failure = response_error(response)
            now = time.monotonic()
            if now - self._failing_since.setdefault(method, now) > _RETRY_DEADLINE_S:
                raise failure
            await asyncio.sleep(_MAX_POLL_S)


@contextlib.contextmanager
def _open_seekable(path: Path) -> Iterator[BinaryIO]:
    with path.open("rb") as file:
        if file.seekable():
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.flush()
            yield copy
