"""Starts and stops a call's responses, with barge-in, prefill and speculative responses.

Only one response at a time writes to the history.
"""

import asyncio
import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from prometheus_client import Counter

from voxfleet_gateway.schemas.fields import MAX_CONVERSATION_CHARS
from voxfleet_gateway.session.config import ReadAloud, ResponseConfig, TurnDetectionConfig
from voxfleet_gateway.session.context import CallContext
from voxfleet_gateway.session.errors import (
    NoActiveResponseError,
    ResponseActiveError,
    TooManyResponsesError,
)
from voxfleet_gateway.session.events import EndReason
from voxfleet_gateway.session.generation import ResponseGenerator, prefill
from voxfleet_gateway.session.items import LiveItem, MessageItem, TextPart
from voxfleet_gateway.session.response import LiveResponse

_MAX_CHAT_RESPONSES = 16
_MAX_READ_ALOUD_RESPONSES = 1000
_SPECULATIVE = Counter("voxfleet_drafts", "Speculative responses begun in a pause", ["outcome"])


class Responder:
    def __init__(self, call: CallContext) -> None:
        self._call = call
        self._chat: dict[str, LiveResponse] = {}
        self._read_aloud: dict[str, LiveResponse] = {}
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

    def respond(self, config: ResponseConfig, items: Sequence[LiveItem], in_history: bool) -> None:
        _check_exclusive(in_history, self._active)
        _check_count(self._chat, _MAX_CHAT_RESPONSES)
        self._open(self._start(config, items, in_history), self._chat)

    def read_aloud(self, config: ResponseConfig, source: ReadAloud, in_history: bool) -> None:
        _check_exclusive(in_history, self._chat.values())  # These responses queue for each other.
        _check_count(self._read_aloud, _MAX_READ_ALOUD_RESPONSES)
        queued = sum(_queued_characters(each.generator) for each in self._read_aloud.values())
        if queued + len(source.text) > MAX_CONVERSATION_CHARS:
            raise TooManyResponsesError(
                f"Readings of {MAX_CONVERSATION_CHARS:,} characters may wait; wait for one to end."
            )
        config = replace(config, instructions="", tools=())  # A thousand of these may be queued.
        generator = ResponseGenerator(self._call.backend, config, source)
        response = LiveResponse(self._call, generator, in_history, self._read_aloud_queue)
        self._open(response, self._read_aloud)

    def cancel(self, response_id: str | None) -> None:
        named = (self._chat | self._read_aloud).get(response_id or "")
        if not (found := [named] if named else [] if response_id else self._active):
            raise NoActiveResponseError("Cancellation failed: no active response found.")
        for response in found:
            response.cancel()

    def on_speech_started(self, detection: TurnDetectionConfig) -> None:
        """Barge in, and prefill the history so that only the new turn is left to read."""
        call = self._call
        if detection.barge_in:
            self._pending_speech_end = None
            for response in self._active:
                response.cancel(EndReason.BARGE_IN)
        is_busy = self._active or (self._prefill and not self._prefill.done())
        if detection.auto_respond and not call.config.transcribe_only and not is_busy:
            items: list[LiveItem] = [*call.history.items, MessageItem("user", (TextPart("…"),))]
            work = prefill(call.backend, call.config.response, items)
            self._prefill = call.tasks.create_task(work)

    def speculate(self, turn: LiveItem) -> None:
        """Start a response to a turn that may be over."""
        call = self._call
        if not call.config.transcribe_only and not self._active:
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
            self._open(response, self._chat, speech_end)

    @property
    def _active(self) -> list[LiveResponse]:
        responses = (*self._chat.values(), *self._read_aloud.values())
        return [response for response in responses if response.in_history]

    def _start(
        self, config: ResponseConfig, items: Sequence[LiveItem], in_history: bool = True
    ) -> LiveResponse:
        generator = ResponseGenerator(self._call.backend, config, tuple(items))
        return LiveResponse(self._call, generator, in_history)

    def _open(
        self,
        response: LiveResponse,
        group: dict[str, LiveResponse],
        speech_end: float | None = None,
    ) -> None:
        def on_end() -> None:
            del group[response.id]
            if response.in_history:
                self._playback_end = response.output.playback_end
                pending, self._pending_speech_end = self._pending_speech_end, None
                # After a function call the client asks for a response, which covers that turn too.
                if pending and not response.output.has_calls:
                    self.respond_to_turn(None, pending)

        group[response.id] = response
        response.open(on_end, speech_end)


def _queued_characters(generator: ResponseGenerator) -> int:
    assert isinstance(generator.source, ReadAloud)
    return len(generator.source.text) + generator.config.tag_size


def _check_exclusive(in_history: bool, others: Iterable[LiveResponse]) -> None:
    if in_history and (active := next((each for each in others if each.in_history), None)):
        raise ResponseActiveError(
            f"Conversation already has an active response in progress: {active.id}. "
            "Wait for it to end, or cancel it."
        )


def _check_count(responses: dict[str, LiveResponse], limit: int) -> None:
    if len(responses) >= limit:
        raise TooManyResponsesError(
            f"A session may have {limit} such responses under way; wait for one to end."
        )
