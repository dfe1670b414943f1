"""What travels between the gateway and a decoder for a chat."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal

from voxfleet_shared.messages import (
    Delta,
    GenerativeTask,
    Message,
    Sampling,
    TokenLogprob,
)


class Audio(Message):
    """The place of a clip. A conversation's clips fill these places in order."""


class ToolCall(Message):
    name: str
    arguments: str
    """As JSON."""
    id: str = ""


class Turn(Message):
    role: Literal["system", "user", "assistant", "tool"]
    parts: tuple[str | Audio, ...]
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    name: str | None = None


class Tools(Message):
    schemas: tuple[dict[str, Any], ...] = ()
    required: bool = False
    named: str | None = None
    """The one that must be called."""
    parallel: bool = True


class ChatTask(GenerativeTask):
    turns: tuple[Turn, ...]
    embeddings: tuple[str, ...] = ()
    """One for each `Audio`."""
    tools: Tools = Tools()
    thinking: bool = False
    sampling: Sampling = Sampling()
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    eager: bool = False
    """Someone is reading along, so text is sent as soon as it is written."""

    @property
    def reads(self) -> tuple[str, ...]:
        return self.embeddings


class ChosenToken(TokenLogprob):
    top_logprobs: tuple[TokenLogprob, ...] = ()


class ChatDelta(Delta):
    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    logprobs: tuple[ChosenToken, ...] = ()


def joined(parts: Sequence[str | Audio]) -> tuple[str | Audio, ...]:
    """With neighbouring texts as lines of one."""
    result: list[str | Audio] = []
    for is_text, group in itertools.groupby(filter(None, parts), lambda it: isinstance(it, str)):
        alike = list(group)
        result += ["\n".join(map(str, alike))] if is_text else alike
    return tuple(result)
