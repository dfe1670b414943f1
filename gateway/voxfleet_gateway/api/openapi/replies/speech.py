from typing import Literal, NotRequired

from typing_extensions import TypedDict

from voxfleet_gateway.schemas.notices import Notice


class SpeechDelta(TypedDict):
    type: Literal["speech.audio.delta"]
    audio: str


class SpeechUsage(TypedDict):
    input_tokens: int
    output_tokens: int
    total_tokens: int


class SpeechDone(TypedDict):
    type: Literal["speech.audio.done"]
    usage: SpeechUsage
    warnings: NotRequired[list[Notice]]


SpeechEvent = SpeechDelta | SpeechDone


class SpeechModel(TypedDict):
    id: str


class SpeechModels(TypedDict):
    models: list[SpeechModel]


class _Voice(TypedDict):
    id: str
    object: Literal["audio.voice"]
    name: str


class BuiltInVoice(_Voice):
    type: Literal["built_in"]
    model: NotRequired[str]
    language: NotRequired[str]


class CustomVoice(_Voice):
    type: Literal["audio_sample"]
    consent: str
    transcript: str
    created_at: int


class Voices(TypedDict):
    """The two lists are the same."""

    object: Literal["list"]
    data: list[BuiltInVoice | CustomVoice]
    voices: list[BuiltInVoice | CustomVoice]


class Consent(TypedDict):
    id: str
    object: Literal["audio.voice_consent"]
    name: str
    language: str
    created_at: int


class Consents(TypedDict):
    object: Literal["list"]
    data: list[Consent]
    has_more: bool
