"""Writes a conversation as a model's prompt: token ids, with each clip's rows in their place."""

import contextlib
import json
import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.engines.engine import Prompt, Span
from voxfleet_services.llm.prompt_format import CALL, Json, PromptFormat
from voxfleet_services.llm.template import Template
from voxfleet_services.llm.vocabulary import Vocabulary
from voxfleet_shared.chat import ToolCall, Tools, Turn
from voxfleet_shared.errors import InvalidRequestError, SetupError, TooLongError

THINK, END_THINK = "<think>", "</think>"

Rows = NDArray[np.float32]

_NO_TOOLS = Tools()


class Prompter:
    def __init__(
        self,
        checkpoint: Checkpoint,
        prompt_format: PromptFormat,
        table_size: int,
        context: int = sys.maxsize,
    ) -> None:
        """`table_size` is how many ids the model has embeddings for."""
        words = checkpoint
        if not checkpoint.has("tokenizer.json"):
            words = checkpoint.parts.get("decoder", checkpoint)
        self.prompt_format = prompt_format
        self.vocabulary = Vocabulary(words, prompt_format.placeholder)
        self.template = Template(words)
        self.table_size = table_size
        self._context = context
        self.stop_ids = frozenset(each for each in self._stop_ids(words) if each < table_size)
        if not self.stop_ids:
            raise SetupError(f"{words.source} names no end-of-turn token that its decoder has")
        self._placeholder = self.vocabulary.find(prompt_format.placeholder)

    def write(
        self,
        turns: Sequence[Turn],
        clips: Sequence[Rows] = (),
        tools: Tools = _NO_TOOLS,
        thinking: bool = False,
    ) -> Prompt:
        self._check_tools(turns, tools)
        text = self._render(turns, tools, thinking if self.prompt_format.sets_thinking else None)
        always_thinks = text.rstrip().endswith(THINK)
        has_switch = self.prompt_format.sets_thinking and "enable_thinking" in self.template.text
        if thinking and not always_thinks and not has_switch:
            raise InvalidRequestError(
                "This model cannot think on request: it has no such switch.",
                param="reasoning_effort",
                code="unsupported_parameter",
            )
        if always_thinks and (not thinking or tools.required or tools.named):
            text += f"\n{END_THINK}\n\n"
        if (written := self.vocabulary.encode_within(text, self._context)) is None:
            raise TooLongError(
                f"The prompt takes more than {self._context} tokens, and the model's context "
                f"holds {self._context}, the reply included."
            )
        return self.place(written, clips)

    def place(self, written: Sequence[int], clips: Sequence[Rows]) -> Prompt:
        """Expand each placeholder to its clip."""
        if written.count(self._placeholder) != len(clips):
            message = "The model's chat template has no place for audio in that message."
            raise InvalidRequestError(message, param="messages")
        ids: list[int] = []
        spans: list[Span] = []
        remaining = iter(clips)
        for number in written:
            if number == self._placeholder:
                self._expand(number, next(remaining), ids, spans)
            else:
                ids.append(number)
        if max(ids, default=0) >= self.table_size:
            message = "The prompt has a token that the model's decoder lacks."
            raise InvalidRequestError(message, param="messages")
        return Prompt(ids, spans)

    def forced_opening(self, tools: Tools) -> list[int]:
        """How a reply begins when it must be a call."""
        if not tools.required and not tools.named:
            return []
        name = json.dumps(self.vocabulary.guarded(tools.named), ensure_ascii=False)
        rest = f' {name}, "arguments":' if tools.named else ""
        return self.vocabulary.encode(f'{CALL}\n{{"name":{rest}')

    def _expand(self, placeholder: int, rows: Rows, ids: list[int], spans: list[Span]) -> None:
        # Any id would do under a span, and some models have no embedding for their placeholder.
        filler = placeholder if placeholder < self.table_size else min(self.stop_ids)
        for item in self.prompt_format.layout(len(rows)):
            if isinstance(item, str):
                ids.append(self.vocabulary.id_of(item))
            elif item:
                spans.append(Span(len(ids), rows[:item]))
                ids += [filler] * item
                rows = rows[item:]

    def _render(self, turns: Sequence[Turn], tools: Tools, thinking: bool | None) -> str:
        # With more values than the context has tokens, arguments would take seconds to parse only
        # to be refused. Templates also take them as text.
        commas = sum(call.arguments.count(",") for turn in turns for call in turn.tool_calls)
        try:
            messages = [self._message(turn, parse=commas <= self._context) for turn in turns]
            schemas = self.vocabulary.guarded(tools.schemas)
            messages = self.prompt_format.messages(messages, schemas)
            return self.template.render(
                messages, () if self.prompt_format.writes_tools else schemas, thinking
            )
        except RecursionError:
            message = "A tool call's arguments, or a tool, are nested too deeply."
            raise InvalidRequestError(message, param="messages") from None

    def _message(self, turn: Turn, parse: bool) -> Json:
        message: Json = turn.model_dump(include={"role", "name", "tool_call_id"}, exclude_none=True)
        if turn.tool_calls:
            message["tool_calls"] = [_call(call, parse) for call in turn.tool_calls]
        content = self.prompt_format.content(self.vocabulary.guarded(turn.parts))
        return {**self.vocabulary.guarded(message), "content": content}

    def _check_tools(self, turns: Sequence[Turn], tools: Tools) -> None:
        uses_tools = tools.schemas or any(turn.tool_calls or turn.role == "tool" for turn in turns)
        has_form = self.prompt_format.writes_tools or CALL in self.template.text
        if uses_tools and not (has_form and self.vocabulary.find(CALL)):
            raise InvalidRequestError(
                "This model cannot call tools: its chat template has none in Qwen's form.",
                param="tools",
                code="unsupported_parameter",
            )

    def _stop_ids(self, words: Checkpoint) -> list[int]:
        name = "generation_config.json" if words.has("generation_config.json") else "config.json"
        stated = words.read_json(name).get("eos_token_id")
        tokens = (self.template.named_tokens.get("eos_token", ""), *self.prompt_format.stop_tokens)
        found = [*(stated if isinstance(stated, list) else [stated])]
        return [n for n in (*found, *map(self.vocabulary.find, tokens)) if isinstance(n, int)]


def _call(call: ToolCall, parse: bool) -> Json:
    """Templates expect the arguments parsed."""
    arguments = call.arguments
    with contextlib.suppress(ValueError, RecursionError):
        arguments = json.loads(arguments) if parse else arguments
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}
