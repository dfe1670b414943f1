"""Faults in a gateway."""

import asyncio
from pathlib import Path

from tests.chaos.balancer import Gateway
from tests.chaos.faults.scene import Scene
from tests.chaos.member import GATEWAY
from tests.chaos.waiting import until
from voxfleet_gateway.jobs.lease import Tenure, tenure_of

_STARTS, _PIECES = "voxfleet_job_starts_total", "voxfleet_job_pieces_total"
_ABSENCES_S = (2, 5, 12)
_TWO_RENEWALS_S = 2


async def kill(scene: Scene) -> str:
    """A connection dies with its gateway, so this waits until it has only jobs."""
    gateway = await scene.withdrawn_gateway()
    await until(lambda: not gateway.open)
    while not await _is_amid_jobs(scene, gateway):
        pass
    await gateway.member.kill()
    if orphans := await _orphaned_jobs(scene):
        return f"{gateway.member.name} with {orphans} jobs in hand"
    return await kill(scene)  # It had just finished them.


async def blackhole(scene: Scene) -> str:
    gateway = await scene.any_gateway()
    await scene.clients.send("streamed chat", gateway).has_begun.wait()
    remark = f"{gateway.member.name} with {gateway.open} open"
    with gateway.member.relay.blackholed():
        await asyncio.sleep(seconds := scene.random.choice(_ABSENCES_S))
    return f"{remark}, for {seconds} s"


async def terminate(scene: Scene) -> str:
    """A call and a stream are held open until after the signal, with work yet to be done."""
    gateway, signal = await scene.withdrawn_gateway(), asyncio.Event()
    held = [scene.clients.send(kind, gateway, signal) for kind in ("call", "long speech")]
    for visit in held:
        await visit.has_begun.wait()
    scene.clients.send("speech job", gateway)
    await scene.clients.send("streamed chat", gateway).has_begun.wait()
    remark = f"{gateway.member.name} with {gateway.open} open"
    signal.set()
    await gateway.member.terminate()
    if gateway.member.status:
        raise ChildProcessError(f"{remark} exited with {gateway.member.status}")
    return remark


async def join(scene: Scene) -> str:
    member, gateways = await scene.fleet.start(GATEWAY), scene.fleet.balancer.gateways
    [gateway] = await until(lambda: [each for each in gateways if each.member is member])
    await scene.clients.send("transcription", gateway).has_begun.wait()
    return f"{member.name} has answered"


async def _is_amid_jobs(scene: Scene, gateway: Gateway) -> bool:
    """Gives it two, and waits for a finished piece. The other gateway may take them first."""
    starts = await gateway.metric(_STARTS)
    jobs = [scene.clients.send(kind, gateway) for kind in ("transcription job", "speech job")]

    async def has_risen(metric: str, before: float) -> bool:
        while not any(job.result for job in jobs):
            if await gateway.metric(metric) > before and not gateway.open:
                return True
            await asyncio.sleep(0.05)
        return False

    has_started = await has_risen(_STARTS, starts + len(jobs) - 1)
    return has_started and await has_risen(_PIECES, await gateway.metric(_PIECES))


async def _orphaned_jobs(scene: Scene) -> int:
    """How many leases are held, and no longer renewed."""

    def leases() -> set[tuple[Path, Tenure]]:
        found = ((work, tenure_of(work)) for work in scene.fleet.folder.glob("data/jobs/*/work"))
        return {(work, tenure) for work, tenure in found if tenure.renewed_at}

    before = leases()
    await asyncio.sleep(_TWO_RENEWALS_S)
    return len(before & leases())
