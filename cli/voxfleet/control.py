"""Control sockets: how `voxfleet reload` reaches `serve`, and `serve` reaches its gateway.

Each is a Unix socket in a temporary folder that only its user can open. A connection carries one
request and its reply, as lines of JSON.
"""

import asyncio
import contextlib
import fcntl
import json
import logging
import os
import stat
import tempfile
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any, Literal, NoReturn

from pydantic import BaseModel, ValidationError

from voxfleet_shared.concurrency import background_tasks, cancel_all, race
from voxfleet_shared.errors import SetupError, VoxfleetError

log = logging.getLogger(__name__)

Message = dict[str, Any]
Handler = Callable[[Message], Coroutine[Any, Any, Message]]

_PREFIX, _SOCKET, _DESCRIPTION = "voxfleet-", "control.sock", "control.json"
_MAX_FOLDER_LENGTH = 60
"""A Unix socket's whole path must fit in about a hundred bytes."""
_MAX_LINE_BYTES = 64 << 20
_TOUCH_S = 3600


class ServerInfo(BaseModel):
    """How a running `serve` or lone gateway was started, so that a command can choose one."""

    command: Literal["serve", "gateway"]
    pid: int
    url: str
    config: Path | None
    profile: str | None
    data_dir: Path


def make_private_folder() -> Path:
    parent = None if len(tempfile.gettempdir()) <= _MAX_FOLDER_LENGTH else "/tmp"
    return Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))


@contextlib.asynccontextmanager
async def control_server(path: Path, handle: Handler) -> AsyncIterator[None]:
    """A client that leaves cancels its request, and so does the end of the block."""
    connections: set[asyncio.Task[None]] = set()

    async def reply(request: bytes, writer: asyncio.StreamWriter) -> None:
        try:
            result = await handle(json.loads(request))
        except VoxfleetError as error:
            result = {"error": error.message}
        except Exception as error:
            log.exception("a control request failed")
            result = {"error": f"it failed with {type(error).__name__}; its log has the details"}
        writer.write(_line(result))
        await writer.drain()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            if request := await reader.readline():
                await race(reply(request, writer), reader.read(1))

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.add(task := asyncio.create_task(serve(reader, writer)))
        task.add_done_callback(connections.discard)

    server = await asyncio.start_unix_server(accept, path)
    try:
        yield
    finally:
        server.close()
        await cancel_all(connections)


async def send_request(path: Path, **request: Any) -> Message:
    """Raises `SetupError` if the server refuses, and `OSError` if it does not answer."""
    reader, writer = await asyncio.open_unix_connection(path, limit=_MAX_LINE_BYTES)
    with contextlib.closing(writer):
        writer.write(_line(request))
        if not (line := await reader.readline()).endswith(b"\n"):
            raise ConnectionResetError("the connection closed")
    reply: Message = json.loads(line)
    if "error" in reply:
        raise SetupError(reply["error"])
    return reply


@contextlib.asynccontextmanager
async def accepting_reloads(folder: Path, info: ServerInfo, handle: Handler) -> AsyncIterator[None]:
    """The description is locked during the block, so one that nobody has locked is stale."""

    async def keep_fresh() -> NoReturn:
        while True:  # Systems delete old temporary files.
            await asyncio.sleep(_TOUCH_S)
            for name in (_SOCKET, _DESCRIPTION):
                with contextlib.suppress(OSError):
                    os.utime(folder / name)

    async with contextlib.AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(control_server(folder / _SOCKET, handle))
            file = stack.enter_context((folder / _DESCRIPTION).open("wb", buffering=0))
            file.write(info.model_dump_json().encode())
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:  # On a full disk, the fleet must still serve.
            log.warning("'voxfleet reload' will not work: cannot write to %s: %s", folder, error)
        await stack.enter_async_context(background_tasks(keep_fresh()))
        yield


def find_servers() -> Iterator[tuple[Path, ServerInfo]]:
    """This user's running servers, with their sockets. None of them is contacted."""
    for parent in dict.fromkeys(Path(each).resolve() for each in (tempfile.gettempdir(), "/tmp")):
        for folder in sorted(parent.glob(f"{_PREFIX}*")):
            with contextlib.suppress(OSError, ValidationError):
                found = folder.lstat()
                if found.st_uid == os.geteuid() and stat.S_ISDIR(found.st_mode):
                    yield from _read_if_locked(folder)


def _read_if_locked(folder: Path) -> Iterator[tuple[Path, ServerInfo]]:
    with (folder / _DESCRIPTION).open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            yield folder / _SOCKET, ServerInfo.model_validate_json(file.read())


def _line(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"
