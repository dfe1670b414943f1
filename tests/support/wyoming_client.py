"""Requests as Home Assistant makes them. The clients' environment imports this too."""

import re

from wyoming.asr import Transcribe
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncClient
from wyoming.info import Describe, Info
from wyoming.tts import Synthesize, SynthesizeChunk, SynthesizeStart, SynthesizeStop

_CHUNK_SAMPLES = 1024


def address_in(log):
    return re.search(r"Wyoming is at (tcp://[\d.:]+)", log)[1]


def connect(address):
    return AsyncClient.from_uri(address, read_timeout=300)


def recording(pcm, rate=16_000, width=2, channels=1, **options):
    """The events of a transcription. `options` are those of `transcribe`."""
    size, shape = _CHUNK_SAMPLES * width * channels, (rate, width, channels)
    chunks = (AudioChunk(*shape, pcm[at : at + size]) for at in range(0, len(pcm), size))
    return [Transcribe(**options), AudioStart(*shape), *chunks, AudioStop()]


def text_stream(*pieces, voice=None):
    chunks, whole = map(SynthesizeChunk, pieces), Synthesize("".join(pieces), voice)
    return [SynthesizeStart(voice), *chunks, whole, SynthesizeStop()]


async def send(client, events):
    for event in events:
        await client.write_event(event.event())


async def read_until(client, last=None):
    """Up to an event of that type, or to the end of the connection."""
    events = []
    while event := await client.read_event():
        events.append(event)
        if event.type == last:
            break
    return events


async def exchange(address, events, last=None):
    async with connect(address) as client:
        await send(client, events)
        return await read_until(client, last)


async def describe(address):
    return Info.from_event((await exchange(address, [Describe()], "info"))[-1])


async def transcript(address, pcm, **options):
    *_, last = await exchange(address, recording(pcm, **options), "transcript")
    assert last.type == "transcript", last
    return last.data["text"]


def audio_of(events):
    return b"".join(event.payload for event in events if event.type == "audio-chunk")


def error_of(events):
    assert events[-1].type == "error", events
    return events[-1].data
