"""Generates a response: builds the prompt, runs the chat pipeline, and speaks the text."""

import asyncio
import bisect
import contextlib
import itertools
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from pydantic_core import to_json

from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.backend.usage import hold_usage
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.chat.pipeline import ChatRequest, generate_reply
from voxfleet_gateway.limits import offload
from voxfleet_gateway.schemas.notices import Notice
from voxfleet_gateway.session.config import ReadAloud, ResponseConfig
from voxfleet_gateway.session.history import count_characters
from voxfleet_gateway.session.items import FunctionCallItem, FunctionOutputItem, Item, TextPart
from voxfleet_gateway.tts.frontend.chunker import TextChunk
from voxfleet_gateway.tts.pipeline import SpeechRequest, speak_with_chunks
from voxfleet_gateway.tts.words import ChunkWords
from voxfleet_shared.chat import AudioPlaceholder, ChatTask, ToolCall, Turn, merge_text_parts
from voxfleet_shared.errors import (
    InvalidRequestError,
    TooLongError,
    UnavailableError,
    VoxfleetError,
)
from voxfleet_shared.messages import SAMPLE_RATE, Capability, Finish, Priority, Role

_BYTES_PER_TOKEN = 3.5
_TOKENS_PER_TURN = 6
_REPLY_FRACTION = 0.25
"""How much of the context is kept for the reply, unless the reply's own limit is less."""
_BUDGET_FRACTIONS = (1, 0.5, 0.25, 0)
"""Tried in turn, because the token estimate is poor for some scripts, and for code."""
_DEFAULT_TEMPERATURE = 0.8
"""Unless the model's own is lower."""
_ITEMS_PER_STEP = 100
"""Per step of the event loop, which all calls share."""
_SHORT_SILENCE = np.zeros(OUTPUT_RATE // 10, np.float32)
_CHECK_TIMEOUT_S = 5
_SESSION_FIELDS = {
    None: "instructions",
    "messages": "instructions",
    "reasoning_effort": "reasoning",
}
"""What a session calls the fields of a chat."""
_REASONING_IGNORED = Notice(
    "reasoning_ignored", "In a call, a remote model reasons as its server and extra_body decide."
)

Source = Sequence[Item] | ReadAloud


@dataclass
class ResponseGenerator:
    """The fields after `source` fill as `stream` is read."""

    backend: Backend
    config: ResponseConfig
    source: Source
    tool_calls: list[ToolCall] = field(default_factory=list)
    finish: Finish | None = None
    output_tokens: int = 0
    speech: SpeechRequest | None = None
    stage_times: dict[str, float] = field(default_factory=dict)
    """When each stage was first reached, on the monotonic clock."""

    async def stream(self) -> AsyncGenerator[str | ChunkWords | Samples]:
        """In a spoken response, each text chunk comes just ahead of its words and audio."""
        async with contextlib.aclosing(self._generate_text()) as texts:
            if not self.config.speaks:
                async for text in texts:
                    yield text
                return
            read_aloud = self.source if isinstance(self.source, ReadAloud) else None
            request = self.speech = await self.config.speech_request(self.backend, read_aloud)
            async with contextlib.aclosing(self._speak(request, texts)) as outputs:
                async for output in outputs:
                    yield output

    def mark(self, stage: str) -> None:
        self.stage_times.setdefault(stage, time.monotonic())

    async def _speak(
        self, request: SpeechRequest, texts: AsyncIterator[str]
    ) -> AsyncGenerator[str | ChunkWords | Samples]:
        full_text, yielded = "", 0

        async def record() -> AsyncIterator[str]:
            nonlocal full_text
            async for text in texts:
                full_text += text
                yield text

        outputs = speak_with_chunks(self.backend, request, record())
        async with contextlib.aclosing(outputs):
            async for output in outputs:
                if not isinstance(output, TextChunk):
                    yield output
                elif output.end > yielded:
                    yield full_text[yielded : output.end]
                    yielded = output.end
        if full_text[yielded:].strip():
            yield full_text[yielded:]
        if not yielded and isinstance(self.source, ReadAloud):
            yield _SHORT_SILENCE  # Clients treat text-to-speech with no audio as a failure.

    async def _generate_text(self) -> AsyncGenerator[str]:
        if isinstance(self.source, ReadAloud):
            yield self.source.text
            return
        prompt = await HistoryPrompt.build(self.backend, self.config, self.source)
        self.mark("transcript")
        if self.speech:
            self.speech.selection.expect([entry.turn for entry in prompt.entries])
        for fraction in _BUDGET_FRACTIONS:
            try:
                request = await prompt.chat_request(fraction)
                async with contextlib.aclosing(generate_reply(self.backend, request)) as deltas:
                    async for delta in deltas:
                        self.tool_calls += delta.tool_calls
                        self.output_tokens += len(delta.tokens)
                        self.finish = delta.ending
                        if delta.ending:  # A remote model's deltas have no tokens to count.
                            self.output_tokens = delta.ending.output_tokens
                        if delta.content:
                            self.mark("first_text")
                            yield delta.content
                return
            except TooLongError:  # It comes before any text.
                if not fraction or self.config.retention_ratio is None:
                    raise


async def prefill(backend: Backend, config: ResponseConfig, items: Sequence[Item]) -> None:
    """Fill the engine's KV cache with the conversation so far, for the response that follows."""
    with contextlib.suppress(VoxfleetError):  # That response will fail too, and report why.
        request = await (await HistoryPrompt.build(backend, config, items)).chat_request()
        await _run_briefly(backend, request, max_tokens=1)


async def check_response(backend: Backend, config: ResponseConfig) -> list[Notice]:
    """Raise if the model would refuse these settings, whatever the conversation.

    Only its decoder can tell. If that is absent or busy, the first response reports any refusal.
    """
    notices = []
    try:
        config.offered_tools()
    except InvalidRequestError as error:  # Clients update the tools and the choice separately.
        notices.append(Notice("tool_choice_unmet", error.message))
        config = replace(config, tool_choice="auto", required_tool=None)
    name = backend.catalog.name_of(config.model, Capability.CHAT)
    if not (card := backend.catalog.card(name)) or not backend.catalog.is_ready(name):
        return notices
    if card.remote and config.thinking:
        notices.append(_REASONING_IGNORED)
    may_overflow = 0 < card.context < len(config.instructions.encode())
    if card.remote or not (config.tools or config.thinking or may_overflow):
        return notices
    try:
        async with asyncio.timeout(_CHECK_TIMEOUT_S):
            request = await (await HistoryPrompt.build(backend, config, ())).chat_request()
            turns = (*request.task.turns, Turn(role="user", parts=("Hi",)))
            await _run_briefly(backend, request, turns=turns, check_only=True)
    except (TimeoutError, UnavailableError):
        pass
    except InvalidRequestError as error:
        error.param = _SESSION_FIELDS.get(error.param, error.param)
        raise
    return notices


async def _run_briefly(backend: Backend, request: ChatRequest, **changes: Any) -> None:
    """Run a changed request until its first delta. No client asked for it, so it is not usage."""
    request = replace(request, task=request.task.model_copy(update=changes))
    with hold_usage():
        async with contextlib.aclosing(generate_reply(backend, request)) as deltas:
            await anext(deltas)


@dataclass(frozen=True)
class _PromptTurn:
    turn: Turn
    clips: list[Samples] = field(default_factory=list)


@dataclass(frozen=True)
class HistoryPrompt:
    """A conversation's items as chat turns, truncated to fit the model's context."""

    model: ServedModel
    config: ResponseConfig
    system: Turn
    entries: Sequence[_PromptTurn]
    characters: int

    @classmethod
    async def build(cls, backend: Backend, config: ResponseConfig, items: Sequence[Item]) -> Self:
        """Waits for the transcripts that the model needs."""
        model = await backend.catalog.resolve(config.model, Capability.CHAT)
        entries = []
        for number, item in enumerate(items, 1):
            entries.append(await _to_turn(item, takes_audio=Role.ENCODER in model.card.roles))
            if not number % _ITEMS_PER_STEP:
                await asyncio.sleep(0)
        entries = [entry for entry in entries if entry.turn.parts or entry.turn.tool_calls]
        leading = list(itertools.takewhile(lambda entry: entry.turn.role == "system", entries))
        texts = [config.instructions, *(part for entry in leading for part in entry.turn.parts)]
        system = Turn(role="system", parts=merge_text_parts(texts))
        characters = len(config.instructions) + sum(map(count_characters, items))
        return cls(model, config, system, entries[len(leading) :], characters)

    async def chat_request(self, fraction: float = 1) -> ChatRequest:
        """The history is truncated to a `fraction` of its token budget."""
        return await offload(self.characters, lambda: self._chat_request(fraction))

    def _chat_request(self, fraction: float) -> ChatRequest:
        config, sampling = self.config, self.model.card.sampling
        entries = self.entries[self._first_kept(fraction * self._token_budget()) :]
        turns = [self.system] * bool(self.system.parts or not entries)
        if config.temperature is not None:
            sampling = sampling.model_copy(update={"temperature": config.temperature})
        elif not self.model.card.remote:  # OpenAI's reasoning models refuse any temperature.
            temperature = min(sampling.temperature, _DEFAULT_TEMPERATURE)
            sampling = sampling.model_copy(update={"temperature": temperature})
        task = ChatTask(
            turns=(*turns, *_merge_roles(entry.turn for entry in entries)),
            tools=config.offered_tools(),
            thinking=config.thinking,
            sampling=sampling,
            max_tokens=config.max_output_tokens,
            eager=True,
        )
        clips = [clip for entry in entries for clip in entry.clips]
        return ChatRequest(self.model, task, clips, Priority.LIVE)

    def _token_budget(self) -> float:
        context, config = self.model.card.context, self.config
        reply = min(config.max_output_tokens or context, _REPLY_FRACTION * context)
        tools = len(to_json(config.tools)) / _BYTES_PER_TOKEN
        fixed = self._estimate_tokens(_PromptTurn(self.system)) + tools
        return min(context - reply - fixed, config.max_history_tokens or context)

    def _first_kept(self, budget: float) -> int:
        """Truncation is replayed from the first turn, so the cut moves only when the budget is
        spent again. Meanwhile the engine reuses its KV cache."""
        if (ratio := self.config.retention_ratio) is None:
            return 0
        totals = [0.0, *itertools.accumulate(map(self._estimate_tokens, self.entries))]
        starts = [at for at, entry in enumerate(self.entries) if entry.turn.role == "user"]
        first, offsets = 0, [totals[start] for start in starts]
        for end, total in enumerate(totals):
            if total - totals[first] > budget and (count := bisect.bisect_left(starts, end)):
                fitting = bisect.bisect_left(offsets, total - ratio * budget)
                first = max(first, starts[min(fitting, count - 1)])
        return first

    def _estimate_tokens(self, entry: _PromptTurn) -> float:
        """Only the decoder has the tokenizer."""
        texts = [part for part in entry.turn.parts if isinstance(part, str)]
        texts += (call.name + call.arguments for call in entry.turn.tool_calls)
        text_tokens = sum(len(text.encode()) for text in texts) / _BYTES_PER_TOKEN
        audio_s = sum(map(len, entry.clips)) / SAMPLE_RATE
        return _TOKENS_PER_TURN + text_tokens + audio_s * self.model.card.tokens_per_second


async def _to_turn(item: Item, takes_audio: bool) -> _PromptTurn:
    if isinstance(item, FunctionOutputItem):
        return _PromptTurn(Turn(role="tool", parts=(item.output,), tool_call_id=item.call_id))
    if isinstance(item, FunctionCallItem):
        call = ToolCall(name=item.name, arguments=item.arguments, id=item.call_id)
        return _PromptTurn(Turn(role="assistant", parts=(), tool_calls=(call,)))
    values = [
        part.text if isinstance(part, TextPart) else await part.model_input(takes_audio)
        for part in item.parts
    ]
    parts = merge_text_parts(
        [value if isinstance(value, str) else AudioPlaceholder() for value in values]
    )
    clips = [value for value in values if not isinstance(value, str)]
    return _PromptTurn(Turn(role=item.role, parts=parts), clips)


def _merge_roles(turns: Iterable[Turn]) -> Iterator[Turn]:
    """Neighbours of one role become one turn, since some templates demand that roles alternate."""
    for role, group in itertools.groupby(turns, lambda turn: turn.role):
        alike = list(group)
        if role == "tool":
            yield from alike
        else:
            parts = merge_text_parts([part for turn in alike for part in turn.parts])
            calls = tuple(call for turn in alike for call in turn.tool_calls)
            yield Turn(role=role, parts=parts, tool_calls=calls)
