"""Facts about text that the gateway and the workers share: scripts, words, sentences and tokens."""

import functools
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator

TITLES = ("Mr", "Mrs", "Ms", "Prof", "Sra")
"""Abbreviations that come before a name, so their full stop never ends a sentence."""
AMBIGUOUS_TITLES = ("Dr", "St", "Sr")
"""These can also follow a name, as Drive, Street and Senior."""
LEADING_ABBREVIATIONS = """
    Mx Messrs Rev Hon Gen Col Maj Capt Lt Sgt Gov Sen Rep Pres Mt Ft vs cf viz
    e.g i.e E.g I.e approx Hr Fr Nr bzw ca vgl ggf inkl z.B Mme Mlle MM Srta Dra Sig Dott
    Mio Mrd Tsd evtl zzgl EE ул гр проф стр тов डॉ
"""
RANKED_NOUNS = """
    Platz Rang Preis Jahrhundert Jh Klasse Stock Etage OG Auflage Liga Bundesliga Mal Geburtstag
    Quartal Runde Spieltag Halbzeit Minute Semester Kapitel Advent Weltkrieg
"""
"""In German, a number and a full stop before one of these is an ordinal."""

_UNSPACED = re.compile(
    "["
    "\u0e00-\u0fff"  # Thai, Lao, Tibetan
    "\u1000-\u109f"  # Myanmar
    "\u1780-\u17ff"  # Khmer
    "\u2e80-\u312f"  # CJK radicals and punctuation, kana, Bopomofo
    "\u31a0-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han
    "\uff00-\uff9f"  # Full-width forms
    "]"
)
# Thai and Lao AM, kana's half-width voicing marks, and a stacked consonant continue a cluster.
_CLUSTER_START = r"(?=[^\W_\u0e33\u0eb3\uff9e\uff9f])(?<![\u1039\u17d2])"
# Before a run of spaces, or before a letter or digit with an unspaced script on either side.
_WORD_BOUNDARY = re.compile(
    rf"(?<=\S)(?:(?=\s)|{_CLUSTER_START}(?:(?<={_UNSPACED.pattern})|(?={_UNSPACED.pattern})))"
)
_OPENERS = "\"'“‘„«(["
_CLOSERS = "\"'”’»」』)"
_SENTENCE_END = re.compile(rf"[.!?…。！？؟।][{_CLOSERS}]*$")
_CLAUSE_END = re.compile(rf"[,;:—，、；：،][{_CLOSERS}]*$")
_ABBREVIATIONS = {f"{it}." for it in (*TITLES, *AMBIGUOUS_TITLES, *LEADING_ABBREVIATIONS.split())}
_LETTERS = re.compile(r"(?:[^\W\dI_]\.)+")
ORDINAL = re.compile(r"\d{1,3}\.")
"""As German writes one."""
# A letter's Unicode name begins with the name of its script, except for these.
_SCRIPT_NAMES = {"Cjk": "Han", "Hiragana": "Kana", "Katakana": "Kana"}

# Byte-level BPE writes a printable byte as itself, and the others from U+0100 upwards.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_UNPRINTABLE = [byte for byte in range(256) if byte not in _PRINTABLE]
_BYTES = {chr(b): b for b in _PRINTABLE} | {chr(0x100 + n): b for n, b in enumerate(_UNPRINTABLE)}
_ROMAN = re.compile("(?=.)M{0,3}(C[MD]|D?C{0,3})(X[CL]|L?X{0,3})(I[XV]|V?I{0,3})")
_ROMAN_DIGITS = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}


def is_unspaced(character: str) -> bool:
    """Whether the character belongs to a script that puts no spaces between words."""
    return bool(_UNSPACED.match(character))


def is_word_boundary(before: str, after: str) -> bool:
    """Whether a new word starts between two characters."""
    return bool(_WORD_BOUNDARY.match(before + after, 1))


def split_words(text: str) -> list[str]:
    """Each word keeps its leading space, so the words join to make the text.

    In a script without spaces, a word is one letter with its marks and punctuation.
    """
    return _WORD_BOUNDARY.split(text.rstrip()) if text.strip() else []


def word_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where the words of `split_words` are, without their spaces. It holds the GIL only briefly."""
    for run in re.finditer(r"\S+", text):
        cuts = () if run[0].isascii() else _WORD_BOUNDARY.finditer(text, run.start() + 1, run.end())
        start = run.start()
        for cut in cuts:
            yield start, cut.start()
            start = cut.start()
        yield start, run.end()


def ends_sentence(word: str, next_word: str) -> bool:
    """For words of a transcript, which has no markup."""
    if not _SENTENCE_END.search(word) or next_word.lstrip()[:1].islower():
        return False
    word, next_word = word.strip().lstrip(_OPENERS), next_word.strip()
    if _LETTERS.fullmatch(word) and (word.isupper() or _LETTERS.fullmatch(next_word)):
        return False  # Initials, or the first part of "z. B."
    if ORDINAL.fullmatch(word):
        return next_word.rstrip(f".,;:!?{_CLOSERS}") not in ordinal_nouns()
    return word not in _ABBREVIATIONS


@functools.cache
def ordinal_nouns() -> tuple[str, ...]:
    """The German words that show the number before them to be an ordinal."""
    from babel.dates import get_month_names  # Few workers need it.

    months = (get_month_names(width, locale="de").values() for width in ("wide", "abbreviated"))
    return (*(name.rstrip(".") for names in months for name in names), *RANKED_NOUNS.split())


def ends_clause(word: str) -> bool:
    return bool(_CLAUSE_END.search(word))


def scripts_of(text: str) -> Counter[str]:
    """How many letters each script has: "Latin", "Han", "Kana", "Hangul", "Cyrillic" and so on."""
    return Counter(filter(None, map(_script_of, text)))


@functools.lru_cache(maxsize=8192)
def _script_of(character: str) -> str | None:
    # Full-width and styled letters count as the plain ones. Modifiers have no single script.
    letter = unicodedata.normalize("NFKC", character)[0]
    if not (character.isalpha() and letter.isalpha()) or unicodedata.category(letter) == "Lm":
        return None
    name = unicodedata.name(letter, "Unknown").split()[0].title()
    return _SCRIPT_NAMES.get(name, name)


def token_bytes(token: str) -> bytes:
    """The bytes that a token of a byte-level BPE vocabulary stands for."""
    return bytes(_BYTES[character] for character in token)


def roman_value(written: str) -> int | None:
    if not _ROMAN.fullmatch(written := unicodedata.normalize("NFKC", written)):
        return None
    values = [_ROMAN_DIGITS[letter] for letter in written]
    return sum(-a if a < b else a for a, b in itertools.pairwise([*values, 0]))
