"""One run: baseline answers, then the same requests among faults, then a look at what is left."""

import asyncio
import random
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path

from tests.chaos import leftovers
from tests.chaos.clients import Attempt, Clients
from tests.chaos.fleet import Fleet
from tests.chaos.requests import baseline_requests
from tests.chaos.schedule import KINDS, schedule
from tests.chaos.targeting import FaultContext
from tests.chaos.waiting import until
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.concurrency import gather_or_cancel


@dataclass(frozen=True)
class Plan:
    seed: int
    requests: int
    faults: int
    kinds: tuple[str, ...]
    stages: tuple[ModelStage, ...]
    """Those that the faults are aimed at."""
    engine: str
    is_short: bool
    on_demand: bool = False

    @property
    def timeout_s(self) -> float:
        """For any one step, on a busy machine."""
        return 900 if self.engine == "vllm" else 300


@dataclass
class Findings:
    attempts: list[Attempt] = field(default_factory=list)
    faults: int = 0
    failures: list[str] = field(default_factory=list)
    """Faults that the fleet did not get over as it should, and unclean stops."""
    takeovers_s: list[float] = field(default_factory=list)
    stored_jobs: int = 0
    unloads: int = 0
    idle_keys: list[str] = field(default_factory=list)
    last_keys: dict[str, float] = field(default_factory=dict)
    """With the seconds that each has left."""
    processes: list[str] = field(default_factory=list)


async def run(plan: Plan, folder: Path) -> Findings:
    fleet, findings = Fleet(folder, plan.engine, plan.on_demand), Findings()
    try:
        async with fleet.running():
            async with fleet.supervised():
                await _exercise(plan, fleet, findings)
            findings.failures += await _stop(plan, fleet)
            findings.last_keys = await fleet.redis.lifetimes()
    except Exception as error:
        traceback.print_exc()
        findings.failures.append(f"the run broke off: {error!r}")
    findings.unloads = fleet.unloads()
    findings.processes = leftovers.processes_in(folder)
    return findings


async def _exercise(plan: Plan, fleet: Fleet, findings: Findings) -> None:
    clients = await _prepare(plan, fleet)
    findings.attempts = clients.attempts
    baseline_jobs = await leftovers.stored_jobs(fleet.balancer)
    async with clients.sending():
        await _inject_faults(plan, fleet, clients, findings)
    async with asyncio.timeout(plan.timeout_s):
        await fleet.until_ready()
        findings.stored_jobs = await leftovers.stored_jobs(fleet.balancer) - baseline_jobs
        findings.idle_keys = await leftovers.keys_when_idle(fleet.redis, plan.is_short)


async def _prepare(plan: Plan, fleet: Fleet) -> Clients:
    _say("starting the fleet")
    async with asyncio.timeout(plan.timeout_s):
        await fleet.until_ready()
    _say("asking the fleet for baseline answers")
    async with asyncio.timeout(plan.timeout_s):
        each = 2 if plan.is_short else 6
        requests = await baseline_requests(fleet.balancer, random.Random(plan.seed), each)
    return Clients(fleet.balancer, requests, plan.seed)


async def _inject_faults(plan: Plan, fleet: Fleet, clients: Clients, findings: Findings) -> None:
    """The faults are spread over the requests, which go on until the last fault is over."""

    async def until_sent(share: float) -> None:
        await until(lambda: len(clients.attempts) >= share * plan.requests)

    faults = schedule(plan.kinds, plan.stages, plan.faults, random.Random(plan.seed))
    for number, (kind, stage) in enumerate(faults, 1):
        await until_sent(number / (plan.faults + 1))
        chance = random.Random(f"{plan.seed} {number}")
        context = FaultContext(fleet, clients, stage, chance, findings.takeovers_s)
        try:
            async with asyncio.timeout(plan.timeout_s):
                detail = await KINDS[kind](context)
            findings.faults += 1
        except (ChildProcessError, TimeoutError) as error:
            detail = f"FAILED: {str(error) or 'it never ended'}"
            findings.failures.append(f"{kind} {detail}")
        _say(f"{number}/{plan.faults}, {len(clients.attempts)} sent, {kind}: {detail}")
    await until_sent(1)


async def _stop(plan: Plan, fleet: Fleet) -> list[str]:
    replicas = fleet.alive()
    async with asyncio.timeout(plan.timeout_s):
        await gather_or_cancel(replica.terminate() for replica in replicas)
    return [f"{each.name} stopped with {each.status}" for each in replicas if each.status]


def _say(text: str) -> None:
    print(time.strftime("%T"), text, flush=True)
