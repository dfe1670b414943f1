"""Chat completions: the request, the reply and its streamed chunks."""

import json
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NotRequired, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, WrapValidator
from typing_extensions import TypedDict

from voxfleet_gateway.schemas import fields as common
from voxfleet_gateway.schemas.chat_messages import Messages
from voxfleet_gateway.schemas.fields import MAX_TOOLS, Fields, Name, max_items
from voxfleet_gateway.schemas.notices import WithWarnings
from voxfleet_gateway.schemas.transcription import LogprobObject
from voxfleet_shared.chat import ChatTask, Tools
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.formats import AudioFormat
from voxfleet_shared.messages import Sampling
from voxfleet_shared.validation import ONE_AS_LIST, describe_unknown

_IGNORED = (
    "metadata",
    "prediction",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "store",
    "user",
)
"""OpenAI's fields that do not affect the reply."""
_FIXED: dict[str, Any] = {"n": 1, "response_format": {"type": "text"}}
"""OpenAI's fields of which only one value is supported."""
_UNSUPPORTED = ("function_call", "functions", "moderation", "verbosity", "web_search_options")

Penalty = Annotated[float, Field(ge=-2, le=2)]
Probability = Annotated[float, Field(ge=0, le=1)]


class _ToolFunction(BaseModel):
    name: Annotated[Name, Field(min_length=1)]


class _Tool(BaseModel):
    type: Literal["function"]
    function: _ToolFunction


def _check_tools(given: Any, check: Callable[[Any], Any]) -> Any:
    tools = check(given)
    for tool in tools:
        _Tool.model_validate(tool)  # The prompt gets each tool exactly as it was sent.
    return tools


_FUNCTIONS = WrapValidator(_check_tools, Annotated[list[_Tool], max_items(MAX_TOOLS)])


class _StreamOptions(Fields):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None


class _TemplateOptions(Fields):
    enable_thinking: bool = False


class _AudioOutput(Fields):
    voice: common.VoiceName
    format: Annotated[
        AudioFormat,
        BeforeValidator(
            lambda it: "pcm" if it == "pcm16" else it,
            json_schema_input_type=AudioFormat | Literal["pcm16"],
        ),
    ]


def _describe_ignored_fields(schema: dict[str, Any]) -> None:
    schema["properties"] |= {name: {"description": "Has no effect."} for name in _IGNORED}
    schema["properties"] |= {name: {"const": value} for name, value in _FIXED.items()}


class ChatFields(Fields):
    model_config = ConfigDict(json_schema_extra=_describe_ignored_fields)

    model: Name
    messages: Messages
    modalities: Annotated[list[Literal["text", "audio"]], max_items(8)] = ["text"]
    audio: _AudioOutput | None = None
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    max_completion_tokens: common.TokenCount | None = None
    max_tokens: common.TokenCount | None = None
    stop: Annotated[list[Annotated[str, Field(max_length=1000)]], max_items(32), ONE_AS_LIST] = []
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Probability | None = None
    top_k: Annotated[int, Field(ge=-1, le=10**9)] | None = None
    min_p: Probability | None = None
    repetition_penalty: Annotated[float, Field(ge=0.1, le=10)] | None = None
    frequency_penalty: Penalty | None = None
    presence_penalty: Penalty | None = None
    logit_bias: Annotated[
        dict[NonNegativeInt, Annotated[float, Field(ge=-100, le=100)]],
        Field(max_length=1024, json_schema_extra={"propertyNames": {"pattern": "^[0-9]+$"}}),
    ] = {}
    seed: common.Seed | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0
    tools: Annotated[common.ToolSchemas, _FUNCTIONS] = []
    tool_choice: Literal["auto", "none", "required"] | _Tool = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] = "none"
    chat_template_kwargs: _TemplateOptions = _TemplateOptions()
    enable_thinking: bool = False

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        given = {name: value for name, value in fields.items() if not _is_ignored(name, value)}
        parsed = super().parse(given)
        if parsed.top_logprobs and not parsed.logprobs:
            raise InvalidRequestError("top_logprobs needs logprobs.", param="top_logprobs")
        if ("audio" in parsed.modalities) != bool(parsed.audio):
            message = "A spoken reply needs both the modality 'audio' and the field 'audio'."
            raise InvalidRequestError(message, param="audio")
        return parsed

    def to_task(self, defaults: Sampling) -> ChatTask:
        reasons = self.reasoning_effort not in ("none", "minimal")
        return ChatTask(
            turns=tuple(message.to_turn() for message in self.messages),
            tools=self._tools(),
            thinking=reasons or self.enable_thinking or self.chat_template_kwargs.enable_thinking,
            sampling=self._sampling(defaults),
            max_tokens=self.max_completion_tokens or self.max_tokens,
            stop=tuple(filter(None, self.stop)),
            eager=self.stream or bool(self.audio),
        )

    def _sampling(self, defaults: Sampling) -> Sampling:
        given = self.model_dump(include=set(Sampling.model_fields), exclude_none=True)
        given["logprobs"] = self.top_logprobs if self.logprobs else None
        if self.top_k == -1:  # How vLLM's clients write that there is no limit.
            given["top_k"] = 0
        return defaults.model_copy(update=given)

    def _tools(self) -> Tools:
        if isinstance(choice := self.tool_choice, _Tool):
            return select_tools(self.tools, choice.type, choice.function.name, parallel=False)
        return select_tools(self.tools, choice, None, self.parallel_tool_calls)


def _is_ignored(name: str, value: Any) -> bool:
    """Whether a field changes nothing. One that asks for an unsupported feature is refused."""
    if name in _IGNORED or (name in _FIXED and value == _FIXED[name]):
        return True
    if name in _FIXED or name in _UNSUPPORTED:
        extent = f"can only be {json.dumps(_FIXED[name])}" if name in _FIXED else "is not supported"
        raise InvalidRequestError(f"{name} {extent}.", param=name, code="unsupported_parameter")
    return False


def select_tools(
    schemas: Sequence[dict[str, Any]], choice: str, named: str | None, parallel: bool
) -> Tools:
    """`schemas` are in the format of a chat completion's `tools`."""
    names = [schema["function"]["name"] for schema in schemas]
    if named and named not in names:
        raise InvalidRequestError(describe_unknown("tool", named, names), param="tool_choice")
    if choice == "required" and not names:
        raise InvalidRequestError("tool_choice needs tools.", param="tool_choice")
    return Tools(
        schemas=() if choice == "none" else tuple(schemas),
        required=choice == "required",
        named=named,
        parallel=parallel and not named,
    )


FinishReason = Literal["stop", "length", "tool_calls"]


class CalledFunction(TypedDict):
    name: str
    arguments: str


class ReplyToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: CalledFunction


class ChunkToolCall(ReplyToolCall):
    index: int


class ReplyAudio(TypedDict, total=False):
    """A stream sends these fields in separate chunks."""

    id: str
    data: str
    transcript: str
    expires_at: int


class ReplyMessage(TypedDict):
    role: Literal["assistant"]
    content: str | None
    audio: NotRequired[ReplyAudio]
    refusal: None
    tool_calls: NotRequired[list[ReplyToolCall]]
    reasoning_content: NotRequired[str]


class ChunkDelta(TypedDict, total=False):
    role: Literal["assistant"]
    reasoning_content: str
    content: str | None
    audio: ReplyAudio
    tool_calls: list[ChunkToolCall]


class ChatLogprob(LogprobObject):
    top_logprobs: Sequence[LogprobObject]


class ChatLogprobs(TypedDict):
    content: list[ChatLogprob]
    refusal: None


class CompletionChoice(TypedDict):
    index: Literal[0]
    message: ReplyMessage
    logprobs: ChatLogprobs | None
    finish_reason: FinishReason


class ChunkChoice(TypedDict):
    index: Literal[0]
    delta: ChunkDelta
    logprobs: ChatLogprobs | None
    finish_reason: FinishReason | None


class PromptTokensDetails(TypedDict):
    audio_tokens: int


class ChatUsage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptTokensDetails


class ChatCompletion(WithWarnings):
    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    choices: list[CompletionChoice]
    usage: ChatUsage


class ChatChunk(WithWarnings):
    id: str
    object: Literal["chat.completion.chunk"]
    created: int
    model: str
    choices: list[ChunkChoice]
    usage: NotRequired[ChatUsage | None]
