"""Transcribes a call's speech, and gives the client one final result for each utterance."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from prometheus_client import Counter

from voxfleet_gateway.asr.pipeline import transcript_of
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.schemas.errors import error_body, explained
from voxfleet_gateway.session.call import Call
from voxfleet_gateway.session.captions import TRANSCRIPTION, Caption
from voxfleet_gateway.session.models import model_hears, transcription_for
from voxfleet_gateway.session.utterance import Hearing, Stretch, Utterance
from voxfleet_shared.errors import VoxfleetError
from voxfleet_shared.messages import SAMPLE_RATE, Capability

_TELLING_S = 2.5
"""A shorter clip can sound like any language."""
_MOST_BEHIND_S = 600
_MOST_BEHIND = 64
_AT_ONCE = 2
"""So that a backlog waits here, and not in the queues ahead of other calls."""
_PARTIALS_DROPPED = Counter("voxfleet_partials_dropped", "Partial results skipped for load")


class Scribe:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._language: str | None = None
        self._finals: deque[asyncio.Task[None]] = deque()
        self._unheard_s: dict[Hearing, float] = {}
        self._slots = asyncio.Semaphore(_AT_ONCE)

    def hear(self, stretches: Sequence[Stretch]) -> Utterance:
        """Start transcribing those that are new, if the client or the model needs their text."""
        call = self._call
        if call.options.transcription or not model_hears(call.backend, call.options):
            for stretch in (each for each in stretches if not each.hearing):
                stretch.hearing = call.tasks.create_task(self._transcribe(stretch.samples))
                call.backend.live_transcriptions.add(stretch.hearing)
                stretch.hearing.add_done_callback(call.backend.live_transcriptions.discard)
                self._unheard_s[stretch.hearing] = stretch.seconds
                stretch.hearing.add_done_callback(self._unheard_s.pop)
        return Utterance(stretches)

    def has_time_for_partial(self) -> bool:
        """Only if the workers could start it at once, beside all that this gateway's calls need."""
        backend, asked = self._call.backend, self._call.options.transcription
        assert asked
        name = backend.catalog.name_of(asked.model, Capability.TRANSCRIPTION)
        has_time = len(backend.live_transcriptions) < backend.catalog.capacity(name)
        _PARTIALS_DROPPED.inc(not has_time)
        return has_time

    def conclude(self, utterance: Utterance, caption: Caption) -> None:
        if not utterance.is_transcribed:
            return
        earlier = self._finals[-1] if self._finals else None
        final = self._call.tasks.create_task(self._conclude(utterance, caption, earlier))
        self._finals.append(final)
        final.add_done_callback(lambda _: self._finals.popleft())

    async def catch_up(self) -> None:
        """Holds back a client that sends faster than the workers can hear."""
        while len(self._finals) > _MOST_BEHIND:
            await asyncio.wait([self._finals[0]])
        while sum(self._unheard_s.values()) > _MOST_BEHIND_S:
            await asyncio.wait(list(self._unheard_s), return_when=asyncio.FIRST_COMPLETED)

    async def _transcribe(self, samples: Samples) -> Transcript | VoxfleetError:
        options, is_telling = self._call.options, len(samples) >= _TELLING_S * SAMPLE_RATE
        try:
            async with self._slots:
                request = await transcription_for(self._call.backend, options)
                request = request if is_telling else self._in_last_language(request)
                transcript = await transcript_of(self._call.backend, request, samples)
        except Exception as error:
            return explained(error)
        if is_telling and transcript.languages:
            self._language = transcript.languages[0]
        return transcript

    def _in_last_language(self, request: TranscriptionRequest) -> TranscriptionRequest:
        if self._language not in (request.decoding.languages or request.model.card.languages):
            return request
        decoding = request.decoding.model_copy(update={"languages": (self._language,)})
        return replace(request, decoding=decoding)

    async def _conclude(
        self, utterance: Utterance, caption: Caption, earlier: asyncio.Task[None] | None
    ) -> None:
        call, transcript = self._call, await utterance.transcript()
        if earlier:
            await asyncio.wait([earlier])
        if call.options.transcription and isinstance(transcript, VoxfleetError):
            call.outbox.emit(f"{TRANSCRIPTION}.failed", **caption.place, **error_body(transcript))
        elif call.options.transcription and isinstance(transcript, Transcript):
            utterance.shown = transcript.text
            caption.finish(transcript.text)
            fields = _completed(transcript, utterance.seconds)
            call.outbox.emit(f"{TRANSCRIPTION}.completed", **caption.place, **fields)
        if not model_hears(call.backend, call.options):
            utterance.keep_only_text()


def _completed(transcript: Transcript, seconds: float) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "transcript": transcript.text,
        "languages": [{"code": code} for code in transcript.languages],
        "usage": {"type": "duration", "seconds": round(seconds, 3)},
    }
    if transcript.decoding.with_logprobs:
        fields["logprobs"] = [each.model_dump() for each in transcript.logprobs]
    return fields
