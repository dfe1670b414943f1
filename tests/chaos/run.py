"""One run: calm answers, then the same requests among faults, then a look at what is left."""

import asyncio
import random
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path

from tests.chaos import leftovers
from tests.chaos.clients import Clients, Visit
from tests.chaos.faults.scene import Scene
from tests.chaos.fleet import Fleet
from tests.chaos.requests import calm_requests
from tests.chaos.schedule import KINDS, schedule
from tests.chaos.waiting import until
from voxfleet_shared.bus.keys import Stage
from voxfleet_shared.concurrency import all_of


@dataclass(frozen=True)
class Plan:
    seed: int
    requests: int
    faults: int
    kinds: tuple[str, ...]
    stages: tuple[Stage, ...]
    """Those that the faults are aimed at."""
    engine: str
    is_short: bool

    @property
    def patience_s(self) -> float:
        """For any one step, on a busy machine."""
        return 900 if self.engine == "vllm" else 300


@dataclass
class Findings:
    visits: list[Visit] = field(default_factory=list)
    faults: int = 0
    troubles: list[str] = field(default_factory=list)
    """Faults that the fleet did not get over as it should, and unclean stops."""
    takeovers_s: list[float] = field(default_factory=list)
    stored_jobs: int = 0
    idle_keys: list[str] = field(default_factory=list)
    last_keys: dict[str, float] = field(default_factory=dict)
    """With the seconds that each has left."""
    processes: list[str] = field(default_factory=list)


async def run(plan: Plan, folder: Path) -> Findings:
    fleet, findings = Fleet(folder, plan.engine), Findings()
    try:
        async with fleet.running():
            async with fleet.kept_up():
                await _exercise(plan, fleet, findings)
            findings.troubles += await _stop(plan, fleet)
            findings.last_keys = await fleet.store.lifetimes()
    except Exception as error:
        traceback.print_exc()
        findings.troubles.append(f"the run broke off: {error!r}")
    findings.processes = leftovers.processes_in(folder)
    return findings


async def _exercise(plan: Plan, fleet: Fleet, findings: Findings) -> None:
    clients = await _prepare(plan, fleet)
    findings.visits = clients.visits
    calm_jobs = await leftovers.stored_jobs(fleet.balancer)
    async with clients.sending():
        await _wreak(plan, fleet, clients, findings)
    async with asyncio.timeout(plan.patience_s):
        await fleet.until_whole()
        findings.stored_jobs = await leftovers.stored_jobs(fleet.balancer) - calm_jobs
        findings.idle_keys = await leftovers.keys_when_idle(fleet.store, plan.is_short)


async def _prepare(plan: Plan, fleet: Fleet) -> Clients:
    _say("starting the fleet")
    async with asyncio.timeout(plan.patience_s):
        await fleet.until_whole()
    _say("asking the calm fleet")
    async with asyncio.timeout(plan.patience_s):
        each = 2 if plan.is_short else 6
        requests = await calm_requests(fleet.balancer, random.Random(plan.seed), each)
    return Clients(fleet.balancer, requests, plan.seed)


async def _wreak(plan: Plan, fleet: Fleet, clients: Clients, findings: Findings) -> None:
    """The faults are spread over the requests, which go on until the last fault is over."""

    async def until_sent(share: float) -> None:
        await until(lambda: len(clients.visits) >= share * plan.requests)

    faults = schedule(plan.kinds, plan.stages, plan.faults, random.Random(plan.seed))
    for number, (kind, stage) in enumerate(faults, 1):
        await until_sent(number / (plan.faults + 1))
        chance = random.Random(f"{plan.seed} {number}")
        scene = Scene(fleet, clients, stage, chance, findings.takeovers_s)
        try:
            async with asyncio.timeout(plan.patience_s):
                remark = await KINDS[kind](scene)
            findings.faults += 1
        except (ChildProcessError, TimeoutError) as error:
            remark = f"FAILED: {str(error) or 'it never ended'}"
            findings.troubles.append(f"{kind} {remark}")
        _say(f"{number}/{plan.faults}, {len(clients.visits)} sent, {kind}: {remark}")
    await until_sent(1)


async def _stop(plan: Plan, fleet: Fleet) -> list[str]:
    members = fleet.alive()
    async with asyncio.timeout(plan.patience_s):
        await all_of(member.terminate() for member in members)
    return [f"{each.name} stopped with {each.status}" for each in members if each.status]


def _say(text: str) -> None:
    print(time.strftime("%T"), text, flush=True)
