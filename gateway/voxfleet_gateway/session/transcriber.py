"""Transcribes a call's speech: partial results during a turn, then exactly one final result."""

import asyncio
import itertools
import operator
from collections import deque
from dataclasses import replace

from prometheus_client import Counter

from voxfleet_gateway.asr.pipeline import transcribe_whole
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.schemas.errors import to_voxfleet_error
from voxfleet_gateway.session.context import CallContext
from voxfleet_gateway.session.events import EventSink, FinalTranscript, PartialTranscript
from voxfleet_gateway.session.items import TranscriptionTask, UserSpeech
from voxfleet_shared.errors import VoxfleetError
from voxfleet_shared.messages import SAMPLE_RATE, Capability
from voxfleet_shared.text import split_words

_MIN_LANGUAGE_ID_S = 2.5
"""A shorter clip can sound like any language."""
_MAX_BACKLOG_S = 600
_MAX_PENDING_FINALS = 64
_CONCURRENCY = 2
"""Low, so that a backlog waits here and not in the workers' queues, ahead of other calls."""
_PARTIALS_DROPPED = Counter("voxfleet_partials_dropped", "Partial results skipped for load")


class PartialResults:
    """Clients append each partial result, so a word is emitted only when two passes agree on it."""

    def __init__(self, events: EventSink, item_id: str, part_index: int = 0) -> None:
        self.item_id = item_id
        self.part_index = part_index
        self._events = events
        self._emitted: list[str] = []
        self._last_pass: list[str] = []

    def add_hypothesis(self, text: str) -> None:
        words = split_words(text)[:-1]  # The last may be only half said.
        start = self._end_of_emitted(words)
        earlier = self._last_pass[self._end_of_emitted(self._last_pass) :]
        agreed = sum(itertools.takewhile(bool, map(operator.eq, words[start:], earlier)))
        self._last_pass = words
        self._emit(words[start : start + agreed])

    def finish(self, text: str) -> None:
        words = split_words(text)
        self._emit(words[self._end_of_emitted(words) :])

    def _end_of_emitted(self, words: list[str]) -> int:
        """A later pass may split the emitted words a little differently."""
        count, last = len(self._emitted), _normalise(self._emitted[-2:])
        near = (count + shift for shift in (0, 1, -1, 2, -2, 3, -3) if count + shift >= len(last))
        return next((at for at in near if _normalise(words[at - len(last) : at]) == last), count)

    def _emit(self, words: list[str]) -> None:
        if words:
            self._emitted += words
            self._events.put(PartialTranscript(self.item_id, self.part_index, "".join(words)))


def _normalise(words: list[str]) -> list[str]:
    return ["".join(filter(str.isalnum, word)).casefold() for word in words]


class LiveTranscriber:
    def __init__(self, call: CallContext) -> None:
        self._call = call
        self._language: str | None = None
        self._finals: deque[asyncio.Task[None]] = deque()
        self._backlog_s: dict[TranscriptionTask, float] = {}
        self._slots = asyncio.Semaphore(_CONCURRENCY)

    def start(self, speech: UserSpeech) -> None:
        """Start transcribing the new segments, if the client or the model needs their text."""
        call = self._call
        if call.config.emit_transcripts or not call.model_takes_audio():
            for segment in (each for each in speech.segments if not each.transcription):
                task = call.tasks.create_task(self._transcribe(segment.samples))
                segment.transcription = task
                call.backend.live_transcriptions.add(task)
                task.add_done_callback(call.backend.live_transcriptions.discard)
                self._backlog_s[task] = segment.seconds
                task.add_done_callback(self._backlog_s.pop)

    def admit_partial(self) -> bool:
        """A partial pass runs only if the workers have capacity beyond this gateway's calls."""
        backend, model = self._call.backend, self._call.config.transcription.model
        name = backend.catalog.name_of(model, Capability.TRANSCRIPTION)
        is_admitted = len(backend.live_transcriptions) < backend.catalog.capacity(name)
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

    async def catch_up(self) -> None:
        """Backpressure, for a client that sends audio faster than the workers transcribe it."""
        while len(self._finals) > _MAX_PENDING_FINALS:
            await asyncio.wait([self._finals[0]])
        while sum(self._backlog_s.values()) > _MAX_BACKLOG_S:
            await asyncio.wait(list(self._backlog_s), return_when=asyncio.FIRST_COMPLETED)

    async def _transcribe(self, samples: Samples) -> Transcript | VoxfleetError:
        backend, config = self._call.backend, self._call.config
        is_short = len(samples) < _MIN_LANGUAGE_ID_S * SAMPLE_RATE
        try:
            async with self._slots:
                request = await config.transcription_request(backend)
                request = self._with_last_language(request) if is_short else request
                transcript = await transcribe_whole(backend, request, samples)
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
        if earlier:
            await asyncio.wait([earlier])
        if call.config.emit_transcripts:
            if isinstance(result, Transcript):
                speech.emitted_text = result.text
                partials.finish(result.text)
            call.events.put(
                FinalTranscript(partials.item_id, partials.part_index, result, speech.seconds)
            )
        if speech.text is not None and not call.model_takes_audio():
            speech.segments = ()  # Only the text is needed from now on.
