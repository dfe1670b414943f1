"""A recording against one ten times as long, as jobs with speakers, from upload to subtitles."""

import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.memory import watching
from benchmarks.table import heading, row
from tests.support import corpus
from tests.support.encoding import encode_whole
from tests.support.processes import Fleet, serve
from voxfleet_gateway.audio.decoding import Recording
from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.audio.samples import Samples
from voxfleet_shared.formats import AudioFormat

_TIMES = 10
_POLL_S = 0.1
_FIELDS = {
    "model": "asr",
    "language": "en",
    "response_format": "srt",
    "diarize": "true",
    "background": "true",
}


@dataclass(frozen=True)
class Cost:
    seconds: float
    gateway_mb: float
    fleet_mb: float
    words: int


def run(model: str, seconds: float) -> bool:
    corpus.require()
    models = {"asr": {"source": model, "device": "cpu"}, "speaker": {"source": "resemblyzer"}}
    config = {"models": models, "bus": {"cache_mb": 0}}
    with tempfile.TemporaryDirectory() as folder, serve(Path(folder), config) as fleet:
        speech = _reading(seconds)
        short, long = (_repeated(speech, times, Path(folder)) for times in (1, _TIMES))
        _measure(fleet, short)  # Warm-up.
        # The short one goes either side, so that a slow spell does not fall on one alone.
        before, ten, after = (_measure(fleet, path) for path in (short, long, short))
        hits = fleet.metric("voxfleet_embedding_lookups_total", result="hit")
    heading(f"{model}: {_TIMES * seconds:g} s of speech against {seconds:g} s", "Ten times")
    met = [
        row("Seconds", ten.seconds, statistics.mean([before.seconds, after.seconds]), most=11),
        # A process keeps memory that it has freed, so only the run before is a fair baseline.
        row("Peak MB, gateway", ten.gateway_mb, before.gateway_mb, most=1.25),
        row("Peak MB, all processes", ten.fleet_mb, before.fleet_mb, most=1.25),
        row("Words", ten.words, before.words, least=9.5),
    ]
    print(f"\nCache hits: {hits:.0f}.")
    return all(met) and not hits


def _reading(seconds: float) -> Samples:
    with corpus.rows("long")[0]["audio"].open("rb") as file:
        whole = np.concatenate(list(Recording(file, rate=OUTPUT_RATE).blocks(OUTPUT_RATE)))
    return np.resize(whole, round(seconds * OUTPUT_RATE))


def _repeated(speech: Samples, times: int, folder: Path) -> Path:
    """Each time a little quieter, so that no two windows are the same."""
    path = folder / f"{times}.wav"
    with path.open("wb") as file:
        encode_whole(AudioFormat.WAV, (speech * (1 - n / 100) for n in range(times)), file)
    return path


def _measure(fleet: Fleet, path: Path) -> Cost:
    with watching(fleet) as memory, path.open("rb") as file:
        started = time.perf_counter()
        accepted = fleet.http.post("/v1/audio/transcriptions", data=_FIELDS, files={"file": file})
        job = accepted.raise_for_status().headers["location"]
        while fleet.http.get(job).json()["status"] in ("queued", "running"):
            time.sleep(_POLL_S)
        fleet.http.get(f"{job}/result").raise_for_status()
        seconds = time.perf_counter() - started
    words = len(fleet.http.get(f"{job}/result?response_format=text").text.split())
    peaks = max(each.gateway_mb for each in memory), max(each.fleet_mb for each in memory)
    return Cost(seconds, *peaks, words)
