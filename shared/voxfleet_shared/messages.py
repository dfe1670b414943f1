"""What travels between the gateway and the workers, whatever the task."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict

SAMPLE_RATE = 16_000
LONGEST_CLIP_S = 1800.0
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


class AsrArchitecture(StrEnum):
    """How a model transcribes, which decides how the gateway chunks audio and falls back."""

    ENCODER_DECODER = "encoder-decoder"
    """Whisper's kind: a fixed window in, and one scored text with word times out."""
    LLM = "llm"
    """A prompted language model, which streams segments."""


class Priority(StrEnum):
    """In order of precedence."""

    LIVE = "live"
    REQUEST = "request"
    BACKGROUND = "background"


class Message(BaseModel):
    model_config = ConfigDict(frozen=True)


class Token(Message):
    """One step of a language model's output."""

    id: int
    logprob: float = 0.0
    """Before temperature and penalties. Only when asked for."""
    likeliest: tuple[tuple[int, float], ...] = ()
    """Ids with their log probabilities, the highest first."""


class Sampling(Message):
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
    """Report each token's log probability, and so many of the likeliest."""


class ModelCard(Message):
    """All that the gateway knows of a model."""

    family: str
    source: str
    weights: str
    """A digest of the checkpoint."""
    decoder_weights: str = ""
    """A digest of the language model, if it is a checkpoint of its own and this worker has it."""
    roles: tuple[Role, ...]
    capabilities: tuple[Capability, ...]
    asr: AsrArchitecture | None = None
    """Set if it transcribes."""
    languages: tuple[str, ...] = ()
    """Those that it can be told to expect."""
    window_seconds: float = 0
    """The most that it transcribes at once, or that it takes a voice from."""
    clip_seconds: float = LONGEST_CLIP_S
    """The most that it embeds at once."""
    tokens_per_second: float = 0
    width: int = 0
    clustering_threshold: float = 0
    """For a speaker model: how alike two voices must be to count as one person's."""
    context: int = 0
    """In tokens. Only a language model has one: it is prompted, and streams its replies."""
    sampling: Sampling = Sampling()
    """For whatever a chat leaves unset."""
    voices: dict[str, tuple[str, ...]] = {}
    """Its own, by language. A model with the role for speech tokens clones voices instead."""
    stock_voices: dict[str, str] = {}
    """Which of its own stands for each kind of voice that OpenAI's names mean."""


class WorkerStatus(Message):
    """A worker's periodic word on one model that it serves."""

    worker: str
    role: Role
    model: str
    host: str
    pid: int
    state: Literal["loading", "ready", "stopped"] = "loading"
    card: ModelCard | None = None
    variant: str = ""
    """The settings, besides the weights, that change this worker's output."""
    capacity: int = 0
    in_flight: int = 0


class TraceContext(Message):
    """Ties what a worker logs and traces to the request that a task is for."""

    request_id: str = ""
    trace: dict[str, str] = {}


class Task(Message):
    @property
    def reads(self) -> tuple[str, ...]:
        """The tensors that must outlive the task."""
        return ()


class GenerativeTask(Task):
    released: tuple[Token, ...] = ()
    """What earlier attempts have sent. A language model goes on from there."""
    cache_salt: str = ""
    """The API key's name. Without it, a quick reply would tell one key what another has sent."""


class Finish(Message):
    cut_off: bool
    """The token budget ran out."""
    prompt_tokens: int
    audio_tokens: int
    output_tokens: int


class Delta(Message):
    """Part of a language model's reply."""

    tokens: tuple[Token, ...] = ()
    ending: Finish | None = None
    """On the last piece."""


class EncodeTask(Task):
    """Turn the tensor `samples` stored at `audio` into the tensors stored at `embeddings`.

    A speaker model also finds `spans` there, [rows, 2] in samples, and makes a row of each.
    """

    audio: str
    embeddings: str
    exact: bool = False
    """Take no shortcut, even where the model has one."""
    whole: bool = False
    """The audio is a clip of any length, and the result its rows, named `embeddings`."""

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.audio,)


class Encoded(Message):
    pass


class TokenLogprob(Message):
    token: str
    bytes: tuple[int, ...]
    logprob: float
