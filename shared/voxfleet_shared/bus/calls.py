"""Whether any gateway holds a live call. Workers make way before its first task arrives."""

import asyncio
from typing import NoReturn

from voxfleet_shared.bus import keys
from voxfleet_shared.bus.connection import Bus


async def keep_announcing_call(bus: Bus, lease_s: float) -> NoReturn:
    while True:
        await bus.if_reachable(lambda: bus.control.set(keys.CALLS, 1, px=round(lease_s * 1000)))
        await asyncio.sleep(lease_s / 3)


async def is_any_call_open(bus: Bus) -> bool:
    return bool(await bus.control.exists(keys.CALLS))
