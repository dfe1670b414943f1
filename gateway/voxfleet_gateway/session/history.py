"""A conversation's items, in order and in bounded memory."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass

from voxfleet_gateway.schemas.fields import MOST_TEXT
from voxfleet_gateway.session.client_events import MOST_ITEMS
from voxfleet_gateway.session.items import FunctionCall, FunctionOutput, Item, Message
from voxfleet_gateway.session.outbox import Outbox, new_id
from voxfleet_gateway.session.parts import Said
from voxfleet_shared.errors import InvalidRequestError, TooLongError

_MOST_AUDIO_BYTES = 80 << 20
"""Half of it holds the samples of the longest turn."""


@dataclass
class _Size:
    items: int = 0
    characters: int = 0
    audio_bytes: int = 0

    def add(self, item: Item, times: int = 1) -> None:
        self.items += times
        self.characters += times * item.characters
        self.audio_bytes += times * item.audio_bytes

    @property
    def share(self) -> float:
        """Of the limit that it is nearest to."""
        audio = self.audio_bytes / _MOST_AUDIO_BYTES
        return max(self.items / MOST_ITEMS, self.characters / MOST_TEXT, audio)


def check_size(items: Iterable[Item]) -> None:
    """References to one item can add up to far more than a history holds."""
    size = _Size()
    for item in items:
        size.add(item)
        if size.share > 1:
            raise TooLongError(
                f"The items may hold {MOST_TEXT:,} characters and "
                f"{_MOST_AUDIO_BYTES >> 20} MB of audio in all."
            )


class History:
    def __init__(self, outbox: Outbox) -> None:
        self.id = new_id("conv")
        self.items: list[Item] = []
        self.revision = 0
        """An answer that was begun at another is stale."""
        self._outbox = outbox
        self._size = _Size()
        """An estimate that errs high, so that not every item needs all of them measured."""

    def add(self, item: Item, after: str | None = None) -> None:
        """At the end, or after an item, or first if that is "root"."""
        self._check(item)
        place = len(self.items)
        if after:
            place = 0 if after == "root" else self.items.index(self._previous(after)) + 1
        self.items.insert(place, item)
        self._tell("added", item)
        self._size.add(item)
        if item.status != "in_progress":
            self._tell("done", item)
        if self._size.share > 1:
            self._forget_oldest(sparing=item)

    def finish(self, item: Item) -> None:
        if item in self.items:
            self._size.add(item)  # It has grown since it was added.
            self._tell("done", item)

    def find(self, item_id: str, code: str, param: str = "item_id") -> Item:
        for item in reversed(self.items):
            if item.id == item_id:
                return item
        raise InvalidRequestError(f"There is no item {item_id!r}.", param=param, code=code)

    def retrieve(self, item_id: str) -> None:
        item = self.find(item_id, "item_retrieve_invalid_item_id")
        self._outbox.emit("conversation.item.retrieved", item=item.view())

    def delete(self, item_id: str) -> None:
        self.items.remove(self.find(item_id, "item_delete_invalid_item_id"))
        self.revision += 1
        self._outbox.emit("conversation.item.deleted", item_id=item_id)

    def truncate(self, item_id: str, content_index: int, audio_end_ms: int) -> None:
        """Clients time playback by the clock, so a time past the end means the end."""
        item = self.find(item_id, "item_truncate_invalid_item_id")
        if not isinstance(item, Message) or item.role != "assistant":
            message = "Only an assistant's message can be truncated."
            raise InvalidRequestError(message, param="item_id", code="unsupported_content_type")
        if content_index >= len(item.parts):
            raise InvalidRequestError("The item has no such part.", param="content_index")
        if isinstance(said := item.parts[content_index], Said):
            audio_end_ms = min(audio_end_ms, round(said.seconds * 1000))
            said.truncate((audio_end_ms + 1) / 1000 if audio_end_ms else 0)
            self.revision += 1
        place = {"item_id": item_id, "content_index": content_index}
        self._outbox.emit("conversation.item.truncated", **place, audio_end_ms=audio_end_ms)

    def _previous(self, item_id: str) -> Item:
        return self.find(item_id, "item_create_invalid_previous_item_id", "previous_item_id")

    def _check(self, item: Item) -> None:
        if item.id in map(operator.attrgetter("id"), self.items):
            message = f"There is already an item {item.id!r}."
            raise InvalidRequestError(
                message, param="item.id", code="item_create_duplicate_item_id"
            )
        calls = (other.call_id for other in self.items if isinstance(other, FunctionCall))
        if isinstance(item, FunctionOutput) and item.call_id not in calls:
            message = f"There is no function call {item.call_id!r}."
            raise InvalidRequestError(message, param="item.call_id", code="invalid_tool_call_id")

    def _tell(self, stage: str, item: Item) -> None:
        self.revision += 1
        place = self.items.index(item)
        previous = self.items[place - 1].id if place else None
        self._outbox.emit(f"conversation.item.{stage}", previous_item_id=previous, item=item.view())

    def _forget_oldest(self, sparing: Item) -> None:
        """Half at a time, because a model must read anew a conversation whose start has moved."""
        size = self._size = _Size()
        for item in self.items:
            size.add(item)
        if size.share <= 1:
            return
        # Opening instructions go last.
        first = self.items[0]
        is_instruction = isinstance(first, Message) and first.role == "system"
        for item in [*self.items[is_instruction:], *self.items[:is_instruction]]:
            if item is not sparing and size.share > 0.5:
                self.items.remove(item)
                size.add(item, times=-1)
