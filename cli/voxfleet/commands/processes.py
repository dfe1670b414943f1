"""`voxfleet gateway` and `voxfleet worker`: one process each, for compose and Kubernetes."""

import logging
import os
import socket
from collections.abc import Coroutine
from typing import Annotated, Any, NoReturn

import uvloop
from typer import Argument, Option

from voxfleet.commands import options
from voxfleet.errors import print_error, requiring_extra
from voxfleet.supervisor.children import Slot
from voxfleet_shared.config import Settings
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.errors import SetupError, VoxfleetError
from voxfleet_shared.messages import Role
from voxfleet_shared.serving import listen
from voxfleet_shared.telemetry.logs import configure_logging
from voxfleet_shared.telemetry.traces import exporting
from voxfleet_shared.validation import describe_unknown

log = logging.getLogger(__name__)

SlotOption = Annotated[Slot | None, Option(hidden=True, parser=Slot.parse)]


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
    settings = load_settings(
        config=config, profile=profile, host=host, port=port, data_dir=data_dir, redis_url=redis_url
    )
    configure_logging("gateway", settings)
    from voxfleet_gateway.app import run_gateway

    listener = _listener(slot, settings.host, settings.port)
    _run_and_exit("gateway", settings, run_gateway(settings, listener, announce=not slot), slot)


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
    with requiring_extra():
        from voxfleet_services.worker.process import run_worker

    listener = _listener(slot, settings.host, settings.port)
    busy_marker = slot.busy_marker if slot else None
    _run_and_exit(role, settings, run_worker(settings, role, names, listener, busy_marker), slot)


def _listener(slot: Slot | None, host: str, port: int) -> socket.socket:
    return socket.socket(fileno=slot.listener_fd) if slot else listen(host, port)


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
