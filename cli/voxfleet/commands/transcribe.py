"""`voxfleet transcribe`"""

import asyncio
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import httpx2
import typer
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress
from typer import Argument, Option

from voxfleet import options
from voxfleet.client import send_recording
from voxfleet.console import report
from voxfleet.fleets import Fleet, choose_fleet
from voxfleet.outputs import OutputFormat, as_text, destinations
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.errors import SetupError, VoxfleetError
from voxfleet_shared.messages import Capability

_DEFAULT_MODEL = "whisper-1"


@dataclass(frozen=True)
class _Work:
    route: str
    fields: dict[str, Any]
    targets: dict[Path, Path | None]
    headings: bool


def transcribe(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Audio or video.")],
    kind: Annotated[
        OutputFormat | None,
        Option("--format", "-f", help="Default: as --output's extension says, else text."),
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write to this file.")] = None,
    output_dir: Annotated[Path | None, Option(help="Write one file per recording here.")] = None,
    model: Annotated[
        str | None, Option("--model", "-m", help="A model's name, hub name or folder.")
    ] = None,
    language: Annotated[
        list[str] | None, Option("--language", "-l", help="Repeat it to name the candidates.")
    ] = None,
    prompt: Annotated[str, Option(help="Text in the style and spelling to follow.")] = "",
    keyword: Annotated[list[str] | None, Option(help="A term to expect. May be repeated.")] = None,
    temperature: Annotated[float, Option(min=0, max=1, help="0 is greedy.")] = 0,
    translate: Annotated[bool, Option("--translate", help="Write English.")] = False,
    url: options.Url = None,
    profile: options.Profile = None,
    config: options.Config = None,
    data_dir: options.DataDir = None,
) -> None:
    """Transcribe recordings, with the running fleet or else with one started for the purpose."""
    files = list(dict.fromkeys(files))
    for file in files:
        if file.is_dir() or not file.exists():
            raise SetupError(f"{file} {'is a folder' if file.is_dir() else 'does not exist'}")
    kind = kind or OutputFormat.implied_by(output)
    fields: dict[str, Any] = {
        "response_format": kind.value,
        "languages[]": language or [],
        "prompt": prompt,
        "keywords[]": keyword or [],
        "temperature": temperature,
    }
    if not translate:
        fields["stream"] = "true"
        fields["timestamp_granularities[]"] = ["word"] if kind is OutputFormat.VERBOSE_JSON else []
    route = "/v1/audio/translations" if translate else "/v1/audio/transcriptions"
    # Several results in JSON are JSON Lines, which headings would break.
    headings = len(files) > 1 and kind.suffix != ".json"
    work = _Work(route, fields, destinations(files, output, output_dir, kind), headings)

    settings = load_settings(config=config, profile=profile, data_dir=data_dir)
    needed = _capability(kind, translate)
    fleet = choose_fleet(url, settings, bool(config or profile), model or _DEFAULT_MODEL, needed)
    fields["model"] = fleet.model
    if not asyncio.run(_transcribe_all(fleet, work)):
        raise typer.Exit(1)


def _capability(kind: OutputFormat, translate: bool) -> Capability:
    if kind is OutputFormat.DIARIZED_JSON:
        return Capability.DIARIZATION
    return Capability.TRANSLATION if translate else Capability.TRANSCRIPTION


async def _transcribe_all(fleet: Fleet, work: _Work) -> bool:
    """One failure does not stop the other files. Returns whether all succeeded."""
    succeeded = True
    async with fleet.client() as client:
        for file, target in work.targets.items():
            try:
                text = await _transcribe_one(client, file, work)
                heading = f"==> {file} <==\n" if work.headings and not target else ""
                _deliver(heading + text, target)
            except VoxfleetError as error:
                report(f"{file}: {error.message}")
                succeeded = False
    return succeeded


async def _transcribe_one(client: httpx2.AsyncClient, file: Path, work: _Work) -> str:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:
        bar = bars.add_task(escape(file.name), total=None)

        def show(fraction: float) -> None:
            bars.update(bar, total=1, completed=fraction)
            if not console.is_terminal:
                print(f"{file}: {fraction:.0%}", file=sys.stderr)

        def warn(message: str) -> None:
            print(f"warning: {file}: {message}", file=sys.stderr)

        return as_text(await send_recording(client, work.route, file, work.fields, show, warn))


def _deliver(text: str, target: Path | None) -> None:
    if not target:
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
        sys.stdout.flush()
        return
    try:
        target.write_text(text, encoding="utf-8")
    except OSError as error:
        raise VoxfleetError(f"cannot write {target}: {error.strerror}") from None
    print(f"wrote {target}", file=sys.stderr)
