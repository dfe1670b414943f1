"""Resolves the model that a request names, and checks that workers are serving it."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import dataclass
from weakref import WeakValueDictionary

from voxfleet_shared.aliases import ALIASES, HIGH_QUALITY_TTS, find_model
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.bus.registry import WorkerRegistry
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import InvalidRequestError, UnavailableError, UnknownModelError
from voxfleet_shared.messages import Capability, ModelCard, Role
from voxfleet_shared.validation import describe_unknown

_LOADING_CHECK_S = 0.2
_held: WeakValueDictionary[int, "ServedModel"] = WeakValueDictionary()
"""Every task is sent through one of these, so workers are needed while any refers to them."""


@dataclass(frozen=True)
class ServedModel:
    name: str
    card: ModelCard
    needs_encoder: bool = True
    """False for a request that brings its own embeddings."""
    fallback: "ServedModel | None" = None
    """The model for the languages that this one lacks, if its card asks for one."""

    def __post_init__(self) -> None:
        _held[id(self)] = self

    @property
    def languages(self) -> tuple[str, ...]:
        """The languages that a request may specify."""
        others = self.fallback.languages if self.fallback else ()
        return tuple(dict.fromkeys([*self.card.languages, *others]))

    def for_languages(self, languages: Collection[str]) -> "ServedModel":
        """The fallback, if this model has none of the `languages` that the audio may be in."""
        lacks_all = languages and set(languages).isdisjoint(self.card.languages)
        return self.fallback if self.fallback and lacks_all else self

    def stage(self, role: Role) -> ModelStage:
        return ModelStage(self.name, role, self.card.generation)


def is_held(name: str, generation: int) -> bool:
    """Whether any request, job or call that resolved that generation of a model still has it."""
    models = (reference() for reference in _held.valuerefs())
    return any(it and (it.name, it.card.generation) == (name, generation) for it in models)


def describe_voiceless(name: str) -> str:
    return f"The model '{name}' has no voices: they were refused or could not be downloaded"


class Catalog:
    def __init__(self, settings: Settings, registry: WorkerRegistry) -> None:
        self._settings = settings
        self._registry = registry
        self._last_cards: dict[str, ModelCard] = {}
        """Kept so that names and defaults resolve the same way during an outage."""
        self._first_needed_fallback: float | None = None
        self._started_at = time.monotonic()
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        for removed in self._settings.models.keys() - settings.models.keys():
            self._last_cards.pop(removed, None)
        self._settings = settings
        self._registry.select_generations({k: it.generation for k, it in settings.models.items()})

    def names(self) -> list[str]:
        """The configured models, then any others that workers have announced."""
        return list(dict.fromkeys([*self._settings.models, *sorted(self._announced())]))

    def _announced(self) -> set[str]:
        workers, loaders = self._registry.expected(), self._registry.loaders()
        return {each.model for each in workers} | {each.model for each in loaders}

    def _roles(self, name: str) -> set[Role]:
        """Those that have a worker, or would get one on demand."""
        roles = {each.role for each in self._registry.expected() if each.model == name}
        return roles.union(*(each.roles for each in self._registry.loaders(name)))

    def card(self, name: str) -> ModelCard | None:
        """A worker that fetched only its own role's files may not know of the others."""
        cards = [it.card for it in self._registry.expected() if it.model == name and it.card]
        cards += (each.model_card for each in self._registry.loaders(name))
        if card := max(cards, key=lambda it: (not it.is_provisional, len(it.roles)), default=None):
            self._last_cards[name] = card
        return card

    def last_card(self, name: str) -> ModelCard | None:
        """The model's card, even if all its workers have gone."""
        return self.card(name) or self._last_cards.get(name)

    def offline_models(self) -> list[ServedModel]:
        """The models that were served, and have lost every worker."""
        cards = self._last_cards.items()
        return [ServedModel(name, card) for name, card in cards if not self.card(name)]

    def capacity(self, name: str) -> int:
        """The concurrency of the model's narrowest stage."""
        roles = card.roles if (card := self.card(name)) else ()
        return min((self._registry.capacity(ModelStage(name, role)) for role in roles), default=0)

    def is_ready(self, name: str) -> bool:
        """Whether each of the model's stages has a ready worker."""
        roles = card.roles if (card := self.card(name)) else ()
        return bool(roles) and all(self._registry.ready(ModelStage(name, role)) for role in roles)

    def is_available(self, name: str, role: Role | None = None) -> bool:
        """Whether that stage, or else each one, has a ready worker or would get one on demand."""
        roles = (role,) if role else card.roles if (card := self.card(name)) else ()
        return bool(roles) and all(self._is_available(ModelStage(name, each)) for each in roles)

    def _is_available(self, stage: ModelStage) -> bool:
        return bool(self._registry.ready(stage)) or self._registry.will_load(stage)

    def is_served(self, model: ServedModel) -> bool:
        """Whether each of the model's stages has a worker that is ready, or may soon be."""
        return self._roles(model.name).issuperset(model.card.roles)

    def failed_to_load(self, name: str) -> bool:
        """Whether it is an on-demand model whose last load failed."""
        loaders = self._registry.loaders(name)
        return any(each.error for each in loaders) and not self.is_ready(name)

    def is_openai_alias(self, name: str) -> bool:
        """Whether the name means a default model, and not a particular one."""
        return name in ALIASES and name not in self.names() and name not in self._settings.aliases

    def name_of(self, requested: str, capability: Capability) -> str:
        """`requested` is a model's name, an alias, its source or another server's name for it."""
        names = self.names()
        if requested in names or requested in self._last_cards:
            return requested
        if requested in self._settings.aliases:
            return self._settings.aliases[requested]
        if requested in ALIASES and capability is Capability.SPEECH:
            return self._tts_for(requested) or names[0]
        if requested in ALIASES:
            return self.default(capability) or names[0]
        cards = {it: self._last_cards[it] for it in [*filter(self.card, names), *self._last_cards]}
        if found := find_model(requested, {name: it.source for name, it in cards.items()}):
            return found
        valid = list(dict.fromkeys([*names, *self._settings.aliases, *ALIASES]))
        raise UnknownModelError(describe_unknown("model", requested, valid), param="model")

    def default(self, capability: Capability) -> str | None:
        """The first model that has the capability, or is starting and may have it.

        Failing that, the first that no worker has announced yet.
        """
        names, starting = self.names(), self._announced()
        capabilities = {name: card.capabilities for name in names if (card := self.last_card(name))}
        possible = [name for name in names if capability in capabilities.get(name, [capability])]
        announced = [name for name in possible if name in capabilities or name in starting]
        if capability is Capability.DIARIZATION and self.default(Capability.SPEAKER_EMBEDDING):
            announced += filter(None, [self.default(Capability.TRANSCRIPTION)])
        return self._settings.defaults.get(capability) or next(iter(announced or possible), None)

    def preferred_tts(self, alias: str) -> str | None:
        """The TTS model that an alias means, even if that model has no voices."""
        for name in self.names() if self._wants_high_quality(alias) else ():
            if (card := self.last_card(name)) and card.high_quality:
                return name
        return self.default(Capability.SPEECH)

    def voiceless_models(self) -> list[str]:
        return [name for name in self.names() if (it := self.last_card(name)) and it.lacks_voices]

    def starting_models(self) -> list[str]:
        """Those that have yet to say what they are, and soon may."""
        is_early = time.monotonic() - self._started_at < self._settings.bus.restart_grace_s
        names = self.names() if is_early else [each.model for each in self._registry.expected()]
        return [name for name in names if not self.last_card(name)]

    def failing_vocoders(self) -> list[str]:
        """The models whose vocoders keep failing before they can say what they are."""
        names = sorted(each.model for each in self._registry.failing if each.role is Role.VOCODER)
        return [name for name in names if not self.last_card(name)]

    async def wait_for_tts_choice(self, alias: str) -> None:
        """Wait for any model that is starting, if it may be the one that the alias means."""
        card = self.last_card(self.preferred_tts(alias) or "")
        may_be_outdone = self._wants_high_quality(alias) and not (card and card.high_quality)
        if may_be_outdone or (card and card.lacks_voices):
            await self.wait_for_vocoders()

    async def wait_for_vocoders(self) -> None:
        """Wait until each TTS model that is being downloaded has announced its voices."""
        deadline = time.monotonic() + self._settings.bus.worker_wait_s
        while starting := self._starting_vocoders():
            if time.monotonic() > deadline:
                raise UnavailableError(f"The model '{starting[0]}' is still loading.")
            await asyncio.sleep(_LOADING_CHECK_S)
            await self._registry.refresh()

    def _wants_high_quality(self, alias: str) -> bool:
        return alias in HIGH_QUALITY_TTS and Capability.SPEECH not in self._settings.defaults

    def _starting_vocoders(self) -> list[str]:
        """Workers announce themselves a moment apart, so at first any absent model may be one."""
        expected = self._registry.expected()
        names = [each.model for each in expected if each.role is Role.VOCODER]
        if time.monotonic() - self._started_at < self._settings.bus.restart_grace_s:
            announced = self._announced()
            names += (name for name in self._settings.models if name not in announced)
        return [name for name in names if not self.last_card(name)]

    def _tts_for(self, alias: str) -> str | None:
        preferred, voiceless = self.preferred_tts(alias), self.voiceless_models()
        if preferred not in voiceless:
            return preferred
        cards = {name: card for name in self.names() if (card := self.last_card(name))}
        tts = (name for name, card in cards.items() if Capability.SPEECH in card.capabilities)
        return next((name for name in tts if name not in voiceless), preferred)

    def missing_stages(self) -> list[str]:
        """The configured models, or their stages, that have neither a ready worker nor a loader."""
        missing = []
        for name in self._settings.models:
            if card := self.card(name):
                unloaded = {role for each in self._registry.loaders(name) for role in each.roles}
                stages = (ModelStage(name, role) for role in card.roles if role not in unloaded)
                missing += [str(stage) for stage in stages if not self._registry.ready(stage)]
            else:
                missing.append(name)
        return missing

    async def resolve(
        self, requested: str, capability: Capability, needs_encoder: bool = True
    ) -> ServedModel:
        """The model for a new request. Only a download or a worker that is starting is waited for.

        An on-demand model that has been downloaded is loaded later, by its first task.
        """
        try:
            model = self._find(requested, capability, needs_encoder)
        except (UnavailableError, UnknownModelError):
            model = None  # The registry may be a moment behind.
        deadline = time.monotonic() + self._settings.bus.worker_wait_s
        while not model or model.card.is_provisional:
            await self._registry.refresh()
            model = self._find(requested, capability, needs_encoder)
            if model and model.card.is_provisional:
                with self._registry.demand.using(model.name):
                    await asyncio.sleep(_LOADING_CHECK_S)
                deadline = time.monotonic() + self._settings.bus.worker_wait_s
            elif not model:
                if time.monotonic() > deadline:
                    raise UnavailableError(f"The model '{requested}' is still loading.")
                await asyncio.sleep(_LOADING_CHECK_S)
        return model

    async def downloaded(self, model: ServedModel, capability: Capability) -> ServedModel:
        """The model with its real card, in case it was listed before its download."""
        return await self.resolve(model.name, capability) if model.card.is_provisional else model

    async def speaker_model(self, is_needed: bool) -> ServedModel | None:
        """Unless `is_needed`, a model that was never announced is not assumed to be one."""
        while name := self.default(Capability.SPEAKER_EMBEDDING):
            is_expected = any(each.model == name for each in self._registry.expected())
            if not (is_needed or is_expected or self.last_card(name)):
                break
            try:
                return await self.resolve(name, Capability.SPEAKER_EMBEDDING)
            except InvalidRequestError:  # It was starting, and is another kind of model.
                if name == self.default(Capability.SPEAKER_EMBEDDING):
                    raise
        return None

    def _find(
        self, requested: str, capability: Capability, needs_encoder: bool
    ) -> ServedModel | None:
        """None means that a worker is still fetching the model."""
        name = self.name_of(requested, capability)
        roles, card = self._roles(name), self.card(name)
        all_roles = card.roles if card else tuple(Role)
        needed = (Role.ENCODER,) if capability is Capability.EMBEDDING else all_roles
        needed = tuple(role for role in needed if needs_encoder or role is not Role.ENCODER)
        for role in needed:
            if ModelStage(name, role) in self._registry.failing:
                raise UnavailableError(
                    f"The {role} of the model '{name}' keeps failing to start; its log says why.",
                    param="model",
                )
        if not roles:
            raise UnavailableError(f"No worker is serving the model '{name}'.", param="model")
        if not card:
            return None
        hands_on = card.needs_fallback and capability is Capability.TRANSLATION
        if hands_on and (translator := self.default(capability) or name) != name:
            return self._find(translator, capability, needs_encoder)
        if not self._supports(card, capability):
            raise self._unsupported_error(name, card, capability)
        if card.lacks_voices:
            raise InvalidRequestError(
                f"{describe_voiceless(name)}. Its worker's log has the reason; a folder with the "
                "voices can be its source instead.",
                param="model",
                code="unsupported_model",
            )
        self._check_stages(ServedModel(name, card), needed)
        fallback = self.fallback_for(card)
        if card.needs_fallback and not fallback and self._fallback_may_come():
            return None
        return ServedModel(name, card, needs_encoder, fallback)

    def _check_stages(self, model: ServedModel, needed: Collection[Role]) -> None:
        name, roles = model.name, self._roles(model.name)
        for role in needed:
            self._registry.check_loaders(model.stage(role))
            # A provisional card may have roles that the checkpoint turns out to lack.
            if role not in roles and not model.card.is_provisional:
                raise UnavailableError(f"No {role} is serving the model '{name}'.", param="model")

    def fallback_for(self, main: ModelCard) -> ServedModel | None:
        for name in self.names() if main.needs_fallback else ():
            if (card := self.last_card(name)) and card.can_be_fallback:
                return ServedModel(name, card)
        return None

    def _fallback_may_come(self) -> bool:
        """A fleet's workers announce themselves a moment apart, so the first requests wait."""
        self._first_needed_fallback = since = self._first_needed_fallback or time.monotonic()
        is_early = time.monotonic() - since < self._settings.bus.restart_grace_s
        return is_early and not all(map(self.last_card, self.names()))

    def _supports(self, card: ModelCard, capability: Capability) -> bool:
        """Any ASR model can diarize if the fleet has a speaker model."""
        if capability is Capability.DIARIZATION and self.default(Capability.SPEAKER_EMBEDDING):
            capability = Capability.TRANSCRIPTION
        return capability in card.capabilities

    def _unsupported_error(self, name: str, card: ModelCard, wanted: Capability) -> Exception:
        other, offered = self.default(wanted), ", ".join(card.capabilities)
        advice = f"Try '{other}'." if other and other != name else "No model here is set up to."
        if wanted is Capability.DIARIZATION and Capability.TRANSCRIPTION in card.capabilities:
            advice += " A speaker model would let it."
        message = f"The model '{name}' cannot do {wanted}; it does {offered}. {advice}"
        return InvalidRequestError(message, param="model", code="unsupported_model")
