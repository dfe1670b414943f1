"""Voices, the choice of one for each text chunk, and checking that they can read a text."""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import regex

from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.schemas.notices import Notice
from voxfleet_gateway.tts.frontend.languages import (
    detect_language,
    guess_language,
    primary_code,
    scripts_for,
)
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.text import scripts_of

_MAX_SUGGESTIONS = 3
_OPENING_CHARACTERS = 2000
# Any voice makes something of Latin letters, and of a lone letter such as π.
_FOREIGN_WORD = regex.compile(
    r"(?V1)(?:[\p{L}--\p{Latin}--\p{Common}]\p{M}*){2,}|[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]"
)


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
    """A built-in voice chosen for one of OpenAI's names, so another may substitute for it."""

    @functools.cached_property
    def scripts(self) -> set[str]:
        return {script for language in self.languages for script in scripts_for(language)}


class VoiceSelection:
    """A request's voices. `models` are all the TTS models, from which errors suggest others.

    The text's language picks the main voice. Another reads only the scripts that it cannot.
    """

    def __init__(
        self, voices: Sequence[Voice], models: Sequence[ServedModel], language: str = ""
    ) -> None:
        self.voices = voices
        self._substitutes: dict[str, str] = {}
        self._models = models
        self._languages = [each for voice in voices for each in voice.languages]
        self._language = "" if language.lower() == "auto" else primary_code(language)
        if self._language not in ("", *self._languages):
            raise InvalidRequestError(
                f"The voice speaks {', '.join(self._languages)}, not {language!r}. "
                + self._suggest_voices(self._language),
                param="language",
            )

    @property
    def notices(self) -> list[Notice]:
        """Complete by the first audio for streamed speech, and otherwise by the last."""
        return [
            Notice(
                "voice_substituted",
                f"The voice '{wanted}' could not be downloaded, so '{used}' speaks in its place.",
            )
            for wanted, used in self._substitutes.items()
        ]

    def record_substitute(self, wanted: Voice, used: str) -> None:
        """A substitute reads the rest too, because the voice must not change part-way."""
        if used:
            self._substitutes[wanted.name] = used

    def language_of(self, text: str) -> str:
        """The first text with a clear language fixes it. Until then it is the first voice's."""
        opening = text[:_OPENING_CHARACTERS]
        self._language = self._language or detect_language(opening, self._languages) or ""
        return self._language or self._languages[0]

    def validate(self, text: str, exempt: Iterable[str] = ()) -> None:
        """Refuse a text with a word that none of the voices can read."""
        self.language_of(text)
        if text.isascii():
            return
        readable = {"Latin"}.union(*(voice.scripts for voice in self.voices))
        if readable.issuperset(scripts_of("".join(set(text)))):
            return
        for phrase in exempt:
            text = text if phrase.isascii() else text.replace(phrase, " ")
        for word in _FOREIGN_WORD.finditer(text):
            if unreadable := scripts_of(word[0]).keys() - readable:
                passage = text[word.start() :][:_OPENING_CHARACTERS]
                foreign = " ".join(_FOREIGN_WORD.findall(passage))
                raise InvalidRequestError(
                    f"The voice cannot read {min(unreadable)} script, as in {word[0][:20]!r}. "
                    + self._suggest_voices(self._guess_served_language(foreign)),
                    param="voice",
                    code="unsupported_script",
                )

    def voice_for(self, text: str) -> Voice:
        voices = sorted(self.voices, key=lambda voice: self._language not in voice.languages)
        needed = scripts_of("".join(_FOREIGN_WORD.findall(text))) or scripts_of(text)
        best = max(voices, key=lambda voice: sum(needed[script] for script in voice.scripts))
        used = self._substitutes.get(best.name) if best.is_stock else None
        return replace(best, name=used) if used else best

    def _guess_served_language(self, text: str) -> str | None:
        counts: Counter[str] = Counter()
        for card in (model.card for model in self._models):
            counts.update(card.languages)
            counts.update({language: len(names) for language, names in card.voices.items()})
        # A tie goes to the language with the most voices.
        return guess_language(text, [each for each, _ in counts.most_common()])

    def _suggest_voices(self, language: str | None) -> str:
        names = []
        for model in self._models:
            if language in model.card.languages:
                names.append(f"alloy or any other of the model '{model.name}'")
            names += model.card.voices.get(language or "", ())[:_MAX_SUGGESTIONS]
        if names:
            return f"Voices that can: {', '.join(names)}."
        return "No voice here can; add a Piper voice for that language."
