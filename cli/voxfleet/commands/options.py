"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Config = Annotated[Path | None, Option("--config", "-c", help="A YAML file of settings.")]
Profile = Annotated[str | None, Option(help="A built-in set of models: cpu, gpu or gpu-large.")]
Sources = Annotated[
    list[str] | None,
    Option("--model", "-m", metavar="SOURCE", help="A hub name or a folder. May be repeated."),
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
