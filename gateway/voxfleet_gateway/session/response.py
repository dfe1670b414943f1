"""One response, from `response.created` to `response.done`."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any

from prometheus_client import Histogram
from pydantic_core import to_json

from voxfleet_gateway.schemas.errors import error_body, explained
from voxfleet_gateway.session.answer import Answer
from voxfleet_gateway.session.call import Call
from voxfleet_gateway.session.client_events import ResponseFields
from voxfleet_gateway.session.options import Json
from voxfleet_gateway.session.outbox import new_id
from voxfleet_gateway.session.output import Output
from voxfleet_gateway.session.reading import Reading

_LATENCY = Histogram("voxfleet_response_latency_seconds", "From the end of speech", ["stage"])


class Response:
    """Work starts at once, but the client hears nothing of it until it is opened.

    Those that share a `queue` take turns.
    """

    def __init__(
        self, call: Call, answer: Answer, fields: ResponseFields, queue: asyncio.Lock | None = None
    ) -> None:
        self.id = new_id("resp")
        self.in_conversation = fields.conversation == "auto"
        self._call = call
        self._answer = answer
        self._metadata = fields.metadata
        text = answer.source.text if isinstance(answer.source, Reading) else ""
        self.held_characters = len(text) + len(to_json(fields.metadata))
        history = call.history if self.in_conversation else None
        self.output = Output(call.outbox, history, answer.options, self.id)
        self._opened = asyncio.Event()
        self._asked_at = 0.0
        self._on_end: Callable[[Response], None] | None = None
        self._task = call.tasks.create_task(self._run(queue or asyncio.Lock()))

    def open(self, on_end: Callable[["Response"], None], spoken_at: float | None = None) -> None:
        self._on_end, self._asked_at = on_end, spoken_at or time.monotonic()
        if spoken_at:
            self._answer.note("turn_end")
        self._call.outbox.emit("response.created", response=self._view("in_progress"))
        self._opened.set()

    def discard(self) -> None:
        self._task.cancel()

    def cancel(self, reason: str) -> None:
        self._task.cancel()
        self._end("cancelled", reason=reason)

    async def _run(self, queue: asyncio.Lock) -> None:
        try:
            async with queue:
                await self._relay()
        except Exception as error:
            await self._opened.wait()
            self._end("failed", **error_body(explained(error)))
            return
        await self._opened.wait()
        # With the end, so that a client which answers a call at once finds no response active.
        for call in self._answer.calls:
            self.output.add_call(call)
        if (ending := self._answer.ending) and ending.cut_off:
            self._end("incomplete", reason="max_output_tokens")
        else:
            self._end("completed")

    async def _relay(self) -> None:
        async with contextlib.aclosing(self._answer.steps()) as steps:
            async for step in steps:
                await self._opened.wait()
                if isinstance(step, str):
                    self.output.add_text(step)
                else:
                    self._answer.note("first_audio")
                    await self.output.add_sound(step)

    def _end(self, status: str, **details: Any) -> None:
        if not (on_end := self._on_end):  # It was cancelled while it was failing.
            return
        self._on_end = None
        self.output.close_message(is_whole=status == "completed")
        view = self._view(status) | {"usage": self._usage(), "latency_ms": self._latency_ms()}
        view["status_details"] = {"type": status, **details} if details else None
        view |= self._answer.cast.warnings if self._answer.cast else {}
        self._call.outbox.emit("response.done", response=view)
        if status == "cancelled":
            self.output.keep_what_was_heard()
        on_end(self)

    def _view(self, status: str) -> Json:
        options = self._answer.options
        return {
            "id": self.id,
            "object": "realtime.response",
            "status": status,
            "status_details": None,
            "conversation_id": self._call.history.id if self.in_conversation else None,
            "output": [item.view() for item in self.output.items],
            "output_modalities": ["audio" if options.speaks else "text"],
            "max_output_tokens": options.max_output_tokens or "inf",
            "audio": {"output": options.audio.output.model_dump(include={"format", "voice"})},
            "metadata": self._metadata,
            "usage": None,
        }

    def _usage(self) -> Json:
        """Only the last piece of a reply counts the prompt."""
        ending, written = self._answer.ending, self._answer.tokens
        read, heard = (ending.prompt_tokens, ending.audio_tokens) if ending else (0, 0)
        details = {"text_tokens": read - heard, "audio_tokens": heard, "cached_tokens": 0}
        return {
            "total_tokens": read + written,
            "input_tokens": read,
            "output_tokens": written,
            "input_token_details": details,
            "output_token_details": {"text_tokens": written, "audio_tokens": 0},
        }

    def _latency_ms(self) -> dict[str, int]:
        delays = {name: max(0, at - self._asked_at) for name, at in self._answer.moments.items()}
        for stage, seconds in delays.items():
            _LATENCY.labels(stage).observe(seconds)
        return {stage: round(seconds * 1000) for stage, seconds in delays.items()}
