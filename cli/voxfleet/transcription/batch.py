"""Transcribes many recordings, a few at a time, and writes each result as it finishes."""

import asyncio
import contextlib
import json
import sys
import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, Progress, TaskProgressColumn

from voxfleet import print_error, print_status
from voxfleet.files import file_version
from voxfleet.transcription.jobs import JobClient, JobJson
from voxfleet.transcription.outputs import OutputPlan
from voxfleet_shared.concurrency import cancel_all
from voxfleet_shared.errors import VoxfleetError

_CONCURRENCY = 3
"""One fewer than a gateway runs by default, so that a large folder does not shut others out."""
_PROGRESS_STEP = 0.05
_CHANGED = "it has changed since it was uploaded; run this again to transcribe all of it"
_CORRECTED = "{} has corrections, so it is kept; restore or delete it to transcribe again"
_STARTUP_GRACE_S = 5
"""A gateway that has just started takes a moment to discover its workers."""


class BatchTranscriber:
    def __init__(self, jobs: JobClient, force: bool) -> None:
        self._jobs = jobs
        self._force = force
        self._semaphore = asyncio.Semaphore(_CONCURRENCY)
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

    async def run(self, plans: Sequence[OutputPlan]) -> bool:
        """Return whether all succeeded. One failure does not stop the other files."""
        tasks = [asyncio.create_task(self._transcribe(each)) for each in plans]
        try:
            with contextlib.nullcontext() if self._bars.disable else self._bars:
                for task in tasks:  # Standard output keeps the order of the files.
                    if text := await task:
                        self._print(text)
        finally:
            await cancel_all(tasks)
        return all(task.result() is not None for task in tasks)

    async def _transcribe(self, plan: OutputPlan) -> str | None:
        """Return the text for standard output, or None if the file failed."""
        try:
            async with self._semaphore:
                version = file_version(plan.recording)
                job = await self._follow(plan.recording, await self._find_or_submit(plan))
                try:
                    return await self._write_outputs(job, plan)
                finally:  # Checked last, because any later change is newer than the outputs anyway.
                    if file_version(plan.recording) not in (version, None):
                        print_status(f"warning: {plan.recording}: {_CHANGED}")
                        plan.mark_outdated()
        except VoxfleetError as error:
            print_error(f"{plan.recording}: {error.message}")
        except OSError as error:
            print_error(f"{plan.recording}: cannot read the file: {error.strerror}")
        return None

    async def _find_or_submit(self, plan: OutputPlan) -> JobJson:
        if job := await self._jobs.find(plan.recording):
            # --force keeps a result that was never fetched, so that a forced run can resume.
            must_redo = self._force and job["expires_at"]
            if must_redo and job.get("edited"):  # They are a person's work, and the only copy.
                print_status(f"warning: {plan.recording}: {_CORRECTED.format(job['id'])}")
                must_redo = False
            if job["status"] not in ("failed", "cancelled") and not must_redo:
                print_status(f"{plan.recording}: reattached to {job['id']}")
                return job
            await self._jobs.remove(job)
        return await self._jobs.submit(plan.recording)

    async def _follow(self, file: Path, first: JobJson) -> JobJson:
        bar = self._bars.add_task(escape(file.name), total=1, note="")
        printed, was_waiting, started = 0.0, False, time.monotonic()
        try:
            async for job in self._jobs.follow(first):
                done = job["progress"]
                self._bars.update(bar, completed=done, note=_progress_note(job))
                is_waiting = job["waiting_for"] and time.monotonic() - started > _STARTUP_GRACE_S
                if is_waiting and not was_waiting:
                    print_status(f"{file}: waiting for {job['waiting_for']}")
                was_waiting = bool(is_waiting)
                should_print = done == 1 or printed + _PROGRESS_STEP <= done <= 1 - _PROGRESS_STEP
                if self._bars.disable and should_print:
                    print_status(f"{file}: {(printed := done):.0%}")
        finally:
            self._bars.remove_task(bar)
        return job

    async def _write_outputs(self, job: JobJson, plan: OutputPlan) -> str:
        warnings, printed = list(job["warnings"]), ""
        if unrelated := [each for each in warnings if each["code"] == "text_not_found"]:
            raise VoxfleetError(unrelated[0]["message"])
        for kind, target in plan.targets.items():
            result = await self._jobs.result(job, kind)
            if isinstance(result, dict):
                warnings += result.get("warnings", ())
                result = json.dumps(result, ensure_ascii=False) + "\n"
            if target:
                plan.write(kind, target, result)
                print_status(f"wrote {target}")
            else:
                printed = plan.heading + result
        for message in dict.fromkeys(each["message"] for each in warnings):
            print_status(f"warning: {plan.recording}: {message}")
        return printed

    def _print(self, text: str) -> None:
        was_shown = self._bars.live.is_started
        self._bars.live.stop()
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
        sys.stdout.flush()
        if was_shown:
            self._bars.live.start()


def _progress_note(job: JobJson) -> str:
    if remaining := job["remaining_seconds"]:
        return f"{timedelta(seconds=round(remaining))} left"
    return "queued" if job["status"] == "queued" else ""
