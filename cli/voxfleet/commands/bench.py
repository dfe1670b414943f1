"""`voxfleet bench`"""

import contextlib
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import httpx2
import typer
import uvloop
from typer import Argument, Option

from voxfleet import options
from voxfleet.client import FleetClient
from voxfleet.discovery import find_fleet
from voxfleet.load.outcomes import Failure, Workload
from voxfleet.load.pacing import Arrivals, Callers, Pace
from voxfleet.load.report import Report
from voxfleet.load.summary import Summary, measure
from voxfleet.load.work import Work
from voxfleet_shared.config import Settings
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.errors import SetupError, VoxfleetError
from voxfleet_shared.serving import raise_descriptor_limit

N = TypeVar("N", int, float)

_DEFAULT_CONCURRENCY = "1,4,16"
_MOST = 10_000


def bench(
    work: Annotated[Work, Argument(help="What to ask for.")] = Work.TRANSCRIPTION,
    files: Annotated[
        list[Path] | None,
        Argument(metavar="[FILE]...", help="Recordings, folders of them, or texts, one a line."),
    ] = None,
    text: Annotated[list[str] | None, Option(help="A text to send. May be repeated.")] = None,
    concurrency: Annotated[
        str | None,
        Option("--concurrency", "-n", help=f"Callers at once. Default: {_DEFAULT_CONCURRENCY}."),
    ] = None,
    rate: Annotated[str | None, Option(help="Or else requests a second, such as 2,5.")] = None,
    duration: Annotated[float, Option(min=0, help="Seconds of sending at each level.")] = 20,
    warm_up: Annotated[float, Option(min=0, help="Seconds before each that do not count.")] = 3,
    vary: Annotated[bool, Option(help="Make each input new to the fleet's caches.")] = True,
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
    """Put a running fleet under load, and report its throughput and latency."""
    from voxfleet.load.orders import order  # It loads FFmpeg, which other commands need not.

    if not math.isfinite(duration + warm_up):
        raise SetupError("--duration and --warm-up take a number of seconds")
    paces = _paces(concurrency, rate)
    fields = work.fields(
        model=model,
        language=language,
        voice=voice,
        response_format=response_format,
        max_tokens=max_tokens,
    )
    workload_for = order(work, files or [], text or [], fields, vary)
    settings = load_settings(config=config, data_dir=data_dir, api_key=api_key)

    async def run() -> Report:
        async with await _client(url, settings) as client:
            workload = workload_for(client)
            levels = [(pace, await _level(workload, pace, warm_up, duration)) for pace in paces]
        return Report(str(client.base_url), work, fields["model"], workload.unit, levels)

    raise_descriptor_limit()
    report = uvloop.run(run())
    if as_json:
        print(report.as_json())
    else:
        report.show()
    raise typer.Exit(int(any(each.failed or not each.answered for _, each in report.levels)))


def _paces(concurrency: str | None, rate: str | None) -> Sequence[Pace]:
    if rate is None:
        counts = _DEFAULT_CONCURRENCY if concurrency is None else concurrency
        return [*map(Callers, _numbers(counts, int, "--concurrency"))]
    if concurrency is not None:
        raise SetupError("give either --concurrency or --rate, not both")
    return [*map(Arrivals, _numbers(rate, float, "--rate"))]


def _numbers(listed: str, kind: Callable[[str], N], option: str) -> list[N]:
    with contextlib.suppress(ValueError):
        numbers = [kind(each) for each in listed.split(",")]
        if all(0 < each <= _MOST for each in numbers):
            return numbers
    raise typer.BadParameter(f"give numbers above 0 and up to {_MOST}, like 1,4", param_hint=option)


async def _client(url: str | None, settings: Settings) -> httpx2.AsyncClient:
    """Like the other commands', except that it neither queues requests nor waits out a 429."""
    if not (found := await find_fleet(url, settings)):
        raise SetupError("no fleet is running here; start one with 'voxfleet serve', or give --url")
    async with FleetClient(found[0], settings.api_key) as patient:
        return httpx2.AsyncClient(
            base_url=patient.base_url,
            headers=patient.headers,
            timeout=patient.timeout,
            trust_env=patient.trust_env,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
        )


async def _level(workload: Workload, pace: Pace, warm_up_s: float, seconds: float) -> Summary:
    print(f"Sending {pace}.", file=sys.stderr)
    if warm_up_s:
        outcomes = await pace.send(workload, warm_up_s)
        errors = [each for each in outcomes if isinstance(each, Failure) and not each.is_refusal]
        if len(errors) == len(outcomes):
            raise VoxfleetError(f"the whole warm-up failed: {errors[0].reason}")
    return await measure(workload, pace, seconds)
