"""Fetches a recording's `url` into an upload, within the limits of one that was sent."""

import asyncio
import contextlib
import tempfile
from dataclasses import replace
from pathlib import PurePosixPath
from typing import BinaryIO, cast

import httpx2
from fastapi import Request
from pydantic import SecretStr

from voxfleet_gateway.api.bodies import Upload
from voxfleet_gateway.jobs.outbound import check_url, open_url
from voxfleet_gateway.storage.files import writing_to
from voxfleet_shared.config import MB, Settings
from voxfleet_shared.errors import OutboundError, TooLargeError

_PARAM = "url"


def upload_for_url(
    request: Request, resources: contextlib.AsyncExitStack, upload: Upload, url: SecretStr
) -> Upload:
    """Name the upload after the URL, and give it an empty file for `fetch_into`."""
    hosts = request.state.backend.settings.outbound_hosts
    name = PurePosixPath(check_url(url.get_secret_value(), hosts, _PARAM).path).name
    file = resources.enter_context(tempfile.SpooledTemporaryFile(MB))  # noqa: SIM115
    return replace(upload, file=cast(BinaryIO, file), filename=name)


async def fetch_into(request: Request, file: BinaryIO, url: SecretStr) -> None:
    settings: Settings = request.state.backend.settings
    try:
        async with (
            asyncio.timeout(settings.url_timeout_s),
            open_url(url.get_secret_value(), settings.outbound_hosts, _PARAM) as response,
        ):
            _check_response(response, settings)
            size = 0
            async for part in response.aiter_raw(MB):
                before, size = size, size + len(part)
                _check_size(size, settings)
                if grown_mb := size // MB - before // MB:
                    await request.state.hold_upload(grown_mb)
                with writing_to("the folder for temporary files"):
                    await asyncio.to_thread(file.write, part)
    except TimeoutError:
        message = f"The url took over {settings.url_timeout_s:g} s to fetch (url_timeout_s)."
        raise OutboundError(message, param=_PARAM) from None


def _check_response(response: httpx2.Response, settings: Settings) -> None:
    if response.status_code != 200:
        raise OutboundError(f"The url answered with status {response.status_code}.", param=_PARAM)
    # Not decoded, because a few kilobytes can expand to gigabytes at once.
    if response.headers.get("content-encoding", "").lower() not in ("", "identity"):
        message = "The url's server compressed the file, though it was asked not to."
        raise OutboundError(message, param=_PARAM)
    with contextlib.suppress(ValueError):
        _check_size(int(response.headers.get("content-length", 0)), settings)


def _check_size(size: int, settings: Settings) -> None:
    if size > settings.max_upload_mb * MB:
        limit = f"the limit is {settings.max_upload_mb} MB (max_upload_mb)"
        raise TooLargeError(f"The file at the url is too large: {limit}.", param=_PARAM)
