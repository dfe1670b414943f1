"""`voxfleet reload`"""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from typer import Option

from voxfleet import print_status
from voxfleet.control import ServerInfo, find_servers, send_request
from voxfleet_shared.config_loading import ENV_PREFIX
from voxfleet_shared.errors import SetupError

Servers = dict[Path, ServerInfo]
"""By their control sockets."""

_VARIABLES = ("config", "data_dir", "url")


def reload(
    config: Annotated[
        Path | None, Option("--config", "-c", help="Choose the fleet that runs this file.")
    ] = None,
    profile: Annotated[str | None, Option(help="Choose the fleet that runs this profile.")] = None,
    data_dir: Annotated[Path | None, Option(help="Choose the fleet with this data folder.")] = None,
    url: Annotated[str | None, Option(help="Choose the fleet at this address.")] = None,
    port: Annotated[int | None, Option(help="Choose the fleet on this port.")] = None,
    pid: Annotated[int | None, Option(help="Choose the fleet with this process id.")] = None,
) -> None:
    """Apply the changed config file to a running fleet, without dropping requests."""
    given = {
        "config": config,
        "profile": profile,
        "data_dir": data_dir,
        "url": url,
        "port": port,
        "pid": pid,
    }
    flags = {name: str(value) for name, value in given.items() if value is not None}
    socket, server = _choose(dict(find_servers()), flags)
    print_status(f"Reloading {_describe(server)}.")
    try:
        reply = asyncio.run(send_request(socket, command="reload"))
    except SetupError as error:
        raise SetupError(f"nothing was changed: {error.message}") from None
    except OSError:
        raise SetupError(f"{_describe(server)} stopped before the reload ended") from None
    print("\n".join(reply["report"]))


def _choose(running: Servers, flags: Mapping[str, str]) -> tuple[Path, ServerInfo]:
    """With flags, the variables only choose among the servers that those fit."""
    variables = {name: os.environ.get(f"{ENV_PREFIX}{name.upper()}", "") for name in _VARIABLES}
    variables = {name: value for name, value in variables.items() if value}
    wanted = flags or variables
    found = _matching(running, wanted)
    found = _matching(found, variables) or found
    if len(found) == 1:
        return found.popitem()
    listed = "; ".join(map(_describe, (found or running).values()))
    if found:
        raise SetupError(f"several fleets are running; choose with --config or --port: {listed}")
    missing = "no fleet of this user is ready on this machine"
    if running:
        described = " and ".join(f"{name} {value}" for name, value in wanted.items())
        raise SetupError(f"{missing} with {described}; these are: {listed}")
    raise SetupError(f"{missing}; run this as the user who runs 'voxfleet serve'")


def _matching(servers: Servers, wanted: Mapping[str, str]) -> Servers:
    return {
        socket: server
        for socket, server in servers.items()
        if all(_has(server, name, value) for name, value in wanted.items())
    }


def _has(server: ServerInfo, name: str, value: str) -> bool:
    if name == "url":
        address = value.rpartition("://")[2].partition("/")[0]
        hosts = ("127.0.0.1", "[::1]") if address.startswith("localhost:") else ("localhost",)
        return urlsplit(server.url).netloc in (address.replace("localhost", it) for it in hosts)
    own = urlsplit(server.url).port if name == "port" else getattr(server, name)
    if isinstance(own, Path):
        return own.resolve() == Path(value).expanduser().resolve()
    return own is not None and str(own) == value


def _describe(server: ServerInfo) -> str:
    kind = "fleet" if server.command == "serve" else "gateway"
    origin = server.config or (f"profile {server.profile}" if server.profile else "--model")
    return f"the {kind} at {server.url} ({origin}, pid {server.pid})"
