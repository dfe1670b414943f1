"""Resolves a request's model and voice name to built-in, configured or cloned voices."""

import functools
import io
import logging
from collections.abc import Iterable
from importlib.resources import files

import numpy as np

from voxfleet_gateway.audio.decoding import Recording
from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.storage.records import Record, RecordStore
from voxfleet_gateway.tts.frontend.languages import primary_code
from voxfleet_gateway.tts.voices.selection import ReferenceAudio, Voice, VoiceSelection
from voxfleet_shared.aliases import ALIASES, STOCK_VOICES
from voxfleet_shared.config import DEFAULT_KEY
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import Capability, ModelCard, Role
from voxfleet_shared.validation import describe_unknown

log = logging.getLogger(__name__)

DEFAULT_TTS_MODEL = "tts-1"
"""An alias, so it means the default TTS model, or whichever has the voice."""
_STOCK_TRANSCRIPT = "It was a bright morning, and the people in the village were already at work."


class VoiceDirectory:
    def __init__(self, backend: Backend) -> None:
        self._catalog = backend.catalog
        self._configured = backend.settings.voices
        self._own_store = backend.records.voices
        self._shared_names = backend.settings.named_voices()
        self._shared_store = backend.by_key[DEFAULT_KEY].records.voices

    def tts_models(self) -> list[ServedModel]:
        cards = ((name, self._catalog.card(name)) for name in self._catalog.names())
        return _tts_only(ServedModel(name, card) for name, card in cards if card)

    def names(self) -> list[str]:
        """OpenAI's names and the configured ones, which are in no model's own list."""
        return list(dict.fromkeys([*STOCK_VOICES, *self._configured]))

    async def select(self, requested_model: str, name: str, language: str = "") -> VoiceSelection:
        """Select one voice, or one per language. A model alias means whichever has the voice."""
        first = await self._catalog.resolve(requested_model, Capability.SPEECH)
        is_alias = requested_model in ALIASES and requested_model != first.name
        offline = _tts_only(self._catalog.offline_models())
        models = [first, *self.tts_models(), *offline] if is_alias else [first]
        entry = self._configured.get(name, name)
        targets = entry if isinstance(entry, dict) else {"": entry}
        is_configured = name in self._configured
        voices, absent = [], []
        for mapped_language, target in targets.items():
            if voice := await self._find(target, mapped_language, models, is_configured):
                voices.append(voice)
            else:
                absent.append(target)
        if is_configured and absent:
            log.warning("voices.%s: the model '%s' has no voice %s", name, first.name, absent)
        # OpenAI's names always work: in the languages that are not mapped, and on any model.
        is_covered = voices and (not isinstance(entry, dict) or "en" in map(primary_code, entry))
        if name in STOCK_VOICES and not is_covered:
            voices.insert(0, _stock_voice(name, first))
        if not voices:
            raise await self._voice_error(name, next(iter(targets.values()), name), first)
        for model in {voice.model.name for voice in voices} - {first.name}:
            await self._catalog.resolve(model, Capability.SPEECH)  # Its workers must be there too.
        return VoiceSelection(voices, self.tts_models(), language)

    async def _find(
        self, name: str, language: str, models: list[ServedModel], is_configured: bool
    ) -> Voice | None:
        only = (primary_code(language),) if language else ()
        if name in STOCK_VOICES:
            return _stock_voice(name, models[0], only)
        for model in models:
            for own_language, names in model.card.voices.items():
                if name in names:
                    return Voice(name, model, only or (own_language,))
        cloning_model = next((model for model in models if can_clone(model.card)), None)
        if cloning_model and (record := await self._find_cloned(name, is_configured)):
            reference = ReferenceAudio(record.tensors["samples"], record.fields["transcript"])
            return Voice(name, cloning_model, only or cloning_model.card.languages, reference)
        return None

    async def _find_cloned(self, name: str, is_configured: bool) -> Record | None:
        """A voice that the settings name belongs to the default key, and is shared with all keys.

        If a request gives that name directly, the caller's own voice of that name comes first.
        """
        if not is_configured and (own := await _find_record(self._own_store, name)):
            return own
        return await _find_record(self._shared_store, name) if name in self._shared_names else None

    async def _voice_error(self, name: str, target: str, model: ServedModel) -> InvalidRequestError:
        is_configured = name in self._configured
        if other := await self._find(target, "", self.tts_models(), is_configured):
            needed = other.model.name
            message = f"The voice {name!r} needs the model '{needed}', not '{model.name}'."
        elif await self._find_cloned(target, is_configured):
            message = f"The voice {name!r} is cloned, and no model here clones; add CosyVoice2."
        else:
            message = describe_unknown("voice", target, self.names())
            message += ", and those at /v1/audio/voices"
        return InvalidRequestError(message, param="voice", code="invalid_voice")


def _tts_only(models: Iterable[ServedModel]) -> list[ServedModel]:
    return [model for model in models if Capability.SPEECH in model.card.capabilities]


async def _find_record(store: RecordStore, name: str) -> Record | None:
    """Find by id, or else the newest of that name."""
    return await store.find(name) or await store.find_by_name(name)


def _stock_voice(name: str, model: ServedModel, only: tuple[str, ...] = ()) -> Voice:
    card, kind = model.card, STOCK_VOICES[name]
    if can_clone(card):
        return Voice(name, model, only or card.languages, _stock_reference(kind))
    stock = next(iter(card.stock_voices.values()))
    own = stock.get(name) or stock.get(kind) or next(iter(stock.values()))
    languages = tuple(language for language, names in card.voices.items() if own in names)
    return Voice(own, model, only or languages, is_stock=True)


def can_clone(card: ModelCard) -> bool:
    return Role.SPEECH_TOKENS in card.roles


@functools.cache
def _stock_reference(kind: str) -> ReferenceAudio:
    """A cloning model has no built-in voices, so OpenAI's names clone recordings of Piper's."""
    file = io.BytesIO((files(__package__) / "stock" / f"{kind}.opus").read_bytes())
    blocks = Recording(file, rate=OUTPUT_RATE).blocks(OUTPUT_RATE)
    return ReferenceAudio(np.concatenate(list(blocks)), _STOCK_TRANSCRIPT)
