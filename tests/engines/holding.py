"""Shares one engine between the tests of a module."""

import asyncio


async def hold_open(manager):
    """Return what `manager` yields, and the task that stays inside its block.

    An engine's task group must be entered and left by one task, which a fixture does not ensure.
    """
    ready = asyncio.get_running_loop().create_future()

    async def hold():
        async with manager as value:
            ready.set_result(value)
            await asyncio.Future()

    block = asyncio.create_task(hold())
    await asyncio.wait([ready, block], return_when=asyncio.FIRST_COMPLETED)
    return (block if block.done() else ready).result(), block
