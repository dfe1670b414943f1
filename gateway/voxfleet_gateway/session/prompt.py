"""Turns a conversation's items into as many turns as a model has room for."""

import asyncio
import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from pydantic_core import to_json

from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.chat.pipeline import ChatRequest
from voxfleet_gateway.limits import offload
from voxfleet_gateway.session.items import FunctionCall, FunctionOutput, Item
from voxfleet_gateway.session.options import Options
from voxfleet_shared.chat import Audio, ChatTask, ToolCall, Turn, joined
from voxfleet_shared.messages import SAMPLE_RATE, Priority, Role

_BYTES_PER_TOKEN = 3.5
_TOKENS_PER_TURN = 6
_REPLY_SHARE = 0.25
"""Of the context, unless the reply's own limit is less."""
_HOTTEST = 0.8
"""A call's default temperature, unless the model's own is lower."""
_ITEMS_PER_STEP = 100
"""Of the event loop, which all calls share."""


@dataclass(frozen=True)
class _Entry:
    turn: Turn
    clips: list[Samples] = field(default_factory=list)


@dataclass(frozen=True)
class Prompt:
    model: ServedModel
    options: Options
    opening: Turn
    entries: Sequence[_Entry]
    size: int
    """Roughly, in characters."""

    @classmethod
    async def of(cls, model: ServedModel, options: Options, items: Sequence[Item]) -> "Prompt":
        """It waits for the transcripts that the model needs."""
        hears = Role.ENCODER in model.card.roles
        entries = []
        for number, item in enumerate(items, 1):
            entries.append(await _entry(item, hears))
            if not number % _ITEMS_PER_STEP:
                await asyncio.sleep(0)
        entries = [entry for entry in entries if entry.turn.parts or entry.turn.tool_calls]
        leading = list(itertools.takewhile(lambda entry: entry.turn.role == "system", entries))
        texts = [options.instructions, *(part for entry in leading for part in entry.turn.parts)]
        opening = Turn(role="system", parts=joined(texts))
        size = len(options.instructions) + sum(item.characters for item in items)
        return cls(model, options, opening, entries[len(leading) :], size)

    async def conversation(self, share: float = 1) -> ChatRequest:
        """With the history cut to fit a `share` of its room."""
        return await offload(self.size, lambda: self._conversation(share))

    def _conversation(self, share: float) -> ChatRequest:
        options, sampling = self.options, self.model.card.sampling
        entries = self.entries[self._first_kept(share * self._room()) :]
        turns = [self.opening] * bool(self.opening.parts or not entries)
        temperature = options.temperature
        if temperature is None:
            temperature = min(sampling.temperature, _HOTTEST)
        task = ChatTask(
            turns=(*turns, *_merged(entry.turn for entry in entries)),
            tools=options.offered_tools(),
            thinking=options.thinks,
            sampling=sampling.model_copy(update={"temperature": temperature}),
            max_tokens=options.max_output_tokens,
            eager=True,
        )
        clips = [clip for entry in entries for clip in entry.clips]
        return ChatRequest(self.model, task, clips, Priority.LIVE)

    def _room(self) -> float:
        context, options = self.model.card.context, self.options
        reply = min(options.max_output_tokens or context, _REPLY_SHARE * context)
        fixed = self._tokens(_Entry(self.opening)) + len(to_json(options.tools)) / _BYTES_PER_TOKEN
        limit = options.truncation.token_limits.post_instructions
        return min(context - reply - fixed, limit or context)

    def _first_kept(self, room: float) -> int:
        """The cut is replayed from the beginning, so it stays put until the room is full again.

        Meanwhile the engine reuses all that it has read.
        """
        truncation = self.options.truncation
        if truncation.type == "disabled":
            return 0
        totals = [0.0, *itertools.accumulate(map(self._tokens, self.entries))]
        starts = [at for at, entry in enumerate(self.entries) if entry.turn.role == "user"]
        first, places = 0, [totals[start] for start in starts]
        for end, total in enumerate(totals):
            if total - totals[first] > room and (count := bisect.bisect_left(starts, end)):
                fitting = bisect.bisect_left(places, total - truncation.retention_ratio * room)
                first = max(first, starts[min(fitting, count - 1)])
        return first

    def _tokens(self, entry: _Entry) -> float:
        """An estimate. Only the decoder has the tokenizer."""
        texts = [part for part in entry.turn.parts if isinstance(part, str)]
        texts += (call.name + call.arguments for call in entry.turn.tool_calls)
        written = sum(len(text.encode()) for text in texts) / _BYTES_PER_TOKEN
        heard = sum(map(len, entry.clips)) / SAMPLE_RATE * self.model.card.tokens_per_second
        return _TOKENS_PER_TURN + written + heard


async def _entry(item: Item, hears: bool) -> _Entry:
    if isinstance(item, FunctionOutput):
        return _Entry(Turn(role="tool", parts=(item.output,), tool_call_id=item.call_id))
    if isinstance(item, FunctionCall):
        call = ToolCall(name=item.name, arguments=item.arguments, id=item.call_id)
        return _Entry(Turn(role="assistant", parts=(), tool_calls=(call,)))
    values = [await part.for_model(hears) for part in item.parts]
    parts = joined([value if isinstance(value, str) else Audio() for value in values])
    clips = [value for value in values if not isinstance(value, str)]
    return _Entry(Turn(role=item.role, parts=parts), clips)


def _merged(turns: Iterable[Turn]) -> Iterator[Turn]:
    """Neighbours of one role become one turn, since some templates demand that roles alternate."""
    for role, group in itertools.groupby(turns, lambda turn: turn.role):
        alike = list(group)
        if role == "tool":
            yield from alike
        else:
            parts = joined([part for turn in alike for part in turn.parts])
            calls = tuple(call for turn in alike for call in turn.tool_calls)
            yield Turn(role=role, parts=parts, tool_calls=calls)
