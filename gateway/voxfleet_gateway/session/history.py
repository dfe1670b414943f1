"""A conversation's items, in order and in bounded memory."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass

from voxfleet_gateway.schemas.fields import MAX_CONVERSATION_CHARS
from voxfleet_gateway.session.events import CommandError, EventSink, ItemUpdate, Rejection
from voxfleet_gateway.session.items import (
    AssistantSpeech,
    FunctionCallItem,
    FunctionOutputItem,
    Item,
    MessageItem,
    new_id,
    snapshot,
    user_speech,
)

_MAX_ITEMS = 4000
_MAX_AUDIO_BYTES = 80 << 20
"""Half of it holds the samples of the longest turn."""
_PART_CHARACTERS = 200
"""What a part counts for besides its text, so that empty ones are limited too."""


def count_characters(item: Item) -> int:
    if isinstance(item, MessageItem):
        return sum(len(part.text or "") + _PART_CHARACTERS for part in item.parts)
    if isinstance(item, FunctionCallItem):
        return len(item.name) + len(item.arguments)
    return len(item.output)


@dataclass
class _HistorySize:
    items: int = 0
    characters: int = 0
    audio_bytes: int = 0

    def add(self, item: Item, times: int = 1) -> None:
        self.items += times
        self.characters += times * count_characters(item)
        for _, speech in user_speech(item):
            self.audio_bytes += times * sum(segment.samples.nbytes for segment in speech.segments)

    @property
    def fullness(self) -> float:
        """As a fraction of the nearest limit."""
        audio = self.audio_bytes / _MAX_AUDIO_BYTES
        return max(self.items / _MAX_ITEMS, self.characters / MAX_CONVERSATION_CHARS, audio)


def check_size(items: Iterable[Item]) -> None:
    """References to one item can add up to far more than a history holds."""
    size = _HistorySize()
    for item in items:
        size.add(item)
        if size.fullness > 1:
            raise CommandError(
                "items_too_large",
                f"The items may hold {MAX_CONVERSATION_CHARS:,} characters and "
                f"{_MAX_AUDIO_BYTES >> 20} MB of audio in all.",
            )


class History:
    def __init__(self, events: EventSink) -> None:
        self.id = new_id("conv")
        self.items: list[Item] = []
        self.revision = 0
        """A speculative response that began at another revision is stale."""
        self._events = events
        self._size = _HistorySize()
        """An overestimate, so that adding one item seldom needs all of them measured."""

    def add(self, item: Item, after: str | None = None, at_start: bool = False) -> None:
        if item.id in map(operator.attrgetter("id"), self.items):
            raise CommandError("duplicate_item", f"There is already an item {item.id!r}.")
        calls = (other.call_id for other in self.items if isinstance(other, FunctionCallItem))
        if isinstance(item, FunctionOutputItem) and item.call_id not in calls:
            message = f"There is no function call {item.call_id!r}."
            raise CommandError("unknown_function_call", message)
        index = 0 if at_start else len(self.items)
        if after:
            index = self.items.index(self.find(after, "previous_item_not_found")) + 1
        self.items.insert(index, item)
        self._size.add(item)
        self._report(index, is_done=False)
        if item.status != "in_progress":
            self._report(index, is_done=True)
        if self._size.fullness > 1:
            self._evict_oldest(keep=item)

    def finish(self, item: Item) -> None:
        """A response has finished its item, which the client may have deleted meanwhile."""
        if item in self.items:
            self._size.add(item)  # It has grown since it was added.
            self._report(self.items.index(item), is_done=True)

    def find(self, item_id: str, otherwise: Rejection = "item_not_found") -> Item:
        for item in reversed(self.items):
            if item.id == item_id:
                return item
        raise CommandError(otherwise, f"There is no item {item_id!r}.")

    def delete(self, item_id: str) -> None:
        self.items.remove(self.find(item_id))
        self.revision += 1

    def truncate(self, item_id: str, part_index: int, played_ms: int) -> int:
        """Clients time playback by the clock, so a time past the end means the end."""
        item = self.find(item_id)
        if not isinstance(item, MessageItem) or item.role != "assistant":
            raise CommandError("not_truncatable", "Only an assistant's message can be truncated.")
        if part_index >= len(item.parts):
            raise CommandError("part_not_found", "The item has no such part.")
        if isinstance(speech := item.parts[part_index], AssistantSpeech):
            played_ms = min(played_ms, round(speech.seconds * 1000))
            speech.truncate((played_ms + 1) / 1000 if played_ms else 0)
            self.revision += 1
        return played_ms

    def _report(self, index: int, is_done: bool) -> None:
        self.revision += 1
        previous_id = self.items[index - 1].id if index else None
        self._events.put(ItemUpdate(snapshot(self.items[index]), previous_id, is_done))

    def _evict_oldest(self, keep: Item) -> None:
        """Evict half at a time, because moving a prompt's start invalidates its KV cache."""
        size = self._size = _HistorySize()
        for item in self.items:
            size.add(item)
        if size.fullness <= 1:
            return
        # An opening system message goes last.
        first = self.items[0]
        is_system = isinstance(first, MessageItem) and first.role == "system"
        for item in [*self.items[is_system:], *self.items[:is_system]]:
            if item is not keep and size.fullness > 0.5:
                self.items.remove(item)
                size.add(item, times=-1)
