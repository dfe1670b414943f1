"""The form of a forced alignment."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from voxfleet_gateway.schemas.fields import Name
from voxfleet_gateway.schemas.transcription import Granularities, TranslationForm
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.formats import ALIGNMENT_FORMATS, MAX_SCRIPT_CHARS, TranscriptFormat
from voxfleet_shared.messages import Capability

_CONTROL = re.compile("[\x00-\x08\x0e-\x19\x1b\x7f-\x84\x86-\x9f]")
_LETTER = re.compile(r"[^\W_]")


def _check_script(text: str) -> str:
    if found := _CONTROL.search(text):
        raise ValueError(
            f"has the control character U+{ord(found[0]):04X} at offset {found.start():,}; "
            "send plain text, in UTF-8 or in UTF-16 with a byte order mark"
        )
    if not _LETTER.search(text):
        raise ValueError("has no words")
    return text.removeprefix("\ufeff")


def _check_format(name: object) -> object:
    """Pydantic's own message would show the enum's Python names."""
    if name not in ALIGNMENT_FORMATS:
        raise ValueError(f"should be one of {', '.join(ALIGNMENT_FORMATS)}")
    return name


class AlignmentForm(TranslationForm):
    capability = Capability.TRANSCRIPTION

    text: Annotated[
        str,
        Field(max_length=MAX_SCRIPT_CHARS, description="The script, as a field or as a file."),
        AfterValidator(_check_script),
    ]
    model: Name = "whisper-1"
    response_format: Annotated[
        Literal[TranscriptFormat.VERBOSE_JSON, TranscriptFormat.SRT, TranscriptFormat.VTT],
        BeforeValidator(_check_format),
    ] = TranscriptFormat.VERBOSE_JSON
    timestamp_granularities: Annotated[
        Granularities, Field(description="Has no effect: both are always given.")
    ] = []

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        if fields.get("redact"):
            message = "An alignment returns the text as it is given, so it takes no redact."
            raise InvalidRequestError(message, param="redact", code="unsupported_parameter")
        return super().parse(fields)

    @property
    def wants_words(self) -> bool:
        return True
