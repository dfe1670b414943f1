"""One run of a command whose recordings are jobs, so that it can resume after an interrupt."""

import asyncio
import contextlib
import hashlib
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typer

from voxfleet import print_status
from voxfleet.fleets import FleetTarget
from voxfleet.transcription.batch import BatchTranscriber
from voxfleet.transcription.jobs import JobClient
from voxfleet.transcription.outputs import OutputPlan
from voxfleet_shared.config import Settings

_INTERRUPTED = 130


def run_folder(settings: Settings, *command: Any) -> Path:
    """The folder for a private fleet's jobs, which only the same command resumes.

    Other commands' expired folders are removed.
    """
    runs = settings.data_dir / "runs"
    folder = runs / hashlib.sha256(ascii([*command, settings.models]).encode()).hexdigest()[:32]
    for other in set(runs.glob("*")) - {folder}:
        with contextlib.suppress(OSError):
            if (other / "jobs").stat().st_mtime + settings.jobs.retention_s < time.time():
                shutil.rmtree(other)
    return folder


def run_jobs(
    fleet: FleetTarget,
    folder: Path,
    plans: Sequence[OutputPlan],
    route: str,
    fields: dict[str, Any],
    cue_fields: dict[str, float],
    force: bool = False,
    advice: str = "",
) -> None:
    """Exits unless all succeed. `advice` is added to the message after an interrupt."""

    async def run_all() -> bool:
        async with fleet.client() as client:
            jobs = JobClient(client, route, fields | {"model": fleet.model}, cue_fields)
            return await BatchTranscriber(jobs, force).run(plans)

    try:
        succeeded = asyncio.run(run_all())
    except KeyboardInterrupt:
        print_status(f"Interrupted. The same command will take up its jobs again.{advice}")
        raise typer.Exit(_INTERRUPTED) from None
    if not succeeded:
        raise typer.Exit(1)
    shutil.rmtree(folder, ignore_errors=True)
