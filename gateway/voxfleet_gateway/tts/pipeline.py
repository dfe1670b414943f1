"""The TTS pipeline: streaming text in, audio out, in order."""

import asyncio
import contextlib
import functools
import itertools
import re
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.audio.samples import Samples, resample
from voxfleet_gateway.audio.tempo import TimeStretcher
from voxfleet_gateway.backend import TIME_TO_FIRST_AUDIO, Backend, FirstOutputTimer
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.limits import offload
from voxfleet_gateway.schemas.notices import Notice
from voxfleet_gateway.schemas.speech import SpeechFields
from voxfleet_gateway.tts.frontend.chunker import Pacer, TextChunk, TextChunker
from voxfleet_gateway.tts.frontend.markup import outline
from voxfleet_gateway.tts.frontend.pauses import Pause
from voxfleet_gateway.tts.synthesis import ChunkRequest, synthesise_chunk
from voxfleet_gateway.tts.usage import SpeechTally
from voxfleet_gateway.tts.voice_trials import VoiceTrials, is_voice_failure
from voxfleet_gateway.tts.voices.directory import VoiceDirectory
from voxfleet_gateway.tts.voices.selection import VoiceSelection
from voxfleet_gateway.tts.voices.voice import Voice
from voxfleet_gateway.tts.words import ChunkWords, estimate_words, time_words
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.chat import ChatDelta
from voxfleet_shared.concurrency import chain_prefetched
from voxfleet_shared.errors import InvalidRequestError, VoxfleetError
from voxfleet_shared.language_id import is_identifier_loaded
from voxfleet_shared.messages import Priority, Role
from voxfleet_shared.speech import AudioChunk

Step = TextChunk | ChunkWords | Samples

_STEP_CHARACTERS = 256
"""How much text the frontend takes in one turn of the event loop."""
_PACED_STEP_CHARACTERS = 24
_BYTES_PER_CHARACTER = 32
"""For `offload`: outlining a character takes as long as parsing so many bytes."""
_EAGER_CHUNKS = 2
"""Later chunks are made ahead of playback, so they can wait until their tokens are known good."""
_LEAD_SHARE = 0.6
"""A chunk is urgent if all the speech before it is shorter than this share of it."""
_MAX_IGNORED_FIELDS = 16
_MIN_SPEED, _MAX_SPEED = 0.25, 4
_TRIAL_WAIT_S, _PACED_TRIAL_WAIT_S = 30, 4
"""How long a stream, and a call, waits for the voices of other languages to be downloaded."""


@dataclass(frozen=True)
class SpeechRequest:
    selection: VoiceSelection
    speed: float = 1
    instructions: str = ""
    seed: int | None = None
    normalize: bool = True
    lexicon: Mapping[str, str] = field(default_factory=dict)
    live: bool = True
    """The audio is streamed, so time to first audio matters more than total time."""
    paced: bool = False
    """Also split chunks by the clock, to keep playback fed. A seed then cannot repeat them."""
    priority: Priority = Priority.REQUEST
    synthesiser: Callable[[Backend, ChunkRequest], AsyncGenerator[AudioChunk]] = synthesise_chunk
    """A job supplies one that replays finished chunks from its journal."""
    is_reply: bool = False
    """The text is an LLM's, so no markup in it switches voice."""

    @property
    def notices(self) -> list[Notice]:
        """Every warning so far. For a whole text, those that can be foreseen precede its audio."""
        return self.selection.notices

    @property
    def models(self) -> list[ServedModel]:
        return list({voice.model.name: voice.model for voice in self.selection.voices()}.values())

    @property
    def times_words(self) -> bool:
        """Otherwise some words' times are estimated, and come after their chunk's audio."""
        is_cloned = any(voice.reference for voice in self.selection.voices())
        return not (is_cloned or self.selection.has_untimed_voice)


def parse_speech(given: dict[str, Any]) -> SpeechFields:
    fields = SpeechFields.parse(given)
    if not any(map(str.isalnum, fields.input)):
        raise empty_input_error()
    return fields


def empty_input_error() -> InvalidRequestError:
    message = "The input is empty or has nothing that can be spoken: it needs letters or digits."
    return InvalidRequestError(message, param="input")


async def prepare_speech(backend: Backend, fields: SpeechFields) -> SpeechRequest:
    lexicon = {**backend.settings.lexicon, **fields.lexicon}
    selection = await select_voices(
        backend,
        fields.model,
        fields.voice,
        fields.input,
        fields.language,
        fields.normalize,
        lexicon,
    )
    if not selection:
        raise empty_input_error()
    instructions = fields.instructions.strip()
    return SpeechRequest(
        selection, fields.speed, instructions, fields.seed, fields.normalize, lexicon, fields.stream
    )


async def select_voices(
    backend: Backend,
    model: str,
    voice: str,
    text: str,
    language: str = "",
    normalize: bool = True,
    lexicon: Mapping[str, str] = {},
) -> VoiceSelection | None:
    """Check a whole text now, because an error cannot be returned once audio is streaming.

    None means that the text has nothing to speak.
    """
    size = _BYTES_PER_CHARACTER * (len(text) + sum(map(len, lexicon)))
    checked = await offload(size, lambda: outline(text, normalize))
    if not checked.has_speech:
        return None
    selection = await VoiceDirectory(backend).select(model, voice, language, checked.voices)
    selection.record_markup(checked.notices)
    survey = functools.partial(selection.survey, checked.by_voice, exempt=lexicon)
    await (offload(size, survey) if is_identifier_loaded() else asyncio.to_thread(survey))
    return selection


def ignored_fields(fields: SpeechFields, request: SpeechRequest) -> list[str]:
    """The fields that are unknown, or that a voice cannot honour."""
    names = [re.sub(r"[^\w-]", "_", name[:40], flags=re.ASCII) for name in fields.model_extra or ()]
    if not all(voice.reference for voice in request.selection.voices()):
        given = {"instructions": fields.instructions.strip(), "seed": fields.seed is not None}
        names[:0] = filter(given.get, given)
    return names[:_MAX_IGNORED_FIELDS]


async def spoken_text(request: SpeechRequest, text: str) -> str:
    """The text as it would be spoken, if each voice that it needs can be downloaded."""

    async def whole() -> AsyncIterator[str]:
        yield text

    items = _run_frontend(request, whole())
    return " ".join([item[0].text async for item in items if not isinstance(item, Pause)])


async def speak(
    backend: Backend, request: SpeechRequest, texts: AsyncIterator[str]
) -> AsyncGenerator[Samples]:
    """Yield non-empty blocks of audio at `OUTPUT_RATE`."""
    async with contextlib.aclosing(speak_with_chunks(backend, request, texts)) as steps:
        async for step in steps:
            if not isinstance(step, TextChunk | ChunkWords):
                yield step


async def speak_with_chunks(
    backend: Backend, request: SpeechRequest, texts: AsyncIterator[str]
) -> AsyncGenerator[Step]:
    """As `speak`, but also yield each text chunk just before its first block, and its words."""
    tally, is_complete = SpeechTally(), False
    try:
        async with contextlib.aclosing(_speak(backend, request, tally.read(texts), tally)) as steps:
            async for step in steps:
                yield step
        tally.finish()
        is_complete = True
    finally:
        if is_complete or request.live:  # A stream that was cut short counts as far as it got.
            backend.usage.add_all(tally.by_model())
    await backend.usage.written()


async def _speak(
    backend: Backend, request: SpeechRequest, texts: AsyncIterator[str], tally: SpeechTally
) -> AsyncGenerator[Step]:
    synthesis = _Synthesis(backend, request)
    if request.live and request.selection.voices() != [request.selection.default]:
        await synthesis.trials.try_all()
    items = _run_frontend(request, texts)
    steps = chain_prefetched((synthesis.run(item) async for item in items), synthesis.concurrency)
    pending: list[Step] = []
    samples, chunk_start_s, spoken_until_s, has_speech = 0, 0.0, 0.0, False
    async with contextlib.aclosing(steps):
        async for step in steps:
            if isinstance(step, _ChunkStart):
                tally.begin_chunk(step.model, step.chunk.end)
                chunk_start_s, has_speech = samples / OUTPUT_RATE, True
            elif isinstance(step, ChunkWords):
                step = step.placed(chunk_start_s, spoken_until_s)
                spoken_until_s = step.words[-1].end if step.words else spoken_until_s
            elif len(step):
                samples += len(step)
                tally.add_audio(len(step))
            else:
                continue
            pending.append(step.chunk if isinstance(step, _ChunkStart) else step)
            # A leading pause is held too, so that a voice that fails does so before any audio.
            while pending and has_speech:
                yield pending.pop(0)
    if not has_speech:
        request.selection.require_nothing_skipped()


async def speak_reply(
    backend: Backend, request: SpeechRequest, pieces: AsyncIterator[ChatDelta]
) -> AsyncGenerator[ChatDelta | Samples]:
    """Speak a chat reply while it is generated, and yield each delta before its audio."""
    deltas: list[ChatDelta] = []

    async def contents() -> AsyncIterator[str]:
        async for piece in pieces:
            deltas.append(piece)
            yield piece.content

    async with contextlib.aclosing(speak(backend, request, contents())) as blocks:
        async for block in blocks:
            while deltas:
                yield deltas.pop(0)
            yield block
    for piece in deltas:
        yield piece


@dataclass(frozen=True)
class _ChunkStart:
    chunk: TextChunk
    model: str


_Steps = AsyncGenerator[_ChunkStart | ChunkWords | Samples]


class _Synthesis:
    """Turns one request's items into audio, several at a time. Word times are each chunk's own."""

    def __init__(self, backend: Backend, request: SpeechRequest) -> None:
        self._backend, self._request = backend, request
        self._seed = secrets.randbits(63) if request.seed is None else request.seed
        self._numbers = itertools.count()
        self._vocoders: set[ModelStage] = set()
        self._has_audio = False
        self._characters = 0
        self._urgent: set[int] = set()
        """The chunks that playback would soon wait for."""
        wait_s = _PACED_TRIAL_WAIT_S if request.paced else _TRIAL_WAIT_S
        self.trials = VoiceTrials(backend, request.selection, request.priority, wait_s)

    def concurrency(self) -> int:
        if self._urgent or (self._request.live and not self._has_audio):
            return 1  # That chunk has the workers to itself.
        return 1 + max(1, sum(map(self._backend.registry.capacity, self._vocoders)))

    def run(self, item: tuple[TextChunk, Voice] | Pause) -> _Steps:
        if isinstance(item, Pause):
            return self._silence(item)
        (chunk, voice), number = item, next(self._numbers)
        self._vocoders.add(voice.model.stage(Role.VOCODER))
        has_little_lead = self._characters < _LEAD_SHARE * len(chunk.text)
        if self._request.live and voice.model.card.streams_audio and has_little_lead:
            self._urgent.add(number)
        self._characters += len(chunk.text)
        return self._speech(chunk, voice, number)

    async def _silence(self, pause: Pause) -> _Steps:
        seconds = pause.seconds / (self._request.speed if pause.is_structural else 1)
        yield np.zeros(round(seconds * OUTPUT_RATE), np.float32)

    async def _speech(self, chunk: TextChunk, voice: Voice, number: int) -> _Steps:
        """If an optional voice cannot be had, the chunk goes to the next best, or is skipped."""
        selection, has_begun = self._request.selection, False
        if not (voice.is_optional and self._request.live) or await self.trials.is_usable(voice):
            try:
                async with contextlib.aclosing(self._in_voice(chunk, voice, number)) as steps:
                    async for step in steps:
                        has_begun = True
                        yield step
                self._urgent.discard(number)
                return
            except VoxfleetError as error:
                if has_begun or not (voice.is_optional and is_voice_failure(error)):
                    raise
                selection.record_lost(voice)
        self._urgent.discard(number)
        for piece, other in selection.assign(chunk):
            async with contextlib.aclosing(self._speech(piece, other, number)) as steps:
                async for step in steps:
                    yield step

    async def _in_voice(self, chunk: TextChunk, voice: Voice, number: int) -> _Steps:
        request = self._request
        speed = min(max(request.speed * chunk.rate, _MIN_SPEED), _MAX_SPEED)
        card, is_early = voice.model.card, request.live and number < _EAGER_CHUNKS
        slowest, fastest = card.speed_range
        task = ChunkRequest(
            chunk.text,
            voice,
            request.instructions,
            self._seed + number,
            is_first=not number,
            eager=number in self._urgent if card.streams_audio else is_early,
            priority=request.priority,
            # Once a stream's headers have gone, a substitution could not be reported.
            or_default=voice.is_stock and not (request.live and self._has_audio),
            speed=min(max(speed, slowest), fastest),
            pronunciations=chunk.pronunciations,
        )
        stretcher = TimeStretcher(stretch := speed / task.speed)
        first_audio = FirstOutputTimer(TIME_TO_FIRST_AUDIO, voice.model.name)
        is_timed: bool | None = None
        untimed: list[Samples] = []
        async with contextlib.aclosing(request.synthesiser(self._backend, task)) as parts:
            async for audio in parts:
                self._has_audio = True
                request.selection.record_substitute(voice, audio.substitute)
                if task.is_first:
                    first_audio.end()
                block = await asyncio.to_thread(_postprocess, audio, stretcher)
                if is_timed is None:
                    yield _ChunkStart(chunk, voice.model.name)
                    if is_timed := bool(audio.words):
                        yield time_words(chunk, audio.words, stretch)
                untimed += [] if is_timed else [block]
                yield block
        yield (tail := stretcher.finish())
        if untimed:
            request.selection.has_untimed_voice = True
            yield estimate_words(chunk, [*untimed, tail])


async def _run_frontend(
    request: SpeechRequest, texts: AsyncIterator[str]
) -> AsyncIterator[tuple[TextChunk, Voice] | Pause]:
    """Chunk the text lazily, so that a long text starts as soon as a short one."""
    selection, pacer = request.selection, Pacer(request.speed)
    chunker = TextChunker(
        selection.language_of,
        request.normalize,
        request.lexicon,
        is_reply=request.is_reply,
        # A reply's first clause is written sooner than its first sentence, whatever the model.
        short_start=request.is_reply or not selection.voices()[0].model.card.streams_audio,
    )
    step = _PACED_STEP_CHARACTERS if request.paced else _STEP_CHARACTERS

    async def batches() -> AsyncIterator[Sequence[TextChunk | Pause]]:
        async for text in texts:
            for at in range(0, len(text), step):
                yield chunker.feed(text[at : at + step])
                if request.paced:
                    yield pacer.flush_due(chunker)
                await asyncio.sleep(0)  # Other requests get a turn, even if this made no chunk.
        yield chunker.finish()

    async for batch in batches():
        selection.record_markup(chunker.notices)
        for item in batch:
            if isinstance(item, Pause):
                yield item
            else:
                for piece in selection.assign(item):
                    yield piece
            pacer.record(item)


def _postprocess(audio: AudioChunk, stretcher: TimeStretcher) -> Samples:
    return stretcher.feed(resample(audio.samples, audio.rate, OUTPUT_RATE))
