"""What a fleet leaves behind."""

import asyncio
import contextlib
from fnmatch import fnmatch
from pathlib import Path

import psutil

from tests.chaos.balancer import Balancer
from tests.chaos.redis import ChaosRedis
from tests.chaos.waiting import until
from voxfleet_shared.bus import keys

GRACE_S = 60
"""A killed process deletes nothing, so its keys have this long to expire."""

_SETTLING_S = 10
"""Cleaning up comes after the answer."""
_REGISTRY = (keys.WORKERS, keys.LOADERS)
_OF_WORK = (keys.task("*"), "voxfleet:queue:*")


async def keys_when_idle(redis: ChaosRedis, quick: bool) -> list[str]:
    """All but the registry. `quick`, it takes a short life on trust, unless the key is work."""

    def will_go(key: str, seconds: float) -> bool:
        return quick and seconds <= GRACE_S and not any(fnmatch(key, it) for it in _OF_WORK)

    async def left() -> list[str]:
        found = (await redis.lifetimes()).items()
        return [key for key, seconds in found if key not in _REGISTRY and not will_go(key, seconds)]

    async def are_gone() -> bool:
        return not await left()

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(GRACE_S + _SETTLING_S):
            await until(are_gone, every_s=0.5)
    return await left()


async def stored_jobs(balancer: Balancer) -> int:
    page = (await balancer.get("/v1/jobs", limit=100)).json()
    count = len(page["data"])
    while page["has_more"]:
        page = (await balancer.get("/v1/jobs", limit=100, after=page["next"])).json()
        count += len(page["data"])
    return count


def processes_in(folder: Path) -> list[str]:
    """All of the fleet's start there, and an orphan would stay."""
    found = (process.info for process in psutil.process_iter(["pid", "name", "cwd"]))
    return [f"{each['name']} {each['pid']}" for each in found if each["cwd"] == str(folder)]
