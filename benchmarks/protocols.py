"""What each other protocol adds to the same clip through /v1/audio/transcriptions."""

import asyncio
import statistics
import time
from collections.abc import Callable, Mapping

import numpy as np

from benchmarks.table import heading, row
from benchmarks.transcription import uncached
from tests.support import corpus, wyoming_client
from tests.support.audio import decode, encode
from tests.support.processes import Fleet

Transcribe = Callable[[Fleet, "Clip"], str]

_CLIP_S, _CLIPS, _ROUNDS = 6, 4, 10
_MAX_RATIO = 1.1
_SETTLING_S = 0.05
"""So that no request pays for the clearing up after another."""


class Clip:
    """The same samples as a WAV, and as raw 16-bit PCM at 16 kHz."""

    def __init__(self, samples: np.ndarray) -> None:
        self.wav = encode(samples)
        self.pcm = np.round(decode(self.wav) * 2**15).astype("<i2").tobytes()


def _v1(response_format: str) -> Transcribe:
    def transcribe(fleet: Fleet, clip: Clip) -> str:
        data = {"model": "whisper-1", "language": "en", "response_format": response_format}
        reply = fleet.http.post("/v1/audio/transcriptions", data=data, files={"file": clip.wav})
        reply.raise_for_status()
        return reply.json()["text"] if response_format.endswith("json") else reply.text

    return transcribe


def _asr(output: str, encode: bool) -> Transcribe:
    def transcribe(fleet: Fleet, clip: Clip) -> str:
        query = {"language": "en", "output": output, "encode": encode}
        files = {"audio_file": clip.wav if encode else clip.pcm}
        reply = fleet.http.post("/asr", params=query, files=files).raise_for_status()
        return reply.json()["text"] if output == "json" else reply.text

    return transcribe


def _wyoming(fleet: Fleet, clip: Clip) -> str:
    """A new connection, and chunks of 64 ms that are sent as fast as an upload is."""
    address = wyoming_client.address_in(fleet.process.output)
    text: str = asyncio.run(wyoming_client.transcript(address, clip.pcm, language="en"))
    return text


CASES: Mapping[str, tuple[Transcribe, Transcribe]] = {
    "/asr: raw PCM to SRT, as from Bazarr": (_asr("srt", encode=False), _v1("srt")),
    "/asr: a file to JSON, as from Speakr": (_asr("json", encode=True), _v1("verbose_json")),
    "Wyoming: as from Home Assistant": (_wyoming, _v1("json")),
}
"""A protocol, and the request under /v1 that asks for the same."""


def run(model: str, rounds: int = _ROUNDS) -> bool:
    corpus.require()
    rows = sorted(corpus.rows("short"), key=lambda each: abs(each["seconds"] - _CLIP_S))[:_CLIPS]
    clips = [Clip(decode(each["audio"].read_bytes())) for each in rows]
    with uncached(
        {"models": {"asr": {"source": model, "device": "cpu"}}, "wyoming_port": 0}
    ) as fleet:
        heading(f"{model}: other protocols against /v1, for a 6 s clip", "Milliseconds")
        met = [_compare(name, *ways, fleet, clips, rounds) for name, ways in CASES.items()]
    return all(met)


def _compare(
    name: str, other: Transcribe, v1: Transcribe, fleet: Fleet, clips: list[Clip], rounds: int
) -> bool:
    """The two take turns to go first. The first round is a warm-up."""
    pairs = []
    for number, clip in enumerate(clips * (1 + rounds)):
        texts, ms = {}, {}
        for way in (other, v1) if (number + number // len(clips)) % 2 else (v1, other):
            started = time.perf_counter()
            texts[way] = way(fleet, clip).strip()
            ms[way] = (time.perf_counter() - started) * 1000
            time.sleep(_SETTLING_S)
        if texts[other] != texts[v1]:
            raise RuntimeError(f"{name} gave {texts[other]!r}, and /v1 {texts[v1]!r}")
        pairs.append((ms[other], ms[v1]))
    baseline_ms = statistics.median(b for _, b in pairs[len(clips) :])
    added_ms = statistics.median(a - b for a, b in pairs[len(clips) :])
    return row(name, baseline_ms + added_ms, baseline_ms, most=_MAX_RATIO)
