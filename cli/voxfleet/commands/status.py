"""`voxfleet status`"""

import asyncio
import json
from collections.abc import Iterable
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from voxfleet.client import FleetClient, raise_for_error
from voxfleet.commands import options
from voxfleet.fleets import is_starting, require_fleet
from voxfleet_shared.config import Settings
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.errors import SetupError

_MODEL_FIELDS = ("id", "load", "state", "progress", "error")
_WORKER_COLUMNS = ("id", "role", "models", "state", "host", "pid", "in_flight")
_QUEUE_COLUMNS = ("model", "role", "priority", "waiting", "running")


def status(
    url: options.Url = None,
    api_key: options.ApiKey = None,
    config: options.Config = None,
    data_dir: options.DataDir = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show a fleet's models, workers and queues. The exit status is 0 only if it is ready."""
    settings = load_settings(config=config, data_dir=data_dir, api_key=api_key)
    fleet = asyncio.run(_describe(url, settings))
    if as_json:
        print(json.dumps(fleet, indent=2))
    else:
        _show(fleet)
    raise typer.Exit(1 if fleet["waiting_for"] else 0)


async def _describe(url: str | None, settings: Settings) -> dict[str, Any]:
    if not url and is_starting(settings):
        raise SetupError("the fleet is still starting: it is downloading or loading its models")
    url, fleet = await require_fleet(url, settings)
    async with FleetClient(url, settings.api_key) as client:
        readiness = (await client.get("/readyz", timeout=10)).json()
        listing = await raise_for_error(await client.get("/v1/models", timeout=10))
    models = [
        {field: model[field] for field in _MODEL_FIELDS if field in model}
        for model in listing.json()["data"]
        if "state" in model  # An alias has none.
    ]
    return {"url": url, "waiting_for": readiness.get("waiting_for", []), "models": models, **fleet}


def _show(fleet: dict[str, Any]) -> None:
    console = Console(markup=False, highlight=False)
    waiting_for = ", ".join(fleet["waiting_for"])
    console.print(f"{fleet['url']} is {f'waiting for {waiting_for}' if waiting_for else 'ready'}\n")
    console.print(_table(("model", "load", "state"), map(_model_row, fleet["models"])), "")
    workers = fleet["workers"]
    console.print(_table(_WORKER_COLUMNS, workers) if workers else "No workers are running.\n", "")
    busy = [queue for queue in fleet["queues"] if queue["waiting"] or queue["running"]]
    console.print(_table(_QUEUE_COLUMNS, busy) if busy else "The queues are empty.")


def _model_row(model: dict[str, Any]) -> dict[str, Any]:
    state = model["state"]
    if "progress" in model:
        state += f", {model['progress']:.0%}"
    if "error" in model:
        state += f": {model['error']}"
    return {"model": model["id"], "load": model["load"], "state": state}


def _table(columns: tuple[str, ...], rows: Iterable[dict[str, Any]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column.replace("_", " "), overflow="fold")
    for row in rows:
        cells = (row[column] for column in columns)
        table.add_row(*(", ".join(cell) if isinstance(cell, list) else str(cell) for cell in cells))
    return table
