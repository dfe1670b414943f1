"""`voxfleet transcribe`"""

import asyncio
import base64
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from typer import Argument, Option

from voxfleet import print_status
from voxfleet.client import FleetClient
from voxfleet.commands import options
from voxfleet.files import find_recordings
from voxfleet.fleets import choose_fleet, find_fleet
from voxfleet.transcription.jobs import JobClient
from voxfleet.transcription.outputs import OutputPlan, Provenance, implied_format, plan_outputs
from voxfleet.transcription.runs import run_folder, run_jobs
from voxfleet_shared.config import Settings
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.formats import SUBTITLE_FORMATS, RedactionKind, TranscriptFormat
from voxfleet_shared.messages import Capability
from voxfleet_shared.validation import describe_unknown

E = TypeVar("E", bound=StrEnum)


def transcribe(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Audio, video or folders.")],
    formats: Annotated[
        list[str] | None,
        Option(
            "--format",
            "-f",
            help=f"One or more of {', '.join(TranscriptFormat)}. "
            "Default: as --output's extension says, else text.",
        ),
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write to this file.")] = None,
    output_dir: Annotated[
        Path | None, Option(help="Write the files of each recording here, unless they are done.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Transcribe again, despite a finished job or --output-dir.")
    ] = False,
    cancel: Annotated[
        bool, Option("--cancel", help="Cancel the jobs that the same command left running.")
    ] = False,
    model: Annotated[
        str | None, Option("--model", "-m", help="A model's name, hub name or folder.")
    ] = None,
    language: options.Languages = None,
    prompt: Annotated[str, Option(help="Text in the style and spelling to follow.")] = "",
    keyword: Annotated[list[str] | None, Option(help="A term to expect. May be repeated.")] = None,
    temperature: Annotated[float, Option(min=0, max=1, help="0 is greedy.")] = 0,
    translate: Annotated[bool, Option("--translate", help="Write English.")] = False,
    diarize: Annotated[bool, Option("--diarize", help="Say who is speaking.")] = False,
    speakers: Annotated[int | None, Option(min=1, help="The same, given their number.")] = None,
    known_speaker: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=CLIP",
            help="A voice to name, or with --by-channel only a channel's name. May be repeated.",
        ),
    ] = None,
    by_channel: Annotated[
        bool, Option("--by-channel", help="Each channel is one speaker, as in a call.")
    ] = False,
    identify: Annotated[
        bool, Option("--identify", help="Name the speakers whom the fleet remembers.")
    ] = False,
    redact: Annotated[
        list[str] | None,
        Option(metavar="KIND", help=f"Mask one or more of {', '.join(RedactionKind)}."),
    ] = None,
    max_line_width: options.MaxLineWidth = None,
    max_line_count: options.MaxLineCount = None,
    max_cue_seconds: options.MaxCueSeconds = None,
    url: options.Url = None,
    api_key: options.ApiKey = None,
    profile: options.Profile = None,
    config: options.Config = None,
    data_dir: options.DataDir = None,
) -> None:
    """Transcribe recordings, with the running fleet or else with one started for the purpose."""
    kinds = _parse_choices(formats, TranscriptFormat, "format", "--format") or [
        implied_format(output)
    ]
    missing = None if set(kinds) & set(SUBTITLE_FORMATS) else "--format srt or vtt"
    cue_fields = options.cue_fields(max_line_width, max_line_count, max_cue_seconds, missing)
    diarize |= bool(
        speakers or known_speaker or identify or TranscriptFormat.DIARIZED_JSON in kinds
    )
    if translate and (diarize or by_channel):
        raise SetupError("a translation has no speakers: leave out --translate, or the speakers")
    if by_channel and (speakers or identify):
        option = "--speakers" if speakers else "--identify"
        raise SetupError(f"with --by-channel a speaker is a channel, so {option} does not apply")
    masked = sorted(_parse_choices(redact, RedactionKind, "kind", "--redact"))
    parse_speakers = _channel_names if by_channel else _known_speakers
    fields = {
        "languages[]": language or [],
        "prompt": prompt,
        "keywords[]": keyword or [],
        "temperature": temperature,
        **({"channels": "separate"} if by_channel else {"diarize": "true"} if diarize else {}),
        **({"num_speakers": speakers} if speakers else {}),
        **({"identify": "true"} if identify else {}),
        **({"redact[]": [kind.value for kind in masked]} if masked else {}),
        **parse_speakers(known_speaker or []),
    }
    route = "/v1/audio/translations" if translate else "/v1/audio/transcriptions"
    model = model or "whisper-1"
    needed = Capability.DIARIZATION if diarize and not by_channel else Capability.TRANSCRIPTION
    needed = Capability.TRANSLATION if translate else needed

    settings = load_settings(config=config, profile=profile, data_dir=data_dir, api_key=api_key)
    if cancel:
        asyncio.run(_cancel_all(url, settings, route, fields | {"model": model}, files))
        return
    request = route, fields, model, profile, config and str(config.resolve())
    provenance = Provenance(settings.cache_dir / "results", request, cue_fields)
    planned = plan_outputs(find_recordings(files), kinds, output, output_dir, force, provenance)
    if not (plans := _skip_finished(planned, bool(masked))):
        return
    run = run_folder(settings, [file.resolve() for file in files], model, route, fields)
    fleet = choose_fleet(url, settings, bool(config or profile), model, needed, run, language or ())
    if identify and not isinstance(fleet.location, str):
        raise SetupError("--identify needs the running fleet that remembers the speakers")
    advice = " With --cancel it stops them." if isinstance(fleet.location, str) else ""
    run_jobs(fleet, run, plans, route, fields, cue_fields, force, advice)


def _parse_choices(given: list[str] | None, valid: type[E], noun: str, option: str) -> list[E]:
    names = dict.fromkeys(name.strip() for each in given or () for name in each.split(","))
    if invalid := [name for name in names if name not in list(valid)]:
        raise typer.BadParameter(describe_unknown(noun, invalid[0], valid), param_hint=option)
    return [*map(valid, names)]


def _skip_finished(plans: list[OutputPlan], is_redacted: bool) -> list[OutputPlan]:
    for each in plans:
        for path in each.unrecorded:
            if is_redacted:
                raise SetupError(f"{path} may hold unmasked text: move it, or redo it with --force")
            print_status(f"warning: kept {path}, whose options are unknown; --force redoes it")
        if not each.targets and not each.unrecorded:
            print_status(f"{each.recording}: already done; --force redoes it")
    return [each for each in plans if each.targets]


def _channel_names(names: Sequence[str]) -> dict[str, Any]:
    if any("=" in name for name in names):
        raise SetupError("with --by-channel, --known-speaker takes only a name, once a channel")
    return {"known_speaker_names[]": names}


def _known_speakers(pairs: Sequence[str]) -> dict[str, Any]:
    names, clips = [], []
    for name, _, clip in (pair.partition("=") for pair in pairs):
        if not name or not clip:
            raise SetupError("--known-speaker takes a name and a clip, as in Ada=ada.wav")
        try:
            data = base64.b64encode(Path(clip).expanduser().read_bytes()).decode()
        except OSError as error:
            raise SetupError(f"cannot read {clip}: {error.strerror}") from None
        names.append(name)
        clips.append(f"data:application/octet-stream;base64,{data}")
    return {"known_speaker_names[]": names, "known_speaker_references[]": clips}


async def _cancel_all(
    url: str | None, settings: Settings, route: str, fields: dict[str, Any], files: Sequence[Path]
) -> None:
    recordings = find_recordings(files)
    if not (found := await find_fleet(url, settings)):
        raise SetupError("no fleet is running, so there is no job to cancel")
    async with FleetClient(found[0], settings.api_key) as client:
        jobs = JobClient(client, route, fields)
        for file in recordings:
            job = await jobs.find(file)
            status = (await jobs.cancel(job))["status"] if job else "no job with these options"
            print_status(f"{file}: {status}")
