"""Audio in a request: inline as base64, or stored beforehand as an embedding."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ValidationInfo, WithJsonSchema
from typing_extensions import TypedDict

from voxfleet_gateway.schemas.fields import Fields, Name
from voxfleet_gateway.schemas.json_parsing import decode_base64


def _decode_data(data: object, info: ValidationInfo) -> object:
    """The validation context is the field that an error names."""
    return decode_base64(data, info.context or "messages") if isinstance(data, str) else data


class InputAudio(BaseModel):
    """A file in base64. Only headerless audio needs `format`, which is its extension."""

    data: Annotated[
        bytes,
        BeforeValidator(_decode_data),
        WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
    ]
    format: Name | None = None

    @property
    def filename(self) -> str:
        return f"audio.{self.format}"


class EmbeddingForm(Fields):
    model: Name


class EmbeddingObject(TypedDict):
    id: str
    object: Literal["audio.embedding"]
    model: str
    tokens: int
    dim: int
    expires_at: int
