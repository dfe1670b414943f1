"""Which of a name's voices reads each line."""

from collections.abc import Callable, Iterable, Sequence

import regex

from voxfleet_gateway.text.languages import guess_language, primary_code
from voxfleet_gateway.voices.voice import Voice
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.scripts import scripts_of

_OPENING_CHARACTERS = 2000
# Any voice makes something of Latin letters, and of a lone letter such as π.
_FOREIGN_WORD = regex.compile(
    r"(?V1)(?:[\p{L}--\p{Latin}--\p{Common}]\p{M}*){2,}|[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]"
)


class Cast:
    """The text's language picks the lead. Another voice reads only the scripts it cannot."""

    def __init__(
        self, voices: Sequence[Voice], advice: Callable[[str], str], language: str = ""
    ) -> None:
        self.voices = voices
        self._advice = advice
        self._languages = [each for voice in voices for each in voice.languages]
        only = self._languages[0] if len(self._languages) == 1 else ""
        self.language = primary_code(language) or only
        """Empty until it is known."""
        if self.language not in ("", *self._languages):
            raise InvalidRequestError(
                f"The voice speaks {', '.join(self._languages)}, not {language!r}.",
                param="language",
            )

    def audition(self, text: str, exempt: Iterable[str] = ()) -> None:
        """Settle the language, and refuse a text with a word that none of the voices can read."""
        opening = text[:_OPENING_CHARACTERS]
        self.language = self.language or guess_language(opening, self._languages) or ""
        if text.isascii():
            return
        for phrase in exempt:
            text = text if phrase.isascii() else text.replace(phrase, " ")
        readable = {"Latin"}.union(*(voice.scripts for voice in self.voices))
        if readable.issuperset(scripts_of("".join(set(text)))):
            return
        for word in _FOREIGN_WORD.finditer(text):
            if strange := scripts_of(word[0]).keys() - readable:
                passage = text[word.start() :][:_OPENING_CHARACTERS]
                foreign = " ".join(_FOREIGN_WORD.findall(passage))
                raise InvalidRequestError(
                    f"The voice cannot read {min(strange)} script, as in {word[0][:20]!r}. "
                    + self._advice(foreign),
                    param="voice",
                    code="unsupported_script",
                )

    def voice_for(self, line: str) -> Voice:
        voices = sorted(self.voices, key=lambda voice: self.language not in voice.languages)
        needed = scripts_of("".join(_FOREIGN_WORD.findall(line))) or scripts_of(line)
        return max(voices, key=lambda voice: sum(needed[script] for script in voice.scripts))
