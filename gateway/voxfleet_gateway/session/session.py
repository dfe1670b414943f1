"""The commands of a call. They are all that an adapter may do to one.

    events = Channel[SessionEvent]()
    async with open_session(backend, config, events) as session:
        await session.append_audio([samples], seconds)
        async for event in events:
            ...

Give one command at a time. A command that cannot be carried out raises a `CommandError`.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Sequence

from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.session.config import ReadAloud, ResponseConfig, SessionConfig
from voxfleet_gateway.session.context import CallContext
from voxfleet_gateway.session.events import EventSink
from voxfleet_gateway.session.history import History, check_size
from voxfleet_gateway.session.items import (
    ContentPart,
    InputSegment,
    Item,
    ItemReference,
    LiveItem,
    LivePart,
    MessageItem,
    TextPart,
    UserSpeech,
    snapshot,
)
from voxfleet_gateway.session.responder import Responder
from voxfleet_gateway.session.transcriber import LiveTranscriber, PartialResults
from voxfleet_gateway.session.turn_detection import TurnManager


class CallSession:
    def __init__(self, call: CallContext) -> None:
        self._call = call
        self._transcriber = LiveTranscriber(call)
        self._responder = Responder(call)
        self._turns = TurnManager(call, self._transcriber, self._responder)

    def configure(self, config: SessionConfig) -> None:
        """Responses that are already open keep their settings."""
        self._call.config = config
        self._turns.discard_speculative_work()

    async def append_audio(self, blocks: Iterable[Samples], seconds: float) -> None:
        """Add `seconds` of audio at `SAMPLE_RATE`, in blocks of up to `MAX_BLOCK_S`.

        Blocks are read one at a time, so they may be decoded lazily. This waits while
        transcription is far behind.
        """
        await self._turns.append(blocks, seconds)

    def commit_audio(self) -> None:
        """End the user's turn. This starts no response."""
        self._turns.commit()

    def clear_audio(self) -> None:
        self._turns.clear()

    async def add_item(
        self, item: Item | ItemReference, after: str | None = None, at_start: bool = False
    ) -> None:
        [added] = await self._make_live([item])
        self._call.history.add(added, after, at_start)
        for index, part in enumerate(added.parts if isinstance(added, MessageItem) else ()):
            if isinstance(part, UserSpeech):
                self._transcriber.finalise(part, PartialResults(self._call.events, added.id, index))
        await self._transcriber.catch_up()

    def get_item(self, item_id: str) -> Item:
        return snapshot(self._call.history.find(item_id))

    def delete_item(self, item_id: str) -> None:
        self._call.history.delete(item_id)

    def truncate_item(self, item_id: str, part_index: int, played_ms: int) -> int:
        """Keep only the words that were played. Returns the time, limited to the audio's length."""
        return self._call.history.truncate(item_id, part_index, played_ms)

    async def respond(
        self,
        config: ResponseConfig,
        items: Sequence[Item | ItemReference] | None = None,
        in_history: bool = True,
    ) -> None:
        """Start a response to `items`, or else to the history."""
        prompt = self._call.history.items if items is None else await self._make_live(items)
        self._responder.respond(config, prompt, in_history)

    def read_aloud(
        self, config: ResponseConfig, source: ReadAloud, in_history: bool = True
    ) -> None:
        """Queue a response that speaks a text."""
        self._responder.read_aloud(config, source, in_history)

    def cancel_response(self, response_id: str | None = None) -> None:
        """With no id, cancel whatever is writing to the history."""
        self._responder.cancel(response_id)

    async def _make_live(self, items: Sequence[Item | ItemReference]) -> list[LiveItem]:
        """Resolve references, and start transcribing any audio."""
        parts = (part for item in items if isinstance(item, MessageItem) for part in item.parts)
        if any(part.samples is not None for part in parts):
            # The backlog also holds the audio of commands that were then rejected.
            await self._transcriber.catch_up()
        history = self._call.history
        has_references = any(isinstance(item, ItemReference) for item in items)
        by_id = {item.id: item for item in history.items} if has_references else {}
        live: list[LiveItem] = []
        for item in items:
            if isinstance(item, ItemReference):
                live.append(by_id.get(item.id) or history.find(item.id))
            elif isinstance(item, MessageItem):
                live_parts = tuple(map(self._make_live_part, item.parts))
                live.append(MessageItem(item.role, live_parts, id=item.id))
            else:
                live.append(item)
        check_size(live)
        return live

    def _make_live_part(self, part: ContentPart) -> LivePart:
        if part.samples is None:
            return TextPart(part.text or "", part.is_audio)
        return self._transcriber.start([InputSegment(part.samples)])


class _HangUpError(Exception):
    """Only an exception makes a task group cancel its tasks."""


@contextlib.asynccontextmanager
async def open_session(
    backend: Backend, config: SessionConfig, events: EventSink
) -> AsyncIterator[CallSession]:
    """All of the call's work is cancelled when the block ends."""
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(backend.prioritise_calls())
            yield CallSession(CallContext(backend, config, events, History(events), tasks))
            raise _HangUpError
    except* _HangUpError:
        pass
