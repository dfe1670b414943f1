"""The faults. Each hits a process that holds work, and returns a line on what it did."""

import asyncio
import contextlib
import resource
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import psutil

from tests.chaos.balancer import Gateway
from tests.chaos.models import STAGES
from tests.chaos.proxy import Proxy
from tests.chaos.redis import ClaimedTask
from tests.chaos.replica import GATEWAY
from tests.chaos.targeting import FaultContext, Target
from tests.chaos.waiting import until
from voxfleet_gateway.jobs.lease import LeaseState, read_lease

_FURTHER_ABSENCES_S = (0, 0, 1, 8)
"""Back at once, its stale output races the new holder's. The longest outlasts its timeouts."""


async def kill_worker(context: FaultContext) -> str:
    async with context.worker_at_work() as target:
        await target.replica.kill()
    seconds = await context.takeovers(target)
    context.takeovers_s.extend(seconds.values())
    return f"{target}, {_slowest(seconds)}"


async def kill_engine(context: FaultContext) -> str:
    """vLLM's core dies under its worker, which must hand its tasks on and exit."""
    async with context.worker_at_work() as target:
        target.replica.expects_exit = True
        children = psutil.Process(target.replica.pid).children()
        [core] = [child for child in children if "EngineCore" in " ".join(child.cmdline())]
        core.kill()
    seconds = await context.takeovers(target)
    await until(lambda: target.replica.status is not None)
    return f"{target}, {_slowest(seconds)}, exited with {target.replica.status}"


async def freeze_worker(context: FaultContext) -> str:
    async with context.worker_at_work() as target:
        return await _absence(context, target)


async def blackhole_worker(context: FaultContext) -> str:
    return await _cut_off(context, Proxy.blackholed)


async def reset_worker(context: FaultContext) -> str:
    return await _cut_off(context, Proxy.resetting)


async def terminate_worker(context: FaultContext) -> str:
    async with context.worker_at_work() as target:
        await target.replica.terminate()
    if target.replica.status:
        raise ChildProcessError(f"{target} exited with {target.replica.status}")
    if abandoned := await context.fleet.redis.claimed_tasks(target.id):
        raise ChildProcessError(f"{target} left {len(abandoned)} unfinished")
    return f"{target}, which it finished"


async def join_worker(context: FaultContext) -> str:
    replica = await context.fleet.start(context.stage.role)
    worker = await context.id_of(replica)
    await until(lambda: context.fleet.redis.claimed_tasks(worker))
    return f"{replica.name} has taken work"


_UNLOADS = 3


async def unload_model(context: FaultContext) -> str:
    """A request comes just as the first worker begins to unload its model."""
    fleet, stage = context.fleet, context.stage
    async with context.clients.paused():
        for _ in range(_UNLOADS):
            attempt = context.clients.send(STAGES[stage], fleet.balancer.next())
            await until(lambda it=attempt: it.result)
            before = fleet.unloads(stage.model)
            await until(lambda before=before: fleet.unloads(stage.model) > before, every_s=0.005)
        context.clients.send(STAGES[stage], fleet.balancer.next())
    return f"{stage.model}, {_UNLOADS} times, each with a request on its way"


async def _cut_off(
    context: FaultContext, cut: Callable[[Proxy], AbstractContextManager[None]]
) -> str:
    with contextlib.ExitStack() as stack:
        async with context.worker_at_work() as target:
            stack.enter_context(cut(target.replica.proxy))
        return await _absence(context, target)


async def _absence(context: FaultContext, target: Target) -> str:
    seconds = await context.takeovers(target)
    await asyncio.sleep(further_s := context.random.choice(_FURTHER_ABSENCES_S))
    return f"{target}, {_slowest(seconds)}, back {further_s} s later"


def _slowest(seconds: dict[ClaimedTask, float]) -> str:
    last = max(seconds, key=seconds.__getitem__)
    *_, model, priority = last.queue.split(":")
    return f"taken over in {seconds[last]:.1f} s ({model}, {priority})"


# A worker usually keeps what it frees, and could live on that for good. This one gives it back.
_RETURN_FREED_MEMORY = "glibc.malloc.mmap_threshold=65536:glibc.malloc.top_pad=0"
_LIMIT_BYTES = 1 << 20
_LIVENESS_S = 10
"""One that has not exited by then is killed. With no memory at all, even Python may hang."""


async def exhaust_worker_memory(context: FaultContext) -> str:
    async with context.clients.paused():  # It loads slowly, and its start is not the fault.
        replica = await context.fleet.start(context.stage.role, GLIBC_TUNABLES=_RETURN_FREED_MEMORY)
        await until(replica.is_ready, every_s=0.25)
    worker = await context.id_of(replica)
    await context.fleet.until_ready(replica.role)
    async with context.at_work({worker: replica}) as target:
        replica.expects_exit, said = True, replica.process.output
        resource.prlimit(replica.pid, resource.RLIMIT_DATA, (_LIMIT_BYTES, _LIMIT_BYTES))

    async def is_affected() -> bool:
        return replica.process.output != said or worker not in await context.fleet.workers(
            replica.role
        )

    await until(is_affected, every_s=0.25)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LIVENESS_S):
            await until(lambda: replica.status is not None)
            return f"{target}, exited with {replica.status}"
    await replica.kill()
    return f"{target}, killed after {_LIVENESS_S} s"


_OUTAGES_S = (0, 1, 5)


async def restart_redis(context: FaultContext) -> str:
    redis = context.fleet.redis
    async with context.worker_at_work():
        held = len(await redis.claimed_tasks())
        redis.kill()
    await asyncio.sleep(seconds := context.random.choice(_OUTAGES_S))
    await redis.start()
    return f"with {held} in workers' hands, for {seconds} s"


_STARTS, _PIECES = "voxfleet_job_starts_total", "voxfleet_job_pieces_total"
_PARTITIONS_S = (2, 5, 12)
_TWO_RENEWALS_S = 2


async def kill_gateway(context: FaultContext) -> str:
    """A connection dies with its gateway, so this waits until it has only jobs."""
    gateway = await context.withdrawn_gateway()
    await until(lambda: not gateway.open)
    while not await _is_amid_jobs(context, gateway):
        pass
    await gateway.replica.kill()
    if orphans := await _orphaned_jobs(context):
        return f"{gateway.replica.name} with {orphans} jobs in hand"
    return await kill_gateway(context)  # It had just finished them.


async def blackhole_gateway(context: FaultContext) -> str:
    gateway = await context.any_gateway()
    await context.clients.send("streamed chat", gateway).has_begun.wait()
    detail = f"{gateway.replica.name} with {gateway.open} open"
    with gateway.replica.proxy.blackholed():
        await asyncio.sleep(seconds := context.random.choice(_PARTITIONS_S))
    return f"{detail}, for {seconds} s"


async def terminate_gateway(context: FaultContext) -> str:
    """A call and a stream are held open until after the signal, with work yet to be done."""
    gateway, signal = await context.withdrawn_gateway(), asyncio.Event()
    held = [context.clients.send(kind, gateway, signal) for kind in ("call", "long speech")]
    for attempt in held:
        await attempt.has_begun.wait()
    context.clients.send("speech job", gateway)
    await context.clients.send("streamed chat", gateway).has_begun.wait()
    detail = f"{gateway.replica.name} with {gateway.open} open"
    signal.set()
    await gateway.replica.terminate()
    if gateway.replica.status:
        raise ChildProcessError(f"{detail} exited with {gateway.replica.status}")
    return detail


async def join_gateway(context: FaultContext) -> str:
    replica, gateways = await context.fleet.start(GATEWAY), context.fleet.balancer.gateways
    [gateway] = await until(lambda: [each for each in gateways if each.replica is replica])
    await context.clients.send("transcription", gateway).has_begun.wait()
    return f"{replica.name} has answered"


async def _is_amid_jobs(context: FaultContext, gateway: Gateway) -> bool:
    """Gives it two, and waits for a finished chunk. The other gateway may take them first."""
    starts = await gateway.metric(_STARTS)
    jobs = [context.clients.send(kind, gateway) for kind in ("transcription job", "speech job")]

    async def has_risen(metric: str, before: float) -> bool:
        while not any(job.result for job in jobs):
            if await gateway.metric(metric) > before and not gateway.open:
                return True
            await asyncio.sleep(0.05)
        return False

    has_started = await has_risen(_STARTS, starts + len(jobs) - 1)
    return has_started and await has_risen(_PIECES, await gateway.metric(_PIECES))


async def _orphaned_jobs(context: FaultContext) -> int:
    """How many leases are held, and no longer renewed."""

    def leases() -> set[tuple[Path, LeaseState]]:
        found = ((work, read_lease(work)) for work in context.fleet.folder.glob("data/jobs/*/work"))
        return {(work, tenure) for work, tenure in found if tenure.renewed_at}

    before = leases()
    await asyncio.sleep(_TWO_RENEWALS_S)
    return len(before & leases())
