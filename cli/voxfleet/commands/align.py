"""`voxfleet align`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from voxfleet.commands import options
from voxfleet.fleets import choose_fleet
from voxfleet.transcription.outputs import OutputPlan, implied_format
from voxfleet.transcription.runs import run_folder, run_jobs
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.formats import ALIGNMENT_FORMATS, SUBTITLE_FORMATS, TranscriptFormat
from voxfleet_shared.messages import Capability
from voxfleet_shared.validation import describe_unknown

_ROUTE = "/v1/audio/alignments"


def align(
    recording: Annotated[Path, Argument(help="Audio or video.")],
    script: Annotated[Path, Argument(help="A text file, or - for standard input.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write to this file. Default: standard output.")
    ] = None,
    kind: Annotated[
        str | None,
        Option(
            "--format",
            "-f",
            help="srt, vtt or verbose_json. Default: as --output's extension says, else the last.",
        ),
    ] = None,
    model: Annotated[
        str, Option("--model", "-m", help="A model's name, hub name or folder.")
    ] = "whisper-1",
    language: options.Languages = None,
    max_line_width: options.MaxLineWidth = None,
    max_line_count: options.MaxLineCount = None,
    max_cue_seconds: options.MaxCueSeconds = None,
    url: options.Url = None,
    api_key: options.ApiKey = None,
    profile: options.Profile = None,
    config: options.Config = None,
    data_dir: options.DataDir = None,
) -> None:
    """Time a script against its recording, as words or as subtitles."""
    from voxfleet.texts import read_script

    format = _choose_format(kind, output)
    missing = None if format in SUBTITLE_FORMATS else "--format srt or vtt"
    cue_fields = options.cue_fields(max_line_width, max_line_count, max_cue_seconds, missing)
    _check_paths(recording, script, output)
    text = read_script(None if str(script) == "-" else script)
    fields = {"text": text, "languages[]": language or []}
    settings = load_settings(config=config, profile=profile, data_dir=data_dir, api_key=api_key)
    run = run_folder(settings, recording.resolve(), model, _ROUTE, fields)
    configured, needed = bool(config or profile), Capability.TRANSCRIPTION
    fleet = choose_fleet(url, settings, configured, model, needed, run, language or ())
    run_jobs(fleet, run, [OutputPlan(recording, {format: output})], _ROUTE, fields, cue_fields)


def _choose_format(kind: str | None, output: Path | None) -> TranscriptFormat:
    if kind and kind not in ALIGNMENT_FORMATS:
        raise SetupError(describe_unknown("format", kind, ALIGNMENT_FORMATS))
    format = TranscriptFormat(kind) if kind else implied_format(output)
    return format if format in ALIGNMENT_FORMATS else TranscriptFormat.VERBOSE_JSON


def _check_paths(recording: Path, script: Path, output: Path | None) -> None:
    if not recording.exists():
        raise SetupError(f"{recording} does not exist")
    if folder := next((it for it in (recording, output) if it and it.is_dir()), None):
        raise SetupError(f"{folder} is a folder, and align takes one file")
    if output and output.resolve() in (recording.resolve(), script.resolve()):
        raise SetupError(f"the result would overwrite {output}")
