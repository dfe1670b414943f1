"""One response: its life from start to end, and its items as they grow."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import replace

from prometheus_client import Histogram

from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.schemas.errors import to_voxfleet_error
from voxfleet_gateway.session import events
from voxfleet_gateway.session.context import CallContext
from voxfleet_gateway.session.events import EndReason, EventSink
from voxfleet_gateway.session.generation import ResponseGenerator
from voxfleet_gateway.session.history import History
from voxfleet_gateway.session.items import (
    AssistantSpeech,
    FunctionCallItem,
    LiveItem,
    LivePart,
    MessageItem,
    TextPart,
    new_id,
    snapshot,
)
from voxfleet_shared.chat import ToolCall
from voxfleet_shared.errors import VoxfleetError

_AUDIO_EVENT_SAMPLES = OUTPUT_RATE // 5
_LATENCY = Histogram("voxfleet_response_latency_seconds", "From the end of speech", ["stage"])


class LiveResponse:
    """Its work starts at once, but it emits nothing until it is opened. Until then it is
    speculative. Responses that share a `queue` run one at a time."""

    def __init__(
        self,
        call: CallContext,
        generator: ResponseGenerator,
        in_history: bool = True,
        queue: asyncio.Lock | None = None,
    ) -> None:
        self.id = new_id("resp")
        self.in_history = in_history
        self.generator = generator
        history = call.history if in_history else None
        self.output = OutputWriter(call.events, history, self.id, generator.config.speaks)
        self._events = call.events
        self._conversation_id = history.id if history else None
        self._opened = asyncio.Event()
        self._requested_at = 0.0
        self._on_end: Callable[[], None] | None = None
        self._task = call.tasks.create_task(self._run(queue or asyncio.Lock()))

    def open(self, on_end: Callable[[], None], speech_end: float | None = None) -> None:
        self._on_end, self._requested_at = on_end, speech_end or time.monotonic()
        if speech_end:
            self.generator.mark("turn_end")
        self._events.put(
            events.ResponseStarted(self.id, self._conversation_id, self.generator.config)
        )
        self._opened.set()

    def cancel(self, reason: EndReason = EndReason.CANCELLED) -> None:
        """The response ends in this step, so its task can emit nothing afterwards."""
        self._task.cancel()
        self._end(reason)

    async def _run(self, queue: asyncio.Lock) -> None:
        try:
            async with queue, contextlib.aclosing(self.generator.stream()) as outputs:
                async for output in outputs:
                    await self._opened.wait()
                    if isinstance(output, str):
                        self.output.add_text(output)
                    else:
                        self.generator.mark("first_audio")
                        await self.output.add_audio(output)
        except Exception as error:
            await self._opened.wait()
            self._end(EndReason.FAILED, to_voxfleet_error(error))
            return
        await self._opened.wait()
        # Calls come in the same step as the end, so that a client which answers one at once finds
        # no response active.
        for call in self.generator.tool_calls:
            self.output.add_call(call)
        finish = self.generator.finish
        self._end(EndReason.MAX_TOKENS if finish and finish.cut_off else EndReason.COMPLETED)

    def _end(self, reason: EndReason, error: VoxfleetError | None = None) -> None:
        if not (on_end := self._on_end):  # It is speculative, or was cancelled while failing.
            return
        self._on_end = None
        self.output.close_message(is_complete=reason is EndReason.COMPLETED)
        generator, finish = self.generator, self.generator.finish
        latency_s = {
            stage: max(0, at - self._requested_at) for stage, at in generator.stage_times.items()
        }
        for stage, seconds in latency_s.items():
            _LATENCY.labels(stage).observe(seconds)
        done = events.ResponseDone(
            self.id,
            self._conversation_id,
            generator.config,
            reason,
            error,
            output=tuple(map(snapshot, self.output.items)),
            # Only a reply's last delta counts the prompt.
            prompt_tokens=finish.prompt_tokens if finish else 0,
            prompt_audio_tokens=finish.audio_tokens if finish else 0,
            output_tokens=generator.output_tokens,
            latency_s=latency_s,
            notices=tuple(generator.voices.notices) if generator.voices else (),
        )
        self._events.put(done)
        if reason in (EndReason.BARGE_IN, EndReason.CANCELLED):
            self.output.truncate_to_playback()
        on_end()


class OutputWriter:
    """Writes a response's items: at most one message, and then any function calls."""

    def __init__(
        self, sink: EventSink, history: History | None, response_id: str, speaks: bool
    ) -> None:
        self.items: list[LiveItem] = []
        self.playback_end = 0.0
        """When a client that plays the audio as it comes will be done, on the monotonic clock."""
        self._events = sink
        self._history = history
        self._response_id = response_id
        self._part = AssistantSpeech() if speaks else TextPart()
        self._text = ""

    @property
    def has_calls(self) -> bool:
        return any(isinstance(item, FunctionCallItem) for item in self.items)

    def add_text(self, text: str) -> None:
        self._open_message()
        self._text += text
        if isinstance(self._part, AssistantSpeech):
            self._part.add_chunk(text)
        else:
            self._part.text += text
        self._events.put(events.TextOutput(*self._position, text, self._part.is_audio))

    async def add_audio(self, samples: Samples) -> None:
        """Audio goes out a little at a time, so that a barge-in finds none of it queued."""
        assert isinstance(self._part, AssistantSpeech)
        self._open_message()
        seconds = len(samples) / OUTPUT_RATE
        self._part.seconds += seconds
        self.playback_end = max(self.playback_end, time.monotonic()) + seconds
        for at in range(0, len(samples), _AUDIO_EVENT_SAMPLES):
            await self._events.drain()
            block = samples[at : at + _AUDIO_EVENT_SAMPLES]
            self._events.put(events.AudioOutput(*self._position, block))

    def add_call(self, call: ToolCall) -> None:
        self.close_message(is_complete=True)
        item = FunctionCallItem(new_id("call"), call.name, "", status="in_progress")
        self._open(item)
        item = replace(item, arguments=call.arguments, status="completed")
        self._events.put(events.FunctionCalled(*self._position, item))
        self._close(item)

    def close_message(self, is_complete: bool) -> None:
        if self.items and self.items[-1].status == "in_progress":
            self._events.put(events.ContentDone(*self._position, self._text, self._part.is_audio))
            self._close(
                replace(self.items[-1], status="completed" if is_complete else "incomplete")
            )

    def truncate_to_playback(self) -> None:
        """Estimate by the clock how much was played, unless the client has said."""
        unplayed_s, self.playback_end = max(0, self.playback_end - time.monotonic()), 0
        if isinstance(self._part, AssistantSpeech) and not self._part.was_cut:
            self._part.cut_at(max(0, self._part.seconds - unplayed_s))

    @property
    def _position(self) -> tuple[str, int, str]:
        """The fields of an `OutputEvent` about the newest item."""
        return self._response_id, len(self.items) - 1, self.items[-1].id

    def _open_message(self) -> None:
        if not self.items:
            message: MessageItem[LivePart] = MessageItem("assistant", (), status="in_progress")
            self._open(message)
            self._update(replace(message, parts=(self._part,)))
            self._events.put(events.ContentStarted(*self._position, self._part.is_audio))

    def _open(self, item: LiveItem) -> None:
        self.items.append(item)
        self._events.put(events.OutputItemStarted(*self._position, snapshot(item)))
        if self._history:
            self._history.add(item)

    def _update(self, item: LiveItem) -> None:
        if self._history:
            self._history.replace(self.items[-1], item)
        self.items[-1] = item

    def _close(self, item: LiveItem) -> None:
        self._update(item)
        self._events.put(events.OutputItemDone(*self._position, snapshot(item)))
