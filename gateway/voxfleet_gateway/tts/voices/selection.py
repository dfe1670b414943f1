"""Chooses the voice for each part of a text, by its markup, its language and its script."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import regex
from babel import Locale

from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.schemas.notices import Notice
from voxfleet_gateway.tts.frontend.chunks import TextChunk, without_model_tags
from voxfleet_gateway.tts.frontend.languages import main_script, primary_code, scripts_for
from voxfleet_gateway.tts.voices.identification import LanguageTracker, languages_written_in
from voxfleet_gateway.tts.voices.scripts import Span, cut, is_all_latin, unreadable_spans
from voxfleet_gateway.tts.voices.voice import NamedVoice, Voice, stock_voices_in
from voxfleet_shared.chat import Turn
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.text import scripts_of

_MAX_SUGGESTIONS = 3
_MAX_OTHER_LANGUAGES = 8
"""Per request, since each may download a voice and load it."""
_MAX_MESSAGES = 8
"""Per warning code."""
_CONTEXT_TURNS = 4
_SYNONYMS = {"nb": "no", "nn": "no", "cmn": "zh", "iw": "he"}


@dataclass(frozen=True)
class _Need:
    """Text that the voice of this name meets."""

    name: str
    language: str
    script: str = ""
    """Set for words that the voice of their sentence cannot read."""


class VoiceSelection:
    """A request's voices, by the name that the markup gives. Its own voice has the name "".

    `models` are the fleet's TTS models, whose voices read what these cannot.
    """

    def __init__(
        self, named: Mapping[str, NamedVoice], models: Sequence[ServedModel], language: str = ""
    ) -> None:
        self._named, self._models = named, models
        code = "" if language.lower() == "auto" else primary_code(language)
        self._given = code if code in named[""].languages else _SYNONYMS.get(code, code)
        can_follow = named[""].stock_name and scripts_for(self._given)
        if self._given not in ("", *named[""].languages) and not can_follow:
            raise InvalidRequestError(
                f"The voice speaks {', '.join(named[''].languages)}, not {language!r}. "
                + self._suggest_voices(self._given),
                param="language",
            )
        self._trackers = {name: self._tracker(each) for name, each in named.items()}
        self._needs: dict[_Need, None] = {}
        self._other_languages: set[str] = set()
        self._replacements: dict[tuple[str, str], tuple[str, str]] = {}
        self._markup_notices: dict[str, Notice] = {}
        self._lost: set[tuple[str, str]] = set()
        self._messages: dict[str, list[str]] = {}
        self._skipped: _Need | None = None
        self.has_untimed_voice = False
        """Some audio has come without the times of its words."""

    @property
    def default(self) -> Voice:
        return self._named[""].voices[0]

    @property
    def notices(self) -> list[Notice]:
        asked_as = {each.voices[0].key: each.stock_name for each in self._named.values()}
        replaced = [
            f"'{used[1]}' speaks, because the voice '{asked_as.get(wanted) or wanted[1]}' "
            "could not be downloaded."
            for wanted, used in self._replacements.items()
            if used not in self._lost
        ]
        found = self._messages | {"voice_substituted": replaced[:_MAX_MESSAGES]}
        own = (Notice(code, " ".join(messages)) for code, messages in found.items() if messages)
        return [*self._markup_notices.values(), *own]

    def record_markup(self, notices: Iterable[Notice]) -> None:
        """Each reading of the markup reports all that it has found so far, in one per code."""
        for notice in notices:
            known = self._markup_notices.get(notice.code, notice)
            self._markup_notices[notice.code] = max(known, notice, key=lambda it: len(it.message))

    def warn(self, code: str, message: str) -> None:
        messages = self._messages.setdefault(code, [])
        if message not in messages and len(messages) < _MAX_MESSAGES:
            messages.append(message)

    def voices(self) -> list[Voice]:
        """Those that the text so far needs, in order. This also warns of any that is missing."""
        found = filter(None, map(self._voice_for, list(self._needs)))
        return list({voice.key: voice for voice in found}.values()) or [self.default]

    def expect(self, turns: Sequence[Turn]) -> None:
        """A reply starts in the conversation's language, which its first words may not show."""
        said = (turn for turn in turns[::-1][:_CONTEXT_TURNS] if turn.role in ("user", "assistant"))
        texts = (part for turn in said for part in turn.parts if isinstance(part, str))
        if len(self._named[""].languages) > 1 or self._named[""].stock_name:
            self._trackers[""].expect(itertools.islice(texts, _CONTEXT_TURNS))

    def survey(self, texts: Mapping[str, str], exempt: Iterable[str] = ()) -> None:
        """Find what each name's whole text needs, and refuse a text with nothing to read.

        `exempt` are the lexicon's phrases, which are not read as they are written. This may load
        the language identifier, so call it in a thread unless `is_identifier_loaded()`.
        """
        phrases = [phrase.strip() for phrase in exempt if not phrase.isascii()]
        replaced = phrases and regex.compile(r"(?i)\L<phrases>", phrases=phrases)
        has_speech = False
        for name, text in texts.items():
            text = replaced.sub("x", text) if replaced and not text.isascii() else text
            seen = set()
            for passage, language in self._trackers[name].survey(text):
                if has_speech and language in seen and is_all_latin(passage):
                    continue  # It needs no voice that an earlier passage did not.
                seen.add(language)
                language = self._reading_language(name, language)
                has_speech |= bool(self.assign(TextChunk(passage, voice=name, language=language)))
        if not has_speech:
            self.require_nothing_skipped()

    def language_of(self, sentence: str, name: str) -> str:
        """The language in which a sentence is to be normalised and read."""
        return self._reading_language(name, self._trackers[name].language_of(sentence))

    def assign(self, chunk: TextChunk) -> list[tuple[TextChunk, Voice]]:
        """Cut the chunk where the voice changes, and leave out the words that none can read."""
        voice = self._voice_for(_Need(chunk.voice, chunk.language)) or self.default
        chunk = chunk if voice.reference else without_model_tags(chunk)
        others: dict[Span, Voice | None] = {}
        for start, end in unreadable_spans(_unpronounced(chunk), voice.scripts):
            words = chunk.text[start:end]
            language = self._trackers[chunk.voice].language_of_words(words)
            script = main_script(scripts_of(words))
            others[start, end] = self._voice_for(_Need(chunk.voice, language, script or "unknown"))
        if not others:
            return [(chunk, voice)] if any(map(str.isalnum, chunk.text)) else []
        pieces = cut(chunk, list(others), {span for span, other in others.items() if not other})
        return [(piece, (span and others[span]) or voice) for piece, span in pieces]

    def record_substitute(self, wanted: Voice, used: str) -> None:
        """A substitute reads the rest too, because the voice must not change part-way."""
        if used:
            self._replacements[wanted.key] = wanted.model.name, used

    def record_lost(self, voice: Voice) -> None:
        """An optional voice cannot be had, so the rest of the text does without it."""
        self._lost.add(voice.key)

    def require_nothing_skipped(self) -> None:
        """For a text that has given no speech: say so, if its script is the cause."""
        if need := self._skipped:
            raise InvalidRequestError(
                f"The voice cannot read {need.script} script, and {self._why_none(need)}.",
                param="voice",
                code="unsupported_script",
            )

    def _tracker(self, named: NamedVoice) -> LanguageTracker:
        can_speak = named.stock_name or self._given in named.languages
        return LanguageTracker(named.languages or [""], self._given if can_speak else "")

    def _reading_language(self, name: str, language: str) -> str:
        named = self._named[name]
        if named.stock_name or language in named.languages or not any(named.languages):
            return language
        default = named.voices[0]
        self.warn(
            "language_mismatch",
            f"The voice {name or default.name!r} does not speak {_name_of(language)}.",
        )
        return default.languages[0] if scripts_for(language) <= default.scripts else language

    def _voice_for(self, need: _Need) -> Voice | None:
        """A sentence always has a voice, but words in another script may have none."""
        self._needs[need] = None
        candidates, default = self._candidates(need), self._named[need.name].voices[0]
        if voice := next((each for each in candidates if each.key not in self._lost), None):
            if voice is not candidates[0]:
                self._replacements[candidates[0].key] = voice.key
        elif need.script:
            self._skipped = need
            message = f"Text in {need.script} script was skipped, because {self._why_none(need)}."
            self.warn("text_skipped", message)
            return None
        else:
            voice = default
            is_expected = candidates or self._named[need.name].stock_name
            is_known = need.language and any(voice.languages)
            if is_expected and is_known and scripts_for(need.language) <= voice.scripts:
                message = f"{voice.name!r} reads {_name_of(need.language)} badly"
                self.warn(
                    "language_unsupported", f"The voice {message}, and {self._why_none(need)}."
                )
        used = self._replacements.get(voice.key) if voice.is_stock else None
        return replace(voice, name=used[1]) if used else voice

    def _candidates(self, need: _Need) -> list[Voice]:
        """The name's own voices come first, then its model's, and then the other models'."""
        named, language = self._named[need.name], need.language
        own = [voice for voice in named.voices if language in voice.languages]
        if need.script:
            own += [voice for voice in named.voices if need.script in voice.scripts]
        if not (named.stock_name or need.script) or (own and not own[0].is_optional):
            return own
        if len(self._other_languages) < _MAX_OTHER_LANGUAGES:
            self._other_languages.add(language)
        if language not in self._other_languages:
            return own
        first = named.voices[0].model.name
        models = sorted(self._models, key=lambda model: model.name != first)
        name = named.nearest_stock_name
        stock = [voice for model in models for voice in stock_voices_in(language, name, model)]
        if need.script and not stock:  # A Russian voice reads a Belarusian word well enough.
            related = (
                stock_voices_in(other, name, model)
                for other in languages_written_in(need.script)
                for model in models
            )
            stock = next(filter(None, related), [])
        return own + [voice for voice in stock if not need.script or need.script in voice.scripts]

    def _why_none(self, need: _Need) -> str:
        if wanted := self._candidates(need):
            return f"the voice for it, {wanted[0].name!r}, could not be downloaded or run"
        if need.language not in self._other_languages:
            return f"a text may bring in voices for up to {_MAX_OTHER_LANGUAGES} languages"
        return "no model here has a voice for it"

    def _suggest_voices(self, language: str) -> str:
        voices = (model.card.voices.get(language, ()) for model in self._models)
        names = list(itertools.chain.from_iterable(each[:_MAX_SUGGESTIONS] for each in voices))
        if names or any(language in model.card.languages for model in self._models):
            return f"Voices that can: {', '.join(['alloy', *names])}."
        return "No voice here can; add a Piper voice for that language."


def _unpronounced(chunk: TextChunk) -> str:
    """A word whose phonemes are given can be in any script."""
    text = chunk.text
    for each in chunk.pronunciations:
        text = text[: each.start] + "x" * (each.end - each.start) + text[each.end :]
    return text


def _name_of(language: str) -> str:
    return str(Locale("en").languages.get(language, language))
