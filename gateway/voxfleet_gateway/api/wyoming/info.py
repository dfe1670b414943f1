"""The reply to `describe`, from model cards alone, so that no model is loaded for it."""

import contextlib
from importlib import metadata
from typing import Any

from wyoming.event import Event
from wyoming.info import AsrModel, AsrProgram, Attribution, Info, TtsProgram, TtsVoice

from voxfleet_gateway.asr.languages import LANGUAGE_CODES, language_codes
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import Catalog, ServedModel
from voxfleet_gateway.limits import offload
from voxfleet_gateway.tts.voices.directory import VoiceDirectory
from voxfleet_shared.aliases import STOCK_VOICES
from voxfleet_shared.errors import InvalidRequestError, UnavailableError
from voxfleet_shared.messages import Capability

DEFAULT_VOICE = next(iter(STOCK_VOICES))

_DEFAULT_ASR_MODEL = "whisper-1"
"""An alias, so it means the default one."""
_PROGRAM = "voxfleet"
_VERSION = metadata.version("voxfleet")
_CHINESE_REGIONS = ("zh-CN", "zh-HK", "zh-TW")
"""Home Assistant sends the listed tag that is nearest its own, and the region sets the script."""
_BYTES_PER_VOICE = 256


async def describe(backend: Backend) -> Event:
    catalog = backend.catalog
    models = [
        AsrModel(**_artifact(model.name), languages=_tags(model)) for model in _asr_models(catalog)
    ]
    voices = [
        TtsVoice(**_artifact(name), languages=list(languages))
        for name, languages in (await VoiceDirectory(backend).languages_by_name()).items()
    ]
    # Home Assistant keeps the services and languages of its first reply, but retries a failure.
    if not (models and voices) and (starting := catalog.starting_models()):
        raise UnavailableError(f"The model '{starting[0]}' is still starting.")
    program = _artifact(_PROGRAM, _VERSION)
    asr = AsrProgram(**program, models=models, supports_transcript_streaming=True)
    tts = TtsProgram(**program, voices=voices, supports_synthesize_streaming=True)
    info = Info(asr=[asr] if models else [], tts=[tts] if voices else [])
    return await offload(_BYTES_PER_VOICE * len(voices), info.event)


def asr_model_for(catalog: Catalog, language: str | None) -> str:
    """Home Assistant offers every model's languages, and then names no model."""
    for model in _asr_models(catalog) if language else ():
        with contextlib.suppress(InvalidRequestError):
            language_codes([language or ""], model.languages, "language")
            is_default = model.name == catalog.default(Capability.TRANSCRIPTION)
            return _DEFAULT_ASR_MODEL if is_default else model.name
    return _DEFAULT_ASR_MODEL


def _asr_models(catalog: Catalog) -> list[ServedModel]:
    """The default one first."""
    cards = {name: card for name in catalog.names() if (card := catalog.last_card(name))}
    default = catalog.default(Capability.TRANSCRIPTION)
    return [
        ServedModel(name, card, fallback=catalog.fallback_for(card))
        for name, card in sorted(cards.items(), key=lambda item: item[0] != default)
        if Capability.TRANSCRIPTION in card.capabilities
    ]


def _tags(model: ServedModel) -> list[str]:
    """A model that lists no languages accepts any."""
    codes = list(model.languages) or [code for code in LANGUAGE_CODES if len(code) == 2]
    return [*codes, *_CHINESE_REGIONS] if "zh" in codes else codes


def _artifact(name: str, version: str | None = None) -> dict[str, Any]:
    """What is downloaded on first use counts as installed, or clients would not offer it."""
    return {
        "name": name,
        "description": name,
        "attribution": Attribution(_PROGRAM, url=""),
        "installed": True,
        "version": version,
    }
