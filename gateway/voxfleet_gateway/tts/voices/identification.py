"""Language identification that is sure enough to change a voice on.

py3langid's character n-grams name a language for anything, and take a list of names or a line of
code for Dutch or Italian. So its answer counts only for prose that has that language's grammar.
"""

import asyncio
import functools
import re
from collections.abc import Iterable, Iterator, Sequence

import regex
from babel.core import get_global

from voxfleet_gateway.tts.frontend.languages import (
    LONE_GREEK_LETTER,
    STOP_WORDS,
    detect_language,
    guess_language,
    main_script,
    scripts_for,
    stop_word_scores,
)
from voxfleet_gateway.tts.voices.common_words import (
    NAME_PARTICLES,
    is_plainly_in,
    language_of_phrase,
)
from voxfleet_gateway.tts.voices.scripts import is_all_latin
from voxfleet_shared.language_id import (
    MAJOR_LANGUAGES,
    MINOR_LANGUAGES,
    common_identifier,
    is_identifier_loaded,
)
from voxfleet_shared.text import scripts_of

_MAJOR_PRIOR, _STOP_WORD_ODDS = 3, 2
_SHORT_CHARACTERS = 60
_SAMPLE_CHARACTERS = 400
# Not part of an identifier, a path, an address or a call.
_WORD = regex.compile(
    r"(?<![^\s\"'“”„‘«»¿¡(\[*—–])\p{L}[\p{L}\p{M}'’-]*+(?=[\"”“’«»)\]*.,;:!?…]*+(?:[\s—–]|$))"
)
_CODE = regex.compile(r"[={}<>|\\]|\w[_(\[]\w|\w\(\)|(?<!\S)--?[a-z]")
_SENTENCE_END = regex.compile(r"[.!?…](?:\W|$)")
_GREETINGS = {
    "de": "danke|vielen dank|guten (?:morgen|tag|abend)|gute nacht|auf wiedersehen|tschüss|"
    "herzlich(?:en)? (?:willkommen|glückwunsch)|hallo welt|entschuldigung",
    "es": "hola|(?:muchas )?gracias|buenos días|buenas (?:tardes|noches)|adiós|hasta luego",
    "fr": "bonjour|bonsoir|merci|au revoir|bonne (?:nuit|journée)|à bientôt",
    "it": "buongiorno|buonasera|grazie|arrivederci",
    "nl": "goedemorgen|goedenavond|dank je|bedankt",
    "pt": "olá|obrigad[oa]|bom dia|boa (?:tarde|noite)",
}
_GREETING = regex.compile(
    "|".join(rf"(?P<{language}>(?:{words})\b)" for language, words in _GREETINGS.items())
)
_AROUND_NAMES = (
    "ask call dear goodbye hello hi left meet next said says thanks today visited welcome"
)
_ALSO_FOREIGN = "as had has he her my"
_ENGLISH = STOP_WORDS["en"].union(_AROUND_NAMES.split()).difference(_ALSO_FOREIGN.split())
_ONLY_ENGLISH = _ENGLISH.difference(*(it for key, it in STOP_WORDS.items() if key != "en"))
_ANY_LANGUAGE = regex.compile("und_[A-Z][a-z]{3}")
_PASSAGE = re.compile(r"\S[^\n]{0,20}[^\n.!?。！？]{0,400}[.!?。！？]?")
"""A sentence, or a few very short ones."""
_LONG_WORDS, _LONG_CHARACTERS = 5, 16
_OPENING_CHARACTERS = 100
_LIKELY, _VERY_LIKELY, _CERTAIN = 0.4, 0.8, 0.95
_MIN_ODDS = 50
"""Of the likeliest language over English, or over the current one."""
_UNNAMED_ODDS, _RETURN_ODDS = 4, 2


async def load_identifier() -> None:
    """It takes 0.7 s and 60 MB, so a gateway that reads only plain English does without."""
    if not is_identifier_loaded():
        await asyncio.to_thread(common_identifier)


def script_of(text: str) -> str | None:
    """The script of a sentence's grammar: a long quotation does not make English Chinese."""
    sample = text[:_SAMPLE_CHARACTERS]
    if is_all_latin(sample):
        return "Latin" if sample.encode("ascii", "ignore").lower().islower() else None
    script = main_script(scripts_of(LONE_GREEK_LETTER.sub("", sample)))
    is_english = script != "Latin" and len(_ONLY_ENGLISH.intersection(sample.split())) > 1
    return "Latin" if is_english else script


def identify(text: str, current: str = "") -> str | None:
    """The language that the text's opening is plainly in.

    Leaving the `current` language, of the same script, takes a longer text and more certainty.
    """
    sample = text[:_SAMPLE_CHARACTERS]
    if not (script := script_of(sample)):
        return None
    if script != "Latin":
        return _identify_other(sample, script, current)
    if is_plainly_in(current or "en", sample, is_expected=bool(current)):
        return current or "en"  # Most text ends here, at little cost.
    return _identify_latin(sample, current) or (None if current else language_of_phrase(sample))


def _identify_latin(text: str, current: str) -> str | None:
    words = _WORD.findall(text)
    lowered = [word.lower() for word in words]
    english = sum(map(_ONLY_ENGLISH.__contains__, lowered))
    if len(words) < (_LONG_WORDS if current else 2):
        return None if current else "en" if english else _greeting_language(words)
    if current == "en" and english > len(words) / 8:
        return current
    if _CODE.search(text) and len(words) < 0.8 * len(text.split()):
        return None
    scores = _scores(" ".join(words))
    language = max(languages_written_in("Latin"), key=scores.__getitem__)
    if language == current:
        return current
    if current and not _overrules(scores, language, current):
        return None
    if language == "en":
        return language if english or scores[language] >= _VERY_LIKELY else None
    if _is_prose_in(language, text, words, scores):
        return language
    return None if english else _greeting_language(words)


def _greeting_language(words: list[str]) -> str | None:
    # Only names or one more word may follow, as in "Merci beaucoup" but not "Hola means hello".
    greeting = len(words) < _LONG_WORDS and _GREETING.match(" ".join(words).lower())
    if greeting and sum(word.islower() for word in words[len(greeting[0].split()) :]) <= 1:
        return greeting.lastgroup
    return None


def _is_prose_in(language: str, text: str, words: list[str], scores: dict[str, float]) -> bool:
    if scores[language] < max(_LIKELY, _MIN_ODDS * scores["en"]):
        return False
    is_sentence = len(words) > 2 and bool(_SENTENCE_END.search(text))
    items = text.count(",") + text.count("\n")
    if len(words) >= _LONG_WORDS and items >= len(words) * (0.6 if is_sentence else 0.2):
        return False  # A list.
    # Names count for nothing, or "Zoë Müller visited Köln" would be German.
    common = [word for word in words[1:] if word.islower()]
    stop_words, first = STOP_WORDS.get(language, frozenset()), words[0].lower()
    if (
        first in stop_words
        or first in _ENGLISH
        or words[0].islower()
        or (common[:1] == words[1:2] and common)
    ):
        common.insert(0, first)
    telling = [word for word in common if word not in NAME_PARTICLES]
    own = sum(word in stop_words and word not in STOP_WORDS["en"] for word in telling)
    english = sum(word in _ENGLISH and word not in stop_words for word in telling)
    if english >= own and len(telling) < _LONG_WORDS * english:
        return False
    is_clear = scores[language] >= _VERY_LIKELY
    unnamed = _scores(" ".join(common))
    if len(telling) < (1 if is_sentence and is_clear and first in stop_words else 2):
        return False
    if unnamed[language] < _UNNAMED_ODDS * unnamed["en"]:
        return False
    # A dish or a title has no stop words, or is not written as a sentence.
    signs = sum([not stop_words.isdisjoint(common), is_clear, len(telling) > 3, is_sentence])
    return signs >= 2 and (is_sentence or not items or len(words) >= _LONG_WORDS)


def _identify_other(text: str, script: str, current: str) -> str | None:
    """In doubt, it is the script's main language."""
    candidates = languages_written_in(script)
    if len(candidates) < 2 or (script == "Han" and not current):
        return next(iter(candidates), None)
    if len(text) < _LONG_CHARACTERS:
        return None if current else guess_language(text, candidates)
    if current and is_plainly_in(current, text, is_expected=True):
        return current
    scores = _scores(text)
    language = max(candidates, key=scores.__getitem__)
    if current:
        return language if language == current or _overrules(scores, language, current) else None
    return language if scores[language] >= _LIKELY else guess_language(text, candidates)


def _overrules(scores: dict[str, float], language: str, current: str) -> bool:
    return scores[language] >= max(_CERTAIN, _MIN_ODDS * scores.get(current, 0))


@functools.cache
def languages_written_in(script: str) -> list[str]:
    """The script's most spoken languages first. CLDR names one for a script that has none here."""
    known = [each for each in (*MAJOR_LANGUAGES, *MINOR_LANGUAGES) if script in scripts_for(each)]
    likely = get_global("likely_subtags")
    others = (it.split("_")[0] for key, it in likely.items() if _ANY_LANGUAGE.fullmatch(key))
    return known or [each for each in others if script in scripts_for(each)][:1]


def _scores(text: str) -> dict[str, float]:
    """Each language's probability. In a short text, a stop word tells more than its n-grams."""
    weighted = dict(common_identifier().rank(text))
    for language in MAJOR_LANGUAGES:
        weighted[language] *= _MAJOR_PRIOR
    if len(text) < _SHORT_CHARACTERS:
        for language, count in stop_word_scores(text).items():
            weighted[language] *= _STOP_WORD_ODDS**count
    total = sum(weighted.values())
    return {language: score / total for language, score in weighted.items()}


class LanguageTracker:
    """Follows the language from one sentence of a text to the next.

    `own` are the voice's languages. `given` is the caller's word for text in that script.
    """

    def __init__(self, own: Sequence[str], given: str = "") -> None:
        self._own, self._given = own, given
        self._latest = given or own[0]
        self._known = [given] if given else []
        """The languages found so far. Within a script, the first is the text's main one."""
        self._current: dict[str, str] = {}
        """By script."""
        self._unsure_characters = _OPENING_CHARACTERS
        """Until these are read, or a language is found, even a short sentence may decide."""
        self._is_surveyed = False

    def expect(self, earlier: Iterable[str]) -> None:
        """Start in the first language that these show, if its script is the usual one."""
        language = next(filter(None, map(identify, earlier)), None)
        if language and scripts_for(language) == scripts_for(self._latest):
            self._enter(language)

    def survey(self, text: str) -> Iterator[tuple[str, str]]:
        """Yield a whole text's passages with their languages. No other is found afterwards.

        This loads the identifier if the text needs it, so that reading the text never has to.
        """
        among_own = len(self._own) > 1 and detect_language(text[:_SAMPLE_CHARACTERS], self._own)
        if not self._given and (opening := identify(text) or among_own):
            self._enter(opening)
            self._unsure_characters = 0
        start = self._latest, dict(self._current)
        for passage in _PASSAGE.findall(text):
            yield passage, self.language_of(passage)
        self._latest, self._current = start
        if len(self._known) > 1:
            common_identifier()
        self._is_surveyed = True

    def language_of(self, sentence: str) -> str:
        if script := script_of(sentence):
            self._enter(self._decide(sentence, script) or self._latest)
        return self._latest

    def language_of_words(self, words: str) -> str:
        """For words in another script than their sentence's. It is empty for an unknown script."""
        script = main_script(scripts_of(words)) or ""
        if language := self._current.get(script) or _first_in(script, self._known):
            return language
        if self._is_surveyed:  # They come from the lexicon.
            return guess_language(words, languages_written_in(script)) or ""
        language = _identify_other(words[:_SAMPLE_CHARACTERS], script, "") or ""
        self._known += [language] if language else []
        return language

    def _decide(self, sentence: str, script: str) -> str | None:
        if script in scripts_for(self._given):
            return self._given
        known = [language for language in self._known if script in scripts_for(language)]
        usual = _first_in(script, [*known, *self._own])
        if self._is_surveyed and len(known) < 2:
            return usual or guess_language(sentence, languages_written_in(script))
        current = self._current.get(script) or usual
        if script != "Latin" and not known:
            return identify(sentence, usual) or usual or identify(sentence)
        if not self._is_surveyed:
            is_unsure = self._unsure_characters > 0 and script == "Latin"
            self._unsure_characters -= len(sentence)
            if found := identify(sentence, "" if is_unsure else current):
                self._unsure_characters = 0
                return found
        if len(known) < 2:
            return current
        if (found := identify(sentence)) in known:
            return found
        # A heading or a name returns to the main language more readily than it leaves it.
        scores = _scores(sentence[:_SAMPLE_CHARACTERS])
        return current if scores.get(current, 0) > _RETURN_ODDS * scores.get(usual, 0) else usual

    def _enter(self, language: str) -> None:
        self._latest = language
        self._known += [] if language in self._known or self._is_surveyed else [language]
        self._current |= dict.fromkeys(scripts_for(language), language)


def _first_in(script: str, languages: Sequence[str]) -> str:
    return next((language for language in languages if script in scripts_for(language)), "")
