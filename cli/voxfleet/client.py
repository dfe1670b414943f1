"""Has a fleet speak one text, and reads its refusals."""

from typing import Any, BinaryIO

import httpx2

from voxfleet_shared.errors import VoxfleetError


async def fetch_speech(
    client: httpx2.AsyncClient, fields: dict[str, Any], file: BinaryIO
) -> list[str]:
    """Returns the codes of any warnings."""
    try:
        async with client.stream("POST", "/v1/audio/speech", json=fields) as response:
            if not response.is_success:
                await response.aread()
                raise refusal(response)
            async for part in response.aiter_bytes():
                file.write(part)
                file.flush()
    except httpx2.HTTPError as error:
        raise VoxfleetError(f"the speech broke off; see the fleet's log: {error!r}") from None
    return list(response.headers.get_list("x-voxfleet-warnings", split_commas=True))


def refusal(response: httpx2.Response) -> VoxfleetError:
    try:
        return VoxfleetError(response.json()["error"]["message"])
    except (KeyError, TypeError, ValueError):
        return VoxfleetError(f"the fleet answered {response.status_code}")
