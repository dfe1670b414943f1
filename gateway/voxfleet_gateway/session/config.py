"""A session's settings, and the models and the voice that they resolve to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.audio.vad import VadOptions
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.schemas.chat import select_tools
from voxfleet_gateway.schemas.transcription import TranscriptionForm
from voxfleet_gateway.tts.pipeline import SpeechRequest, select_voices
from voxfleet_gateway.tts.voices.directory import DEFAULT_TTS_MODEL, VoiceDirectory
from voxfleet_shared.chat import Tools
from voxfleet_shared.errors import UnknownModelError
from voxfleet_shared.messages import Capability, ModelCard, Priority


@dataclass(frozen=True)
class TurnDetectionConfig:
    threshold: float = VadOptions.threshold
    """The VAD's probability at which a frame counts as speech."""
    prefix_padding_ms: int = 300
    """How much audio a turn keeps from before the speech."""
    silence_ms: int = 500
    """The pause that ends a turn. With `semantic`, the longest that one can last."""
    semantic: bool = False
    """What was said decides how long a pause may be, and whether speech interrupts an answer."""
    idle_timeout_ms: int | None = None
    """So much silence after a response has played counts as a turn."""
    auto_respond: bool = True
    barge_in: bool = True


@dataclass(frozen=True)
class ResponseConfig:
    model: str
    voice: str
    speed: float = 1
    speaks: bool = True
    instructions: str = ""
    temperature: float | None = None
    max_output_tokens: int | None = None
    thinking: bool = False
    tools: Sequence[dict[str, Any]] = ()
    """Each function's name, description and parameters."""
    tool_choice: str = "auto"
    required_tool: str | None = None
    parallel_tool_calls: bool = True
    retention_ratio: float | None = 0.5
    """How much of a history that outgrows the context stays. With None the response fails."""
    max_history_tokens: int | None = None
    tag: Any = None
    """The adapter's own data, which comes back in the response's events."""
    tag_size: int = 0
    """In characters. It counts towards the limit on queued text."""

    def offered_tools(self) -> Tools:
        functions = ({k: v for k, v in tool.items() if k != "type"} for tool in self.tools)
        schemas = [{"type": "function", "function": function} for function in functions]
        return select_tools(schemas, self.tool_choice, self.required_tool, self.parallel_tool_calls)

    def model_card(self, backend: Backend, capability: Capability) -> ModelCard | None:
        """Raises if there is no such model. Returns None if no worker has announced it yet."""
        return backend.catalog.last_card(backend.catalog.name_of(self.model, capability))

    def chat_card(self, backend: Backend) -> ModelCard | None:
        """None too if a reload has removed the model, which fails responses but not the call."""
        try:
            return self.model_card(backend, Capability.CHAT)
        except UnknownModelError:
            return None

    async def speech_request(
        self, backend: Backend, read_aloud: "ReadAloud | None" = None
    ) -> SpeechRequest:
        """For the chat model's reply, unless a text is given."""
        card = self.model_card(backend, Capability.SPEECH)
        model = self.model if card and Capability.SPEECH in card.capabilities else DEFAULT_TTS_MODEL
        lexicon = backend.settings.lexicon
        voices = read_aloud and await select_voices(
            backend, model, self.voice, read_aloud.text, lexicon=lexicon
        )
        return SpeechRequest(
            voices or await VoiceDirectory(backend).select(model, self.voice),
            self.speed,
            read_aloud.style if read_aloud else "",
            lexicon=lexicon,
            paced=True,
            priority=Priority.LIVE,
            is_reply=not voices,
        )


@dataclass(frozen=True)
class ReadAloud:
    """Text that a response speaks as it stands, with no chat model."""

    text: str
    style: str = ""
    """Instructions for a voice that takes them."""


@dataclass(frozen=True)
class SessionConfig:
    response: ResponseConfig
    transcription: TranscriptionForm
    turn_detection: TurnDetectionConfig | None = TurnDetectionConfig()
    """With None, only a commit ends a turn."""
    emit_transcripts: bool = True
    """Otherwise they are made only if the model needs them."""
    partial_interval_s: float | None = None
    """The time between passes over an open turn. None gives no partial results."""
    transcribe_only: bool = False

    async def transcription_request(self, backend: Backend) -> TranscriptionRequest:
        form, detection = self.transcription, self.turn_detection
        model = await backend.catalog.resolve(form.model, Capability.TRANSCRIPTION)
        request = replace(TranscriptionRequest.from_form(form, model), priority=Priority.LIVE)
        if detection and detection.threshold != VadOptions.threshold:
            # The ASR pipeline runs the VAD again, and must find the speech that opened the turn.
            return replace(request, chunking=VadOptions(detection.threshold))
        return request
