"""The fields of a transcription that ask who spoke."""

import contextlib
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from voxfleet_gateway.routes.fields import Fields, at_most
from voxfleet_gateway.routes.json_body import from_base64
from voxfleet_gateway.speakers.hints import MOST_SPEAKERS, NO_HINTS, Hints
from voxfleet_gateway.transcript.speakers import SpeakerName
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.validation import ONE_AS_LIST

_Count = Annotated[int, Field(ge=1, le=MOST_SPEAKERS)]
_MOST_KNOWN = 16
_NAMES, _REFERENCES = "known_speaker_names", "known_speaker_references"
_BY_VOICE = ("num_speakers", "min_speakers", "max_speakers", _REFERENCES)


def _file_in(reference: object) -> bytes:
    with contextlib.suppress(InvalidRequestError):
        if isinstance(reference, str):
            return from_base64(reference, _REFERENCES)
    message = "A reference should be a data URL, such as data:audio/wav;base64,UklGR..."
    raise InvalidRequestError(message, param=_REFERENCES)


_Reference = Annotated[
    bytes,
    BeforeValidator(_file_in),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]


class SpeakerFields(Fields):
    diarize: bool = False
    num_speakers: _Count | None = None
    min_speakers: _Count | None = None
    max_speakers: _Count | None = None
    known_speaker_names: Annotated[list[SpeakerName], at_most(_MOST_KNOWN), ONE_AS_LIST] = []
    known_speaker_references: Annotated[list[_Reference], at_most(_MOST_KNOWN), ONE_AS_LIST] = []
    channels: Literal["mixed", "separate"] = "mixed"

    @property
    def by_channel(self) -> bool:
        return self.channels == "separate"

    @property
    def hinted(self) -> list[str]:
        """The hints that were given. Any of them asks for speakers."""
        return [name for name in (_NAMES, *_BY_VOICE) if getattr(self, name)]

    def hints(self) -> Hints:
        return Hints(
            self.num_speakers or self.min_speakers or NO_HINTS.least,
            self.num_speakers or self.max_speakers or NO_HINTS.most,
            tuple(self.known_speaker_names),
            tuple(self.known_speaker_references),
            self.by_channel,
        )

    def _check_speakers(self) -> None:
        names, references = self.known_speaker_names, self.known_speaker_references
        if self.by_channel and (clash := [name for name in self.hinted if name in _BY_VOICE]):
            message = (
                f"With channels=separate a speaker is a channel, so {clash[0]} does not apply."
            )
            raise InvalidRequestError(message, param=clash[0])
        if self.num_speakers and (self.min_speakers or self.max_speakers):
            message = "Send num_speakers, or min_speakers and max_speakers, not both."
            raise InvalidRequestError(message, param="num_speakers")
        if (self.min_speakers or 1) > (self.max_speakers or MOST_SPEAKERS):
            raise InvalidRequestError("min_speakers exceeds max_speakers.", param="min_speakers")
        if len(set(names)) < len(names):
            raise InvalidRequestError("Two known speakers have the same name.", param=_NAMES)
        if len(names) != len(references) and not self.by_channel:
            raise InvalidRequestError(
                "Known speakers need a name and a reference each, "
                f"not {len(names)} names and {len(references)} references.",
                param=_REFERENCES if references else _NAMES,
            )
