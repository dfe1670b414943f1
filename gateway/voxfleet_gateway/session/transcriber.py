"""Transcribes a call's speech: partial results during a turn, then exactly one final result."""

import asyncio
from collections import deque
from dataclasses import replace

from prometheus_client import Counter

from voxfleet_gateway.asr.pipeline import transcribe_whole
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.backend.usage import hold_usage
from voxfleet_gateway.schemas.errors import to_voxfleet_error
from voxfleet_gateway.session.context import CallContext
from voxfleet_gateway.session.events import FinalTranscript
from voxfleet_gateway.session.items import TranscriptionTask, UserSpeech
from voxfleet_gateway.session.partials import PartialResults
from voxfleet_gateway.storage.usage import Usage
from voxfleet_shared.errors import UnknownModelError, VoxfleetError
from voxfleet_shared.messages import SAMPLE_RATE, Capability

_MIN_LANGUAGE_ID_S = 2.5
"""A shorter clip can sound like any language."""
_MAX_BACKLOG_S = 600
_MAX_PENDING_FINALS = 64
_CONCURRENCY = 2
"""Low, so that a backlog waits here and not in the workers' queues, ahead of other calls."""
_PARTIALS_DROPPED = Counter("voxfleet_partials_dropped", "Partial results skipped for load")


class LiveTranscriber:
    def __init__(self, call: CallContext) -> None:
        self._call = call
        self._language: str | None = None
        self._finals: deque[asyncio.Task[None]] = deque()
        self._backlog_s: dict[TranscriptionTask, float] = {}
        self._slots = asyncio.Semaphore(_CONCURRENCY)

    def start(self, speech: UserSpeech) -> None:
        """Start transcribing the new segments, if anything needs their text."""
        call, detection = self._call, self._call.config.turn_detection
        is_needed = call.config.emit_transcripts or not call.model_takes_audio()
        if is_needed or (detection and detection.semantic and self._is_served()):
            for segment in (each for each in speech.segments if not each.transcription):
                segment.transcription = self._create_task(segment.samples)

    def start_partial(self, samples: Samples, is_tail: bool) -> TranscriptionTask:
        """A tail is too short to identify its language, so it keeps that of its segment's start."""
        return self._create_task(samples, with_words=True, is_tail=is_tail)

    def start_probe(self, samples: Samples) -> TranscriptionTask:
        """For a word or two that is wanted at once, however unsure. No second model is asked."""
        return self._create_task(samples, is_tail=True, is_probe=True)

    def admit_partial(self) -> bool:
        """A partial pass runs only if the workers have capacity beyond this gateway's calls."""
        backend = self._call.backend
        is_admitted = len(backend.live_transcriptions) < backend.catalog.capacity(self._model())
        _PARTIALS_DROPPED.inc(not is_admitted)
        return is_admitted

    def finalise(self, speech: UserSpeech, partials: PartialResults) -> None:
        """Emit the final result when it is ready, after those of all earlier speech."""
        if not speech.is_transcribed:
            return
        earlier = self._finals[-1] if self._finals else None
        final = self._call.tasks.create_task(self._emit_final(speech, partials, earlier))
        self._finals.append(final)
        final.add_done_callback(lambda _: self._finals.popleft())

    async def count_usage(self, speech: UserSpeech) -> None:
        """For a clip that is never finalised, because it is not added to the history."""
        if speech.is_transcribed:
            self._count(speech, await speech.transcript())

    async def catch_up(self) -> None:
        """Backpressure, for a client that sends audio faster than the workers transcribe it."""
        while len(self._finals) > _MAX_PENDING_FINALS:
            await asyncio.wait([self._finals[0]])
        while sum(self._backlog_s.values()) > _MAX_BACKLOG_S:
            await asyncio.wait(list(self._backlog_s), return_when=asyncio.FIRST_COMPLETED)

    def _count(self, speech: UserSpeech, result: Transcript | VoxfleetError) -> None:
        if isinstance(result, Transcript):
            usage = Usage(requests=1, audio_seconds=speech.seconds)
            self._call.backend.usage.add(result.model, usage)

    def _model(self) -> str:
        model = self._call.config.transcription.model
        try:
            return self._call.backend.catalog.name_of(model, Capability.TRANSCRIPTION)
        except UnknownModelError:  # A reload has removed it, which each turn's result reports.
            return model

    def _is_served(self) -> bool:
        return self._call.backend.catalog.is_ready(self._model())

    def _create_task(
        self,
        samples: Samples,
        with_words: bool = False,
        is_tail: bool = False,
        is_probe: bool = False,
    ) -> TranscriptionTask:
        work = self._transcribe(samples, with_words, is_tail, is_probe)
        task = self._call.tasks.create_task(work)
        self._call.backend.live_transcriptions.add(task)
        task.add_done_callback(self._call.backend.live_transcriptions.discard)
        self._backlog_s[task] = len(samples) / SAMPLE_RATE
        task.add_done_callback(self._backlog_s.pop)
        return task

    async def _transcribe(
        self, samples: Samples, with_words: bool, is_tail: bool, is_probe: bool
    ) -> Transcript | VoxfleetError:
        backend, config = self._call.backend, self._call.config
        is_short = is_tail or len(samples) < _MIN_LANGUAGE_ID_S * SAMPLE_RATE
        try:
            async with self._slots:
                request = await config.transcription_request(backend)
                request = self._with_last_language(request) if is_short else request
                request = replace(request, keeps_unsure_text=is_probe)
                asked = request.decoding
                if with_words:
                    asked = asked.model_copy(update={"with_words": True})
                # The end of a turn is judged by log probabilities, which the client may not want.
                is_semantic = config.turn_detection and config.turn_detection.semantic
                decoding = asked.model_copy(update={"with_logprobs": True} if is_semantic else {})
                request = replace(request, decoding=decoding)
                with hold_usage():  # Passes overlap, so only a final result counts.
                    transcript = await transcribe_whole(backend, request, samples)
                transcript = replace(transcript, decoding=asked)
        except Exception as error:
            return to_voxfleet_error(error)
        if not is_short and transcript.languages:
            self._language = transcript.languages[0]
        return transcript

    def _with_last_language(self, request: TranscriptionRequest) -> TranscriptionRequest:
        if self._language not in (request.decoding.languages or request.model.languages):
            return request
        decoding = request.decoding.model_copy(update={"languages": (self._language,)})
        model = request.model.for_languages(decoding.languages)
        return replace(request, model=model, decoding=decoding)

    async def _emit_final(
        self, speech: UserSpeech, partials: PartialResults, earlier: asyncio.Task[None] | None
    ) -> None:
        call, result = self._call, await speech.transcript()
        self._count(speech, result)
        if earlier:
            await asyncio.wait([earlier])
        if call.config.emit_transcripts:
            if isinstance(result, Transcript):
                speech.emitted_text = result.text
                partials.add_final(result.text)
            call.events.put(
                FinalTranscript(partials.item_id, partials.part_index, result, speech.seconds)
            )
        if speech.text is not None and not call.model_takes_audio():
            speech.segments = ()  # Only the text is needed from now on.
