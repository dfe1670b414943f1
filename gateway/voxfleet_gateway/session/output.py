"""A response's items, and the events that tell of them as they grow."""

import base64
import time
from typing import Any

from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.audio.wire import WireEncoder
from voxfleet_gateway.session.history import History
from voxfleet_gateway.session.items import FunctionCall, Item, Message
from voxfleet_gateway.session.options import Options
from voxfleet_gateway.session.outbox import Outbox, new_id
from voxfleet_gateway.session.parts import Said, Text
from voxfleet_shared.chat import ToolCall

_DELTA_SAMPLES = OUTPUT_RATE // 5


class Output:
    def __init__(
        self, outbox: Outbox, history: History | None, options: Options, response_id: str
    ) -> None:
        self.items: list[Item] = []
        self.plays_until = 0.0
        """When a client that plays each sound as it comes will be done, on the monotonic clock."""
        self._outbox = outbox
        self._history = history
        self._response_id = response_id
        self._encoder = WireEncoder(options.audio.output.format.type)
        self._part = Said() if options.speaks else Text("output_text")
        self._message = Message("assistant", [], status="in_progress")
        self._sent = ""

    @property
    def has_calls(self) -> bool:
        return any(isinstance(item, FunctionCall) for item in self.items)

    def add_text(self, text: str) -> None:
        self._open_message()
        self._sent += text
        if isinstance(self._part, Said):
            self._part.add_line(text)
            self._tell_of_part("output_audio_transcript.delta", delta=text)
        else:
            self._part.text += text
            self._tell_of_part("output_text.delta", delta=text)

    async def add_sound(self, samples: Samples) -> None:
        """A little at a time, so that an interruption finds nothing queued."""
        assert isinstance(self._part, Said)
        self._open_message()
        self._part.seconds += len(samples) / OUTPUT_RATE
        self.plays_until = max(self.plays_until, time.monotonic()) + len(samples) / OUTPUT_RATE
        for at in range(0, len(samples), _DELTA_SAMPLES):
            await self._outbox.drain()
            if data := self._encoder.feed(samples[at : at + _DELTA_SAMPLES]):
                self._tell_of_part("output_audio.delta", delta=base64.b64encode(data).decode())

    def add_call(self, call: ToolCall) -> None:
        self.close_message(is_whole=True)
        item = FunctionCall(new_id("call"), call.name, "", status="in_progress")
        self._open(item)
        item.arguments, place = call.arguments, {"item_id": item.id, "call_id": item.call_id}
        self._tell("function_call_arguments.delta", **place, delta=call.arguments)
        self._tell(
            "function_call_arguments.done", **place, name=call.name, arguments=call.arguments
        )
        self._close(item, is_whole=True)

    def close_message(self, is_whole: bool) -> None:
        if not self._message.parts or self._message.status != "in_progress":
            return
        if isinstance(self._part, Said):
            self._tell_of_part("output_audio.done")
            self._tell_of_part("output_audio_transcript.done", transcript=self._sent)
        else:
            self._tell_of_part("output_text.done", text=self._sent)
        self._tell_of_part("content_part.done", part=self._part_view())
        self._close(self._message, is_whole)

    def keep_what_was_heard(self) -> None:
        """By the clock, unless the client says."""
        unplayed_s, self.plays_until = max(0, self.plays_until - time.monotonic()), 0
        if isinstance(self._part, Said) and not self._part.was_cut:
            self._part.heard_until(max(0, self._part.seconds - unplayed_s))

    def _open_message(self) -> None:
        if not self._message.parts:
            self._open(self._message)
            self._message.parts.append(self._part)
            self._tell_of_part("content_part.added", part=self._part_view())

    def _open(self, item: Item) -> None:
        self.items.append(item)
        self._tell("output_item.added", item=item.view())
        if self._history:
            self._history.add(item)

    def _close(self, item: Item, is_whole: bool) -> None:
        item.status = "completed" if is_whole else "incomplete"
        if self._history:
            self._history.finish(item)
        self._tell("output_item.done", item=item.view())

    def _part_view(self) -> dict[str, str]:
        if isinstance(self._part, Said):
            return {"type": "audio", "transcript": self._sent}
        return {"type": "text", "text": self._sent}

    def _tell_of_part(self, event: str, **fields: Any) -> None:
        self._tell(event, item_id=self._message.id, content_index=0, **fields)

    def _tell(self, event: str, **fields: Any) -> None:
        place = {"response_id": self._response_id, "output_index": len(self.items) - 1}
        self._outbox.emit(f"response.{event}", **place, **fields)
