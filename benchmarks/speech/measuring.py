"""What a listener gets from the speech route, and the memory that its worker keeps."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks import table
from benchmarks.memory import workers_memory_mb
from tests.support.processes import Fleet
from tests.support.sentences import VARIED

MEMORY_TARGET = 1.5
PARAGRAPHS = [" ".join(VARIED[at : at + 5]) for at in range(0, len(VARIED), 5)]

_BYTES_PER_SECOND = 48_000


@dataclass(frozen=True)
class Listened:
    first_s: float
    last_s: float
    underrun_s: float
    """How long a player with no buffer would have had nothing to play."""


def listen(fleet: Fleet, text: str, to_the_end: bool = True) -> Listened:
    body = {"model": "voice", "voice": "alloy", "input": text, "response_format": "pcm"}
    started, arrivals, plays_until, underrun = time.perf_counter(), [], 0.0, 0.0
    with fleet.http.stream("POST", "/v1/audio/speech", json=body) as response:
        for part in response.raise_for_status().iter_bytes():
            now = time.perf_counter() - started
            underrun += max(0, now - plays_until) if arrivals else 0
            plays_until = max(plays_until, now) + len(part) / _BYTES_PER_SECOND
            arrivals.append(now)
            if not to_the_end:
                break
    time.sleep(0 if to_the_end else 1.5)  # Text chunks that had been started run to their end.
    return Listened(arrivals[0], arrivals[-1], underrun)


def timed(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    seconds = time.perf_counter() - started
    time.sleep(0.3)  # ONNX Runtime's threads spin for a while.
    return seconds


def memory_row(fleet: Fleet) -> bool:
    """For a fleet that has spoken nothing yet."""
    listen(fleet, VARIED[0])
    warm, _ = workers_memory_mb(fleet)
    run_ons = [" and ".join(each[:-1] for each in VARIED[at : at + 5]) for at in range(0, 45, 5)]
    for at in range(0, len(run_ons), 3):
        listen(fleet, ". ".join(run_ons[at : at + 3]))
    name = "The worker's PSS in MB: after nine long sentences against warm"
    return table.row(name, workers_memory_mb(fleet)[0], warm, most=MEMORY_TARGET)
