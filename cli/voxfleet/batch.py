"""Transcribes many recordings, a few at a time, and delivers each as it finishes."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, Progress, TaskProgressColumn

from voxfleet.console import report
from voxfleet.inputs import version_of
from voxfleet.jobs import Job, Jobs
from voxfleet.outputs import Delivery, as_text, mark_outdated, write_result
from voxfleet_shared.concurrency import cancel_all
from voxfleet_shared.errors import VoxfleetError

_AT_ONCE = 3
"""One fewer than a gateway runs by default, so that a large folder does not shut others out."""
_PRINTED_STEP = 0.05
_CHANGED = "it has changed since it was uploaded; run this again to transcribe all of it"
_SETTLING_S = 5
"""A gateway that has just started takes a moment to hear of its workers."""


class Batch:
    def __init__(self, jobs: Jobs, force: bool) -> None:
        self._jobs = jobs
        self._force = force
        self._turns = asyncio.Semaphore(_AT_ONCE)
        console = Console(stderr=True)
        self._bars = Progress(
            "{task.description}",
            BarColumn(),
            TaskProgressColumn(),
            "{task.fields[note]}",
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not console.is_terminal,
        )

    async def run(self, deliveries: Sequence[Delivery]) -> bool:
        """One failure does not stop the other files. Returns whether all succeeded."""
        tasks = [asyncio.create_task(self._attempt(each)) for each in deliveries]
        try:
            with contextlib.nullcontext() if self._bars.disable else self._bars:
                for task in tasks:  # Standard output keeps the order of the files.
                    if text := await task:
                        self._print(text)
        finally:
            await cancel_all(tasks)
        return all(task.result() is not None for task in tasks)

    async def _attempt(self, delivery: Delivery) -> str | None:
        """What is for standard output, or None if it failed."""
        try:
            async with self._turns:
                version = version_of(delivery.recording)
                job = await self._follow(delivery.recording, await self._job_for(delivery))
                try:
                    return await self._deliver(job, delivery)
                finally:  # Only now, because any later change is newer than the files anyway.
                    if version_of(delivery.recording) not in (version, None):
                        _say(f"warning: {delivery.recording}: {_CHANGED}")
                        mark_outdated(delivery)
        except VoxfleetError as error:
            report(f"{delivery.recording}: {error.message}")
        except OSError as error:
            report(f"{delivery.recording}: cannot read the file: {error.strerror}")
        return None

    async def _job_for(self, delivery: Delivery) -> Job:
        if job := await self._jobs.find(delivery.recording):
            # --force spares a result that was never fetched, so that it too can be resumed.
            is_spent = self._force and job["expires_at"]
            if job["status"] not in ("failed", "cancelled") and not is_spent:
                _say(f"{delivery.recording}: reattached to {job['id']}")
                return job
            await self._jobs.remove(job)
        return await self._jobs.submit(delivery.recording)

    async def _follow(self, file: Path, first: Job) -> Job:
        bar = self._bars.add_task(escape(file.name), total=1, note="")
        printed, was_waiting, started = 0.0, False, time.monotonic()
        try:
            async for job in self._jobs.follow(first):
                done = job["progress"]
                self._bars.update(bar, completed=done, note=_note(job))
                is_waiting = job["waiting_for"] and time.monotonic() - started > _SETTLING_S
                if is_waiting and not was_waiting:
                    _say(f"{file}: waiting for {job['waiting_for']}")
                was_waiting = bool(is_waiting)
                is_news = done == 1 or printed + _PRINTED_STEP <= done <= 1 - _PRINTED_STEP
                if self._bars.disable and is_news:
                    _say(f"{file}: {(printed := done):.0%}")
        finally:
            self._bars.remove_task(bar)
        return job

    async def _deliver(self, job: Job, delivery: Delivery) -> str:
        warnings, printed = list(job["warnings"]), ""
        for kind, target in delivery.targets.items():
            result = await self._jobs.result(job, kind)
            warnings += result.get("warnings", ()) if isinstance(result, dict) else ()
            if target:
                write_result(delivery, kind, target, as_text(result))
                _say(f"wrote {target}")
            else:
                printed = delivery.heading + as_text(result)
        for message in dict.fromkeys(each["message"] for each in warnings):
            _say(f"warning: {delivery.recording}: {message}")
        return printed

    def _print(self, text: str) -> None:
        was_shown = self._bars.live.is_started
        self._bars.live.stop()
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
        sys.stdout.flush()
        if was_shown:
            self._bars.live.start()


def _note(job: Job) -> str:
    if remaining := job["remaining_seconds"]:
        return f"{timedelta(seconds=round(remaining))} left"
    return "queued" if job["status"] == "queued" else ""


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
