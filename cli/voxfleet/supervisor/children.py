"""Child processes: restarted when they die or stop answering probes, and never orphaned."""

import asyncio
import contextlib
import logging
import os
import signal
import time
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NoReturn, Self

from voxfleet_shared.concurrency import race
from voxfleet_shared.config_loading import ENV_PREFIX
from voxfleet_shared.errors import SetupError

log = logging.getLogger(__name__)

_LIVENESS_TIMEOUT_S = 8
_STARTUP_TIMEOUT_S = 120
"""Importing and loading can hold the interpreter for a long time."""
_PROBE_INTERVAL_S, _STARTUP_PROBE_INTERVAL_S = 2.0, 0.25
_MAX_BACKOFF_S = 10
_EXIT_GRACE_S = 3


class Health(Enum):
    UNRESPONSIVE = auto()
    STARTING = auto()
    READY = auto()


class ProcessGroup:
    """A process group whose leader kills it when this process ends, even by SIGKILL.

    The leader only waits for the end of a pipe that this process holds. Unlike a check inside each
    child, that also works for Redis, for a frozen child and for a child's own children.
    """

    _SCRIPT = 'trap "" INT TERM HUP; read _; /bin/rm -rf "$1"; kill -KILL 0'

    def __init__(self, folder: Path) -> None:
        self.id = 0
        self._folder = folder
        self._leader: Process

    async def open(self) -> None:
        command = ["/bin/sh", "-c", self._SCRIPT, "voxfleet-reaper", str(self._folder)]
        self._leader = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=self.id
        )
        self.id = self.id or self._leader.pid

    async def keep_open(self) -> NoReturn:
        while True:
            await self._leader.wait()
            await self.open()

    async def aclose(self) -> None:
        assert self._leader.stdin
        self._leader.stdin.close()
        await self._leader.wait()


@dataclass(frozen=True)
class Program:
    name: str
    command: Sequence[str]
    probe: Callable[[], Awaitable[Health]]
    descriptors: Sequence[int] = ()
    error_file: Path | None = None
    files: Mapping[Path, str] = field(default_factory=dict)
    """Written before each start, because temporary folders get cleaned."""


class Child:
    def __init__(self, program: Program, group: ProcessGroup) -> None:
        self.was_ready = asyncio.Event()
        self._program = program
        self._group = group
        self._process: Process | None = None
        self._failures = 0

    async def keep_running(self) -> NoReturn:
        """Restart the program whenever it ends. One that was never ready raises instead."""
        name = self._program.name
        while True:
            process = self._process = await self._spawn()
            await race(process.wait(), self._kill_when_unresponsive())
            reason = self._exit_reason(await process.wait())
            if not self.was_ready.is_set():
                raise SetupError(f"{name}: {reason}")
            log.warning("restarting the %s: %s", name, reason)
            await asyncio.sleep(min(self._failures, _MAX_BACKOFF_S))
            self._failures += 1

    async def stop(self, drain_s: float) -> None:
        if self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                self._process.terminate()
                async with asyncio.timeout(drain_s + _EXIT_GRACE_S):
                    await self._process.wait()

    async def kill(self) -> None:
        if self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                self._process.kill()
            await self._process.wait()

    async def _spawn(self) -> Process:
        for path, content in self._program.files.items():
            path.write_text(content, encoding="utf-8")
        # Children are given the resolved settings, which the variables would override again.
        environment = {k: v for k, v in os.environ.items() if not k.startswith(ENV_PREFIX)}
        return await asyncio.create_subprocess_exec(
            *self._program.command,
            stdin=DEVNULL,
            stdout=DEVNULL,
            env=environment,
            pass_fds=self._program.descriptors,
            process_group=self._group.id,
        )

    async def _kill_when_unresponsive(self) -> None:
        # Probes are counted, not timed, so that a pause of the whole machine kills nobody.
        unresponsive_s, ready = 0.0, False
        while unresponsive_s < (_LIVENESS_TIMEOUT_S if ready else _STARTUP_TIMEOUT_S):
            started = time.monotonic()
            health = await self._program.probe()
            if health is Health.READY:
                ready, self._failures = True, 0
                self.was_ready.set()
            await asyncio.sleep(_PROBE_INTERVAL_S if ready else _STARTUP_PROBE_INTERVAL_S)
            round_s = min(time.monotonic() - started, _LIVENESS_TIMEOUT_S / 3)
            unresponsive_s = unresponsive_s + round_s if health is Health.UNRESPONSIVE else 0
        log.warning("the %s has stopped answering", self._program.name)
        await self.kill()

    def _exit_reason(self, status: int) -> str:
        error_file = self._program.error_file
        if (
            error_file
            and error_file.exists()
            and (lines := error_file.read_text().strip().splitlines())
        ):
            error_file.unlink()
            if status > 0:
                return lines[-1]
        if status < 0:
            return f"it was ended by {signal.Signals(-status).name}"
        return f"it exited with status {status}"


@dataclass(frozen=True)
class Slot:
    """What the supervisor hands a child with `--slot`: its socket, and where its files go."""

    folder: Path
    name: str
    listener_fd: int
    """A socket that the supervisor holds open, so that no connection is refused in a restart."""

    def __str__(self) -> str:
        return f"{self.listener_fd}:{self.folder / self.name}"

    @classmethod
    def parse(cls, text: str) -> Self:
        descriptor, _, path = text.partition(":")
        return cls(Path(path).parent, Path(path).name, int(descriptor))

    @property
    def busy_marker(self) -> Path:
        return self.folder / "busy" / self.name

    @property
    def error_file(self) -> Path:
        """Holds the child's fatal error, so that the supervisor reports a shared cause once."""
        return self.folder / f"{self.name}.error"
