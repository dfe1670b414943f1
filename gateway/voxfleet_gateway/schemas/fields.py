"""The types and limits that the fields of every route and event have in common."""

import contextlib
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import to_json

from voxfleet_shared.errors import InvalidRequestError, TooLongError
from voxfleet_shared.validation import ONE_AS_LIST, explain

MOST_TEXT = 4_000_000
"""Characters in a conversation: about a million tokens."""
MOST_SPOKEN = 100_000
"""Characters in one text to speak."""
MOST_TOOLS = 512
LONGEST_NAME = 256

_MOST_HINTED = 100_000
"""Characters in a transcription's prompt, or in all its keywords."""
_MOST_NAMES = 200
_VALUES_PER_KB = 64
_ERROR_CODES = {"missing": "missing_required_parameter", "extra_forbidden": "unknown_parameter"}


class Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _has_few_unknown_names(cls, given: Any) -> Any:
        """Each would become an error of its own, and only the first is reported."""
        if isinstance(given, dict) and len(given) > _MOST_NAMES:
            raise ValueError(f"may have {_MOST_NAMES} fields, not {len(given):,}")
        return given


def at_most(count: int) -> Any:
    """For a list. Only its first fault is reported, so no others are looked for."""
    return Field(max_length=count, fail_fast=True)


def json_within(kilobytes: int) -> AfterValidator:
    """For a value whose shape is the client's own, and which is written out again and again."""
    most_values = _VALUES_PER_KB * kilobytes

    def check(value: Any) -> Any:
        text = to_json(value, bytes_mode="base64")
        if len(text) > kilobytes << 10 or sum(map(text.count, b",[{")) > most_values:
            raise ValueError(f"may take up to {kilobytes:,} KB and {most_values:,} values as JSON")
        return value

    return AfterValidator(check)


def check_text_size(characters: int, most: int, param: str) -> None:
    """With the code on which clients shorten a conversation and try again."""
    if characters > most:
        message = f"{param} may hold {most:,} characters in all, not {characters:,}."
        raise TooLongError(message, param=param)


def _short_in_all(keywords: list[str]) -> list[str]:
    if sum(map(len, keywords)) > _MOST_HINTED:
        raise ValueError(f"may hold {_MOST_HINTED:,} characters in all")
    return keywords


Name = Annotated[str, Field(max_length=LONGEST_NAME)]
"""Of a model, a function or a participant; or an id."""
Seed = Annotated[int, Field(ge=-(2**63), lt=2**64)]
TokenCount = Annotated[int, Field(gt=0, lt=2**63)]
Language = Annotated[str, Field(max_length=64)]
Languages = Annotated[list[Language], at_most(200), ONE_AS_LIST]
Prompt = Annotated[str, Field(max_length=_MOST_HINTED)]
Keywords = Annotated[
    list[Annotated[str, Field(max_length=1000)]],
    at_most(1000),
    AfterValidator(_short_in_all),
    ONE_AS_LIST,
]
ToolSchemas = Annotated[list[dict[str, Any]], at_most(MOST_TOOLS), json_within(1024)]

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


@contextlib.contextmanager
def explaining(kind: type[BaseModel]) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        fault = explain(error, kind, "field")
        code = _ERROR_CODES.get(fault.kind)
        raise InvalidRequestError(fault.message, param=fault.path or None, code=code) from None
