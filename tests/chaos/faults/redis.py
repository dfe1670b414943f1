"""Redis dies, and comes back with nothing."""

import asyncio

from tests.chaos.faults.scene import Scene

_ABSENCES_S = (0, 1, 5)


async def restart(scene: Scene) -> str:
    store = scene.fleet.store
    async with scene.worker_at_work():
        held = len(await store.holdings())
        store.kill()
    await asyncio.sleep(seconds := scene.random.choice(_ABSENCES_S))
    await store.start()
    return f"with {held} in workers' hands, for {seconds} s"
