"""Child processes: restarted when they die or stop answering probes, and never orphaned."""

import asyncio
import contextlib
import logging
import os
import signal
import time
from asyncio.subprocess import DEVNULL, PIPE, Process, create_subprocess_exec
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import NoReturn, Self

from voxfleet_shared.concurrency import background_tasks, race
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


@contextlib.asynccontextmanager
async def process_group(folder: Path) -> AsyncIterator[int]:
    """Yield a group whose leader kills it and removes `folder`, even if this process is killed.

    The leader only waits for the end of a pipe that this process holds. Unlike a check inside each
    child, that also works for Redis, for a frozen child and for a child's own children.
    """
    script = 'trap "" INT TERM HUP; read _; /bin/rm -rf "$1"; kill -KILL 0'
    command = ["/bin/sh", "-c", script, "voxfleet-reaper", str(folder)]
    spawn = partial(create_subprocess_exec, *command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL)
    leader = await spawn(process_group=0)
    group = leader.pid

    async def replace_leader() -> NoReturn:
        nonlocal leader
        while True:
            await leader.wait()
            leader = await spawn(process_group=group)

    try:
        async with background_tasks(replace_leader()):
            yield group
    finally:
        assert leader.stdin
        leader.stdin.close()
        await leader.wait()


@dataclass
class Child:
    name: str
    command: Sequence[str]
    group: int
    probe: Callable[[], Awaitable[Health]]
    error_file: Path
    descriptors: Sequence[int] = ()
    files: Mapping[Path, str] = field(default_factory=dict)
    """Written before each start, because temporary folders get cleaned."""
    was_ready: asyncio.Event = field(default_factory=asyncio.Event)
    _process: Process | None = None
    _failures: int = 0

    async def keep_running(self) -> NoReturn:
        """Restart the program whenever it ends. One that was never ready raises instead."""
        while True:
            process = self._process = await self._spawn()
            await race(process.wait(), self._kill_when_unresponsive())
            reason = self._exit_reason(await process.wait())
            if not self.was_ready.is_set():
                raise SetupError(f"{self.name}: {reason}")
            log.warning("restarting the %s: %s", self.name, reason)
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
        for path in self.files:
            path.unlink(missing_ok=True)

    def write_files(self) -> None:
        """Each is replaced whole, since the program may be reading it."""
        for path, content in self.files.items():
            path.with_suffix(".new").write_text(content, encoding="utf-8")
            path.with_suffix(".new").replace(path)

    async def _spawn(self) -> Process:
        self.write_files()
        # Children are given the resolved settings, which the variables would override again.
        environment = {k: v for k, v in os.environ.items() if not k.startswith(ENV_PREFIX)}
        return await create_subprocess_exec(
            *self.command,
            stdin=DEVNULL,
            stdout=DEVNULL,
            env=environment,
            pass_fds=self.descriptors,
            process_group=self.group,
        )

    async def _kill_when_unresponsive(self) -> None:
        # Probes are counted, not timed, so that a pause of the whole machine kills nobody.
        unresponsive_s, ready = 0.0, False
        while unresponsive_s < (_LIVENESS_TIMEOUT_S if ready else _STARTUP_TIMEOUT_S):
            started = time.monotonic()
            health = await self.probe()
            if health is Health.READY:
                ready, self._failures = True, 0
                self.was_ready.set()
            await asyncio.sleep(_PROBE_INTERVAL_S if ready else _STARTUP_PROBE_INTERVAL_S)
            round_s = min(time.monotonic() - started, _LIVENESS_TIMEOUT_S / 3)
            unresponsive_s = unresponsive_s + round_s if health is Health.UNRESPONSIVE else 0
        log.warning("the %s has stopped answering", self.name)
        await self.kill()

    def _exit_reason(self, status: int) -> str:
        lines = self.error_file.read_text().strip().splitlines() if self.error_file.exists() else []
        if lines:
            self.error_file.unlink()
            if status > 0:
                return lines[-1]
        if status < 0:
            return f"it was ended by {signal.Signals(-status).name}"
        return f"it exited with status {status}"


def control_socket(stem: Path) -> Path:
    return stem.with_suffix(".sock")


@dataclass(frozen=True)
class Slot:
    """What the supervisor hands a child with `--slot`: its socket, and where its files go."""

    stem: Path
    """The fleet's temporary folder, joined with the child's name."""
    listener_fd: int
    """A socket that the supervisor holds open, so that no connection is refused in a restart."""
    wyoming_fd: int | None = None
    """Likewise, for a gateway that serves Wyoming."""

    @property
    def descriptors(self) -> list[int]:
        return [each for each in (self.listener_fd, self.wyoming_fd) if each is not None]

    def __str__(self) -> str:
        return f"{','.join(map(str, self.descriptors))}:{self.stem}"

    @classmethod
    def parse(cls, text: str) -> Self:
        descriptors, _, path = text.partition(":")
        return cls(Path(path), *map(int, descriptors.split(",")))

    @property
    def busy_marker(self) -> Path:
        return self.stem.parent / "busy" / self.stem.name

    @property
    def error_file(self) -> Path:
        """Holds the child's fatal error, so that the supervisor reports a shared cause once."""
        return self.stem.with_suffix(".error")
