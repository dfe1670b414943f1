"""Sends each field at its limit, while another process asks for /healthz and reads the memory.

The workers only echo, so what is measured is the gateway.
"""

import json
import multiprocessing
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection

import httpx2
import psutil
from websockets.sync.client import connect

from benchmarks.echo_fleet import EchoFleet, echo_fleet
from benchmarks.limits.cases import BEYOND, CASES, MB, Case, Events, Post

_MAX_WAIT_MS = 250
_MAX_GROWTH_MB = 500
_MAX_STEEPNESS = 2
"""CPU time for each unit at the limit, against that at a tenth of it. Quadratic would be 10."""
_NOTICEABLE_CPU_S = 0.02
"""Two ticks of the clock that counts it."""
_PROBE_EVERY_S = 0.005


@dataclass(frozen=True)
class Cost:
    cpu_s: float
    wait_ms: float
    growth_mb: float
    error: str | None

    @property
    def is_bounded(self) -> bool:
        return self.wait_ms < _MAX_WAIT_MS and self.growth_mb < _MAX_GROWTH_MB


def run(only: str = "") -> bool:
    with echo_fleet() as fleet:
        print(
            "\nEach field at its limit\n\n"
            "| Field | Limit | CPU ms at ten times the usual | At the limit | Steepness "
            "| Longest /healthz, ms | Growth, MB | |\n|---|---|---|---|---|---|---|---|"
        )
        met = [_at_limit(fleet, case) for case in CASES if only in case.name.lower()]
        print("\n| Refused | CPU ms | Longest /healthz, ms | Growth, MB | |\n|---|---|---|---|---|")
        for name in (name for name in BEYOND if only in name.lower()):
            met.append(_beyond(name, *_costs(fleet, [BEYOND[name]()])))
    return all(met)


def _at_limit(fleet: EchoFleet, case: Case) -> bool:
    sizes = (10 * case.usual, part := -(-case.limit // 10), case.limit)
    costs = large, tenth, full = _costs(fleet, map(case.build, sizes))
    steepness = full.cpu_s / case.limit / (max(tenth.cpu_s, _NOTICEABLE_CPU_S) / part)
    surprises = [each.error or "accepted" for each in costs if bool(each.error) != case.refused]
    met = all(each.is_bounded for each in costs) and steepness <= _MAX_STEEPNESS and not surprises
    print(
        f"| {case.name} | {case.limit:,} | {large.cpu_s * 1000:.0f} | {full.cpu_s * 1000:.0f} "
        f"| {steepness:.1f} | {max(each.wait_ms for each in costs):.0f} "
        f"| {max(each.growth_mb for each in costs):.0f} | {_verdict(met, *surprises[:1])} |",
        flush=True,
    )
    return met


def _beyond(name: str, cost: Cost) -> bool:
    met = cost.is_bounded and bool(cost.error)
    figures = f"{cost.cpu_s * 1000:.0f} | {cost.wait_ms:.0f} | {cost.growth_mb:.0f}"
    print(f"| {name} | {figures} | {_verdict(met, cost.error or 'accepted')} |", flush=True)
    return met


def _verdict(met: bool, detail: str = "") -> str:
    return "met" if met else f"MISSED {detail[:200]}"


def _costs(fleet: EchoFleet, requests: Iterable[Post | Events]) -> list[Cost]:
    """In a new gateway, since memory that an earlier case had freed would hide growth."""
    ours, theirs = multiprocessing.Pipe()
    with fleet.through_new_gateway() as fresh:
        arguments = (fresh.api.url, fresh.gateway.pid, theirs)
        prober = multiprocessing.get_context("spawn").Process(target=_probe, args=arguments)
        prober.start()
        try:
            ours.recv()
            return [_measure(fresh, ours, request) for request in requests]
        finally:
            prober.kill()


def _measure(fleet: EchoFleet, prober: Connection, request: Post | Events) -> Cost:
    send = _posting(fleet, request) if isinstance(request, Post) else _calling(fleet, request)
    prober.send(None)
    prober.recv()
    before = fleet.spent()["gateway"]
    error = send()
    cpu_s = fleet.spent()["gateway"] - before
    prober.send(None)
    return Cost(cpu_s, *prober.recv(), error)


def _posting(fleet: EchoFleet, post: Post) -> Callable[[], str | None]:
    http, headers = fleet.api.http, {"content-type": "application/json"}
    if post.files:
        request = http.build_request("POST", post.path, data=post.body, files=post.files)
    else:
        body = post.body if isinstance(post.body, bytes) else json.dumps(post.body).encode()
        request = http.build_request("POST", post.path, content=body, headers=headers)

    def send() -> str | None:
        reply = http.send(request)
        if reply.is_server_error:
            raise RuntimeError(reply.text)
        return None if reply.is_success else reply.text

    return send


def _calling(fleet: EchoFleet, call: Events) -> Callable[[], str | None]:
    url = f"{fleet.api.url.replace('http', 'ws', 1)}/v1/realtime"
    messages = [json.dumps(event) for event in call.events]

    def send() -> str | None:
        with ThreadPoolExecutor() as sender, connect(url, max_size=None, proxy=None) as socket:
            sender.submit(lambda: [socket.send(each) for each in messages])
            left = call.count
            while left:
                event = json.loads(socket.recv(timeout=300))
                if event["type"] == "error" or event.get("response", {}).get("status") == "failed":
                    return json.dumps(event.get("error") or event["response"]["status_details"])
                left -= event["type"] == call.last
        return None

    return send


def _probe(url: str, pid: int, asker: Connection) -> None:
    """When asked, it gives the longest wait and the most growth since it was last asked."""
    gateway = psutil.Process(pid)
    at_start = gateway.memory_info().rss
    sizes, waits = [at_start], [0.0]

    def watch_memory() -> None:
        while True:
            sizes.append(gateway.memory_info().rss)
            time.sleep(_PROBE_EVERY_S)

    ThreadPoolExecutor().submit(watch_memory)
    with httpx2.Client(base_url=url, timeout=None, trust_env=False) as http:
        asker.send(http.get("/healthz").status_code)
        while True:
            is_asked = asker.poll(_PROBE_EVERY_S)
            began = time.perf_counter()
            http.get("/healthz").raise_for_status()
            waits.append(time.perf_counter() - began)
            if is_asked:
                asker.recv()
                asker.send((max(waits) * 1000, (max(sizes) - at_start) / MB))
                sizes[:], waits[:] = [at_start], [0.0]
