"""The fields of a chat completion, and what they ask of the pipeline."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from voxfleet_gateway.audio.encoding import AudioFormat
from voxfleet_gateway.routes.chat_messages import Messages, Part
from voxfleet_gateway.routes.fields import (
    MOST_TOOLS,
    Fields,
    Name,
    Seed,
    TokenCount,
    ToolSchemas,
    VoiceName,
    at_most,
    explaining,
)
from voxfleet_gateway.routes.tools import offered
from voxfleet_shared.chat import ChatTask, Tools
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import Sampling
from voxfleet_shared.validation import ONE_AS_LIST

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
