"""One caller sends five times what the fleet can do, while another sends a clip at a time."""

import asyncio
import io
import itertools
import math
import statistics
import tempfile
import time
import wave
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import httpx2
import numpy as np

from benchmarks.memory import Sample, watching
from benchmarks.table import heading, row
from tests.support import corpus
from tests.support.processes import serve
from voxfleet_gateway.audio.decoding import Recording
from voxfleet_shared.concurrency import cancel_all
from voxfleet_shared.messages import SAMPLE_RATE

_TIMES = 5
_FULL = 16
"""So many requests at once keep every stage busy."""
_CALM_S, _FLOOD_S = 40, 150
_FIELDS = {"model": "asr", "language": "en"}


@dataclass(frozen=True)
class Answer:
    key: str
    status: int
    sent: float
    ended: float
    audio_s: float


def run(model: str) -> bool:
    corpus.require()
    config = {
        "models": {"asr": {"source": model, "device": "cpu"}},
        "keys": {"heavy": "heavy", "light": "light"},
        "bus": {"cache_mb": 0},
        "log_level": "warning",
    }
    with tempfile.TemporaryDirectory() as folder, serve(Path(folder), config) as fleet:
        with watching(fleet) as memory:
            met = asyncio.run(_compare(fleet.url, memory))
        hits = fleet.metric("voxfleet_embedding_lookups_total", result="hit")
    print(f"\nCache hits: {hits:.0f}.")
    return met and not hits


async def _compare(url: str, memory: list[Sample]) -> bool:
    limits = httpx2.Limits(max_connections=None)
    async with httpx2.AsyncClient(
        base_url=url, timeout=600, limits=limits, trust_env=False
    ) as http:
        sender = _Sender(http)
        before = await sender.keep_full()
        per_second = _TIMES * len(before) / (before[-1].ended - before[0].ended)
        started, flood = time.perf_counter(), await sender.flood(per_second)
        after = await sender.keep_full()
    # The first third of the flood fills the queue.
    second, third, end = (started + _FLOOD_S * part / 3 for part in (1, 2, 3))
    steady = [each for each in flood if each.status == 200 and each.ended > second]

    def peak(name: str, since: float, until: float) -> float:
        return max(getattr(each, name) for each in memory if since <= each.at < until)

    heading(
        f"{per_second:.1f} requests a second, {_TIMES} times the fleet's capacity", "Overloaded"
    )
    calm = statistics.mean(map(_throughput, (before, after)))
    met = [row("Seconds of audio a second", _throughput(steady), calm, least=0.9)]
    for name, label in (("gateway_mb", "gateway"), ("fleet_mb", "all processes")):
        last, middle = peak(name, third, end), peak(name, second, third)
        met.append(row(f"Peak MB, {label}: last third, middle", last, middle, most=1.05))
    light, heavy = (_latency([it for it in steady if it.key == key]) for key in ("light", "heavy"))
    met.append(row("Median seconds: the light caller, the heavy", light, heavy, most=0.25))
    statuses = Counter((each.key, each.status) for each in flood)
    refusal_s = _latency([each for each in flood if each.status != 200])
    print(f"\nAnswers: {dict(statuses)}. A refusal took {refusal_s * 1000:.0f} ms.")
    return all(met) and set(statuses) == {("heavy", 200), ("heavy", 429), ("light", 200)}


def _throughput(answers: list[Answer]) -> float:
    return sum(each.audio_s for each in answers[1:]) / (answers[-1].ended - answers[0].ended)


def _latency(answers: list[Answer]) -> float:
    return statistics.median([each.ended - each.sent for each in answers] or [math.nan])


class _Sender:
    def __init__(self, http: httpx2.AsyncClient) -> None:
        self._http = http
        self._clips = _distinct_clips()
        self._answers: list[Answer] = []

    async def keep_full(self) -> list[Answer]:
        """Without the first answers, which came while it was filling."""
        callers = [asyncio.create_task(self._one_by_one("heavy")) for _ in range(_FULL)]
        await asyncio.sleep(_CALM_S)
        return (await self._end(callers))[_FULL:]

    async def flood(self, per_second: float) -> list[Answer]:
        sending, started = [asyncio.create_task(self._one_by_one("light"))], time.perf_counter()
        for number in range(round(_FLOOD_S * per_second)):
            await asyncio.sleep(started + number / per_second - time.perf_counter())
            sending.append(asyncio.create_task(self._send("heavy")))
        return await self._end(sending)

    async def _end(self, tasks: list[asyncio.Task[None]]) -> list[Answer]:
        for task in filter(asyncio.Task.done, tasks):
            task.result()
        await cancel_all(tasks)
        answers, self._answers = self._answers, []
        return answers

    async def _one_by_one(self, key: str) -> None:
        while True:
            await self._send(key)

    async def _send(self, key: str) -> None:
        (file, audio_s), sent = next(self._clips), time.perf_counter()
        response = await self._http.post(
            "/v1/audio/transcriptions",
            data=_FIELDS,
            files={"file": file},
            headers={"authorization": f"Bearer {key}"},
        )
        self._answers.append(Answer(key, response.status_code, sent, time.perf_counter(), audio_s))


def _distinct_clips() -> Iterator[tuple[bytes, float]]:
    """Each round is a little quieter, so that no two requests share an embedding."""
    files = [io.BytesIO(each["audio"].read_bytes()) for each in corpus.rows("short")]
    clips = [np.concatenate(list(Recording(file).blocks(SAMPLE_RATE))) for file in files]
    for number in itertools.count():
        for clip in clips:
            with wave.open(file := io.BytesIO(), "wb") as writer:
                writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
                writer.writeframes((clip * 32767 * 0.998**number).astype("<i2").tobytes())
            yield file.getvalue(), len(clip) / SAMPLE_RATE
