"""The types and limits that all routes and events share."""

import bisect
import contextlib
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import to_json
from typing_extensions import TypedDict

from voxfleet_gateway.schemas.json_parsing import decode_base64
from voxfleet_shared.errors import InvalidRequestError, TooLongError
from voxfleet_shared.validation import ONE_AS_LIST, describe_error

MAX_CONVERSATION_CHARS = 4_000_000
"""Characters in a conversation: about a million tokens."""
MAX_SPEECH_CHARS = 100_000
"""Characters in one text to speak."""
MAX_TOOLS = 512
MAX_NAME_CHARS = 256

_MAX_PROMPT_CHARS = 100_000
"""Characters in a transcription's prompt, or in all its keywords."""
_MAX_KEYWORDS, _MAX_KEYWORD_CHARS = 1000, 1000
_MAX_FIELDS = 200
_VALUES_PER_KB = 64
_ERROR_CODES = {"missing": "missing_required_parameter", "extra_forbidden": "unknown_parameter"}


class Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        with as_invalid_request(cls):
            return cls.model_validate(fields)

    @model_validator(mode="before")
    @classmethod
    def _check_field_count(cls, given: Any) -> Any:
        """Pydantic would build an error for each unknown field, though only one is reported."""
        if isinstance(given, dict) and len(given) > _MAX_FIELDS:
            raise ValueError(f"may have {_MAX_FIELDS} fields, not {len(given):,}")
        return given


def max_items(count: int) -> Any:
    """Limit a list. Validation stops at the first bad item, since only that is reported."""
    return Field(max_length=count, fail_fast=True)


def max_json_size(kilobytes: int) -> AfterValidator:
    """Limit a free-form value, which is serialised many times over."""
    max_values = _VALUES_PER_KB * kilobytes

    def check(value: Any) -> Any:
        text = to_json(value, bytes_mode="base64")
        if len(text) > kilobytes << 10 or sum(map(text.count, b",[{")) > max_values:
            raise ValueError(f"may take up to {kilobytes:,} KB and {max_values:,} values as JSON")
        return value

    return AfterValidator(check)


def check_text_size(characters: int, limit: int, param: str) -> None:
    """The error has the code that makes clients shorten a conversation and retry."""
    if characters > limit:
        message = f"{param} may hold {limit:,} characters in all, not {characters:,}."
        raise TooLongError(message, param=param)


def check_total_length(keywords: list[str]) -> list[str]:
    if sum(map(len, keywords)) > _MAX_PROMPT_CHARS:
        raise ValueError(f"may hold {_MAX_PROMPT_CHARS:,} characters in all")
    return keywords


def keywords_that_fit(ranked: Iterable[str]) -> list[str]:
    """The first ones, within the limits of `Keywords`."""
    kept = [it for it in dict.fromkeys(ranked) if len(it) <= _MAX_KEYWORD_CHARS][:_MAX_KEYWORDS]
    return kept[: bisect.bisect_right(list(accumulate(map(len, kept))), _MAX_PROMPT_CHARS)]


Name = Annotated[str, Field(max_length=MAX_NAME_CHARS)]
"""Of a model, a function or a participant; or an id."""
Seed = Annotated[int, Field(ge=-(2**63), lt=2**64)]
TokenCount = Annotated[int, Field(gt=0, lt=2**63)]
Language = Annotated[str, Field(max_length=64)]
Languages = Annotated[list[Language], max_items(200), ONE_AS_LIST]
Prompt = Annotated[str, Field(max_length=_MAX_PROMPT_CHARS)]
Keywords = Annotated[
    list[Annotated[str, Field(max_length=_MAX_KEYWORD_CHARS)]],
    max_items(_MAX_KEYWORDS),
    AfterValidator(check_total_length),
    ONE_AS_LIST,
]
ToolSchemas = Annotated[list[dict[str, Any]], max_items(MAX_TOOLS), max_json_size(1024)]

_Voice = Annotated[str, Field(min_length=1, max_length=200)]


class _VoiceReference(BaseModel):
    id: _Voice


VoiceName = Annotated[
    _Voice,
    BeforeValidator(
        lambda voice: voice.get("id") if isinstance(voice, dict) else voice,
        json_schema_input_type=_Voice | _VoiceReference,
    ),
]


BASE64_SCHEMA = WithJsonSchema({"type": "string", "contentEncoding": "base64"})


def _decode_data(data: object, info: ValidationInfo) -> object:
    """The validation context is the field that an error names."""
    return decode_base64(data, info.context or "messages") if isinstance(data, str) else data


class InputAudio(BaseModel):
    """A file in base64. Only headerless audio needs `format`, which is its extension."""

    data: Annotated[bytes, BeforeValidator(_decode_data), BASE64_SCHEMA]
    format: Name | None = None

    @property
    def filename(self) -> str:
        return f"audio.{self.format}"


class DeletedObject(TypedDict):
    id: str
    object: str
    deleted: Literal[True]


@contextlib.contextmanager
def as_invalid_request(kind: type[BaseModel]) -> Iterator[None]:
    """Turn pydantic's errors about `kind` into a 400 that names the field."""
    try:
        yield
    except ValidationError as error:
        first = describe_error(error, kind, "field")
        code = _ERROR_CODES.get(first.kind)
        raise InvalidRequestError(first.message, param=first.path or None, code=code) from None
