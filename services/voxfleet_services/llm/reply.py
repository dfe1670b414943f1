"""Sorts a model's tokens into thinking, content and tool calls.

It takes one token at a time and nothing else, so a worker that takes over can read the released
tokens again and stand exactly where the last one stood.
"""

import codecs
import json
from collections.abc import Sequence
from enum import Enum, auto

from voxfleet_services.llm.prompt_format import CALL, END_CALL
from voxfleet_services.llm.prompter import END_THINK, THINK
from voxfleet_services.llm.vocabulary import Vocabulary
from voxfleet_shared.chat import ChatDelta, ChosenToken, ToolCall, Tools
from voxfleet_shared.messages import Finish, Token, TokenLogprob

_LEAST_LOGPROB = -9999.0
"""JSON has no infinity."""
_NO_TOOLS = Tools()


class _Section(Enum):
    CONTENT = auto()
    THOUGHT = auto()
    CALL = auto()


class StopStrings:
    """Lets text through up to the first stop string, holding back whatever might begin one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.met = False
        self._stops = stops
        self._held = ""

    def feed(self, text: str) -> str:
        text, self._held = self._held + text, ""
        if self.met:
            return ""
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self.met = True
            return text[: min(found)]
        openings = (at for at in range(len(text)) for s in self._stops if s.startswith(text[at:]))
        safe = next(openings, len(text))
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


class ReplyReader:
    def __init__(
        self,
        vocabulary: Vocabulary,
        prompt: Sequence[int],
        stop: Sequence[str] = (),
        tools: Tools = _NO_TOOLS,
        with_logprobs: bool = False,
    ) -> None:
        self._vocabulary = vocabulary
        self._tools = tools
        self._with_logprobs = with_logprobs
        self._stops = StopStrings(stop)
        tags = {THINK: _Section.THOUGHT, END_THINK: _Section.CONTENT}
        tags |= {CALL: _Section.CALL, END_CALL: _Section.CONTENT} if tools.schemas else {}
        self._tags = {vocabulary.find(tag): section for tag, section in tags.items()}
        # Some templates open the thought for the model.
        last = next((n for n in reversed(prompt) if vocabulary.to_bytes(n) != b"\n"), None)
        opened = last is not None and last == vocabulary.find(THINK)
        self._section = _Section.THOUGHT if opened else _Section.CONTENT
        self._trimming = opened or not vocabulary.is_byte_level
        # Bytes wait here until their character is whole.
        self._characters = codecs.getincrementaldecoder("utf-8")("replace")
        self._texts = dict.fromkeys(_Section, "")
        self._calls: list[ToolCall] = []
        self._logprobs: list[ChosenToken] = []
        self._has_called = False

    @property
    def is_done(self) -> bool:
        return self._stops.met or (self._has_called and not self._tools.parallel)

    @property
    def has_news(self) -> bool:
        return bool(self._texts[_Section.CONTENT] or self._texts[_Section.THOUGHT] or self._calls)

    def read(self, token: Token) -> None:
        section = self._tags.get(token.id)
        if section and (self._section is not _Section.THOUGHT or self._ends_thought(token)):
            self._enter(section)
            return
        text = self._characters.decode(self._vocabulary.to_bytes(token.id))
        if self._trimming:
            text = text.lstrip()
            self._trimming = not text
        if self._section is _Section.CONTENT:
            text = self._stops.feed(text)
            if self._with_logprobs:
                self._logprobs.append(self._chosen(token))
        self._texts[self._section] += text

    def take(self, tokens: Sequence[Token] = (), ending: Finish | None = None) -> ChatDelta:
        """What is new since the last time."""
        if ending:
            self._enter(_Section.CONTENT)
        piece = ChatDelta(
            tokens=tuple(tokens),
            ending=ending,
            content=self._texts[_Section.CONTENT],
            reasoning=self._texts[_Section.THOUGHT],
            tool_calls=tuple(self._calls),
            logprobs=tuple(self._logprobs),
        )
        self._texts |= {_Section.CONTENT: "", _Section.THOUGHT: ""}
        self._calls, self._logprobs = [], []
        return piece

    def _ends_thought(self, token: Token) -> bool:
        return token.id == self._vocabulary.find(END_THINK)

    def _enter(self, section: _Section) -> None:
        self._texts[_Section.CONTENT] += self._stops.flush()
        written, self._texts[_Section.CALL] = self._texts[_Section.CALL], ""
        if call := _parse_call(written):
            self._calls.append(call)
            self._has_called = True
        else:
            self._texts[_Section.CONTENT] += written  # Not a call after all, but nothing is lost.
        self._section, self._trimming = section, True

    def _chosen(self, token: Token) -> ChosenToken:
        likeliest = tuple(self._scored(*each) for each in token.likeliest)
        return ChosenToken(**dict(self._scored(token.id, token.logprob)), top_logprobs=likeliest)

    def _scored(self, number: int, logprob: float) -> TokenLogprob:
        data = self._vocabulary.to_bytes(number)
        text = data.decode(errors="replace")
        return TokenLogprob(token=text, bytes=tuple(data), logprob=max(logprob, _LEAST_LOGPROB))


def _parse_call(text: str) -> ToolCall | None:
    try:
        call = json.loads(text, strict=False)
        arguments = call.get("arguments") or {}
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        return ToolCall(name=call["name"], arguments=arguments.encode(errors="replace").decode())
    except (AttributeError, KeyError, RecursionError, ValueError):
        return None
