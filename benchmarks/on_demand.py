"""The `cpu` profile's idle memory, and how long a request waits for a model that is unloaded."""

import asyncio
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import table
from benchmarks.memory import fleet_pss_gb
from tests.support import corpus
from tests.support.kokoro import kokoro_folder
from tests.support.processes import Fleet, serve, wait_until
from tests.support.realtime import call
from tests.support.smart_turn import smart_turn_folder
from voxfleet_shared.config_loading import load_settings

_IDLE_GB, _COLD_S = 1.5, 10
_IDLE_S = 4
_SENTENCE = "The parcel should arrive on Tuesday, some time before noon."


def run(rounds: int = 3) -> bool:
    corpus.require()
    profile = load_settings(profile="cpu").models
    models = {name: {"idle_s": _IDLE_S} for name in profile}
    # Not every hub serves these two, and a model that is absent would take no memory.
    models["kokoro"]["source"] = str(kokoro_folder())
    models["turn"]["source"] = str(smart_turn_folder())
    variables = {
        "VOXFLEET_PROFILE": "cpu",
        "VOXFLEET_MODELS": json.dumps(models),
        "VOXFLEET_BUS__CACHE_MB": "0",
    }
    with tempfile.TemporaryDirectory() as folder:
        with serve(Path(folder), seconds=900, **variables) as fleet:  # Downloads and converts.
            for request in _requests(fleet).values():
                request()
        with serve(Path(folder), **variables) as fleet:
            idle_processes = len(fleet.process.descendants())

            def wait_until_unloaded() -> None:
                wait_until(lambda: len(fleet.process.descendants()) == idle_processes)

            at_start, times = fleet_pss_gb(fleet), {}
            for name, request in _requests(fleet).items():
                cold = []
                for _ in range(rounds):
                    wait_until_unloaded()
                    cold.append(_seconds(request))
                times[name] = statistics.median(cold), _seconds(request)
            wait_until_unloaded()
            call_s = [_seconds(lambda: asyncio.run(_call(fleet))) for _ in ("cold", "warm")]
            fleet.transcribe(corpus.rows("long")[0]["audio"])
            wait_until_unloaded()
            time.sleep(_IDLE_S)
            afterwards = fleet_pss_gb(fleet)
    table.limit_heading("The cpu profile, idle", "PSS in GB", "At the start")
    met = [table.limit_row("At the start", at_start, at_start, _IDLE_GB)]
    met += [table.limit_row("After every model has expired", afterwards, at_start, _IDLE_GB)]
    table.limit_heading("A request to an unloaded model", "Seconds", "When loaded")
    met += [table.limit_row(name, cold, warm, _COLD_S) for name, (cold, warm) in times.items()]
    print(f"\nA call, which loads four models: {call_s[0]:.1f} s to its first whole reply,", end="")
    print(f" and {call_s[1]:.1f} s when they are loaded.")
    return all(met)


def _requests(fleet: Fleet) -> dict[str, Callable[[], object]]:
    clip = corpus.rows("short")[0]["audio"]
    chinese = next(row for row in corpus.rows("multilingual") if row["language"] == "zh")["audio"]
    return {
        "whisper-base": lambda: fleet.transcribe(clip, "whisper-base"),
        "Parakeet, then whisper-base for Chinese": lambda: fleet.transcribe(chinese),
        "Diarization": lambda: fleet.transcribe(clip, response_format="diarized_json"),
        "Chat, 16 tokens": lambda: fleet.chat("chat", "Say hello.", max_tokens=16),
        "Piper": lambda: fleet.speak(_SENTENCE, model="piper"),
        "Kokoro": lambda: fleet.speak(_SENTENCE, model="kokoro"),
    }


async def _call(fleet: Fleet) -> None:
    async with call(fleet.url, model="gpt-realtime") as caller:
        await caller.update(audio={"input": {"turn_detection": {"type": "semantic_vad"}}})
        await caller.type_in("Say hello.")
        await caller.respond(max_output_tokens=16)


def _seconds(request: Callable[[], object]) -> float:
    started = time.perf_counter()
    request()
    return time.perf_counter() - started
