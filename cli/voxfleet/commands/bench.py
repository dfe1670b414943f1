"""`voxfleet bench`"""

import contextlib
import math
from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import httpx2
import typer
import uvloop
from typer import Argument, Option

from voxfleet import print_status
from voxfleet.client import client_options
from voxfleet.commands import options
from voxfleet.fleets import require_fleet
from voxfleet.load import generator
from voxfleet.load.generator import LoadPattern, RequestFailure, Workload, WorkloadKind
from voxfleet.load.report import BenchReport, LevelSummary, measure
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.errors import SetupError, VoxfleetError
from voxfleet_shared.serving import raise_descriptor_limit

N = TypeVar("N", int, float)

_DEFAULT_CONCURRENCY = "1,4,16"
_MAX_LEVEL = 10_000


def bench(
    workload: Annotated[WorkloadKind, Argument(help="What to send.")] = WorkloadKind.TRANSCRIPTION,
    files: Annotated[
        list[Path] | None,
        Argument(metavar="[FILE]...", help="Recordings, folders of them, or texts, one a line."),
    ] = None,
    text: Annotated[list[str] | None, Option(help="A text to send. May be repeated.")] = None,
    concurrency: Annotated[
        str | None,
        Option("--concurrency", "-n", help=f"Parallel clients. Default: {_DEFAULT_CONCURRENCY}."),
    ] = None,
    rate: Annotated[str | None, Option(help="Or a request rate per second, such as 2,5.")] = None,
    duration: Annotated[float, Option(min=0, help="Seconds of sending at each level.")] = 20,
    warm_up: Annotated[float, Option(min=0, help="Unmeasured seconds before each level.")] = 3,
    vary: Annotated[bool, Option(help="Vary each input, so that no cache is hit.")] = True,
    model: Annotated[str | None, Option("--model", "-m", help="One that the fleet serves.")] = None,
    language: Annotated[str | None, Option("--language", "-l", help="The input's.")] = None,
    voice: Annotated[str | None, Option("--voice", "-v", help="Default: alloy.")] = None,
    response_format: Annotated[
        Literal["pcm", "mp3"] | None, Option(help="For speech. Default: pcm.")
    ] = None,
    max_tokens: Annotated[
        int | None, Option(min=1, help="In a reply. Default: 64, or 32 in a call.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    url: options.Url = None,
    api_key: options.ApiKey = None,
    config: options.Config = None,
    data_dir: options.DataDir = None,
) -> None:
    """Put a running fleet under load, and report throughput and latency percentiles."""
    from voxfleet.load.inputs import read_inputs  # Loads FFmpeg, so it is imported late.
    from voxfleet.load.workloads import WORKLOADS

    if not math.isfinite(duration + warm_up):
        raise SetupError("--duration and --warm-up take a number of seconds")
    patterns = _parse_levels(concurrency, rate)
    fields = workload.fields(
        model=model,
        language=language,
        voice=voice,
        response_format=response_format,
        max_tokens=max_tokens,
    )
    inputs = read_inputs(workload, files or [], text or [])
    settings = load_settings(config=config, data_dir=data_dir, api_key=api_key)

    async def run() -> BenchReport:
        address, _ = await require_fleet(url, settings)
        # Not a FleetClient, whose connection pool and retries after a 429 would hide an overload.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None)
        connection = client_options(address, settings.api_key)
        async with httpx2.AsyncClient(**connection, limits=limits) as client:
            load = WORKLOADS[workload](client, fields, cycle(inputs), vary)
            levels = [(it, await _run_level(load, it, warm_up, duration)) for it in patterns]
        return BenchReport(str(client.base_url), workload, fields["model"], load.unit, levels)

    raise_descriptor_limit()
    report = uvloop.run(run())
    if as_json:
        print(report.as_json())
    else:
        report.show()
    raise typer.Exit(int(any(each.failed or not each.answered for _, each in report.levels)))


def _parse_levels(concurrency: str | None, rate: str | None) -> Sequence[LoadPattern]:
    if rate is None:
        counts = _DEFAULT_CONCURRENCY if concurrency is None else concurrency
        return [*map(generator.FixedConcurrency, _parse_numbers(counts, int, "--concurrency"))]
    if concurrency is not None:
        raise SetupError("give either --concurrency or --rate, not both")
    return [*map(generator.FixedRate, _parse_numbers(rate, float, "--rate"))]


def _parse_numbers(listed: str, parse: Callable[[str], N], option: str) -> list[N]:
    with contextlib.suppress(ValueError):
        numbers = [parse(each) for each in listed.split(",")]
        if all(0 < each <= _MAX_LEVEL for each in numbers):
            return numbers
    advice = f"give numbers above 0 and up to {_MAX_LEVEL}, like 1,4"
    raise typer.BadParameter(advice, param_hint=option)


async def _run_level(
    workload: Workload, pattern: LoadPattern, warm_up_s: float, seconds: float
) -> LevelSummary:
    print_status(f"Running at {pattern}.")
    if warm_up_s:
        results = await pattern.send(workload, warm_up_s)
        errors = [it for it in results if isinstance(it, RequestFailure) and not it.is_refusal]
        if len(errors) == len(results):
            raise VoxfleetError(f"the whole warm-up failed: {errors[0].reason}")
    return await measure(workload, pattern, seconds)
