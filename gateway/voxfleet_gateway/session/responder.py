"""A call's responses: each one's life and items, and barge-in, prefill and speculation."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import replace

from prometheus_client import Counter, Histogram

from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.backend.usage import hold_usage
from voxfleet_gateway.schemas.errors import to_voxfleet_error
from voxfleet_gateway.schemas.fields import MAX_CONVERSATION_CHARS
from voxfleet_gateway.session import events
from voxfleet_gateway.session.config import ReadAloud, ResponseConfig, TurnDetectionConfig
from voxfleet_gateway.session.context import CallContext
from voxfleet_gateway.session.events import CommandError
from voxfleet_gateway.session.generation import ResponseGenerator, Source, prefill
from voxfleet_gateway.session.items import (
    AssistantSpeech,
    FunctionCallItem,
    Item,
    MessageItem,
    TextPart,
    new_id,
    snapshot,
)
from voxfleet_gateway.tts.words import ChunkWords
from voxfleet_shared.errors import VoxfleetError

_MAX_CHAT_RESPONSES = 16
_MAX_READ_ALOUD_RESPONSES = 1000
_AUDIO_EVENT_SAMPLES = OUTPUT_RATE // 5
_LATENCY = Histogram("voxfleet_response_latency_seconds", "From the end of speech", ["stage"])
_SPECULATIVE = Counter("voxfleet_drafts", "Speculative responses begun in a pause", ["outcome"])


class LiveResponse:
    """Its items are at most one message, and then any function calls.

    Its work starts at once, but it emits nothing until it is opened. Until then it is speculative.
    Responses that share a `queue` run one at a time.
    """

    def __init__(
        self, call: CallContext, generator: ResponseGenerator, in_history: bool, queue: asyncio.Lock
    ) -> None:
        self.id = new_id("resp")
        self.generator = generator
        self.reads_aloud = isinstance(generator.source, ReadAloud)
        text = generator.source.text if isinstance(generator.source, ReadAloud) else ""
        self.queued_characters = len(text) + generator.config.tag_size
        self.history = call.history if in_history else None
        self.items: list[Item] = []
        self.playback_end = 0.0
        """When a client that plays the audio as it comes will be done, on the monotonic clock."""
        self._events, self._playback = call.events, call.playback
        self._part = AssistantSpeech() if generator.config.speaks else TextPart()
        self._text = ""
        self._opened = asyncio.Event()
        self._requested_at = 0.0
        self._on_end: Callable[[], None] | None = None
        self._task = call.tasks.create_task(self._run_metered(queue))

    def open(self, on_end: Callable[[], None], speech_end: float | None = None) -> None:
        self._on_end, self._requested_at = on_end, speech_end or time.monotonic()
        if speech_end:
            self.generator.mark("turn_end")
        self._events.put(events.ResponseUpdate(*self._header))
        self._opened.set()

    def cancel(self, reason: events.EndReason = "cancelled") -> None:
        """The response ends in this step, so its task can emit nothing afterwards."""
        self._task.cancel()
        self._end(reason)

    @property
    def _header(self) -> tuple[str, str | None, ResponseConfig]:
        return self.id, self.history.id if self.history else None, self.generator.config

    @property
    def _position(self) -> tuple[str, int, str]:
        """The fields of an `OutputEvent` about the newest item."""
        return self.id, len(self.items) - 1, self.items[-1].id

    async def _run_metered(self, queue: asyncio.Lock) -> None:
        """A speculative response that is discarded is not usage."""
        try:
            with hold_usage() as used:
                await self._run(queue)
        finally:
            if self._opened.is_set():
                self.generator.backend.usage.add_all(used)

    async def _run(self, queue: asyncio.Lock) -> None:
        try:
            async with queue, contextlib.aclosing(self.generator.stream()) as outputs:
                async for output in outputs:
                    await self._opened.wait()
                    if not self.items:
                        self._open_message()
                    if isinstance(output, str):
                        self._add_text(output)
                    elif isinstance(output, ChunkWords):
                        assert isinstance(self._part, AssistantSpeech)
                        self._part.words += output.words
                    else:
                        await self._add_audio(output)
        except Exception as error:
            await self._opened.wait()
            self._end("failed", to_voxfleet_error(error))
            return
        await self._opened.wait()
        # Calls come in the same step as the end, so that a client which answers one at once finds
        # no response active.
        for call in self.generator.tool_calls:
            self._close_message(is_complete=True)
            self._open_item(item := FunctionCallItem(new_id("call"), call.name, ""))
            item.arguments = call.arguments
            self._events.put(events.FunctionCalled(*self._position, replace(item)))
            self._close_item(is_complete=True)
        finish = self.generator.finish
        if finish and finish.filtered:
            self._end("content_filter")
        else:
            self._end("max_tokens" if finish and finish.cut_off else "completed")

    def _add_text(self, text: str) -> None:
        self._text += text
        self._part.append(text)
        self._events.put(events.TextOutput(*self._position, text, self._part.is_audio))

    async def _add_audio(self, samples: Samples) -> None:
        """Audio goes out a little at a time, so that a barge-in finds none of it queued."""
        assert isinstance(self._part, AssistantSpeech)
        self.generator.mark("first_audio")
        seconds = len(samples) / OUTPUT_RATE
        self._part.seconds += seconds
        self.playback_end = max(self.playback_end, time.monotonic()) + seconds
        self._playback.add(self._part, seconds)
        for at in range(0, len(samples), _AUDIO_EVENT_SAMPLES):
            await self._events.drain()
            block = samples[at : at + _AUDIO_EVENT_SAMPLES]
            self._events.put(events.AudioOutput(*self._position, block))

    def _open_message(self) -> None:
        self._open_item(message := MessageItem("assistant", ()))
        message.parts = (self._part,)
        part = TextPart("", self._part.is_audio)
        self._events.put(events.ContentUpdate(*self._position, part, is_done=False))

    def _close_message(self, is_complete: bool) -> None:
        if self.items and self.items[-1].status == "in_progress":
            part = TextPart(self._text, self._part.is_audio)  # Whole, even if it was truncated.
            self._events.put(events.ContentUpdate(*self._position, part, is_done=True))
            self._close_item(is_complete)

    def _open_item(self, item: Item) -> None:
        item.status = "in_progress"
        self.items.append(item)
        self._events.put(events.OutputItemUpdate(*self._position, snapshot(item), is_done=False))
        if self.history:
            self.history.add(item)

    def _close_item(self, is_complete: bool) -> None:
        item = self.items[-1]
        item.status = "completed" if is_complete else "incomplete"
        if self.history:
            self.history.finish(item)
        self._events.put(events.OutputItemUpdate(*self._position, snapshot(item), is_done=True))

    def _end(self, reason: events.EndReason, error: VoxfleetError | None = None) -> None:
        if not (on_end := self._on_end):  # It is speculative, or was cancelled while failing.
            return
        self._on_end = None
        self._close_message(is_complete=reason == "completed")
        generator, finish = self.generator, self.generator.finish
        latency_s = {}
        for stage, reached_at in generator.stage_times.items():
            latency_s[stage] = max(0, reached_at - self._requested_at)
            _LATENCY.labels(stage).observe(latency_s[stage])
        done = events.ResponseUpdate(
            *self._header,
            reason,
            error,
            output=tuple(map(snapshot, self.items)),
            # Only a reply's last delta counts the prompt.
            prompt_tokens=finish.prompt_tokens if finish else 0,
            prompt_audio_tokens=finish.audio_tokens if finish else 0,
            output_tokens=generator.output_tokens,
            latency_s=latency_s,
            notices=generator.speech.notices if generator.speech else (),
        )
        self._events.put(done)
        if reason in ("barge_in", "cancelled"):
            # Estimate by the clock how much was played, unless the client has said.
            unplayed_s, self.playback_end = max(0, self.playback_end - time.monotonic()), 0
            if isinstance(self._part, AssistantSpeech) and not self._part.was_cut:
                self._part.cut_at(max(0, self._part.seconds - unplayed_s))
            if self._playback.speech is self._part:
                self._playback.stop()
        on_end()


class Responder:
    """Starts and stops responses. Only one at a time writes to the history."""

    def __init__(self, call: CallContext) -> None:
        self._call = call
        self._responses: dict[str, LiveResponse] = {}
        self._read_aloud_queue = asyncio.Lock()
        self._speculative: LiveResponse | None = None
        self._speculative_revision = 0
        self._pending_speech_end: float | None = None
        """When a turn ended that still waits for the active response to finish."""
        self._prefill: asyncio.Task[None] | None = None
        self._playback_end = math.inf

    @property
    def awaits_user(self) -> bool:
        """Whether a response has been given, and has finished playing."""
        return not self._active and time.monotonic() >= self._playback_end

    @property
    def is_answering(self) -> bool:
        """Whether an answer is being generated, or is still playing at the client."""
        return bool(self._active or self._call.playback.remaining_s)

    @property
    def expects_reply(self) -> bool:
        """Whether an answer is at its very end, and asks a question."""
        return not self._active and self._call.playback.is_ending_question

    def respond(self, config: ResponseConfig, source: Source, in_history: bool) -> None:
        reads_aloud = isinstance(source, ReadAloud)
        # Texts to read aloud queue for each other.
        rivals = [each for each in self._active if not (reads_aloud and each.reads_aloud)]
        if in_history and rivals:
            message = f"Conversation already has an active response in progress: {rivals[0].id}."
            raise CommandError("response_active", f"{message} Wait for it to end, or cancel it.")
        alike = [each for each in self._responses.values() if each.reads_aloud == reads_aloud]
        limit = _MAX_READ_ALOUD_RESPONSES if reads_aloud else _MAX_CHAT_RESPONSES
        if len(alike) >= limit:
            message = f"A session may have {limit} such responses under way; wait for one to end."
            raise CommandError("too_many_responses", message)
        if isinstance(source, ReadAloud):
            queued = sum(each.queued_characters for each in alike)
            if queued + len(source.text) > MAX_CONVERSATION_CHARS:
                message = f"Readings of {MAX_CONVERSATION_CHARS:,} characters may wait"
                raise CommandError("too_many_responses", f"{message}; wait for one to end.")
            config = replace(config, instructions="", tools=())  # A thousand may be queued.
        self._open(self._start(config, source, in_history))

    def cancel(self, response_id: str | None) -> None:
        named = self._responses.get(response_id or "")
        if not (found := [named] if named else [] if response_id else self._active):
            message = "Cancellation failed: no active response found."
            raise CommandError("no_active_response", message)
        for response in found:
            response.cancel()

    def on_speech_started(self, detection: TurnDetectionConfig) -> None:
        """Barge in, and prefill the history so that only the new turn is left to read."""
        call = self._call
        if detection.barge_in:
            self._pending_speech_end = None
            if self._active or call.playback.has_begun:  # An adapter's buffer can outlast `stop`.
                call.events.put(events.BargedIn())
            for response in self._active:
                response.cancel("barge_in")
            call.playback.stop()
        is_busy = self._active or (self._prefill and not self._prefill.done())
        if detection.auto_respond and not is_busy and self._may_speculate():
            items = [*call.history.items, MessageItem("user", (TextPart("…"),))]
            work = prefill(call.backend, call.config.response, items)
            self._prefill = call.tasks.create_task(work)

    def on_truncated(self, item: Item) -> None:
        """The client has stopped playing the item. It may say so again during a later one."""
        playback = self._call.playback
        if isinstance(item, MessageItem) and any(part is playback.speech for part in item.parts):
            playback.stop()
            self._playback_end = min(self._playback_end, time.monotonic())

    def speculate(self, turn: Item) -> None:
        """Start a response to a turn that may be over."""
        call = self._call
        if not self._active and self._may_speculate():
            self._speculative = self._start(call.config.response, [*call.history.items, turn])
            self._speculative_revision = call.history.revision

    def discard_speculative(self) -> None:
        if self._speculative:
            _SPECULATIVE.labels("dropped").inc()
            self._speculative.cancel()
            self._speculative = None

    def take_speculative(self) -> LiveResponse | None:
        """Returns the speculative response, unless something has happened since it began."""
        if self._active or self._speculative_revision != self._call.history.revision:
            self.discard_speculative()
        response, self._speculative = self._speculative, None
        _SPECULATIVE.labels("used").inc(bool(response))
        return response

    def respond_to_turn(self, speculative: LiveResponse | None, speech_end: float) -> None:
        call = self._call
        if self._active:
            self._pending_speech_end = speech_end
        elif not call.config.transcribe_only:
            response = speculative or self._start(call.config.response, call.history.items)
            self._open(response, speech_end)

    @property
    def _active(self) -> list[LiveResponse]:
        return [response for response in self._responses.values() if response.history]

    def _may_speculate(self) -> bool:
        """A model whose card has not come yet may be one that charges for each request."""
        config = self._call.config
        if config.transcribe_only:
            return False
        card = config.response.chat_card(self._call.backend)
        return card is not None and card.speculative

    def _start(
        self, config: ResponseConfig, source: Source, in_history: bool = True
    ) -> LiveResponse:
        if isinstance(source, ReadAloud):
            queue = self._read_aloud_queue
        else:
            queue, source = asyncio.Lock(), tuple(source)
        generator = ResponseGenerator(self._call.backend, config, source)
        return LiveResponse(self._call, generator, in_history, queue)

    def _open(self, response: LiveResponse, speech_end: float | None = None) -> None:
        def on_end() -> None:
            del self._responses[response.id]
            if response.history:
                self._playback_end = response.playback_end
                pending, self._pending_speech_end = self._pending_speech_end, None
                # After a function call the client asks for a response, which covers that turn too.
                if pending and not any(isinstance(it, FunctionCallItem) for it in response.items):
                    self.respond_to_turn(None, pending)

        self._responses[response.id] = response
        response.open(on_end, speech_end)
