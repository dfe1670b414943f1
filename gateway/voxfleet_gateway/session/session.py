"""The commands of a call. They are all that an adapter may do to one.

    events = Channel[SessionEvent]()
    async with open_session(backend, config, events) as session:
        await session.append_audio([samples], seconds)
        async for event in events:
            ...

Give one command at a time. Where it takes items, an id refers to one in the history.
A command that cannot be carried out raises a `CommandError`.
"""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Iterable, Sequence

from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.session.config import ReadAloud, ResponseConfig, SessionConfig
from voxfleet_gateway.session.context import CallContext
from voxfleet_gateway.session.events import EventSink
from voxfleet_gateway.session.history import History, check_size
from voxfleet_gateway.session.items import Item, snapshot, user_speech
from voxfleet_gateway.session.models import keep_models_loaded
from voxfleet_gateway.session.partials import PartialResults
from voxfleet_gateway.session.responder import Responder
from voxfleet_gateway.session.transcriber import LiveTranscriber
from voxfleet_gateway.session.turn_detection import TurnManager


class CallSession:
    def __init__(self, call: CallContext) -> None:
        self._call = call
        self._transcriber = LiveTranscriber(call)
        self._responder = Responder(call)
        self._turns = TurnManager(call, self._transcriber, self._responder)
        self._reconfigured = asyncio.Event()
        call.tasks.create_task(keep_models_loaded(call, self._reconfigured))

    def configure(self, config: SessionConfig) -> None:
        """Responses that are already open keep their settings."""
        self._call.config = config
        self._reconfigured.set()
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
        self, item: Item | str, after: str | None = None, at_start: bool = False
    ) -> None:
        [item] = await self._resolve([item])
        self._call.history.add(item, after, at_start)
        for index, speech in user_speech(item):
            self._transcriber.finalise(speech, PartialResults(self._call.events, item.id, index))
        await self._transcriber.catch_up()

    def get_item(self, item_id: str) -> Item:
        return snapshot(self._call.history.find(item_id))

    def delete_item(self, item_id: str) -> None:
        self._call.history.delete(item_id)

    def truncate_item(self, item_id: str, part_index: int, played_ms: int) -> int:
        """Keep only the words that were played. Returns the time, limited to the audio's length."""
        played_ms = self._call.history.truncate(item_id, part_index, played_ms)
        self._responder.on_truncated(self._call.history.find(item_id))
        return played_ms

    async def respond(
        self,
        config: ResponseConfig,
        source: Sequence[Item | str] | ReadAloud | None = None,
        in_history: bool = True,
    ) -> None:
        """Start a response to the items, or else to the history. Texts to read aloud queue."""
        if source is None:
            source = self._call.history.items
        elif not isinstance(source, ReadAloud):
            new = [item for item in source if not isinstance(item, str)]
            source = await self._resolve(source)
            for _, speech in itertools.chain.from_iterable(map(user_speech, new)):
                self._call.tasks.create_task(self._transcriber.count_usage(speech))
        self._responder.respond(config, source, in_history)

    def cancel_response(self, response_id: str | None = None) -> None:
        """With no id, cancel whatever is writing to the history."""
        self._responder.cancel(response_id)

    async def _resolve(self, given: Sequence[Item | str]) -> list[Item]:
        """Look up ids, and start transcribing any new audio."""
        history, new = self._call.history, [it for it in given if not isinstance(it, str)]
        if clips := [speech for item in new for _, speech in user_speech(item)]:
            # The backlog also holds the audio of commands that were then rejected.
            await self._transcriber.catch_up()
        by_id = {item.id: item for item in history.items} if len(new) < len(given) else {}
        items = [by_id.get(it) or history.find(it) if isinstance(it, str) else it for it in given]
        check_size(items)
        for speech in clips:
            self._transcriber.start(speech)
        return items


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
