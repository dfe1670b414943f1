"""Fetches speech as server-sent events, which alone carry its words and its warnings' messages."""

import base64
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import httpx2
import numpy as np

from voxfleet.client import raise_for_error
from voxfleet.fleets import FleetTarget
from voxfleet_gateway.audio.encoding import OUTPUT_RATE, FileEncoder, encoder_delay_s
from voxfleet_gateway.jobs.stored_words import store_words
from voxfleet_gateway.schemas.notices import WarningObject
from voxfleet_gateway.schemas.transcription import CueLimits
from voxfleet_gateway.tts.words import TimedWord
from voxfleet_shared.errors import VoxfleetError
from voxfleet_shared.formats import AudioFormat, TranscriptFormat

_BROKE_OFF = "the speech broke off; see the fleet's log"


@dataclass
class ReceivedSpeech:
    text: str
    normalize: bool
    seconds: float = 0
    chunks: list[list[TimedWord]] = field(default_factory=list)
    warnings: list[WarningObject] = field(default_factory=list)

    def subtitles(self, format: TranscriptFormat, cue_fields: dict[str, float]) -> str:
        words = store_words(self.text, self.chunks, self.normalize)
        limits = CueLimits(
            int(cue_fields.get("max_line_width", CueLimits.columns)),
            int(cue_fields.get("max_line_count", CueLimits.lines)),
            cue_fields.get("max_cue_seconds", CueLimits.seconds),
        )
        return words.subtitles(format, self.seconds, limits)


async def fetch_speech(
    fleet: FleetTarget, fields: dict[str, Any], format: AudioFormat, sink: BinaryIO, is_file: bool
) -> ReceivedSpeech:
    """Write the audio to `sink`. A file is encoded here, so that its header has its true length."""
    speech = ReceivedSpeech(fields["input"], fields["normalize"])
    encoder = FileEncoder(format, sink) if is_file else None
    delay_s = encoder_delay_s(format, is_stream=False) if is_file else 0
    sent_format = AudioFormat.PCM if is_file else format
    body = fields | {"model": fleet.model, "response_format": sent_format, "stream_format": "sse"}
    async with fleet.client() as client:
        async for event in _events(client, body):
            if event["type"] == "speech.audio.words":
                speech.chunks.append(
                    [
                        TimedWord(it["word"], offset, it["start"] + delay_s, it["end"] + delay_s)
                        for it, offset in zip(event["words"], event["offsets"], strict=True)
                    ]
                )
            elif event["type"] == "speech.audio.done":
                speech.warnings = event.get("warnings", [])
            elif encoder:
                samples = np.frombuffer(base64.b64decode(event["audio"]), "<i2") / np.float32(2**15)
                speech.seconds += len(samples) / OUTPUT_RATE
                encoder.write(samples)
            else:
                sink.write(base64.b64decode(event["audio"]))
                sink.flush()
    if encoder:
        encoder.close()
    return speech


async def _events(client: httpx2.AsyncClient, body: dict[str, Any]) -> AsyncIterator[Any]:
    """Raises unless the speech is complete."""
    is_done = False
    try:
        async with client.stream("POST", "/v1/audio/speech", json=body) as response:
            await raise_for_error(response)
            async for message in httpx2.EventSource(response):
                if error := (event := json.loads(message.data)).get("error"):
                    raise VoxfleetError(f"the speech broke off: {error['message']}")
                is_done = event["type"] == "speech.audio.done"
                yield event
    except httpx2.HTTPError as error:
        raise VoxfleetError(f"{_BROKE_OFF}: {error!r}") from None
    if not is_done:
        raise VoxfleetError(_BROKE_OFF)
