"""Names the voices that can do what another could not."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any

import regex

from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.schemas.notices import Notice
from voxfleet_gateway.tts.frontend.languages import clear_language, guess_language, primary_code
from voxfleet_gateway.tts.voices.voice import Voice
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.scripts import scripts_of

_SUGGESTIONS = 3


class Advisor:
    def __init__(self, models: Sequence[ServedModel]) -> None:
        self._models = models

    def on_text(self, text: str) -> str:
        counts: Counter[str] = Counter()
        for card in (model.card for model in self._models):
            counts.update(card.languages)
            counts.update({language: len(names) for language, names in card.voices.items()})
        # The language with the most voices is the likeliest, where the words do not tell.
        return self.on_language(guess_language(text, [each for each, _ in counts.most_common()]))

    def on_language(self, language: str | None) -> str:
        able = []
        for model in self._models:
            if language in model.card.languages:
                able.append(f"alloy or any other of the model '{model.name}'")
            able += model.card.voices.get(language or "", ())[:_SUGGESTIONS]
        if able:
            return f"Voices that can: {', '.join(able)}."
        return "No voice here can; add a Piper voice for that language."


_OPENING_CHARACTERS = 2000
# Any voice makes something of Latin letters, and of a lone letter such as π.
_FOREIGN_WORD = regex.compile(
    r"(?V1)(?:[\p{L}--\p{Latin}--\p{Common}]\p{M}*){2,}|[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]"
)


class VoiceSelection:
    """The text's language picks the lead. Another voice reads only the scripts it cannot."""

    def __init__(self, voices: Sequence[Voice], advisor: Advisor, language: str = "") -> None:
        self.voices = voices
        self._substitutes: dict[str, str] = {}
        self._advisor = advisor
        self._languages = [each for voice in voices for each in voice.languages]
        self._language = "" if language.lower() == "auto" else primary_code(language)
        if self._language not in ("", *self._languages):
            raise InvalidRequestError(
                f"The voice speaks {', '.join(self._languages)}, not {language!r}. "
                + advisor.on_language(self._language),
                param="language",
            )

    @property
    def notices(self) -> list[Notice]:
        """For the caller. Live speech has them all by its first sound, and other by its last."""
        return [
            Notice(
                "voice_substituted",
                f"The voice '{wanted}' could not be downloaded, so '{used}' speaks in its place.",
            )
            for wanted, used in self._substitutes.items()
        ]

    @property
    def warnings(self) -> dict[str, Any]:
        """The notices as a field of a JSON reply, which is absent if there are none."""
        return {"warnings": [*map(asdict, self.notices)]} if self._substitutes else {}

    def note_substitute(self, wanted: Voice, used: str) -> None:
        """If there was one, it reads the rest too: the voice must not change part of the way."""
        if used:
            self._substitutes[wanted.name] = used

    def language_of(self, text: str) -> str:
        """The first text that shows a language settles it. Until then it is the first voice's."""
        opening = text[:_OPENING_CHARACTERS]
        self._language = self._language or clear_language(opening, self._languages) or ""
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
            if strange := scripts_of(word[0]).keys() - readable:
                passage = text[word.start() :][:_OPENING_CHARACTERS]
                foreign = " ".join(_FOREIGN_WORD.findall(passage))
                raise InvalidRequestError(
                    f"The voice cannot read {min(strange)} script, as in {word[0][:20]!r}. "
                    + self._advisor.on_text(foreign),
                    param="voice",
                    code="unsupported_script",
                )

    def voice_for(self, line: str) -> Voice:
        voices = sorted(self.voices, key=lambda voice: self._language not in voice.languages)
        needed = scripts_of("".join(_FOREIGN_WORD.findall(line))) or scripts_of(line)
        best = max(voices, key=lambda voice: sum(needed[script] for script in voice.scripts))
        used = self._substitutes.get(best.name) if best.is_stock else None
        return replace(best, name=used) if used else best
