"""`voxfleet serve` runs a whole fleet. `gateway` and `worker` run one process each."""

import asyncio
import contextlib
import functools
import logging
import os
import socket
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

import uvloop
from typer import Argument, Option

from voxfleet import print_error
from voxfleet.commands import options
from voxfleet.control import ServerInfo
from voxfleet.fleets import advertising
from voxfleet.supervisor.children import Slot, control_socket
from voxfleet.supervisor.fleet import Fleet, FleetPlan, make_plan, running_fleet
from voxfleet.supervisor.reloading import reloading_fleet
from voxfleet_shared.concurrency import race
from voxfleet_shared.config import Settings
from voxfleet_shared.config_loading import DEFAULT_PROFILE, choose_origin, load_settings
from voxfleet_shared.errors import SetupError, VoxfleetError
from voxfleet_shared.memory import importing, use_one_malloc_arena
from voxfleet_shared.messages import Role
from voxfleet_shared.serving import listen, listen_for_wyoming, stop_signal, url_of
from voxfleet_shared.telemetry.logs import configure_logging
from voxfleet_shared.telemetry.traces import exporting
from voxfleet_shared.validation import describe_unknown

log = logging.getLogger(__name__)

SlotOption = Annotated[Slot | None, Option(hidden=True, parser=Slot.parse)]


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
    load = functools.partial(
        load_settings,
        config=config,
        profile=profile,
        sources=sources or (),
        host=host,
        port=port,
        data_dir=data_dir,
        redis_url=redis_url,
        replicas=dict(map(_parse_replicas, replicas or ())),
    )
    settings = load()
    configure_logging("voxfleet", settings)
    with listen(settings.host, settings.port) as listener, advertising(settings) as advertise:
        wyoming = listen_for_wyoming(settings)
        if settings.redis_url:  # Before any download.
            asyncio.run(_check_redis(settings.required_redis_url()))
        info = _describe("serve", settings, listener, config, profile, bool(sources))
        control = functools.partial(reloading_fleet, settings, load, info)
        asyncio.run(_serve(make_plan(settings), listener, advertise, wyoming, control))


def _describe(
    command: Literal["serve", "gateway"],
    settings: Settings,
    listener: socket.socket,
    config: Path | None,
    profile: str | None,
    has_sources: bool = False,
) -> ServerInfo:
    config, profile = choose_origin(config, profile)
    return ServerInfo(
        command=command,
        pid=os.getpid(),
        url=url_of(listener),
        config=config.absolute() if config else None,
        profile=profile or (None if config or has_sources else DEFAULT_PROFILE),
        data_dir=settings.data_dir,
    )


def _parse_replicas(text: str) -> tuple[str, str]:
    role, equals, count = text.partition("=")
    if not equals:
        raise SetupError(f"--replicas takes ROLE=N, such as decoder=2, not '{text}'")
    return role, count


async def _check_redis(url: str) -> None:
    from voxfleet_shared.bus.connection import Bus

    async with contextlib.aclosing(Bus(url)) as bus:
        await bus.verify(must_answer=True)


async def _serve(
    plan: FleetPlan,
    listener: socket.socket,
    advertise: Callable[[str], object],
    wyoming: socket.socket | None,
    control: Callable[[Fleet], contextlib.AbstractAsyncContextManager[None]],
) -> None:
    """A signal lets a ready fleet drain. A second one, or one during start-up, stops it at once."""
    stop = stop_signal()
    ready, draining = asyncio.Event(), asyncio.Event()

    async def run() -> None:
        async with running_fleet(plan, listener, wyoming) as fleet, control(fleet):
            ready.set()
            advertise(url_of(listener))
            print(f"voxfleet is ready at {url_of(listener)}/v1", flush=True)
            await draining.wait()
            listener.close()  # Otherwise new clients would wait for a gateway that has gone.
            if wyoming:
                wyoming.close()

    async def wait_for_forced_stop() -> None:
        await stop.wait()
        if ready.is_set():
            log.info("finishing open requests; interrupt again to stop at once")
            stop.clear()
            draining.set()
            await stop.wait()

    await race(run(), wait_for_forced_stop())


def gateway(
    profile: options.Profile = None,
    config: options.Config = None,
    host: options.Host = None,
    port: options.Port = None,
    data_dir: options.DataDir = None,
    redis_url: options.RedisUrl = None,
    slot: SlotOption = None,
) -> None:
    """Run only the gateway."""
    flags = {"host": host, "port": port, "data_dir": data_dir, "redis_url": redis_url}

    def load() -> Settings:
        return load_settings(config=config, profile=profile, sources=(), **flags)

    use_one_malloc_arena()
    settings = load()
    configure_logging("gateway", settings)
    with importing():
        from voxfleet.gateway_control import reloading_child, reloading_lone_gateway
        from voxfleet_gateway.app import run_gateway

    listener = _listener(slot, settings.host, settings.port)
    if slot:
        control = functools.partial(reloading_child, load, control_socket(slot.stem))
    else:
        info = _describe("gateway", settings, listener, config, profile)
        control = functools.partial(reloading_lone_gateway, load, info)
    process = run_gateway(settings, listener, not slot, _wyoming_listener(slot, settings), control)
    _run_and_exit("gateway", settings, process, slot)


def worker(
    role: Annotated[Role, Argument(help="The stage to run.")],
    models: Annotated[
        list[str] | None,
        Option("--model", "-m", metavar="NAME", help="A configured model. Default: all of them."),
    ] = None,
    device: Annotated[str | None, Option(help="cpu, cuda or cuda:N.")] = None,
    profile: options.Profile = None,
    config: options.Config = None,
    host: options.Host = None,
    port: Annotated[
        int,
        Option(envvar="VOXFLEET_WORKER_PORT", help="The port for probes and metrics; 0 picks one."),
    ] = 0,
    redis_url: options.RedisUrl = None,
    slot: SlotOption = None,
) -> None:
    """Run only one worker."""

    def load(**more: Any) -> Settings:
        return load_settings(
            config=config, profile=profile, host=host, port=port, redis_url=redis_url, **more
        )

    settings = load()
    names = list(dict.fromkeys(models or settings.models))
    for name in names:
        if name not in settings.models:
            raise SetupError(describe_unknown("model", name, settings.models))
    if device:
        settings = load(models={name: {"roles": {role: {"device": device}}} for name in names})
    configure_logging(role, settings)
    with importing():
        from voxfleet_services.worker.process import run_worker

    listener = _listener(slot, settings.host, settings.port)
    busy_marker = slot.busy_marker if slot else None
    _run_and_exit(role, settings, run_worker(settings, role, names, listener, busy_marker), slot)


def _listener(slot: Slot | None, host: str, port: int) -> socket.socket:
    return socket.socket(fileno=slot.listener_fd) if slot else listen(host, port)


def _wyoming_listener(slot: Slot | None, settings: Settings) -> socket.socket | None:
    """Only `serve` hands one over, so a command's private fleet has none."""
    if slot:
        return None if slot.wyoming_fd is None else socket.socket(fileno=slot.wyoming_fd)
    return listen_for_wyoming(settings)


def _run_and_exit(
    name: str, settings: Settings, process: Coroutine[Any, Any, None], slot: Slot | None
) -> NoReturn:
    """Exit without joining threads, since one may be in a download or in a model that has hung."""
    status = 1
    try:
        with exporting(name):
            uvloop.new_event_loop().run_until_complete(process)
        status = 0
    except VoxfleetError as error:
        if slot:
            slot.error_file.write_text(" ".join(error.message.split()))
        elif settings.log_format == "json":
            log.error("%s", error.message)
        else:
            print_error(error.message)
    except Exception:
        log.exception("the process failed")
    finally:
        os._exit(status)
