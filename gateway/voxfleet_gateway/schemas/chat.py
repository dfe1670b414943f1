"""The messages of a chat, as OpenAI's clients write them."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from voxfleet_gateway.audio.encoding import AudioFormat
from voxfleet_gateway.schemas.fields import (
    MOST_TEXT,
    MOST_TOOLS,
    Fields,
    Name,
    Seed,
    TokenCount,
    ToolSchemas,
    VoiceName,
    at_most,
    check_text_size,
    explaining,
)
from voxfleet_gateway.schemas.json_parsing import from_base64
from voxfleet_gateway.schemas.tools import offered
from voxfleet_shared.chat import Audio, ChatTask, ToolCall, Tools, Turn, joined
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import Sampling
from voxfleet_shared.validation import ONE_AS_LIST

_MOST_PARTS = 20_000
"""Parts and tool calls, in all the messages."""
_MOST_CLIPS = 1000
_NOT_TEXT = ("role", "type", "data")

_Text = Annotated[str, Field(max_length=MOST_TEXT)]

# Unknown keys are let through here, because clients send back whatever a reply held.


def _decoded(data: object, info: ValidationInfo) -> object:
    """The context is the field to blame."""
    return from_base64(data, info.context or "messages") if isinstance(data, str) else data


class InputAudio(BaseModel):
    """A file in base64. Only headerless audio needs `format`, which is its extension."""

    data: Annotated[
        bytes,
        BeforeValidator(_decoded),
        WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
    ]
    format: Name | None = None

    @property
    def filename(self) -> str:
        return f"audio.{self.format}"


class Part(BaseModel):
    type: Literal["text", "refusal", "input_audio", "audio_embedding"]
    text: _Text | None = None
    refusal: _Text | None = None
    input_audio: InputAudio | None = None
    id: Name | None = None

    @model_validator(mode="after")
    def _has_its_value(self) -> Self:
        name = "id" if self.type == "audio_embedding" else self.type
        if getattr(self, name) is None:
            raise ValueError(f"a part of type '{self.type}' needs '{name}'")
        return self

    @property
    def is_audio(self) -> bool:
        return self.type in ("input_audio", "audio_embedding")


_Parts = Annotated[list[Part], at_most(_MOST_PARTS)]


class _Function(BaseModel):
    name: Name
    arguments: _Text = "{}"


class _Call(BaseModel):
    id: Name = ""
    type: Literal["function"] = "function"
    function: _Function


class _SpokenReply(BaseModel):
    id: Name
    transcript: _Text | None = None


def _as_parts(content: Any) -> Any:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[
        _Parts | None,
        BeforeValidator(_as_parts, json_schema_input_type=_Text | _Parts | None),
        Field(default=None),
    ]
    name: Name | None = None
    tool_calls: Annotated[list[_Call], at_most(_MOST_PARTS)] | None = None
    tool_call_id: Name | None = None
    audio: _SpokenReply | None = None
    function_call: None = None

    @model_validator(mode="after")
    def _suits_its_role(self) -> Self:
        if self.content is None and self.role != "assistant":
            raise ValueError(f"a {self.role} message needs 'content'")
        if self.role != "user" and any(part.is_audio for part in self.content or ()):
            raise ValueError("only a user message may hold audio")
        return self

    def turn(self) -> Turn:
        parts = [Audio() if p.is_audio else getattr(p, p.type) for p in self.content or ()]
        if self.audio and not parts:
            parts = [self.audio.transcript]
        return Turn(
            role="system" if self.role == "developer" else self.role,
            parts=joined(parts),
            name=self.name,
            tool_call_id=self.tool_call_id,
            tool_calls=tuple(
                ToolCall(id=call.id, **call.function.model_dump()) for call in self.tool_calls or ()
            ),
        )


def _within_totals(messages: Any) -> Any:
    """Before a model is built for each part."""
    given = [it for it in messages if isinstance(it, dict)] if isinstance(messages, list) else []
    lists = (message.get(name) for message in given for name in ("content", "tool_calls"))
    parts = [part for each in lists if isinstance(each, list) for part in each]
    if len(parts) > _MOST_PARTS:
        raise ValueError(f"may hold {_MOST_PARTS:,} parts and tool calls in all")
    kinds = (part.get("type") for part in parts if isinstance(part, dict))
    if sum(kind in ("input_audio", "audio_embedding") for kind in kinds) > _MOST_CLIPS:
        raise ValueError(f"may hold {_MOST_CLIPS:,} clips in all")
    check_text_size(_characters(given), MOST_TEXT, "messages")
    return messages


def _characters(value: Any) -> int:
    if isinstance(value, dict):
        return sum(_characters(it) for name, it in value.items() if name not in _NOT_TEXT)
    if isinstance(value, list):
        return sum(map(_characters, value))
    return len(value) if isinstance(value, str) else 0


Messages = Annotated[
    list[ChatMessage], Field(min_length=1), at_most(10_000), BeforeValidator(_within_totals)
]


_IMMATERIAL = (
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
"""OpenAI's fields that have no bearing on the reply."""
_ONLY: dict[str, Any] = {"n": 1, "response_format": {"type": "text"}}
"""OpenAI's fields of which one value is served."""
_UNSERVED = ("function_call", "functions", "moderation", "verbosity", "web_search_options")

Penalty = Annotated[float, Field(ge=-2, le=2)]
Share = Annotated[float, Field(ge=0, le=1)]


class _Named(BaseModel):
    name: Annotated[Name, Field(min_length=1)]


class _Tool(BaseModel):
    type: Literal["function"]
    function: _Named


class _StreamOptions(Fields):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None


class _TemplateOptions(Fields):
    enable_thinking: bool = False


class _Speaking(Fields):
    voice: VoiceName
    format: Annotated[
        AudioFormat,
        BeforeValidator(
            lambda it: "pcm" if it == "pcm16" else it,
            json_schema_input_type=AudioFormat | Literal["pcm16"],
        ),
    ]


def _describe_moot_fields(schema: dict[str, Any]) -> None:
    schema["properties"] |= {name: {"description": "Has no effect."} for name in _IMMATERIAL}
    schema["properties"] |= {name: {"const": value} for name, value in _ONLY.items()}


class ChatFields(Fields):
    model_config = ConfigDict(json_schema_extra=_describe_moot_fields)

    model: Name
    messages: Messages
    modalities: Annotated[list[Literal["text", "audio"]], at_most(8)] = ["text"]
    audio: _Speaking | None = None
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    max_completion_tokens: TokenCount | None = None
    max_tokens: TokenCount | None = None
    stop: Annotated[list[Annotated[str, Field(max_length=1000)]], at_most(32), ONE_AS_LIST] = []
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Share | None = None
    top_k: Annotated[int, Field(ge=-1, le=10**9)] | None = None
    min_p: Share | None = None
    repetition_penalty: Annotated[float, Field(ge=0.1, le=10)] | None = None
    frequency_penalty: Penalty | None = None
    presence_penalty: Penalty | None = None
    logit_bias: Annotated[
        dict[NonNegativeInt, Annotated[float, Field(ge=-100, le=100)]],
        Field(max_length=1024, json_schema_extra={"propertyNames": {"pattern": "^[0-9]+$"}}),
    ] = {}
    seed: Seed | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0
    tools: ToolSchemas = []
    tool_choice: Literal["auto", "none", "required"] | _Tool = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] = "none"
    chat_template_kwargs: _TemplateOptions = _TemplateOptions()
    enable_thinking: bool = False

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        given = {name: value for name, value in fields.items() if not _is_moot(name, value)}
        with explaining(cls):
            parsed = cls.model_validate(given)
        if parsed.top_logprobs and not parsed.logprobs:
            raise InvalidRequestError("top_logprobs needs logprobs.", param="top_logprobs")
        if ("audio" in parsed.modalities) != bool(parsed.audio):
            message = "A spoken reply needs both the modality 'audio' and the field 'audio'."
            raise InvalidRequestError(message, param="audio")
        return parsed

    @field_validator(
        "tools", mode="wrap", json_schema_input_type=Annotated[list[_Tool], at_most(MOST_TOOLS)]
    )
    @classmethod
    def _are_functions(cls, given: Any, check: ValidatorFunctionWrapHandler) -> Any:
        tools = check(given)
        for tool in tools:
            _Tool.model_validate(tool)  # The model is shown each just as it was written.
        return tools

    @property
    def audio_parts(self) -> list[Part]:
        return [part for each in self.messages for part in each.content or () if part.is_audio]

    def task(self, defaults: Sampling) -> ChatTask:
        reasons = self.reasoning_effort not in ("none", "minimal")
        return ChatTask(
            turns=tuple(message.turn() for message in self.messages),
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
            return offered(self.tools, choice.type, choice.function.name, parallel=False)
        return offered(self.tools, choice, None, self.parallel_tool_calls)


def _is_moot(name: str, value: Any) -> bool:
    """Whether a field changes nothing. One that asks for what is not served is refused."""
    if name in _IMMATERIAL or (name in _ONLY and value == _ONLY[name]):
        return True
    if name in _ONLY or name in _UNSERVED:
        extent = f"can only be {json.dumps(_ONLY[name])}" if name in _ONLY else "is not supported"
        raise InvalidRequestError(f"{name} {extent}.", param=name, code="unsupported_parameter")
    return False
