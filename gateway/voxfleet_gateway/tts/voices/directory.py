"""Resolves a request's model and voice names to built-in, blended, configured or cloned voices."""

import contextlib
import logging
from collections.abc import Iterable
from dataclasses import replace

from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import ServedModel, describe_voiceless
from voxfleet_gateway.storage.records import Record, RecordStore
from voxfleet_gateway.tts.frontend.languages import primary_code
from voxfleet_gateway.tts.voices.identification import load_identifier
from voxfleet_gateway.tts.voices.selection import VoiceSelection
from voxfleet_gateway.tts.voices.voice import (
    NamedVoice,
    ReferenceAudio,
    Voice,
    can_clone,
    stock_voice,
    stock_voices_in,
)
from voxfleet_shared.aliases import HIGH_QUALITY_TTS, STOCK_VOICES
from voxfleet_shared.config import DEFAULT_KEY
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import Capability
from voxfleet_shared.validation import describe_unknown
from voxfleet_shared.voice_blends import is_blend, parse_blend

log = logging.getLogger(__name__)

DEFAULT_TTS_MODEL = "tts-1"
"""An alias, so it means the default TTS model, or whichever has the voice."""
_ENGLISH = ("en",)
"""What a voice is listed as speaking until its model has been downloaded."""


class VoiceDirectory:
    def __init__(self, backend: Backend) -> None:
        self._catalog = backend.catalog
        self._configured = backend.settings.voices
        self._own_store = backend.records.voices
        self._shared_names = backend.settings.named_voices()
        self._shared_store = backend.by_key[DEFAULT_KEY].records.voices

    def tts_models(self) -> list[ServedModel]:
        """Those that can speak."""
        cards = ((name, self._catalog.card(name)) for name in self._catalog.names())
        return _tts_only(ServedModel(name, card) for name, card in cards if card)

    def names(self) -> list[str]:
        """OpenAI's names and the configured ones, which are in no model's own list."""
        return list(dict.fromkeys([*STOCK_VOICES, *self._configured]))

    async def languages_by_name(self) -> dict[str, tuple[str, ...]]:
        """Each name that the default model's alias takes, with its own languages. Nothing waits."""
        default = self._catalog.default(Capability.SPEECH)
        models = [*self.tts_models(), *_tts_only(self._catalog.offline_models())]
        if not (models := sorted(models, key=lambda model: model.name != default)):
            return {}
        found: dict[str, tuple[str, ...]] = {}
        for name in self.names():
            entry = self._configured.get(name, name)
            targets = entry if isinstance(entry, dict) else {"": entry}
            languages = [
                language
                for tag, target in targets.items()
                if (own := await self._languages_of(target, models))
                for language in ([primary_code(tag)] if tag else own)
            ]
            if name in STOCK_VOICES and (isinstance(entry, dict) or not languages):
                languages += await self._languages_of(name, models)
            if languages:
                found[name] = tuple(dict.fromkeys(languages))
        for model in models:
            for language, names in model.card.voices.items():
                found |= {name: (language,) for name in names if name not in found}
        if cloning := next((model for model in models if can_clone(model.card)), None):
            for record in await self._own_store.all():
                found.setdefault(record.fields["name"], cloning.card.languages or _ENGLISH)
        return found

    async def _languages_of(self, name: str, models: list[ServedModel]) -> tuple[str, ...]:
        """Empty if there is no such voice."""
        if name in STOCK_VOICES and models[0].card.is_provisional:
            return _ENGLISH
        voice = await self._find(name, models, is_configured=True)
        return (voice.languages or _ENGLISH) if voice else ()

    async def select(
        self,
        requested_model: str,
        name: str,
        language: str = "",
        in_markup: Iterable[str] | None = None,
    ) -> VoiceSelection:
        """Resolve the request's voice, and those that its text names."""
        if in_markup is None:  # The text is yet to be written, and is read on the event loop.
            await load_identifier()
        if is_alias := self._catalog.is_openai_alias(requested_model):
            await self._catalog.wait_for_tts_choice(requested_model)
        first = await self._catalog.resolve(requested_model, Capability.SPEECH)
        names = {"": name} | {each: each for each in in_markup or ()}
        named = {key: await self._resolve(each, first, is_alias) for key, each in names.items()}
        models = {voice.model.name: voice.model for each in named.values() for voice in each.voices}
        if listed := [model for model in models.values() if model.card.is_provisional]:
            await self._download(listed)  # Only its real card tells whether it has the voice.
            return await self.select(requested_model, name, language, in_markup and list(names)[1:])
        for model in models.keys() - {first.name}:
            await self._catalog.resolve(model, Capability.SPEECH)  # Its workers must be there too.
        known = [model for model in self.tts_models() if not model.card.is_provisional]
        selection = VoiceSelection(named, known, language)
        stock = [names[key] for key, each in named.items() if each.stock_name]
        if is_alias and stock and (cause := self._why_substituted(requested_model, first, stock)):
            selection.warn("model_substituted", f"{cause}, so '{first.name}' speaks in its place.")
        return selection

    async def _download(self, models: Iterable[ServedModel]) -> None:
        for model in models:
            with contextlib.suppress(InvalidRequestError):  # It has turned out to have no voices.
                await self._catalog.downloaded(model, Capability.SPEECH)

    def _why_substituted(self, alias: str, used: ServedModel, names: list[str]) -> str | None:
        """`names` have come to mean OpenAI's names on the model `used`."""
        voiceless, targets = self._catalog.voiceless_models(), map(self._configured.get, names)
        lost_target = any(isinstance(each, str) and each not in STOCK_VOICES for each in targets)
        if voiceless and (lost_target or self._catalog.preferred_tts(alias) in voiceless):
            return describe_voiceless(voiceless[0])
        failing = self._catalog.failing_vocoders()
        if failing and alias in HIGH_QUALITY_TTS and not used.card.high_quality:
            return f"The model '{failing[0]}' keeps failing to start"
        return None

    async def _resolve(self, name: str, first: ServedModel, is_alias: bool) -> NamedVoice:
        """One voice, or one per language. A model alias means whichever model has the voice."""
        entry = self._configured.get(name, name)
        targets = entry if isinstance(entry, dict) else {"": entry}
        voices, absent = await self._find_all(name, targets, first, is_alias)
        if absent and is_alias:
            await self._catalog.wait_for_vocoders()
            voices, absent = await self._find_all(name, targets, first, is_alias)
        if absent and name in self._configured:
            log.warning("voices.%s: the model '%s' has no voice %s", name, first.name, absent)
        # OpenAI's names always work: in the languages that are not mapped, and on any model.
        is_covered = voices and (not isinstance(entry, dict) or "en" in map(primary_code, entry))
        if name in STOCK_VOICES and not is_covered:
            voices.insert(0, stock_voice(name, first))
        if not voices:
            raise await self._voice_error(name, next(iter(targets.values()), name), first)
        # A name that is mapped to a single voice behaves as that voice's own name does.
        meant = entry if isinstance(entry, str) and not absent else name
        others = (replace(voice, is_optional=not voice.is_stock) for voice in voices[1:])
        return NamedVoice((voices[0], *others), meant if meant in STOCK_VOICES else "")

    async def _find_all(
        self, name: str, targets: dict[str, str], first: ServedModel, is_alias: bool
    ) -> tuple[list[Voice], list[str]]:
        """The voices for `targets`, which are by language, and the names of those not found."""
        offline = _tts_only(self._catalog.offline_models())
        models = [first, *self.tts_models(), *offline] if is_alias else [first]
        voices, absent = [], []
        for tag, target in targets.items():
            voice = await self._find(target, models, name in self._configured)
            language = primary_code(tag)
            if voice and target in STOCK_VOICES and language not in voice.languages:
                own = stock_voices_in(language, target, first)
                voice = replace(own[0], is_optional=False) if own else voice
            if voice:
                voices.append(replace(voice, languages=(language,)) if language else voice)
            else:
                absent.append(target)
        return voices, absent

    async def _find(
        self, name: str, models: list[ServedModel], is_configured: bool
    ) -> Voice | None:
        if name in STOCK_VOICES:
            return stock_voice(name, models[0])
        for model in models:
            if (language := _language_of(name, model)) is not None:
                return Voice(name, model, (language,))
        cloning_model = next((model for model in models if can_clone(model.card)), None)
        if cloning_model and (record := await self._find_cloned(name, is_configured)):
            reference = ReferenceAudio(record.tensors["samples"], record.fields["transcript"])
            return Voice(name, cloning_model, cloning_model.card.languages, reference)
        return _blend(name, models) if is_blend(name) else None

    async def _find_cloned(self, name: str, is_configured: bool) -> Record | None:
        """A voice that the settings name belongs to the default key, and is shared with all keys.

        If a request gives that name directly, the caller's own voice of that name comes first.
        """
        if not is_configured and (own := await _find_record(self._own_store, name)):
            return own
        return await _find_record(self._shared_store, name) if name in self._shared_names else None

    async def _voice_error(self, name: str, target: str, model: ServedModel) -> InvalidRequestError:
        is_configured, voiceless = name in self._configured, self._catalog.voiceless_models()
        if other := await self._find(target, self.tts_models(), is_configured):
            needed = other.model.name
            message = f"The voice {name!r} needs the model '{needed}', not '{model.name}'."
        elif await self._find_cloned(target, is_configured):
            message = f"The voice {name!r} is cloned, and no model here clones; add CosyVoice2."
        else:
            unknown = describe_unknown("voice", target, self.names())
            message = f"{unknown}, and those at /v1/audio/voices"
            message = _blend_problem(target, self.tts_models()) if is_blend(target) else message
            if voiceless:
                message = f"{message.removesuffix('.')}. {describe_voiceless(voiceless[0])}."
        return InvalidRequestError(message, param="voice", code="invalid_voice")


def _tts_only(models: Iterable[ServedModel]) -> list[ServedModel]:
    speech = (model for model in models if Capability.SPEECH in model.card.capabilities)
    return [model for model in speech if not model.card.lacks_voices]


async def _find_record(store: RecordStore, name: str) -> Record | None:
    """Find by id, or else the newest of that name."""
    return await store.find(name) or await store.find_by_name(name)


def _language_of(name: str, model: ServedModel) -> str | None:
    """None if it is not one of the model's built-in voices."""
    return next((language for language, own in model.card.voices.items() if name in own), None)


def _blend(name: str, models: list[ServedModel]) -> Voice | None:
    """A blend speaks the language of its largest part."""
    with contextlib.suppress(InvalidRequestError):  # It may be the name of a cloned voice.
        weights = parse_blend(name)
        for model in (model for model in models if model.card.blends_voices):
            languages = {part: _language_of(part, model) for part in weights}
            if None not in languages.values():
                return Voice(name, model, (languages[max(weights, key=weights.__getitem__)] or "",))
    return None


def _blend_problem(name: str, models: list[ServedModel]) -> str:
    try:
        parts = parse_blend(name)
    except InvalidRequestError as error:
        return error.message
    if not (model := next((model for model in models if model.card.blends_voices), None)):
        return f"The voice {name!r} is a blend, and no model here blends voices."
    own = [voice for voices in model.card.voices.values() for voice in voices]
    unknown = next(part for part in parts if part not in own)
    return f"The model '{model.name}' cannot blend that: {describe_unknown('voice', unknown, own)}"
