"""`voxfleet serve`"""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable
from typing import Annotated

from typer import Option

from voxfleet.commands import options
from voxfleet.discovery import advertising
from voxfleet.supervisor.fleet import FleetPlan, make_plan, running_fleet
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.concurrency import race
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.serving import listen, stop_signal, url_of
from voxfleet_shared.telemetry.logs import configure_logging

log = logging.getLogger(__name__)


def serve(
    profile: options.Profile = None,
    config: options.Config = None,
    sources: options.Sources = None,
    host: options.Host = None,
    port: options.Port = None,
    data_dir: options.DataDir = None,
    redis_url: options.RedisUrl = None,
    replicas: Annotated[
        list[str] | None, Option(metavar="ROLE=N", help="Workers per model for a role.")
    ] = None,
) -> None:
    """Run Redis, the gateway and the workers on this machine."""
    settings = load_settings(
        config=config,
        profile=profile,
        sources=sources or (),
        host=host,
        port=port,
        data_dir=data_dir,
        redis_url=redis_url,
        replicas=dict(map(_parse_replicas, replicas or ())),
    )
    configure_logging("voxfleet", settings)
    with listen(settings.host, settings.port) as listener, advertising(settings) as advertise:
        if settings.redis_url:  # Before any download.
            asyncio.run(_check_redis(settings.required_redis_url()))
        asyncio.run(_serve(make_plan(settings), listener, advertise))


def _parse_replicas(text: str) -> tuple[str, str]:
    role, equals, count = text.partition("=")
    if not equals:
        raise SetupError(f"--replicas takes ROLE=N, such as decoder=2, not '{text}'")
    return role, count


async def _check_redis(url: str) -> None:
    async with contextlib.aclosing(Bus(url)) as bus:
        await bus.verify(must_answer=True)


async def _serve(
    plan: FleetPlan, listener: socket.socket, advertise: Callable[[str], object]
) -> None:
    """A signal lets a ready fleet drain. A second one, or one during start-up, stops it at once."""
    stop = stop_signal()
    ready, draining = asyncio.Event(), asyncio.Event()

    async def run() -> None:
        async with running_fleet(plan, listener):
            ready.set()
            advertise(url_of(listener))
            print(f"voxfleet is ready at {url_of(listener)}/v1", flush=True)
            await draining.wait()
            listener.close()  # Otherwise new clients would wait for a gateway that has gone.

    async def wait_for_forced_stop() -> None:
        await stop.wait()
        if ready.is_set():
            log.info("finishing open requests; interrupt again to stop at once")
            stop.clear()
            draining.set()
            await stop.wait()

    await race(run(), wait_for_forced_stop())
