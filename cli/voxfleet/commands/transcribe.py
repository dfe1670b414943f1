"""`voxfleet transcribe`"""

import asyncio
import contextlib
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
from voxfleet.console import needing_models, report
from voxfleet.discovery import client_for, find_fleet, is_starting
from voxfleet.outputs import OutputFormat, as_text, destinations
from voxfleet.supervisor.plan import Plan
from voxfleet.supervisor.private import MODEL, private_fleet, private_plan
from voxfleet_shared.aliases import ALIASES
from voxfleet_shared.config import ModelConfig, Settings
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
    fields = {
        "model": model or _DEFAULT_MODEL,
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
    fleet: str | Plan | None = _running_fleet(url, settings, configured=bool(config or profile))
    if not fleet:
        print("No fleet is running, so starting one.", file=sys.stderr)
        needed = _capability(kind, translate)
        fleet = private_plan(settings, _model_named(model or _DEFAULT_MODEL, settings, needed))
        fields["model"] = MODEL
    if not asyncio.run(_transcribe_all(fleet, work)):
        raise typer.Exit(1)


def _capability(kind: OutputFormat, translate: bool) -> Capability:
    if kind is OutputFormat.DIARIZED_JSON:
        return Capability.DIARIZATION
    return Capability.TRANSLATION if translate else Capability.TRANSCRIPTION


def _running_fleet(url: str | None, settings: Settings, configured: bool) -> str | None:
    if not url and is_starting(settings):
        print("Waiting for the fleet that is starting.", file=sys.stderr)
    if not (found := asyncio.run(find_fleet(url, settings))):
        return None
    if configured:
        print(f"Using the fleet at {found[0]}, which has its own models.", file=sys.stderr)
    return found[0]


def _model_named(name: str, settings: Settings, capability: Capability) -> ModelConfig:
    if name in ALIASES and name not in settings.models:
        with needing_models():
            from voxfleet_services.registry import may_do

        able = (each for each, config in settings.models.items() if may_do(config, capability))
        name = settings.defaults.get(capability) or next(able, next(iter(settings.models)))
    return settings.models.get(name) or ModelConfig(source=[name])


async def _transcribe_all(fleet: str | Plan, work: _Work) -> bool:
    """One failure does not stop the other files. Returns whether all succeeded."""
    succeeded = True
    address = contextlib.nullcontext(fleet) if isinstance(fleet, str) else private_fleet(fleet)
    async with address as url, client_for(url) as client:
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
