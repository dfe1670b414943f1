"""Fun-Audio-Chat: a windowed Whisper-like tower and a Qwen3, answering in text.

Its system message chooses between a written and a spoken reply, and lists the tools. Upstream shows
no turn after a call, so calls and results are written as for Qwen3, which its decoder is.
"""

import itertools
import json
from collections.abc import Iterator, Sequence

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.funaudiochat.config import FunAudioChatConfig
from voxfleet_services.family import Tower
from voxfleet_services.llm.family import LlmFamily
from voxfleet_services.llm.prompt_format import CALL, END_CALL, Json, PromptFormat
from voxfleet_services.runtime import Runtime

# The words that the model was trained on.
_TEXT_ONLY = "You are asked to generate text tokens."
_WITH_SPEECH = "You are asked to generate both text and speech tokens at the same time."
_BEFORE_TOOLS = """
# Tools

You may call one or more functions to assist with the user query.

You are provided with function signatures within <tools></tools> XML tags:
<tools>"""
_AFTER_TOOLS = """</tools>

For each function call, return a json object with function name and arguments within \
<tool_call></tool_call> XML tags:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call>"""


class FunAudioChatPromptFormat(PromptFormat):
    placeholder = "<|AUDIO|>"
    clip_template = "<|audio_bos|>{}<|audio_eos|>"
    part_separator = "\n"
    stop_tokens = ("<|im_end|>",)
    sets_thinking = False  # As upstream.
    renders_tools = True
    instruction = "Please help me transcribe the audio."

    def messages(self, messages: list[Json], tools: Sequence[Json]) -> list[Json]:
        leading = list(itertools.takewhile(lambda each: each["role"] == "system", messages))
        # The speech head is not run, so the model must not be told to use it.
        system = "\n".join(each["content"] for each in leading).replace(_WITH_SPEECH, _TEXT_ONLY)
        if _TEXT_ONLY not in system:
            system = f"{_TEXT_ONLY} {system}".rstrip()
        if tools:
            system += "\n".join([_BEFORE_TOOLS, *map(_as_json, tools), _AFTER_TOOLS])
        return [{"role": "system", "content": system}, *_as_text(messages[len(leading) :])]


def _as_text(messages: Sequence[Json]) -> Iterator[Json]:
    """Consecutive tool results become one user message."""
    for are_results, group in itertools.groupby(messages, lambda each: each["role"] == "tool"):
        if are_results:
            results = (f"<tool_response>\n{each['content']}\n</tool_response>" for each in group)
            yield {"role": "user", "content": "\n".join(results)}
        else:
            yield from map(_with_calls, group)


def _with_calls(message: Json) -> Json:
    calls = (_format_call(**each["function"]) for each in message.get("tool_calls", ()))
    lines = filter(None, [message["content"], *calls])
    return {"role": message["role"], "content": "\n".join(lines)}


def _format_call(name: str, arguments: object) -> str:
    text = arguments if isinstance(arguments, str) else _as_json(arguments)
    return f'{CALL}\n{{"name": {_as_json(name)}, "arguments": {text}}}\n{END_CALL}'


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


class FunAudioChat(LlmFamily):
    name = "funaudiochat"
    model_types = ("funaudiochat",)
    tower_config = FunAudioChatConfig

    def prompt_format(self, checkpoint: Checkpoint) -> PromptFormat:
        return FunAudioChatPromptFormat()

    def load_tower(self, checkpoint: Checkpoint, runtime: Runtime) -> Tower:
        from voxfleet_services.families.funaudiochat.tower import FunAudioChatTower

        return FunAudioChatTower(checkpoint, runtime)
