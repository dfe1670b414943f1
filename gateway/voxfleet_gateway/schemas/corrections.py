"""What PATCH /v1/jobs/{id} takes: edits to a transcript, and its speakers' names."""

import re
import unicodedata
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from voxfleet_gateway.schemas.fields import Fields, Name, max_items
from voxfleet_gateway.schemas.transcription import SpeakerName

_MAX_EDITS = 1000
_MAX_NAMES = 1000
_MAX_TEXT_CHARS = 100_000
"""In one edit, and in all of a request's."""
_MAX_FIND_CHARS = 1000
_SHAPES = "{start, end, text}, {start, end, speaker} or {find, replace}"


def _single_spaced(text: str) -> str:
    """As in any transcript, so that no text can break a line or a subtitle."""
    text = re.sub(r"\s+", " ", text)
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in set(text)):
        raise ValueError("should have no control characters")
    return text


def _check_count(speakers: Any) -> Any:
    """Pydantic checks a dictionary's length only after it has validated every item."""
    if isinstance(speakers, dict) and len(speakers) > _MAX_NAMES:
        raise ValueError(f"should have at most {_MAX_NAMES:,} items, not {len(speakers):,}")
    return speakers


_SINGLE_SPACED = AfterValidator(_single_spaced)
_Time = Annotated[float, Field(ge=0, strict=True)]


class Edit(Fields):
    """`{start, end, text}`, `{start, end, speaker}` or `{find, replace}`."""

    start: _Time | None = None
    end: _Time | None = None
    text: Annotated[str, Field(max_length=_MAX_TEXT_CHARS), _SINGLE_SPACED] | None = None
    speaker: SpeakerName | None = None
    spoken_by: Annotated[Name | None, Field(description="Selects only this speaker's words.")] = (
        None
    )
    find: Annotated[str, Field(min_length=1, max_length=_MAX_FIND_CHARS), _SINGLE_SPACED] | None = (
        None
    )
    replace: Annotated[str, Field(max_length=_MAX_FIND_CHARS), _SINGLE_SPACED] | None = None
    ignore_case: bool | None = None
    whole_words: bool | None = None

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        given = {name for name, value in self if value is not None}
        is_search = given - {"ignore_case", "whole_words"} == {"find", "replace"}
        is_range = given - {"text", "speaker", "spoken_by"} == {"start", "end"}
        if not (is_search or (is_range and given & {"text", "speaker"})):
            raise ValueError(f"each should be {_SHAPES}, not {{{', '.join(sorted(given))}}}")
        if (self.start or 0) > (self.end or 0):
            raise ValueError(f"the start, {self.start:g}, is after the end, {self.end:g}")
        return self


class JobChanges(Fields):
    speakers: Annotated[
        dict[Name, SpeakerName | None],
        Field(max_length=_MAX_NAMES),
        BeforeValidator(_check_count),
    ] = {}
    edits: Annotated[list[Edit], max_items(_MAX_EDITS)] = []
    restore: Annotated[bool, Field(description="First undoes every earlier edit.")] = False

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("Send speakers, edits or restore.")
        if (size := sum(len(each.text or "") for each in self.edits)) > _MAX_TEXT_CHARS:
            raise ValueError(f"edits may hold {_MAX_TEXT_CHARS:,} characters of text, not {size:,}")
        return self
