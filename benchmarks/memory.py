"""The resident memory of a fleet's processes over time."""

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

import psutil

from tests.support.processes import Fleet

_EVERY_S = 0.05
_MB = 1 << 20


@dataclass(frozen=True)
class Sample:
    at: float
    gateway_mb: float
    fleet_mb: float


@contextlib.contextmanager
def watching(fleet: Fleet) -> Iterator[list[Sample]]:
    processes = [psutil.Process(fleet.process.popen.pid), *fleet.process.descendants()]
    [gateway] = [each for each in processes if "gateway" in each.cmdline()]
    samples: list[Sample] = []
    over = threading.Event()

    def watch() -> None:
        while True:
            is_last = over.wait(_EVERY_S)
            sizes = {each: each.memory_info().rss / _MB for each in processes}
            samples.append(Sample(time.perf_counter(), sizes[gateway], sum(sizes.values())))
            if is_last:
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        over.set()
        watcher.join()


def workers_memory_mb(fleet: Fleet) -> tuple[float, float]:
    """Their PSS, and their RSS, which counts mapped weights again for each session."""
    workers = [each for each in fleet.process.descendants() if "worker" in each.cmdline()]
    sizes = [each.memory_full_info() for each in workers]
    return sum(each.pss for each in sizes) / _MB, sum(each.rss for each in sizes) / _MB


def fleet_pss_gb(fleet: Fleet) -> float:
    """Of `serve` and all that it has started, in units of 10^9 bytes."""
    processes = [psutil.Process(fleet.process.popen.pid), *fleet.process.descendants()]
    return sum(each.memory_full_info().pss for each in processes) / 1e9
