"""`voxfleet speak`"""

import asyncio
import codecs
import contextlib
import sys
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import httpx2
from typer import Argument, Option

from voxfleet import print_status
from voxfleet.client import raise_for_error
from voxfleet.commands import options
from voxfleet.files import atomic_write
from voxfleet.fleets import FleetTarget, choose_fleet
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.errors import SetupError, VoxfleetError
from voxfleet_shared.formats import AudioFormat
from voxfleet_shared.messages import Capability
from voxfleet_shared.validation import describe_unknown

_SUFFIXES = {"ogg": "opus", "raw": "pcm"}
_STDIO = "-"


def speak(
    text: Annotated[str | None, Argument(help="What to say. Default: standard input.")] = None,
    file: Annotated[Path | None, Option("--file", "-i", help="Read the text from here.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write to this file. Default: standard output.")
    ] = None,
    kind: Annotated[
        str | None,
        Option("--format", "-f", help="Default: as --output's extension says, else wav."),
    ] = None,
    voice: Annotated[str, Option("--voice", "-v", help="A voice's name or id.")] = "alloy",
    model: Annotated[
        str, Option("--model", "-m", help="A model's name, hub name or folder.")
    ] = "tts-1",
    speed: Annotated[float, Option(min=0.25, max=4)] = 1,
    language: Annotated[str, Option("--language", "-l", help="The text's.")] = "",
    instructions: Annotated[str, Option(help="How to say it, for a model that can be told.")] = "",
    seed: Annotated[int | None, Option(help="Repeats a result, for a model that can.")] = None,
    normalize: Annotated[bool, Option(help="Write out numbers, money and dates.")] = True,
    url: options.Url = None,
    api_key: options.ApiKey = None,
    profile: options.Profile = None,
    config: options.Config = None,
    data_dir: options.DataDir = None,
) -> None:
    """Speak a text, with the running fleet or else with one started for the purpose."""
    output = None if str(output) == _STDIO else output
    if not output and sys.stdout.isatty():
        raise SetupError("give --output FILE, or pipe the sound to a player")
    if output and file and output.resolve() == file.resolve():
        raise SetupError(f"the sound would overwrite the text {file}")
    fields = {
        "input": _read_text(text, file),
        "voice": voice,
        "response_format": _choose_format(kind, output),
        "speed": speed,
        "language": language,
        "instructions": instructions,
        "seed": seed,
        "normalize": normalize,
        "stream": not output,  # A file's header gets its true length.
    }
    settings = load_settings(config=config, profile=profile, data_dir=data_dir, api_key=api_key)
    with atomic_write(output) if output else contextlib.nullcontext(sys.stdout.buffer) as sink:
        fleet = choose_fleet(url, settings, bool(config or profile), model, Capability.SPEECH)
        for code in asyncio.run(_fetch(fleet, fields, sink)):
            warning = f"the model cannot honour --{code.removesuffix('_ignored')}"
            if code == "voice_substituted":
                warning = f"the voice '{voice}' could not be downloaded, so the default spoke"
            print_status(f"warning: {warning}")
    if output:
        print_status(f"wrote {output}")


async def _fetch(fleet: FleetTarget, fields: dict[str, Any], sink: BinaryIO) -> list[str]:
    """Stream the speech into `sink`, and return the codes of any warnings."""
    body = fields | {"model": fleet.model}
    async with fleet.client() as client:
        try:
            async with client.stream("POST", "/v1/audio/speech", json=body) as response:
                await raise_for_error(response)
                async for part in response.aiter_bytes():
                    sink.write(part)
                    sink.flush()
        except httpx2.HTTPError as error:
            raise VoxfleetError(f"the speech broke off; see the fleet's log: {error!r}") from None
    return response.headers.get_list("x-voxfleet-warnings", split_commas=True)


def _read_text(text: str | None, file: Path | None) -> str:
    if text not in (None, _STDIO) and file:
        raise SetupError("give either a text or --file, not both")
    try:
        if text is not None and text != _STDIO:
            return text.encode().decode()
        data = file.read_bytes() if file else sys.stdin.buffer.read()
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except OSError as error:
        raise SetupError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeError:
        raise SetupError(f"{file or 'the text'} is not UTF-8 or UTF-16") from None


def _choose_format(kind: str | None, output: Path | None) -> str:
    name = (kind or (output.suffix[1:] if output else "") or "wav").lower()
    if (name := _SUFFIXES.get(name, name)) not in list(AudioFormat):
        raise SetupError(describe_unknown("format", name, AudioFormat))
    return name
