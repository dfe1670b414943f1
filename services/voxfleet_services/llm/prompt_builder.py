"""Builds a prompt from a conversation: the chat template, token ids and audio embeddings."""

import contextlib
import json
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from jinja2 import TemplateError
from numpy.typing import NDArray
from transformers.utils.chat_template_utils import render_jinja_template

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.engines.engine import EmbeddingSpan, TokenPrompt
from voxfleet_services.llm.prompt_format import CALL, END_THINK, THINK, Json, PromptFormat
from voxfleet_services.llm.tokenizer import ChatTokenizer
from voxfleet_shared.chat import ToolCall, Tools, Turn
from voxfleet_shared.errors import InvalidRequestError, SetupError, TooLongError

Rows = NDArray[np.float32]

_NO_TOOLS = Tools()


class ChatTemplate:
    """A checkpoint's chat template, which runs in transformers' Jinja sandbox."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        config: Json = {}
        for name in ("special_tokens_map.json", "tokenizer_config.json", "chat_template.json"):
            config |= checkpoint.read_json(name) if checkpoint.has(name) else {}
        self.special_tokens: dict[str, str] = {
            name: token["content"] if isinstance(token, dict) else token
            for name in ("bos_token", "eos_token", "unk_token", "pad_token")
            if (token := config.get(name))
        }
        self.text = _read_template(checkpoint, config.get("chat_template"))

    def render(self, messages: Sequence[Json], tools: Sequence[Json], thinking: bool | None) -> str:
        """With `thinking` None, the template's `enable_thinking` is undefined."""
        switch = {} if thinking is None else {"enable_thinking": thinking}
        try:
            rendered = render_jinja_template(
                conversations=[list(messages)],
                tools=list(tools) or None,
                chat_template=self.text,
                add_generation_prompt=True,
                **(self.special_tokens | switch),  # type: ignore[arg-type]
            )
        except TemplateError as error:
            raise InvalidRequestError(
                f"The model's chat template refused the messages: {error}", param="messages"
            ) from None
        return rendered[0][0]  # Drop the batch dimension and the assistant masks.


def _read_template(checkpoint: Checkpoint, configured: Any) -> str:
    if checkpoint.has("chat_template.jinja"):
        return (checkpoint.folder / "chat_template.jinja").read_text(encoding="utf-8-sig")
    if isinstance(configured, list):
        configured = {each["name"]: each["template"] for each in configured}.get("default")
    if not isinstance(configured, str):
        raise SetupError(f"{checkpoint.source} has no chat template; use a model tuned for chat")
    return configured


class PromptBuilder:
    def __init__(
        self,
        checkpoint: Checkpoint,
        prompt_format: PromptFormat,
        table_size: int,
        context: int = sys.maxsize,
    ) -> None:
        """`table_size` is the number of rows in the model's embedding table."""
        text_model = checkpoint
        if not checkpoint.has("tokenizer.json"):
            text_model = checkpoint.parts.get("decoder", checkpoint)
        self.prompt_format = prompt_format
        self.tokenizer = ChatTokenizer(text_model, prompt_format.placeholder)
        self.template = ChatTemplate(text_model)
        self.table_size = table_size
        self._context = context
        self.stop_ids = self._read_stop_ids(text_model)
        if not self.stop_ids:
            raise SetupError(f"{text_model.source} names no end-of-turn token that its decoder has")
        self._placeholder = self.tokenizer.token_id(prompt_format.placeholder)

    def build(
        self,
        turns: Sequence[Turn],
        clips: Sequence[Rows] = (),
        tools: Tools = _NO_TOOLS,
        thinking: bool = False,
    ) -> TokenPrompt:
        self._check_tools(turns, tools)
        sets_thinking = self.prompt_format.sets_thinking
        text = self._render(turns, tools, thinking if sets_thinking else None)
        always_thinks = text.rstrip().endswith(THINK)
        has_switch = sets_thinking and "enable_thinking" in self.template.text
        if thinking and not always_thinks and not has_switch:
            raise InvalidRequestError(
                "This model cannot think on request: it has no such switch.",
                param="reasoning_effort",
                code="unsupported_parameter",
            )
        if always_thinks and (not thinking or tools.required or tools.named):
            text += f"\n{END_THINK}\n\n"
        if (token_ids := self.tokenizer.encode_within(text, self._context)) is None:
            raise TooLongError(
                f"The prompt takes more than {self._context} tokens, and the model's context "
                f"holds {self._context}, the reply included."
            )
        return self.insert_audio(token_ids, clips)

    def insert_audio(self, token_ids: Sequence[int], clips: Sequence[Rows]) -> TokenPrompt:
        """Replace each audio placeholder with its clip's embeddings."""
        if token_ids.count(self._placeholder) != len(clips):
            message = "The model's chat template has no place for audio in that message."
            raise InvalidRequestError(message, param="messages")
        ids: list[int] = []
        spans: list[EmbeddingSpan] = []
        remaining = iter(clips)
        for token_id in token_ids:
            if token_id != self._placeholder:
                ids.append(token_id)
                continue
            rows = next(remaining)
            # Any id would do under a span, and some models have no embedding for the placeholder.
            filler = token_id if token_id < self.table_size else min(self.stop_ids)
            for item in self.prompt_format.layout(len(rows)):
                if isinstance(item, str):
                    ids.append(self.tokenizer.require_token_id(item))
                elif item:
                    spans.append(EmbeddingSpan(len(ids), rows[:item]))
                    ids += [filler] * item
                    rows = rows[item:]
        if max(ids, default=0) >= self.table_size:
            message = "The prompt has a token that the model's decoder lacks."
            raise InvalidRequestError(message, param="messages")
        return TokenPrompt(ids, spans)

    def forced_prefix(self, tools: Tools) -> list[int]:
        """The tokens that the output must start with when a tool call is required."""
        if not tools.required and not tools.named:
            return []
        name = json.dumps(self.tokenizer.escape(tools.named), ensure_ascii=False)
        rest = f' {name}, "arguments":' if tools.named else ""
        return self.tokenizer.encode(f'{CALL}\n{{"name":{rest}')

    def _render(self, turns: Sequence[Turn], tools: Tools, thinking: bool | None) -> str:
        # Arguments with more values than the context has tokens would take seconds to parse, only
        # to be rejected. Templates also accept them as text.
        commas = sum(call.arguments.count(",") for turn in turns for call in turn.tool_calls)
        try:
            messages = [self._message(turn, parse=commas <= self._context) for turn in turns]
            schemas = self.tokenizer.escape(tools.schemas)
            messages = self.prompt_format.messages(messages, schemas)
            return self.template.render(
                messages, () if self.prompt_format.renders_tools else schemas, thinking
            )
        except RecursionError:
            message = "A tool call's arguments, or a tool, are nested too deeply."
            raise InvalidRequestError(message, param="messages") from None

    def _message(self, turn: Turn, parse: bool) -> Json:
        message: Json = turn.model_dump(include={"role", "name", "tool_call_id"}, exclude_none=True)
        if turn.tool_calls:
            message["tool_calls"] = [_tool_call(call, parse) for call in turn.tool_calls]
        content = self.prompt_format.content(self.tokenizer.escape(turn.parts))
        return {**self.tokenizer.escape(message), "content": content}

    def _check_tools(self, turns: Sequence[Turn], tools: Tools) -> None:
        uses_tools = tools.schemas or any(turn.tool_calls or turn.role == "tool" for turn in turns)
        has_format = self.prompt_format.renders_tools or CALL in self.template.text
        if uses_tools and not (has_format and self.tokenizer.token_id(CALL)):
            raise InvalidRequestError(
                "This model cannot call tools: its chat template has none in Qwen's form.",
                param="tools",
                code="unsupported_parameter",
            )

    def _read_stop_ids(self, model: Checkpoint) -> frozenset[int]:
        name = "generation_config.json" if model.has("generation_config.json") else "config.json"
        eos_id = model.read_json(name).get("eos_token_id")
        eos_token = self.template.special_tokens.get("eos_token", "")
        ids = list(eos_id) if isinstance(eos_id, list) else [eos_id]
        ids += map(self.tokenizer.token_id, (eos_token, *self.prompt_format.stop_tokens))
        return frozenset(each for each in ids if isinstance(each, int) and each < self.table_size)


def _tool_call(call: ToolCall, parse: bool) -> Json:
    """Templates expect the arguments as parsed JSON."""
    arguments = call.arguments
    with contextlib.suppress(ValueError, RecursionError):
        arguments = json.loads(arguments) if parse else arguments
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}
