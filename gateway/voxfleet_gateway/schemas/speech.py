"""Text-to-speech: the request and its streamed events, voices, and consents."""

from typing import Annotated, Any, Literal, NotRequired, Self

from pydantic import ConfigDict, Field
from typing_extensions import TypedDict

from voxfleet_gateway.schemas.fields import (
    MAX_SPEECH_CHARS,
    Fields,
    Name,
    Seed,
    VoiceName,
    max_items,
)
from voxfleet_gateway.schemas.notices import WithWarnings
from voxfleet_gateway.schemas.redaction import refuse_redaction
from voxfleet_shared.config import Lexicon
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.formats import AudioFormat
from voxfleet_shared.validation import ONE_AS_LIST

Granularities = Annotated[list[Literal["word"]], max_items(8), ONE_AS_LIST]


class SpeechFields(Fields):
    # Open WebUI passes on whatever its user has configured for some other server.
    model_config = ConfigDict(extra="allow")

    model: Name
    input: Annotated[str, Field(max_length=MAX_SPEECH_CHARS)]
    voice: VoiceName
    instructions: Annotated[str, Field(max_length=4096)] = ""
    speed: Annotated[float, Field(ge=0.25, le=4)] = 1
    response_format: AudioFormat = AudioFormat.MP3
    stream_format: Literal["audio", "sse"] = "audio"
    stream: bool = True
    background: bool = False
    seed: Seed | None = None
    language: Annotated[str, Field(max_length=35)] = ""
    normalize: bool = True
    lexicon: Annotated[Lexicon, Field(max_length=1000)] = {}
    timestamp_granularities: Granularities = []

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        parsed = super().parse(fields)
        refuse_redaction(parsed.model_extra or ())
        if parsed.stream_format == "sse" and not parsed.stream:
            raise InvalidRequestError("stream_format 'sse' needs a stream.", param="stream")
        return parsed


class SpokenText(WithWarnings):
    text: str


class SpeechWord(TypedDict):
    word: str
    start: float
    end: float


class WordList(TypedDict):
    """`offsets` has each word's position in the input, in code points."""

    words: list[SpeechWord]
    offsets: list[int]


class SpeechTimings(WordList, WithWarnings):
    """A speech job's words."""

    duration: float


class SpeechWords(WordList):
    type: Literal["speech.audio.words"]


class SpeechDelta(TypedDict):
    type: Literal["speech.audio.delta"]
    audio: str


class SpeechUsage(TypedDict):
    input_tokens: int
    output_tokens: int
    total_tokens: int


class SpeechDone(WithWarnings):
    type: Literal["speech.audio.done"]
    usage: SpeechUsage


SpeechEvent = SpeechWords | SpeechDelta | SpeechDone


class SpeechModelId(TypedDict):
    id: str


class SpeechModelList(TypedDict):
    models: list[SpeechModelId]


_Label = Annotated[str, Field(max_length=200, pattern=r"\S")]


class VoiceForm(Fields):
    name: _Label
    consent: Name
    type: Literal["audio_sample"] = "audio_sample"
    transcript: Annotated[str, Field(max_length=2000)] = ""


class BuiltInVoice(TypedDict):
    id: str
    object: Literal["audio.voice"]
    name: str
    type: Literal["built_in"]
    model: NotRequired[str]
    language: NotRequired[str]


class CustomVoice(TypedDict):
    id: str
    object: Literal["audio.voice"]
    type: Literal["audio_sample"]
    name: str
    consent: str
    transcript: str
    created_at: int


class VoiceList(TypedDict):
    """The two lists are the same: OpenAI's clients read `data`, and Open WebUI reads `voices`."""

    object: Literal["list"]
    data: list[BuiltInVoice | CustomVoice]
    voices: list[BuiltInVoice | CustomVoice]


class ConsentName(Fields):
    name: _Label


class ConsentForm(ConsentName):
    language: Annotated[str, Field(max_length=35, pattern=r"^[A-Za-z]{2,8}([-_][A-Za-z0-9]+)*$")]


class ConsentQuery(Fields):
    after: Name = ""
    limit: Annotated[int, Field(ge=1, le=100)] = 20


class Consent(TypedDict):
    id: str
    object: Literal["audio.voice_consent"]
    name: str
    language: str
    created_at: int


class ConsentList(TypedDict):
    object: Literal["list"]
    data: list[Consent]
    has_more: bool
