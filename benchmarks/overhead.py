"""What the gateway and the bus add to a 6 s clip, against the same stages in one process."""

import functools
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.table import heading, row
from benchmarks.transcription import uncached_fleet
from tests.support import corpus
from voxfleet_gateway.asr.chunking import VadChunker
from voxfleet_gateway.asr.recognisers.base import transcribe_task
from voxfleet_gateway.audio.decoding import Recording
from voxfleet_gateway.audio.vad import FRAME_SAMPLES, Vad, VadOptions, load_vad
from voxfleet_services.family import AudioClip, EncodedWindow
from voxfleet_services.provisioning.sources import locate
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import tune_process
from voxfleet_shared.config import ModelConfig, Settings
from voxfleet_shared.transcription import DecodingOptions

_CLIP_S, _CLIPS, _ROUNDS = 6, 4, 10
_MAX_S = Settings().max_audio_s
_SETTLING_S = 0.05
"""So that neither pays for the other's clearing up."""
_MAX_SHARE, _MAX_MS = 0.05, 15


def run(model: str) -> bool:
    corpus.require()
    paths = sorted((each["audio"] for each in corpus.rows("short")), key=_unlikeness)[:_CLIPS]
    pairs = []
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, tune_process) as alone, uncached_fleet(model) as fleet:
        for path in paths * (1 + _ROUNDS):
            started = time.perf_counter()
            form = {
                "data": {"model": "asr", "language": "en"},
                "files": {"file": path.read_bytes()},
            }
            response = fleet.http.post("/v1/audio/transcriptions", **form)
            served_ms = (time.perf_counter() - started) * 1000
            time.sleep(_SETTLING_S)
            text, direct_ms = alone.submit(_in_one_process, model, path).result()
            time.sleep(_SETTLING_S)
            if text.strip() != response.json()["text"]:
                raise RuntimeError(f"the two ways did different work on {path.name}")
            pairs.append((served_ms, direct_ms))
        direct_ms = statistics.median(direct for _, direct in pairs[_CLIPS:])
        added_ms = statistics.median(served - direct for served, direct in pairs[_CLIPS:])
        heading(f"{model}: the gateway and the bus add {added_ms:.1f} ms", "Through HTTP")
        most = round(1 + max(_MAX_SHARE, _MAX_MS / direct_ms), 3)
        return row("Milliseconds for a 6 s clip", direct_ms + added_ms, direct_ms, most=most)


def _unlikeness(path: Path) -> float:
    with path.open("rb") as file:
        return abs((Recording(file).stated_seconds or 0) - _CLIP_S)


@functools.cache
def _stages(source: str) -> tuple[Any, Any, Any]:
    model, runtime = locate(ModelConfig(source=[source]), Settings().cache_dir), Runtime()
    tower = model.family.load_tower(model.checkpoint, runtime)
    return load_vad(), tower, model.family.load_asr_decoder(model.checkpoint, runtime)


def _in_one_process(source: str, path: Path) -> tuple[str, float]:
    vad, tower, transcriber = _stages(source)
    started, cutter = time.perf_counter(), VadChunker(30, VadOptions())
    with path.open("rb") as file:
        recording = Recording(file, path.name, salvage=True, max_seconds=_MAX_S)
        [block] = recording.blocks(1000 * FRAME_SAMPLES)
    [window] = cutter.feed(block, Vad(vad).probabilities(block)) + cutter.finish()
    [states] = tower.encode([AudioClip(window.normalised_samples())])
    task = transcribe_task(window, "", DecodingOptions(languages=("en",)))
    [result] = transcriber.transcribe([EncodedWindow(task, states)])
    return result.text, (time.perf_counter() - started) * 1000
