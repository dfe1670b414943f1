"""What one gateway and one Redis carry when the models cost nothing.

The client and the workers share the machine with them, so the rate that is reached understates
both. Their ceilings follow from the CPU time that each spends on a unit of work.
"""

import asyncio
import dataclasses
import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle

import httpx2
import numpy as np
import uvloop

from benchmarks.echo_fleet import EchoFleet, echo_fleet
from tests.support.encoding import encode_whole
from voxfleet.load import inputs
from voxfleet.load.generator import FixedConcurrency, Workload, WorkloadKind
from voxfleet.load.inputs import InputClip, read_clip
from voxfleet.load.report import LevelSummary, measure
from voxfleet.load.workloads import (
    CallWorkload,
    ChatWorkload,
    SpeechWorkload,
    TranscriptionWorkload,
)
from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_shared.concurrency import background_tasks
from voxfleet_shared.formats import AudioFormat
from voxfleet_shared.messages import SAMPLE_RATE

_MB = 1e6
_CLIP_S, _LONG_S = 6, 300
_PADDING_BYTES = 32_000_000
_DISTINCT_CLIPS = 128
"""More than the embedding cache and the callers hold together."""
_SOCKETS = (10, 40)
_COLUMNS = (
    "Case | Unit | Reached, a second | One gateway core | Its event loop | One Redis core "
    "| CPU ms a unit: gateway | Redis | workers | client | Upload MB/s | Redis MB/s "
    "| First output ms, p50 | p99"
)


@dataclass(frozen=True)
class Case:
    name: str
    workload: Workload
    concurrency: int
    unit: str = ""
    """In place of the workload's. Each request then counts as `per_request` of it."""
    per_request: float = 1
    upload_bytes: int = 0


def run(seconds: float = 8) -> bool:
    with echo_fleet() as fleet:
        is_sound = uvloop.run(_measure_all(fleet, seconds))
        hits = fleet.api.metric("voxfleet_embedding_lookups_total", result="hit")
    print(f"Cache hits: {hits:.0f}.")
    return is_sound and not hits


async def _measure_all(fleet: EchoFleet, seconds: float) -> bool:
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None)
    options = {"timeout": 120, "limits": limits, "trust_env": False}
    print(f"\nOne gateway and one Redis\n\n| {_COLUMNS} |\n{'|---' * (_COLUMNS.count('|') + 1)}|")
    async with httpx2.AsyncClient(base_url=fleet.api.url, **options) as client:
        # Calls come first, because memory that other work has freed would hide theirs.
        question = cycle([read_clip(inputs.QUESTION, OUTPUT_RATE)])
        calls = CallWorkload(client, WorkloadKind.CALL.fields(max_tokens=11), question)
        await FixedConcurrency(1).send(calls, 0)
        summaries, peaks = [], []
        for count in _SOCKETS:
            sizes: list[int] = []
            async with background_tasks(_watch_memory(fleet, sizes)):
                summaries.append(await _row(fleet, Case(f"{count} calls", calls, count), seconds))
            peaks.append(max(sizes))
        for case in _requests(client):
            await FixedConcurrency(case.concurrency).send(case.workload, 0)
            summaries.append(await _row(fleet, case, seconds))
    each_mb = (peaks[-1] - peaks[0]) / (_SOCKETS[-1] - _SOCKETS[0]) / _MB
    print(f"\nThe gateway holds {peaks[0] / _MB:.0f} MB with {_SOCKETS[0]} calls, ", end="")
    print(f"and {each_mb:.2f} MB for each further one.")
    reasons = sum((Counter(each.reasons) for each in summaries), Counter())
    print(f"Refused or failed: {dict(reasons) or 'none'}.")
    return not reasons


def _requests(client: httpx2.AsyncClient) -> Iterator[Case]:
    def uploads(name: str, clips: list[InputClip], count: int, *unit: str | float) -> Case:
        fields, vary = WorkloadKind.TRANSCRIPTION.fields(), len(clips) == 1
        workload = TranscriptionWorkload(client, fields, cycle(clips), vary)
        return Case(name, workload, count, *unit, upload_bytes=len(clips[0].data))

    short = _speech(_CLIP_S)
    yield uploads("6 s of WAV", [short], 16, "requests")
    yield uploads("6 s of MP3", _as_mp3(_speech(_CLIP_S, OUTPUT_RATE)), 16, "requests")
    yield uploads("5 minutes of WAV", [_speech(_LONG_S)], 2)
    yield uploads("Uploads of 32 MB", [_Padded(**vars(short))], 2, "MB", _PADDING_BYTES / _MB)
    chats = ChatWorkload(client, WorkloadKind.CHAT.fields(max_tokens=100), cycle(inputs.PROMPTS))
    yield Case("120 chats at up to 50 tokens a second", chats, 120)
    for format in ("pcm", "mp3"):
        fields = WorkloadKind.SPEECH.fields(response_format=format)
        yield Case(
            f"Speech as {format}", SpeechWorkload(client, fields, cycle(inputs.SENTENCES)), 16
        )


async def _row(fleet: EchoFleet, case: Case, seconds: float) -> LevelSummary:
    before = fleet.spent()
    summary = await measure(case.workload, FixedConcurrency(case.concurrency), seconds)
    spent = fleet.spent() - before
    if not summary.answered:
        raise RuntimeError(f"{case.name}: {summary.reasons}")
    spent["client"] = summary.client_cores * summary.seconds
    rate = summary.requests_per_second * case.per_request if case.unit else summary.units_per_second
    units = rate * summary.seconds
    figures = [
        rate,
        *(units / (spent[part] or np.nan) for part in ("gateway", "loop", "redis")),
        *(1000 * spent[part] / units for part in ("gateway", "redis", "workers", "client")),
        summary.requests_per_second * case.upload_bytes / _MB,
        spent["redis_bytes"] / summary.seconds / _MB,
        *(summary.first_output_ms[name] for name in ("p50", "p99")),
    ]
    cells = " | ".join(f"{each:.3g}" if each < 100 else f"{each:.0f}" for each in figures)
    print(f"| {case.name} | {case.unit or case.workload.unit} | {cells} |", flush=True)
    return summary


async def _watch_memory(fleet: EchoFleet, sizes: list[int]) -> None:
    while True:
        sizes.append(fleet.gateway.memory_info().rss)
        await asyncio.sleep(0.1)


def _speech(seconds: int, rate: int = SAMPLE_RATE) -> InputClip:
    clip = read_clip(inputs.READINGS[0], rate)
    return dataclasses.replace(clip, samples=np.resize(clip.samples, seconds * rate)).varied()


def _as_mp3(clip: InputClip) -> list[InputClip]:
    """Made beforehand, since encoding would take the client longer than the request."""

    def encoded(gain: float) -> InputClip:
        samples = (clip.samples / 2**15 * gain).astype(np.float32)
        encode_whole(AudioFormat.MP3, [samples], file := io.BytesIO())
        return dataclasses.replace(clip, name="clip.mp3", data=file.getvalue())

    return [encoded(gain) for gain in np.linspace(0.5, 1, _DISTINCT_CLIPS)]


class _Padded(InputClip):
    """A short WAV with a large chunk that is not sound, so that its upload is most of the work."""

    def __init__(self, **clip: object) -> None:
        junk = b"JUNK" + _PADDING_BYTES.to_bytes(4, "little") + bytes(_PADDING_BYTES)
        super().__init__(**clip | {"data": clip["data"] + junk})

    def varied(self) -> InputClip:
        return _Padded(**vars(super().varied()))
