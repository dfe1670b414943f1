"""Which language a text is in, judged by its script and then by its commonest words."""

from collections import Counter
from collections.abc import Sequence

import regex
from babel import Locale
from babel.core import get_global

from voxfleet_gateway.tts.frontend.stop_words import LETTERS, STOP_WORDS
from voxfleet_shared.scripts import scripts_of

_WORD = regex.compile(r"(?<![\w.'’])[\p{L}\p{M}]++(?!\.?\w)")
"""Not the letters of "e.g.", nor the endings of "it's" and "1990s"."""
_SAMPLE_CHARACTERS = 2000
_SYLLABIC = ("Han", "Kana", "Hangul")
# Where the Unicode database's name for a script is not the one that `scripts_of` gives.
_SCRIPTS = {
    "Beng": {"Bengali"},
    "Hans": {"Han"},
    "Hant": {"Han"},
    "Jpan": {"Han", "Kana"},
    "Kore": {"Hangul"},
    "Orya": {"Oriya"},
}
_ALSO_IN_LATIN = ("sr",)


def primary_code(tag: str) -> str:
    """The "pt" of "pt-BR" or "pt_BR"."""
    return tag.lower().replace("_", "-").partition("-")[0]


def scripts_for(language_code: str) -> set[str]:
    """The scripts that a language is written in, as `scripts_of` names them. Empty if unknown."""
    code = primary_code(language_code)
    if not (likely := get_global("likely_subtags").get(code)):
        return set()
    script = likely.split("_")[1]
    names = _SCRIPTS.get(script) or {Locale("en").scripts.get(script, script).split()[0]}
    return names | ({"Latin"} if code in _ALSO_IN_LATIN else set())


def main_script(scripts: Counter[str]) -> str | None:
    """A syllable outweighs a few letters, and any kana make the Han around them Japanese."""
    weights = Counter({name: n * (4 if name in _SYLLABIC else 1) for name, n in scripts.items()})
    if weights["Kana"]:
        weights["Kana"] += weights.pop("Han", 0)
    return max(weights, key=weights.__getitem__, default=None)


def guess_language(text: str, candidates: Sequence[str]) -> str | None:
    """The likeliest of the candidates written in the text's script. A tie goes to the earliest."""
    return next(iter(_likeliest(text, candidates)), None)


def clear_language(text: str, candidates: Sequence[str]) -> str | None:
    """As `guess_language`, but a tie goes to none, unless it is between regions of one language."""
    likeliest = _likeliest(text, candidates)
    return likeliest[0] if len(set(map(primary_code, likeliest))) == 1 else None


def _likeliest(text: str, candidates: Sequence[str]) -> list[str]:
    script = main_script(scripts_of(text))
    able = [each for each in candidates if script in scripts_for(each)]
    if script == "Han":
        able = [each for each in able if "Kana" not in scripts_for(each)] or able
    scores = _scores(text[:_SAMPLE_CHARACTERS])
    ranks = {each: scores.get(primary_code(each), 0) for each in able}
    best = max(ranks.values(), default=0)
    return [each for each in able if ranks[each] == best]


def english_lead(text: str) -> float:
    """By how many words English is ahead of the likeliest other language, or behind it."""
    scores = _scores(text)
    return scores.pop("en") - max(scores.values())


def _scores(text: str) -> dict[str, float]:
    words = Counter(_WORD.findall(text.lower()))
    # A lone letter may be a label or a unit, and names carry their accents abroad.
    weights = {word: count / 2 if len(word) == 1 else count for word, count in words.items()}
    accented = [word for word in words if not word.isascii()]
    return {
        language: sum(weights[word] for word in common.intersection(words))
        + sum(words[word] / 2 for word in accented if not LETTERS[language].isdisjoint(word))
        for language, common in STOP_WORDS.items()
    }
