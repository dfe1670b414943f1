"""The substance of a response: what a model writes, or a text to read, and its sound."""

import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.chat.pipeline import generate_reply
from voxfleet_gateway.session.items import Item
from voxfleet_gateway.session.models import speech_for
from voxfleet_gateway.session.options import Options
from voxfleet_gateway.session.prompt import Prompt
from voxfleet_gateway.session.reading import Reading
from voxfleet_gateway.tts.frontend.chunker import TextChunk
from voxfleet_gateway.tts.pipeline import SpeechRequest, perform
from voxfleet_gateway.tts.voices.selection import VoiceSelection
from voxfleet_shared.chat import ToolCall
from voxfleet_shared.errors import TooLongError, VoxfleetError
from voxfleet_shared.messages import Capability, Finish

_SHARES = (1, 0.5, 0.25, 0)
"""Of the room for history. The estimate of its size is poor for some scripts, and for code."""
_BLIP = np.zeros(OUTPUT_RATE // 10, np.float32)


@dataclass
class Answer:
    """Its other fields fill as `steps` is read."""

    backend: Backend
    options: Options
    source: Sequence[Item] | Reading
    calls: list[ToolCall] = field(default_factory=list)
    ending: Finish | None = None
    tokens: int = 0
    cast: VoiceSelection | None = None
    moments: dict[str, float] = field(default_factory=dict)
    """When each stage was reached, on the monotonic clock."""

    async def steps(self) -> AsyncGenerator[str | Samples]:
        """When it is spoken, each line's text comes just ahead of its sound."""
        async with contextlib.aclosing(self._texts()) as texts:
            if not self.options.speaks:
                async for text in texts:
                    yield text
                return
            speech = await speech_for(self.backend, self.options)
            self.cast = speech.cast
            if isinstance(self.source, Reading):
                speech = replace(speech, instructions=self.source.style)
            async with contextlib.aclosing(self._spoken(speech, texts)) as steps:
                async for step in steps:
                    yield step

    def note(self, stage: str) -> None:
        self.moments.setdefault(stage, time.monotonic())

    async def _spoken(
        self, speech: SpeechRequest, texts: AsyncIterator[str]
    ) -> AsyncGenerator[str | Samples]:
        written, told = "", 0

        async def recorded() -> AsyncIterator[str]:
            nonlocal written
            async for text in texts:
                written += text
                yield text

        async with contextlib.aclosing(perform(self.backend, speech, recorded())) as steps:
            async for step in steps:
                if not isinstance(step, TextChunk):
                    yield step
                elif step.end > told:
                    yield written[told : step.end]
                    told = step.end
        if written[told:].strip():
            yield written[told:]
        if not told and isinstance(self.source, Reading):
            yield _BLIP  # Clients take a reading with no audio for a failure.

    async def _texts(self) -> AsyncGenerator[str]:
        if isinstance(self.source, Reading):
            yield self.source.text
            return
        model = await self.backend.catalog.resolve(self.options.model, Capability.CHAT)
        prompt = await Prompt.of(model, self.options, self.source)
        self.note("transcript")
        for share in _SHARES:
            try:
                async with contextlib.aclosing(self._written(prompt, share)) as texts:
                    async for text in texts:
                        yield text
                return
            except TooLongError:  # It comes before any text.
                if not share or self.options.truncation.type == "disabled":
                    raise

    async def _written(self, prompt: Prompt, share: float) -> AsyncGenerator[str]:
        request = await prompt.conversation(share)
        async with contextlib.aclosing(generate_reply(self.backend, request)) as reply:
            async for piece in reply:
                self.calls += piece.tool_calls
                self.tokens += len(piece.tokens)
                self.ending = piece.ending
                if piece.content:
                    self.note("first_text")
                    yield piece.content


async def prime(backend: Backend, options: Options, items: Sequence[Item]) -> None:
    """Have the engine read the conversation so far, which it keeps for the answer that follows."""
    with contextlib.suppress(VoxfleetError):  # That answer will meet the same fault, and report it.
        model = await backend.catalog.resolve(options.model, Capability.CHAT)
        request = await (await Prompt.of(model, options, items)).conversation()
        brief = replace(request, task=request.task.model_copy(update={"max_tokens": 1}))
        async with contextlib.aclosing(generate_reply(backend, brief)) as pieces:
            await anext(pieces)
