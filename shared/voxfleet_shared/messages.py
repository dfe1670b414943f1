"""The bus messages and model descriptions that every kind of task shares."""

from enum import StrEnum
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

SAMPLE_RATE = 16_000
MAX_CLIP_S = 1800.0
"""A clip is held in memory whole."""


class Role(StrEnum):
    ENCODER = "encoder"
    DECODER = "decoder"
    SPEECH_TOKENS = "speech-tokens"
    VOCODER = "vocoder"


class Capability(StrEnum):
    TRANSCRIPTION = "transcription"
    TRANSLATION = "translation"
    DIARIZATION = "diarization"
    CHAT = "chat"
    EMBEDDING = "embedding"
    SPEAKER_EMBEDDING = "speaker_embedding"
    SPEECH = "speech"
    TURN_DETECTION = "turn_detection"


class AsrArchitecture(StrEnum):
    """How a model transcribes, which decides how the gateway chunks audio and falls back."""

    ENCODER_DECODER = "encoder-decoder"
    """Whisper's kind: a fixed window in, and one scored text with word times out."""
    TRANSDUCER = "transducer"
    """Parakeet's kind: audio of any length in, and words with times and probabilities out."""
    LLM = "llm"
    """A prompted language model, which streams segments."""


class Priority(StrEnum):
    """In order of precedence."""

    LIVE = "live"
    REQUEST = "request"
    BACKGROUND = "background"


class BusMessage(BaseModel):
    # An unexpected error is logged, and must not quote a transcript.
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)


class Token(BusMessage):
    """One step of a language model's output."""

    id: int
    logprob: float = 0.0
    """Before temperature and penalties. Only when asked for."""
    likeliest: tuple[tuple[int, float], ...] = ()
    """The top ids with their log probabilities, the highest first."""


class Sampling(BusMessage):
    temperature: float = 1.0
    """0 is greedy."""
    top_p: float = 1.0
    top_k: int = 0
    """0 is no limit."""
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: dict[int, float] = {}
    seed: int | None = None
    logprobs: int | None = None
    """Report each token's log probability, and this many top alternatives."""

    @model_serializer(mode="wrap")
    def _only_set_fields(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """So that a worker can tell which were set: a remote server has defaults of its own."""
        return {name: it for name, it in serialise(self).items() if name in self.model_fields_set}


class SpeakerCalibration(NamedTuple):
    """The similarities above which a speaker model takes two voices for one person's.

    Each is a value for clean audio, and its rise per unit of distortion that the voices share.
    """

    clustering: tuple[float, float]
    """Within a recording."""
    consecutive: tuple[float, float]
    """For adjoining utterances in which the segmentation model heard no change of speaker."""
    known: tuple[float, float]
    """Against a request's reference clip. It is lower, since that is from another session."""
    remembered: tuple[float, float]
    """Against a stored voiceprint. That person may be absent, so this needs more proof."""
    channel_subspace: tuple[str, ...] = ()
    """The directions in which distortion moves an embedding, each as int8 values in base64."""


class ModelCard(BusMessage):
    """All that the gateway knows of a model."""

    family: str
    source: str
    weights: str
    """A digest of the checkpoint. It is empty until an on-demand model has been downloaded."""
    decoder_weights: str = ""
    """A digest of the language model, if it is a checkpoint of its own and this worker has it."""
    generation: int = 0
    """That of the model's settings."""
    roles: tuple[Role, ...]
    capabilities: tuple[Capability, ...]
    asr: AsrArchitecture | None = None
    """Set if the model transcribes."""
    languages: tuple[str, ...] = ()
    """The languages that a request may specify."""
    needs_fallback: bool = False
    """It cannot tell other languages from its own, so an encoder-decoder model backs it up."""
    window_seconds: float = 0
    """The longest audio that it transcribes at once, or clones a voice from."""
    clip_seconds: float = MAX_CLIP_S
    """The longest audio that it embeds at once."""
    tokens_per_second: float = 0
    width: int = 0
    stride_seconds: float = 0.5
    """For a speaker model: the step between the spans that it embeds, of `window_seconds` each."""
    segmentation: str = ""
    """For a speaker model: the digest of its segmentation network, if it has one."""
    speaker_calibration: SpeakerCalibration | None = None
    context: int = 0
    """A language model's context length, in tokens. It is 0 for other models."""
    sampling: Sampling = Sampling()
    """The defaults for whatever a chat request leaves unset."""
    remote: bool = False
    """Another server runs it, with its own sampling defaults and its own limit on the context."""
    speculative: bool = True
    """A call may send it prefills and speculative responses, whose replies may go unused."""
    voices: dict[str, tuple[str, ...]] = {}
    """Built-in voices, by language. A model with the speech-tokens role clones voices instead."""
    stock_voices: dict[str, dict[str, str]] = {}
    """By language, the default one first: the voice for one of OpenAI's names, or else for its
    kind of voice. A name with neither gets the language's first."""
    high_quality: bool = False
    """A TTS model that sounds better than the default one, and is slower: `tts-1-hd` means it."""
    blends_voices: bool = False
    """It takes a weighted mix of its voices, such as `af_bella(2)+af_sky(1)`."""
    speed_range: tuple[float, float] = (1, 1)
    """The speeds that the model itself can speak at. The gateway time-stretches for the rest."""
    streams_audio: bool = False
    """A text chunk's audio starts before all of it is made, so the first need not be short."""

    @property
    def is_provisional(self) -> bool:
        """Whether it says only what the model's family may do, so that no task may rely on it."""
        return not self.weights

    @property
    def lacks_voices(self) -> bool:
        """Whether it is a TTS model that cannot speak, because its voices could not be had."""
        return self.roles == (Role.VOCODER,) and not (self.voices or self.is_provisional)

    @property
    def is_absent(self) -> bool:
        """Whether its files could not be had, and the fleet does without it."""
        return self.lacks_voices or not self.capabilities

    @property
    def can_be_fallback(self) -> bool:
        """Whether it identifies languages as it transcribes."""
        return self.asr is AsrArchitecture.ENCODER_DECODER and len(self.languages) > 1


class WorkerStatus(BusMessage):
    """A worker's heartbeat for one model that it serves."""

    worker: str
    role: Role
    model: str
    generation: int = 0
    host: str
    pid: int
    state: Literal["loading", "ready", "stopped"] = "loading"
    card: ModelCard | None = None
    variant: str = ""
    """The settings, besides the weights, that change this worker's output."""
    capacity: int = 0
    in_flight: int = 0


class LoaderStatus(BusMessage):
    """The heartbeat of a process that loads a model on demand."""

    loader: str
    model: str
    roles: tuple[Role, ...]
    """Those that it would start."""
    model_card: ModelCard
    state: Literal["unloaded", "downloading", "loading", "loaded", "failed", "stopped"] = "unloaded"
    progress: float | None = None
    """Of a download, from 0 to 1."""
    error: str | None = None
    """Why the last load failed. It stays until one succeeds."""

    @property
    def generation(self) -> int:
        return self.model_card.generation


class TraceContext(BusMessage):
    """Links a worker's logs and spans to the request that a task belongs to."""

    request_id: str = ""
    trace: dict[str, str] = {}


class Task(BusMessage):
    @property
    def input_tensors(self) -> tuple[str, ...]:
        """The tensors that the task reads, which must not expire before it ends."""
        return ()


class GenerativeTask(Task):
    released: tuple[Token, ...] = ()
    """The tokens that earlier attempts have sent. Generation resumes after them."""
    cache_salt: str = ""
    """The API key's name. Unsalted, a prefix cache hit would leak one key's prompt to another."""


class Finish(BusMessage):
    cut_off: bool
    """The token budget ran out."""
    filtered: bool = False
    """A remote server's content filter ended the reply."""
    prompt_tokens: int
    audio_tokens: int
    output_tokens: int


class Delta(BusMessage):
    """Part of a language model's reply."""

    tokens: tuple[Token, ...] = ()
    ending: Finish | None = None
    """Set on the last delta."""


class EncodeTask(Task):
    """Encode the tensor `samples` stored at `audio`, and store the result at `embeddings`.

    For a speaker model, `audio` also holds `spans`, [rows, 2] in samples, and each span gives one
    row; with `whole`, it gives `segments` instead: [rows, 3] of start, end and local speaker.
    For a transducer, they are where the VAD found speech.
    """

    audio: str
    embeddings: str
    exact: bool = False
    """Skip any fast path that the model has."""
    whole: bool = False
    """The audio is a clip of any length, not a window. The result is one `embeddings` tensor."""

    @property
    def input_tensors(self) -> tuple[str, ...]:
        return (self.audio,)


class Encoded(BusMessage):
    pass


class TokenLogprob(BusMessage):
    token: str
    bytes: tuple[int, ...]
    logprob: float
