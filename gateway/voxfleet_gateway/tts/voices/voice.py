"""A voice, and the voices that OpenAI's names stand for on each model."""

import functools
import io
from dataclasses import dataclass
from importlib.resources import files

import numpy as np

from voxfleet_gateway.audio.decoding import Recording
from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.tts.frontend.languages import scripts_for
from voxfleet_shared.aliases import STOCK_VOICES
from voxfleet_shared.messages import ModelCard, Role

_STOCK_TRANSCRIPT = "It was a bright morning, and the people in the village were already at work."
_DEFAULT_NAME = next(iter(STOCK_VOICES))


@dataclass(frozen=True, eq=False)
class ReferenceAudio:
    """The recording that a voice is cloned from."""

    samples: Samples
    """At `OUTPUT_RATE`."""
    transcript: str
    """Empty if it is not known."""


@dataclass(frozen=True)
class Voice:
    """One of a model's built-in voices, or one that it clones from `reference`."""

    name: str
    model: ServedModel
    languages: tuple[str, ...]
    reference: ReferenceAudio | None = None
    is_stock: bool = False
    """The built-in voice behind one of OpenAI's names, so the default may substitute for it."""
    is_optional: bool = False
    """It was chosen for a language, so the speech goes on without it if it cannot be had."""

    @property
    def key(self) -> tuple[str, str]:
        return self.model.name, self.name

    @functools.cached_property
    def scripts(self) -> set[str]:
        """Any voice makes something of Latin letters."""
        return {"Latin"}.union(*map(scripts_for, self.languages))


@dataclass(frozen=True)
class NamedVoice:
    """What a name stands for: a default voice, and then any that are set for other languages."""

    voices: tuple[Voice, ...]
    stock_name: str = ""
    """One of OpenAI's names, if the voice follows the text into further languages."""

    @property
    def languages(self) -> list[str]:
        return list(dict.fromkeys(each for voice in self.voices for each in voice.languages))

    @property
    def nearest_stock_name(self) -> str:
        """It selects a voice of the same kind for words that this one cannot read."""
        default = self.voices[0]
        stock = (
            each for voices in default.model.card.stock_voices.values() for each in voices.items()
        )
        key = self.stock_name or next(
            (key for key, it in stock if it == default.name), default.name
        )
        names = (name for name, kind in STOCK_VOICES.items() if key in (name, kind))
        return next(names, _DEFAULT_NAME)


def can_clone(card: ModelCard) -> bool:
    return Role.SPEECH_TOKENS in card.roles


def stock_voice(name: str, model: ServedModel) -> Voice:
    """The voice for one of OpenAI's names, in the model's default language."""
    if can_clone(card := model.card):
        return Voice(name, model, card.languages, _stock_reference(STOCK_VOICES[name]))
    language = next(iter(card.stock_voices))
    return Voice(_ranked(name, card, language)[0], model, (language,), is_stock=True)


def stock_voices_in(language: str, name: str, model: ServedModel) -> list[Voice]:
    """The model's voices for that name in a language: the best, and one to fall back on."""
    if can_clone(model.card):
        return [stock_voice(name, model)] if language in model.card.languages else []
    names = _ranked(name, model.card, language)[:2]
    return [Voice(each, model, (language,), is_optional=True) for each in names]


def _ranked(name: str, card: ModelCard, language: str) -> list[str]:
    stock = card.stock_voices.get(language, {})
    preferred = (stock[key] for key in (name, STOCK_VOICES[name]) if key in stock)
    return list(dict.fromkeys([*preferred, *stock.values()] or card.voices.get(language, ())))


@functools.cache
def _stock_reference(kind: str) -> ReferenceAudio:
    """A cloning model has no built-in voices, so OpenAI's names clone recordings of Piper's."""
    file = io.BytesIO((files(__package__) / "stock" / f"{kind}.opus").read_bytes())
    blocks = Recording(file, rate=OUTPUT_RATE).blocks(OUTPUT_RATE)
    return ReferenceAudio(np.concatenate(list(blocks)), _STOCK_TRANSCRIPT)
