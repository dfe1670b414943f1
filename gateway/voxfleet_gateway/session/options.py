"""A session's settings, and how an update changes them."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    PlainSerializer,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)
from pydantic_core import CoreSchema

from voxfleet_gateway.schemas.fields import (
    LONGEST_NAME,
    Fields,
    Name,
    TokenCount,
    ToolSchemas,
    at_most,
    explaining,
    json_within,
)
from voxfleet_gateway.schemas.tools import offered
from voxfleet_gateway.session.audio_options import AudioOptions, TranscriptionOptions, TurnDetection
from voxfleet_shared.chat import Tools

Json = dict[str, Any]

_INSTRUCTIONS = "You are a voice assistant. Answer briefly, in plain spoken sentences."
_COMMITTING_MODELS = ("gpt-realtime-whisper", "gpt-live-transcribe")
"""OpenAI's have no turn detection, so their clients commit without turning it off."""
_READ_ONLY = ("id", "object", "expires_at", "warnings")
"""A client may send back the session that it was shown."""
_OF_TRANSCRIPTION: Json = {"type": True, "include": True, "audio": {"input"}}


class _Choice(Fields):
    """It is written as a word, unless it needs more fields than its type."""

    @classmethod
    def __get_pydantic_json_schema__(cls, core: CoreSchema, handler: GetJsonSchemaHandler) -> Json:
        fields = handler(core)
        return {"anyOf": [fields["properties"]["type"], fields]}

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value

    @model_serializer(mode="wrap")
    def _to_word(self, handler: SerializerFunctionWrapHandler) -> Any:
        fields = handler(self)
        return fields["type"] if self.model_fields_set <= {"type"} else fields


class ToolChoice(_Choice):
    type: Literal["auto", "none", "required", "function"] = "auto"
    name: Name | None = None

    @model_validator(mode="after")
    def _names_a_function(self) -> Self:
        if (self.type == "function") != bool(self.name):
            raise ValueError("a name goes with the type 'function'")
        return self


class TokenLimits(Fields):
    post_instructions: TokenCount | None = None


class Truncation(_Choice):
    type: Literal["auto", "disabled", "retention_ratio"] = "auto"
    retention_ratio: Annotated[float, Field(ge=0, le=1)] = 0.5
    token_limits: TokenLimits = TokenLimits()

    @model_validator(mode="after")
    def _has_a_ratio(self) -> Self:
        if (self.type == "retention_ratio") != ("retention_ratio" in self.model_fields_set):
            raise ValueError("a retention_ratio goes with the type of that name")
        return self


class Reasoning(Fields):
    effort: Literal["minimal", "low", "medium", "high", "xhigh"] = "minimal"


class Options(Fields):
    type: Literal["realtime", "transcription"] = "realtime"
    model: Name = "gpt-realtime"
    instructions: Annotated[str, Field(max_length=1_000_000)] = _INSTRUCTIONS
    output_modalities: Annotated[
        list[Literal["text", "audio"]], Field(min_length=1), at_most(8)
    ] = ["audio"]
    audio: AudioOptions = AudioOptions()
    tools: ToolSchemas = []
    tool_choice: ToolChoice = ToolChoice()
    parallel_tool_calls: bool = True
    max_output_tokens: Annotated[
        TokenCount | None,
        BeforeValidator(
            lambda limit: None if limit == "inf" else limit,
            json_schema_input_type=TokenCount | Literal["inf"] | None,
        ),
        PlainSerializer(lambda limit: limit or "inf"),
    ] = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    reasoning: Reasoning | None = None
    truncation: Truncation = Truncation()
    include: Annotated[list[Literal["item.input_audio_transcription.logprobs"]], at_most(8)] = []
    tracing: Annotated[Literal["auto"] | Json | None, json_within(64)] = None
    prompt: None = None

    _given: Json = PrivateAttr(default_factory=dict)

    def updated(self, changes: Json) -> "Options":
        given = _merged(self._given, {k: v for k, v in changes.items() if k not in _READ_ONLY})
        with explaining(Options):
            options = Options.model_validate(given)
        options._given = given
        return options

    def for_reading(self) -> "Options":
        """Only what speech needs, since a thousand readings may wait."""
        audio = AudioOptions(output=self.audio.output)
        return Options(model=self.model, audio=audio, max_output_tokens=self.max_output_tokens)

    @property
    def given(self) -> Json:
        """The changes so far, as one."""
        return self._given

    def view(self) -> Json:
        shown = self.model_dump(mode="json", include=None if self.converses else _OF_TRANSCRIPTION)
        shown["audio"]["input"] |= {
            "transcription": self.transcription and self.transcription.model_dump(),
            "turn_detection": self.turn_detection and self.turn_detection.model_dump(),
        }
        kind = "session" if self.converses else "transcription_session"
        return {"object": f"realtime.{kind}", **shown}

    @property
    def converses(self) -> bool:
        return self.type == "realtime"

    @property
    def speaks(self) -> bool:
        return "audio" in self.output_modalities

    @property
    def thinks(self) -> bool:
        """Clients ask for `low` to get a quick answer."""
        return self.reasoning is not None and self.reasoning.effort not in ("minimal", "low")

    @property
    def transcription(self) -> TranscriptionOptions | None:
        """Set if the client is to be sent transcripts."""
        asked = self.audio.input.transcription
        if self.converses or (asked and "model" in asked.model_fields_set):
            return asked
        model = {"model": self.model} if "model" in self.model_fields_set else {}
        return (asked or TranscriptionOptions()).model_copy(update=model)

    @property
    def turn_detection(self) -> TurnDetection | None:
        is_default = "turn_detection" not in self.audio.input.model_fields_set
        model = self.transcription and self.transcription.model
        if is_default and not self.converses and model in _COMMITTING_MODELS:
            return None
        return self.audio.input.turn_detection

    def offered_tools(self) -> Tools:
        functions = ({k: v for k, v in tool.items() if k != "type"} for tool in self.tools)
        schemas = [{"type": "function", "function": function} for function in functions]
        choice = self.tool_choice
        return offered(schemas, choice.type, choice.name, self.parallel_tool_calls)

    @field_validator("tools")
    @classmethod
    def _are_functions(cls, tools: list[Json]) -> list[Json]:
        for tool in tools:
            if tool.get("type", "function") != "function":
                raise ValueError("only tools of type 'function' are served")
            if not isinstance(name := tool.get("name"), str) or not 0 < len(name) <= LONGEST_NAME:
                raise ValueError(f"a function needs a 'name', of up to {LONGEST_NAME} characters")
        return tools

    @field_validator("prompt", mode="before")
    @classmethod
    def _is_not_stored(cls, _: Any) -> None:
        raise ValueError("there are no stored prompts here; send instructions")


def without_nulls(fields: Json) -> Json:
    return {
        name: without_nulls(value) if isinstance(value, dict) else value
        for name, value in fields.items()
        if value is not None
    }


def _merged(given: Json, changes: Json) -> Json:
    """A null restores the default, except that it turns turn detection off."""
    result = dict(given)
    for name, value in changes.items():
        if isinstance(value, dict):
            old = given.get(name)
            is_alike = isinstance(old, dict) and value.get("type") in (None, old.get("type"))
            result[name] = _merged(given[name] if is_alike else {}, value)
        elif value is None and name != "turn_detection":
            result.pop(name, None)
        else:
            result[name] = value
    return result
