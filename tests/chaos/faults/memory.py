"""A worker that really runs out of memory: the kernel refuses it any more."""

import asyncio
import contextlib
import resource

from tests.chaos.faults.scene import Scene
from tests.chaos.waiting import until

# A worker usually keeps what it frees, and could live on that for good. This one gives it back.
_FRUGAL = "glibc.malloc.mmap_threshold=65536:glibc.malloc.top_pad=0"
_LIMIT_BYTES = 1 << 20
_LIVENESS_S = 10
"""One that has not exited by then is killed. With no memory at all, even Python may hang."""


async def exhaust(scene: Scene) -> str:
    member = await scene.fleet.start(scene.stage.role, GLIBC_TUNABLES=_FRUGAL)
    worker = await scene.id_of(member)
    await scene.fleet.until_whole(member.role)
    async with scene.at_work({worker: member}) as victim:
        member.is_doomed, said = True, member.process.output
        resource.prlimit(member.pid, resource.RLIMIT_DATA, (_LIMIT_BYTES, _LIMIT_BYTES))

    async def is_stricken() -> bool:
        return member.process.output != said or worker not in await scene.fleet.workers(member.role)

    await until(is_stricken, every_s=0.25)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LIVENESS_S):
            await until(lambda: member.status is not None)
            return f"{victim}, exited with {member.status}"
    await member.kill()
    return f"{victim}, killed after {_LIVENESS_S} s"
