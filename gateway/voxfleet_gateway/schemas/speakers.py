"""Remembered speakers: the form that enrols one, and the replies."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field
from typing_extensions import TypedDict

from voxfleet_gateway.schemas.fields import Fields, Name
from voxfleet_gateway.schemas.transcription import SpeakerName
from voxfleet_shared.errors import InvalidRequestError


class SpeakerForm(Fields):
    name: SpeakerName
    job: Annotated[Name | None, Field(description="A diarized job, in place of the audio.")] = None
    label: Annotated[Name | None, Field(description="The speaker's label in that job.")] = None

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        form = super().parse(fields)
        if bool(form.job) != bool(form.label):
            message = "Send a file, or else both job and label."
            raise InvalidRequestError(message, param="label")
        return form


class SpeakerObject(TypedDict):
    id: str
    object: Literal["speaker"]
    name: str
    created_at: int


class SpeakerList(TypedDict):
    object: Literal["list"]
    data: list[SpeakerObject]
