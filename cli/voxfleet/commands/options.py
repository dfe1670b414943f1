"""Options that several commands share."""

import math
from pathlib import Path
from typing import Annotated

from typer import Option

from voxfleet_shared import formats
from voxfleet_shared.errors import SetupError

Config = Annotated[Path | None, Option("--config", "-c", help="A YAML file of settings.")]
Profile = Annotated[str | None, Option(help="A built-in set of models: cpu, gpu or gpu-large.")]
Sources = Annotated[
    list[str] | None,
    Option("--model", "-m", metavar="SOURCE", help="A hub name or a folder. May be repeated."),
]
Languages = Annotated[
    list[str] | None, Option("--language", "-l", help="Repeat it to name the candidates.")
]
Host = Annotated[str | None, Option(help="The address to listen on. Default: 127.0.0.1.")]
Port = Annotated[int | None, Option(help="The port to listen on; 0 picks one. Default: 8000.")]
DataDir = Annotated[Path | None, Option(help="Where the fleet keeps its own files.")]
RedisUrl = Annotated[str | None, Option(help="The Redis that connects the fleet.")]
Url = Annotated[
    str | None,
    Option(envvar="VOXFLEET_URL", help="The fleet's address. Default: the one on this machine."),
]
ApiKey = Annotated[
    str | None, Option(help="The fleet's key. Default: VOXFLEET_API_KEY, or the config's api_key.")
]
MaxLineWidth = Annotated[
    int | None,
    Option(
        min=formats.MIN_LINE_WIDTH,
        max=formats.MAX_LINE_WIDTH,
        help="Columns in a subtitle line. Default: 42.",
    ),
]
MaxLineCount = Annotated[
    int | None, Option(min=1, max=formats.MAX_LINE_COUNT, help="Lines in a cue. Default: 2.")
]
MaxCueSeconds = Annotated[
    float | None,
    Option(min=formats.MIN_CUE_S, max=formats.MAX_CUE_S, help="A cue's duration. Default: 7."),
]


def cue_fields(
    width: int | None, count: int | None, seconds: float | None, missing: str | None
) -> dict[str, float]:
    """The API's fields for the options given. `missing` is what they need and the command lacks."""
    named = {"max_line_width": width, "max_line_count": count, "max_cue_seconds": seconds}
    given = {name: value for name, value in named.items() if value is not None}
    if given and missing:
        raise SetupError(f"--{next(iter(given)).replace('_', '-')} needs {missing}")
    if math.isnan(seconds or 0):  # It passes any check of a range.
        raise SetupError("--max-cue-seconds should be a number")
    return given
