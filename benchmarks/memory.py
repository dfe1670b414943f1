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
    workers_mb: float


@contextlib.contextmanager
def watching(fleet: Fleet) -> Iterator[list[Sample]]:
    processes = [psutil.Process(fleet.process.popen.pid), *fleet.process.descendants()]
    [gateway] = [each for each in processes if "gateway" in each.cmdline()]
    workers = [each for each in processes if "worker" in each.cmdline()]
    samples: list[Sample] = []
    over = threading.Event()

    def watch() -> None:
        while True:
            is_last = over.wait(_EVERY_S)
            sizes = {each: each.memory_info().rss / _MB for each in processes}
            workers_mb = sum(sizes[each] for each in workers)
            samples.append(
                Sample(time.perf_counter(), sizes[gateway], sum(sizes.values()), workers_mb)
            )
            if is_last:
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        over.set()
        watcher.join()
