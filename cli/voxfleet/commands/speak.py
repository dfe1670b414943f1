"""`voxfleet speak`"""

import asyncio
import contextlib
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from voxfleet import print_status
from voxfleet.commands import options
from voxfleet.files import atomic_write
from voxfleet.fleets import choose_fleet
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.formats import SUBTITLE_FORMATS, AudioFormat, TranscriptFormat
from voxfleet_shared.messages import Capability
from voxfleet_shared.validation import describe_unknown

_SUFFIXES = {"ogg": "opus", "raw": "pcm"}
_STDIO = "-"


def speak(
    text: Annotated[str | None, Argument(help="What to say. Default: standard input.")] = None,
    file: Annotated[
        Path | None, Option("--file", "-i", help="A text, Markdown or HTML file.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write to this file. Default: standard output.")
    ] = None,
    kind: Annotated[
        str | None,
        Option("--format", "-f", help="Default: as --output's extension says, else wav."),
    ] = None,
    subtitles: Annotated[
        list[str] | None,
        Option(metavar="FORMAT", help="Also write srt or vtt, beside --output. May be repeated."),
    ] = None,
    voice: Annotated[
        str, Option("--voice", "-v", help="A voice's name or id, or a blend.")
    ] = "alloy",
    model: Annotated[
        str, Option("--model", "-m", help="A model's name, hub name or folder.")
    ] = "tts-1-hd",
    speed: Annotated[float, Option(min=0.25, max=4)] = 1,
    language: Annotated[str, Option("--language", "-l", help="The text's.")] = "",
    instructions: Annotated[str, Option(help="How to say it, for a model that can be told.")] = "",
    seed: Annotated[int | None, Option(help="Repeats a result, for a model that can.")] = None,
    normalize: Annotated[bool, Option(help="Read markup, and write out numbers and dates.")] = True,
    max_line_width: options.MaxLineWidth = None,
    max_line_count: options.MaxLineCount = None,
    max_cue_seconds: options.MaxCueSeconds = None,
    url: options.Url = None,
    api_key: options.ApiKey = None,
    profile: options.Profile = None,
    config: options.Config = None,
    data_dir: options.DataDir = None,
) -> None:
    """Speak a text, with the running fleet or else with one started for the purpose."""
    from voxfleet.speech import fetch_speech
    from voxfleet.texts import read_text

    output = None if str(output) == _STDIO else output
    text = None if text == _STDIO else text
    if not output and sys.stdout.isatty():
        raise SetupError("give --output FILE, or pipe the sound to a player")
    if text is not None and file:
        raise SetupError("give either a text or --file, not both")
    subtitle_paths = _subtitle_paths(subtitles or [], output)
    missing = None if subtitle_paths else "--subtitles"
    cue_fields = options.cue_fields(max_line_width, max_line_count, max_cue_seconds, missing)
    if file and file.resolve() in (it.resolve() for it in [output, *subtitle_paths.values()] if it):
        raise SetupError(f"the output would overwrite the text {file}")
    format = _choose_format(kind, output)
    fields = {
        "input": read_text(text, file, normalize),
        "voice": voice,
        "speed": speed,
        "language": language,
        "instructions": instructions,
        "seed": seed,
        "normalize": normalize,
        "timestamp_granularities": ["word"] if subtitles else [],
    }
    settings = load_settings(config=config, profile=profile, data_dir=data_dir, api_key=api_key)
    with atomic_write(output) if output else contextlib.nullcontext(sys.stdout.buffer) as sink:
        configured = bool(config or profile)
        fleet = choose_fleet(url, settings, configured, model, Capability.SPEECH, voice=voice)
        is_file = bool(output) and sink.seekable()
        speech = asyncio.run(fetch_speech(fleet, fields, format, sink, is_file))
    for warning in speech.warnings:
        option = warning["code"].removesuffix("_ignored")
        message = f"the model cannot honour --{option}" if option in fields else warning["message"]
        print_status(f"warning: {message}")
    if output:
        print_status(f"wrote {output}")
    for subtitle_format, path in subtitle_paths.items():
        with atomic_write(path) as sink:
            sink.write(speech.subtitles(subtitle_format, cue_fields).encode())
        print_status(f"wrote {path}")


def _subtitle_paths(names: list[str], output: Path | None) -> dict[TranscriptFormat, Path]:
    paths = {}
    for name in (name.strip().lower() for each in names for name in each.split(",")):
        if name not in SUBTITLE_FORMATS:
            raise SetupError(describe_unknown("subtitle format", name, SUBTITLE_FORMATS))
        if not (output and output.name):
            raise SetupError("--subtitles needs --output FILE, to write them beside")
        if (path := output.with_suffix(f".{name}")) == output:
            raise SetupError(f"the subtitles would overwrite the sound {output}")
        paths[TranscriptFormat(name)] = path
    return paths


def _choose_format(kind: str | None, output: Path | None) -> AudioFormat:
    name = (kind or (output.suffix[1:] if output else "") or "wav").lower()
    if (name := _SUFFIXES.get(name, name)) not in list(AudioFormat):
        raise SetupError(describe_unknown("format", name, AudioFormat))
    return AudioFormat(name)
