"""Faults in a worker."""

import asyncio
import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager

import psutil

from tests.chaos.faults.scene import Scene, Victim
from tests.chaos.relay import Relay
from tests.chaos.store import Holding
from tests.chaos.waiting import until

_FURTHER_ABSENCES_S = (0, 0, 1, 8)
"""Back at once, its stale output races the new holder's. The longest outlasts its timeouts."""


async def kill(scene: Scene) -> str:
    async with scene.worker_at_work() as victim:
        await victim.member.kill()
    seconds = await scene.takeovers(victim)
    scene.takeovers_s.extend(seconds.values())
    return f"{victim}, {_slowest(seconds)}"


async def kill_engine(scene: Scene) -> str:
    """vLLM's core dies under its worker, which must hand its tasks on and exit."""
    async with scene.worker_at_work() as victim:
        victim.member.is_doomed = True
        children = psutil.Process(victim.member.pid).children()
        [core] = [child for child in children if "EngineCore" in " ".join(child.cmdline())]
        core.kill()
    seconds = await scene.takeovers(victim)
    await until(lambda: victim.member.status is not None)
    return f"{victim}, {_slowest(seconds)}, exited with {victim.member.status}"


async def freeze(scene: Scene) -> str:
    async with scene.worker_at_work() as victim:
        return await _absence(scene, victim)


async def blackhole(scene: Scene) -> str:
    return await _cut_off(scene, Relay.blackholed)


async def reset(scene: Scene) -> str:
    return await _cut_off(scene, Relay.resetting)


async def terminate(scene: Scene) -> str:
    async with scene.worker_at_work() as victim:
        await victim.member.terminate()
    if victim.member.status:
        raise ChildProcessError(f"{victim} exited with {victim.member.status}")
    if abandoned := await scene.fleet.store.holdings(victim.id):
        raise ChildProcessError(f"{victim} left {len(abandoned)} unfinished")
    return f"{victim}, which it finished"


async def join(scene: Scene) -> str:
    member = await scene.fleet.start(scene.stage.role)
    worker = await scene.id_of(member)
    await until(lambda: scene.fleet.store.holdings(worker))
    return f"{member.name} has taken work"


async def _cut_off(scene: Scene, cut: Callable[[Relay], AbstractContextManager[None]]) -> str:
    with contextlib.ExitStack() as stack:
        async with scene.worker_at_work() as victim:
            stack.enter_context(cut(victim.member.relay))
        return await _absence(scene, victim)


async def _absence(scene: Scene, victim: Victim) -> str:
    seconds = await scene.takeovers(victim)
    await asyncio.sleep(further_s := scene.random.choice(_FURTHER_ABSENCES_S))
    return f"{victim}, {_slowest(seconds)}, back {further_s} s later"


def _slowest(seconds: dict[Holding, float]) -> str:
    last = max(seconds, key=seconds.__getitem__)
    *_, model, priority = last.queue.split(":")
    return f"taken over in {seconds[last]:.1f} s ({model}, {priority})"
