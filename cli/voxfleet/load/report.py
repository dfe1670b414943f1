"""Throughput and latency percentiles at each level of load, as tables or JSON.

Only successful requests have latencies, and only they count as throughput.
"""

import json
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from rich.console import Console
from rich.table import Column, Table

from voxfleet.load import generator
from voxfleet.load.generator import LoadPattern, RequestResult, Workload, WorkloadKind

PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "max": 100}

_SPOKEN = (WorkloadKind.SPEECH, WorkloadKind.CALL)
_BUSY_CORES = 0.8
_MAX_REASONS = 5
_MAX_WIDTH = 1000
"""A number that is truncated to fit a terminal would be misread."""


@dataclass(frozen=True)
class LevelSummary:
    """The field names are the keys of `--json`."""

    seconds: float
    answered: int
    refused: int
    failed: int
    ran_dry: int
    requests_per_second: float
    units_per_second: float
    latency_ms: dict[str, float]
    first_output_ms: dict[str, float]
    steps_ms: dict[str, float]
    """Means over all successes, so a step that few of them took weighs little."""
    reasons: dict[str, int]
    client_cores: float


async def measure(workload: Workload, pattern: LoadPattern, seconds: float) -> LevelSummary:
    started, cpu_started = time.monotonic(), time.process_time()
    results = await pattern.send(workload, seconds)
    return summarise(results, time.monotonic() - started, time.process_time() - cpu_started)


def summarise(results: Sequence[RequestResult], seconds: float, cpu_s: float) -> LevelSummary:
    successes = [each for each in results if isinstance(each, generator.RequestSuccess)]
    failures = [each for each in results if isinstance(each, generator.RequestFailure)]
    refused = sum(each.is_refusal for each in failures)
    steps = dict.fromkeys(step for each in successes for step in each.steps_ms)
    return LevelSummary(
        seconds=seconds,
        answered=len(successes),
        refused=refused,
        failed=len(failures) - refused,
        ran_dry=sum(each.underrun for each in successes),
        requests_per_second=len(successes) / seconds,
        units_per_second=sum(each.amount for each in successes) / seconds,
        latency_ms=percentiles([(it.ended - it.started) * 1000 for it in successes]),
        first_output_ms=percentiles([(it.first_output - it.started) * 1000 for it in successes]),
        steps_ms={
            step: sum(each.steps_ms.get(step, 0) for each in successes) / len(successes)
            for step in steps
        },
        reasons=dict(Counter(each.reason for each in failures).most_common()),
        client_cores=cpu_s / seconds,
    )


def percentiles(values: Sequence[float]) -> dict[str, float]:
    """By nearest rank, so each is the latency of a real request."""
    ranked = sorted(values)
    ranks = {name: math.ceil(len(ranked) * share / 100) for name, share in PERCENTILES.items()}
    return {name: ranked[rank - 1] for name, rank in ranks.items() if rank}


@dataclass(frozen=True)
class BenchReport:
    url: str
    work: WorkloadKind
    model: str
    unit: str
    levels: Sequence[tuple[LoadPattern, LevelSummary]]

    def as_json(self) -> str:
        levels = [asdict(pattern) | asdict(summary) for pattern, summary in self.levels]
        return json.dumps(vars(self) | {"levels": levels}, indent=2)

    def show(self) -> None:
        console = Console(markup=False, highlight=False, emoji=False, width=_MAX_WIDTH)
        console.print(f"{self.work} by {self.model} at {self.url}")
        is_call = self.work is WorkloadKind.CALL
        since = " from the end of speech" if is_call else ""
        steps = "to each stage, from the end of speech" if is_call else "before the first output"
        summaries = [summary for _, summary in self.levels]
        tables = {
            "Throughput": [*map(self._throughput, summaries)],
            f"Latency in milliseconds{since}": [*map(self._latencies, summaries)],
            f"Mean milliseconds {steps}": [each.steps_ms for each in summaries],
        }
        for title, rows in tables.items():
            if any(rows):
                console.print(f"\n{title}", self._table(rows))
        if notes := "\n".join(self._notes()):
            console.print(f"\n{notes}")

    def _throughput(self, summary: LevelSummary) -> dict[str, float]:
        return {
            "answered": summary.answered,
            "refused": summary.refused,
            "failed": summary.failed,
            **({"underruns": summary.ran_dry} if self.work in _SPOKEN else {}),
            "requests/s": summary.requests_per_second,
            f"{self.unit}/s": summary.units_per_second,
        }

    def _latencies(self, summary: LevelSummary) -> dict[str, float]:
        if not summary.answered:
            return {}
        label = "first audio" if self.work in _SPOKEN else "first token"
        first = {f"{label} {name}": summary.first_output_ms[name] for name in ("p50", "p99")}
        return first | {f"total {name}": summary.latency_ms[name] for name in PERCENTILES}

    def _table(self, rows: Sequence[dict[str, float]]) -> Table:
        names = dict.fromkeys(name for row in rows for name in row)
        columns = (Column(name, justify="right") for name in names)
        table = Table("load", *columns, box=None, pad_edge=False)
        for (pattern, _), row in zip(self.levels, rows, strict=True):
            table.add_row(str(pattern), *(_format_number(row.get(name)) for name in names))
        return table

    def _notes(self) -> Iterator[str]:
        for pattern, summary in self.levels:
            for reason, count in list(summary.reasons.items())[:_MAX_REASONS]:
                yield f"{pattern}: {count} got {reason}"
            if summary.client_cores > _BUSY_CORES:
                yield f"{pattern}: this command kept a core busy, so it may have been the limit"


def _format_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
