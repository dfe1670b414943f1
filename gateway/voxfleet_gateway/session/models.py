"""Finds the models and the voice that a session's options mean."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.audio.vad import VadOptions
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.schemas.notices import Notice
from voxfleet_gateway.schemas.transcription import TranscriptionForm
from voxfleet_gateway.session.audio_options import TranscriptionOptions
from voxfleet_gateway.session.client_events import within
from voxfleet_gateway.session.options import Options
from voxfleet_gateway.tts.pipeline import SpeechRequest
from voxfleet_gateway.tts.voices.directory import ANY_SPEAKER, VoiceDirectory
from voxfleet_shared.errors import UnavailableError
from voxfleet_shared.messages import Capability, ModelCard, Priority, Role

_NOISE_REDUCTION = Notice(
    "noise_reduction_ignored", "There is no noise reduction; the models hear the audio as it is."
)
_DELAY = Notice("delay_ignored", "Only a transcription session gives partial results.")
_IDLE_TIMEOUT = Notice("idle_timeout_ignored", "A transcription session has no idle timeout.")


async def transcription_for(backend: Backend, options: Options) -> TranscriptionRequest:
    asked = options.transcription or TranscriptionOptions()
    fields = asked.model_dump(exclude={"delay"}) | {"include": ["logprobs"] * len(options.include)}
    if (rules := options.turn_detection) and rules.threshold != VadOptions.threshold:
        # The pipeline runs the VAD again, and must find the speech that opened the turn.
        fields["chunking_strategy"] = {"type": "server_vad", "threshold": rules.threshold}
    form = TranscriptionForm.parse(fields)
    model = await backend.catalog.resolve(form.model, Capability.TRANSCRIPTION)
    return replace(TranscriptionRequest.of(form, model), priority=Priority.LIVE)


async def speech_for(backend: Backend, options: Options) -> SpeechRequest:
    output, card = options.audio.output, _card(backend, options.model, Capability.SPEECH)
    model = options.model if card and Capability.SPEECH in card.capabilities else ANY_SPEAKER
    cast = await VoiceDirectory(backend).select(model, output.voice)
    lexicon = backend.settings.lexicon
    return SpeechRequest(cast, output.speed, lexicon=lexicon, paced=True, priority=Priority.LIVE)


def model_hears(backend: Backend, options: Options) -> bool:
    """Whether the session's model takes the user's audio, and needs no transcript."""
    card = _card(backend, options.model, Capability.CHAT)
    return options.converses and card is not None and Role.ENCODER in card.roles


async def check(backend: Backend, options: Options) -> list[Notice]:
    """Refuse what can never work, and name what has no effect. Absent workers may yet return."""
    _card(backend, options.model, Capability.CHAT)
    notices = list(_without_effect(options))
    if options.transcription:
        with contextlib.suppress(UnavailableError), within("audio.input.transcription"):
            notices += (await transcription_for(backend, options)).notices
    if options.converses and options.speaks and backend.catalog.default(Capability.SPEECH):
        with contextlib.suppress(UnavailableError), within("audio.output"):
            await speech_for(backend, options)
    return notices


def _without_effect(options: Options) -> Iterator[Notice]:
    asked, rules = options.transcription, options.turn_detection
    if options.audio.input.noise_reduction:
        yield _NOISE_REDUCTION
    if options.converses and asked and "delay" in asked.model_fields_set:
        yield _DELAY
    if not options.converses and rules and rules.idle_timeout_ms:
        yield _IDLE_TIMEOUT


def _card(backend: Backend, requested: str, capability: Capability) -> ModelCard | None:
    return backend.catalog.last_card(backend.catalog.name_of(requested, capability))
