import asyncio
import io
import json
import subprocess
import sys
import time

import numpy as np
import pytest

from voxfleet.load.generator import (
    FixedConcurrency,
    FixedRate,
    RequestFailure,
    RequestSuccess,
    WorkloadKind,
)
from voxfleet.load.inputs import READINGS, read_clip
from voxfleet.load.report import BenchReport, percentiles, summarise
from voxfleet.load.workloads import Playback, server_timing
from voxfleet_gateway.audio.decoding import Recording

BUSY = RequestFailure.from_status(429, "Too many.", {"retry-after": "7"})
RESULTS = [
    RequestSuccess(10, 10.5, 12, amount=6, steps_ms={"encoder": 30, "decoder": 10}),
    RequestSuccess(11, 12, 15, amount=4, steps_ms={"decoder": 20}, underrun=True),
    BUSY,
    BUSY,
    RequestFailure.from_status(503, "No worker.", {}),
]


class ScriptedWorkload:
    unit = "things"

    def __init__(self, attempt):
        self._attempt = attempt

    async def prepare(self):
        return self._attempt


def test_a_percentile_is_a_real_latency():
    assert percentiles(range(200, 0, -1)) == {"p50": 100, "p90": 180, "p99": 198, "max": 200}
    assert percentiles([9, 1]) == {"p50": 1, "p90": 9, "p99": 9, "max": 9}
    assert percentiles([]) == {}


def test_refusals_and_errors_are_counted_apart_and_never_as_successes():
    summary = summarise(RESULTS, seconds=5, cpu_s=1)
    assert (summary.answered, summary.refused, summary.failed, summary.ran_dry) == (2, 2, 1, 1)
    assert (summary.requests_per_second, summary.units_per_second) == (0.4, 2)
    assert (summary.latency_ms["p50"], summary.first_output_ms["max"]) == (2000, 1000)
    assert summary.steps_ms == {"encoder": 15, "decoder": 15}
    assert summary.reasons == {"429: Too many.": 2, "503: No worker.": 1}


def test_a_level_with_no_successes_has_no_latencies(capsys):
    levels = [
        (FixedConcurrency(1), summarise(RESULTS, 5, 1)),
        (FixedRate(2.5), summarise([BUSY], 1, 1)),
    ]
    report = BenchReport("http://fleet", WorkloadKind.SPEECH, "tts-1", "audio seconds", levels)
    first, second = json.loads(report.as_json())["levels"]
    assert (first["concurrency"], second["rate"], second["latency_ms"]) == (1, 2.5, {})
    report.show()
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "concurrency 1 500 1000 2000 4000 4000 4000" in lines
    assert "2.5 req/s - - - - - -" in lines
    assert "concurrency 1: 2 got 429: Too many." in lines
    assert [line.partition(":")[0] for line in lines if "core busy" in line] == ["2.5 req/s"]


async def test_concurrent_clients_run_together_and_are_awaited_past_the_end():
    together = asyncio.Barrier(3)

    async def attempt(due):
        await together.wait()
        return RequestSuccess(due, due, due, 1)

    assert len(await FixedConcurrency(3).send(ScriptedWorkload(attempt), 0)) == 3


async def test_a_refused_client_honours_retry_after():
    async def attempt(_):
        return BUSY

    assert await FixedConcurrency(2).send(ScriptedWorkload(attempt), 0.05) == [BUSY, BUSY]


async def test_a_fixed_rate_waits_for_no_reply_and_times_requests_from_when_they_were_due():
    together = asyncio.Barrier(5)

    async def attempt(due):
        assert time.monotonic() >= due
        await together.wait()
        return RequestSuccess(due, due, due, 1)

    answers = await FixedRate(100).send(ScriptedWorkload(attempt), 0.05)
    assert np.diff([each.started for each in answers]) == pytest.approx([0.01] * 4)


def test_audio_that_comes_too_late_is_an_underrun(monkeypatch):
    def plays(*moments):
        playback = Playback(bytes_per_second=100)
        for moment in moments:
            monkeypatch.setattr("voxfleet.load.workloads.time.monotonic", lambda at=moment: at)
            playback.add(100)
        monkeypatch.undo()
        return playback.underrun, playback.until, playback.seconds

    assert plays(5, 5.1, 6.9) == (False, 8, 3)
    assert plays(5, 6.5, 6.6) == (True, 8.5, 3)


def test_every_second_of_a_varied_clip_is_new_but_sounds_the_same():
    clip = read_clip(READINGS[0])
    files = (io.BytesIO(clip.varied().data) for _ in range(2))
    one, other = (list(Recording(file).blocks(clip.rate)) for file in files)
    assert not any(map(np.array_equal, one[:-1], other))
    assert abs(np.concatenate(one) * 2**15 - clip.samples).max() == 1


def test_server_timing():
    header = "encoder-queue;dur=0.4, total;dur=12"
    assert server_timing(header) == {"encoder-queue": 0.4, "total": 12}


def modules_after_importing(names):
    script = f"import sys, {names}; print(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_a_client_command_imports_no_server():
    loaded = modules_after_importing("voxfleet.main")
    assert not {"fastapi", "numpy", "redis", "uvicorn"} & set(loaded)


def test_it_needs_no_model_runtime():
    loaded = modules_after_importing("voxfleet.main, voxfleet.load.workloads")
    assert not {"torch", "transformers", "ctranslate2", "huggingface_hub"} & set(loaded)
