"""Listening sockets and stop signals. Every command imports this, so it needs no HTTP server."""

import asyncio
import errno
import os
import resource
import signal
import socket

from voxfleet_shared.config import Settings
from voxfleet_shared.errors import SetupError

_MAX_DESCRIPTORS = 10_240
"""The highest limit that macOS allows."""
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def listen(host: str, port: int, setting: str = "--port") -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            advice = f"choose another with {setting}"
            raise SetupError(f"port {port} on {host} is in use; {advice}") from None
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise SetupError(f"cannot listen on {host}:{port}: {reason}") from None


def listen_for_wyoming(settings: Settings) -> socket.socket | None:
    if settings.wyoming_port is None:
        return None
    settings.wyoming_key_name()
    return listen(settings.host, settings.wyoming_port, "wyoming_port")


def local_url(host: str, port: int) -> str:
    """The address at which this machine reaches a server that listens on `host`."""
    host = _WILDCARDS.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def url_of(listener: socket.socket) -> str:
    return local_url(*listener.getsockname()[:2])


def raise_descriptor_limit() -> int:
    """Raise the limit on open files, which shells set to 256 or 1,024, and return it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    highest = _MAX_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MAX_DESCRIPTORS)
    soft = max(soft, highest)
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return soft


def stop_signal() -> asyncio.Event:
    """Return an event that SIGINT and SIGTERM set, instead of ending the process."""
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop
