"""Finds the voices that a request's model and voice name mean."""

import logging

from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.storage.records import Record, RecordStore
from voxfleet_gateway.tts.frontend.languages import primary_code
from voxfleet_gateway.tts.voices.selection import Advisor, VoiceSelection
from voxfleet_gateway.tts.voices.voice import Sample, Voice, clones, starter
from voxfleet_shared.aliases import ALIASES, STOCK_VOICES
from voxfleet_shared.config import DEFAULT_KEY
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import Capability
from voxfleet_shared.validation import unknown

log = logging.getLogger(__name__)

ANY_SPEAKER = "tts-1"
"""As an alias, it means the default, or whichever has the voice."""


class VoiceDirectory:
    def __init__(self, backend: Backend) -> None:
        self._catalog = backend.catalog
        self._configured = backend.settings.voices
        self._shelf = backend.records.voices
        self._offered = backend.settings.named_voices()
        self._common_shelf = backend.by_key[DEFAULT_KEY].records.voices

    def speakers(self) -> list[ServedModel]:
        """The models that speak."""
        cards = ((name, self._catalog.card(name)) for name in self._catalog.names())
        return [
            ServedModel(n, card)
            for n, card in cards
            if card and Capability.SPEECH in card.capabilities
        ]

    def names(self) -> list[str]:
        """That need no model's own list."""
        return list(dict.fromkeys([*STOCK_VOICES, *self._configured]))

    async def select(self, requested_model: str, name: str, language: str = "") -> VoiceSelection:
        """One voice, or one per language. An alias for the model means whichever has the voice."""
        first = await self._catalog.resolve(requested_model, Capability.SPEECH)
        is_alias = requested_model in ALIASES and requested_model != first.name
        away = [m for m in self._catalog.departed() if Capability.SPEECH in m.card.capabilities]
        models = [first, *self.speakers(), *away] if is_alias else [first]
        meant = self._configured.get(name, name)
        targets = meant if isinstance(meant, dict) else {"": meant}
        is_configured = name in self._configured
        found = [
            await self._find(target, language, models, is_configured)
            for language, target in targets.items()
        ]
        voices = list(filter(None, found))
        if is_configured and not all(found):
            absent = [
                target for target, voice in zip(targets.values(), found, strict=True) if not voice
            ]
            log.warning("voices.%s: the model '%s' has no voice %s", name, first.name, absent)
        # OpenAI's names always work: in the languages that are not mapped, and on any model.
        is_covered = voices and (not isinstance(meant, dict) or "en" in map(primary_code, meant))
        if name in STOCK_VOICES and not is_covered:
            voices.insert(0, _stock(name, first))
        if not voices:
            raise await self._refusal(name, next(iter(targets.values()), name), first)
        for model in {voice.model.name for voice in voices} - {first.name}:
            await self._catalog.resolve(model, Capability.SPEECH)  # Its workers must be there too.
        return VoiceSelection(voices, Advisor(self.speakers()), language)

    async def _find(
        self, name: str, language: str, models: list[ServedModel], is_configured: bool
    ) -> Voice | None:
        only = (primary_code(language),) if language else ()
        if name in STOCK_VOICES:
            return _stock(name, models[0], only)
        for model in models:
            for own_language, names in model.card.voices.items():
                if name in names:
                    return Voice(name, model, only or (own_language,))
        cloner = next((model for model in models if clones(model.card)), None)
        if cloner and (record := await self._custom(name, is_configured)):
            sample = Sample(record.tensors["samples"], record.fields["transcript"])
            return Voice(name, cloner, only or cloner.card.languages, sample)
        return None

    async def _custom(self, name: str, is_configured: bool) -> Record | None:
        """A name in the settings means the default key's voice, which is offered to all.

        In a request, the same name first means the key's own.
        """
        if not is_configured and (own := await _stored(self._shelf, name)):
            return own
        return await _stored(self._common_shelf, name) if name in self._offered else None

    async def _refusal(self, name: str, target: str, model: ServedModel) -> InvalidRequestError:
        is_configured = name in self._configured
        if other := await self._find(target, "", self.speakers(), is_configured):
            message = (
                f"The voice {name!r} needs the model '{other.model.name}', not '{model.name}'."
            )
        elif await self._custom(target, is_configured):
            message = f"The voice {name!r} is cloned, and no model here clones; add CosyVoice2."
        else:
            message = f"{unknown('voice', target, self.names())}, and those at /v1/audio/voices"
        return InvalidRequestError(message, param="voice", code="invalid_voice")


async def _stored(shelf: RecordStore, name: str) -> Record | None:
    """By its id, or else the newest of that name."""
    return await shelf.find(name) or await shelf.named(name)


def _stock(name: str, model: ServedModel, only: tuple[str, ...] = ()) -> Voice:
    card, kind = model.card, STOCK_VOICES[name]
    if clones(card):
        return Voice(name, model, only or card.languages, starter(kind))
    own = card.stock_voices[kind]
    languages = tuple(language for language, names in card.voices.items() if own in names)
    return Voice(own, model, only or languages, is_stock=True)
