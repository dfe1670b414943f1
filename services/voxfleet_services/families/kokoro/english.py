"""English text to Kokoro's phonemes: by dictionary where it can be, and otherwise by espeak-ng."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import regex

from voxfleet_services.families.kokoro.alphabet import PRIMARY, SECONDARY, VOWELS, from_ipa
from voxfleet_services.families.kokoro.heteronyms import choose
from voxfleet_services.families.kokoro.lexicon import Lexicon
from voxfleet_services.tts import espeak
from voxfleet_services.tts.alignment import Phoneme, Word

_TOKEN = regex.compile(
    r"""
      (?P<initials> (?:Ph\.|[A-Za-z]\.)+[A-Za-z] (?:\.'s\b | \.(?![A-Za-z]) | \b) )
    | (?P<title> (?:Mrs?|Ms|Dr|Prof|St|Mt|vs)\. )
    | (?P<and> 'n' )
    | (?P<elided> (?i: \p{L}{2,}in'(?!\p{L}) | (?<!\p{L})'em\b ) )
    | (?P<letters> \p{L}[\p{L}\p{M}]* (?:['-]\p{L}[\p{L}\p{M}]*)* )
    | (?P<currency>[$£€])? (?P<number> (?:(?<!\w)\.)?\d+(?:[.,]\d+)* (?:(?:st|nd|rd|th|'?s)\b)? )
    | (?P<minus> (?<![\w-])[-–](?=\.?\d) )
    | (?P<range> (?<=\d)–(?=\d) )
    | (?P<dot> (?<=\w)\.(?=[a-z]) )
    | (?P<joiner> (?<=\w)[-:](?=\w) | ['`_] )
    | (?P<mark> \.{2,} | [-–—―]+ | [;:,.!?…"“”()\[\]{}«»¿¡。、] )
    | \S
    """,
    regex.VERBOSE,
)
_APOSTROPHES = str.maketrans("’‘ʼ‐", "'''-")
_CLITIC = regex.compile(r"(.+)('(?:s|d|ll|ve|re))", regex.IGNORECASE)
_CASE_CHANGE = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})")
_MARKS = {"[": "(", "]": ")", "{": "(", "}": ")", "«": "“", "»": "”", "。": ".", "、": ","}
_MARKS |= {"¿": "", "¡": ""}
_OPENING = frozenset("(“")
_NAMES = {
    **{"<": "less than", ">": "greater than", "^": "caret", "|": "bar", "−": "minus"},
    **{"&": "and", "minus": "minus", "range": "to", "dot": "dot"},
    **{"²": "squared", "³": "cubed", "'n'": "and"},
}
"""For symbols, and kinds of token, that espeak-ng leaves silent or that context decides."""
_TITLES = {"St.": "saint", "Mt.": "mount", "Prof.": "professor", "vs.": "versus", "vs": "versus"}
_TITLES |= {"Ms": "Ms."}
_CURRENCIES = {"$": "dollar", "£": "pound", "€": "euro"}
_PREFIXES = {"re": "ɹˌi", "pre": "pɹˌi", "de": "dˌi", "bi": "bˌI"}
_EMPHASISED = frozenset({"AS", "BE", "HE", "HI", "HMM", "IN", "IS", "ME", "OH", "OR"})
"""The dictionaries also know these as initials, which is the rarer use."""
_NAMES_IN_CAPITALS = frozenset({"IT", "LA", "US", "WHO"})
"""After "the" these are initials, even in a text that is all capitals."""
_SAID_AS_A_WORD = regex.compile(r"[^AEIOU][AEIOU][^AEIOUHJQWY][AEIOULN]|[^AEIOU]{2}[AEIOU][LMNP]")
_DRAWN_OUT = regex.compile(r"(\p{Ll})\1{2,}")
_NOT_DRAWN_OUT = regex.compile(r"(?i)[clxvi]+|(.)\1+")
"""Roman numerals, and one letter repeated, as in "www"."""
_SOUNDS = {"sh": "ʃ", "shh": "ʃ"}
_BEFORE_AN_ARTICLE = frozenset({"as", "at", "by", "for", "in", "is", "like", "of", "on", "with"})
_AFTER_THE_LETTER_A = frozenset(
    {"and", "or", "is", "was", "to", "of", "in", "for", "equals", "times", "over", "squared", "has"}
)


@dataclass
class _Token:
    text: str
    kind: str
    word: Word
    is_spaced: bool
    """There is a space before it."""
    phonemes: str = ""

    @property
    def is_mark(self) -> bool:
        return self.kind == "mark"


class English:
    def __init__(self, lexicon: Lexicon, locale: str) -> None:
        self._lexicon, self._locale = lexicon, locale

    def __call__(self, text: str, words: Sequence[Word]) -> list[Phoneme]:
        tokens = [token for word in words for token in _tokens(text, word)]
        written = [token.text for token in tokens]
        following = ""
        for at in reversed(range(len(tokens))):  # "The" and "to" depend on the next sound.
            token = tokens[at]
            token.phonemes = self._read(token, written, at, following)
            if not token.is_mark:
                following = token.phonemes.lstrip(PRIMARY + SECONDARY)[:1] or following
            elif token.phonemes not in _OPENING:
                following = ""
        return _join(tokens)

    def _read(self, token: _Token, written: Sequence[str], at: int, following: str) -> str:
        """`following` is the next sound, or nothing before a pause."""
        text, lexicon = token.text, self._lexicon
        if token.word.ipa is not None:
            return from_ipa(token.word.ipa, self._locale)
        if token.is_mark:
            return _mark(text, is_opening=token.is_spaced or not at)
        if token.kind == "initials":
            letters = lexicon.spell(text.removesuffix("'s"))
            return lexicon.add_ending(letters, "s") if text.endswith("'s") else letters
        if token.kind == "elided":
            return self._elided(text.lower())
        if token.kind in ("letters", "title"):
            weak = self._function_word(written, at, following)
            text, tags = choose(written, at)
            tags = tags if following else ("None", *tags)  # The strong form, before a pause.
            return weak or self._word(_TITLES.get(text, text), tags, self._is_shouted(written, at))
        if token.kind == "number":
            return self._number(text)
        if name := _NAMES.get(text) or _NAMES.get(token.kind):
            return self._function_word([name], 0, following) or " ".join(
                map(self._word, name.split())
            )
        return self._guess(text)

    def _function_word(self, written: Sequence[str], at: int, following: str) -> str | None:
        """The forms that the dictionaries leave to context."""
        word, before_vowel = written[at], following in VOWELS
        if word == "I":
            return "ˌI" if following and not _is_letter(written, at + 1) else None
        if word in ("a", "A"):
            return "ɐ" if following and self._is_article(written, at) else "ˈA"
        if word == "AM" and "I" in written[max(0, at - 1) : at + 2]:
            return self._word("AM", is_shouted=True)
        if word.isupper() and not self._is_shouted(written, at):
            return None
        if not following:
            return {"in": "ˈɪn"}.get(word.lower())
        weak = {"the": "ði" if before_vowel else "ðə", "to": "tʊ" if before_vowel else "tə"}
        return (weak | {"an": "ɐn", "am": "ɐm"}).get(word.lower())

    def _is_article(self, written: Sequence[str], at: int) -> bool:
        after = written[at + 1]
        if after in _AFTER_THE_LETTER_A or not (after[0].isalnum() or after[0] in '"“($£€'):
            return False
        if written[at] == "a":
            return not (len(after) == 1 and after.islower())
        starts_clause = not at or (not written[at - 1][-1].isalnum() and written[at - 1] != ",")
        is_title = at > 0 and after.istitle() and written[at - 1].lower() in _BEFORE_AN_ARTICLE
        is_spelt = _is_letter(written, at + 1) or _is_letter(written, at - 1)
        return not is_spelt and (starts_clause or is_title or self._is_shouted(written, at))

    def _is_shouted(self, written: Sequence[str], at: int) -> bool:
        """Whether a neighbour is an ordinary word in capitals, so that "US" is not a country."""
        if at and written[at - 1].lower() == "the" and written[at] in _NAMES_IN_CAPITALS:
            return False
        neighbours = (*written[max(0, at - 1) : at], *written[at + 1 : at + 2])
        return any(
            len(it) > 1 and it.isupper() and self._lexicon.is_common(it) for it in neighbours
        )

    def _word(self, word: str, tags: tuple[str, ...] = (), is_shouted: bool = False) -> str:
        lexicon = self._lexicon
        if word.isupper() and len(word) > 1 and word.isalpha() and word.isascii():
            return self._capitals(word, tags, is_shouted)
        if len(word) == 1 and word.isascii():
            return lexicon.spell(word)
        if word[-1] == "s" and word[:-1].isupper() and word[:-1].isalpha() and len(word) > 2:
            return lexicon.add_ending(self._word(word[:-1]), "s")
        if found := lexicon.look_up(word.lower() if word.isupper() else word, tags):
            return _lightly_stressed(found) if word[0].isupper() else found
        if clitic := _CLITIC.fullmatch(word):
            return lexicon.add_ending(self._word(clitic[1], ("NOUN",)), clitic[2].lower())
        if "-" in word:
            first, *others = word.split("-")
            prefix, modifier = _PREFIXES.get(first.lower()), ("ADJ", "NOUN")
            rest = " ".join(self._word(each, tags if prefix else modifier) for each in others)
            is_verb = first.lower() == "read"  # As in "read-only", unlike "well-read".
            return (prefix or self._word(first, () if is_verb else modifier) + " ") + rest
        if len(parts := _CASE_CHANGE.split(word)) > 1 and not word.startswith(("Mc", "Mac")):
            return " ".join(map(self._word, parts))
        known = (_SOUNDS.get(each.lower()) or lexicon.look_up(each) for each in _respellings(word))
        return next(filter(None, known), None) or self._guess(word)

    def _elided(self, word: str) -> str:
        """As in "'em" and "goin'". The apostrophe may also close a quotation."""
        if word == "'em":
            return "əm"
        full = not self._lexicon.is_common(word[:-1]) and self._lexicon.look_up(f"{word[:-1]}g")
        return full.removesuffix("ŋ") + "n" if full else self._word(word[:-1])

    def _capitals(self, word: str, tags: tuple[str, ...], is_shouted: bool) -> str:
        lexicon = self._lexicon
        if lexicon.entry(word):
            is_word = is_shouted or word in _EMPHASISED
            return _stressed(lexicon.look_up(word, () if is_word else ("NOUN",)) or "")
        is_word = is_shouted or len(word) > 3 or lexicon.is_common(word)
        if is_word and (found := lexicon.look_up(word.lower(), tags)):
            return found if is_shouted else _stressed(found)
        # espeak-ng knows some acronyms, and spells out what cannot be pronounced.
        is_word = len(word) > 4 or bool(_SAID_AS_A_WORD.fullmatch(word))
        return self._guess(word) if is_word else lexicon.spell(word)

    def _number(self, text: str) -> str:
        if unit := _CURRENCIES.get(text[0]):
            return f"{self._guess(text[1:])} {self._word(unit if text[1:] == '1' else f'{unit}s')}"
        if text.endswith("s"):
            return self._lexicon.add_ending(self._number(text.rstrip("'s")), "s")
        is_year = regex.fullmatch("1[1-9][1-9][0-9]", text)
        return self._guess(f"{text[:2]} {text[2:]}" if is_year else text)

    def _guess(self, text: str) -> str:
        voice = "en" if self._locale == "en-gb" else self._locale
        return from_ipa(espeak.to_ipa(voice, text), self._locale)


def _tokens(text: str, word: Word) -> list[_Token]:
    is_spaced = text[word.start - 1 : word.start].isspace()
    written = text[word.start : word.end].translate(_APOSTROPHES)
    if word.ipa is not None:
        return [_Token(written or "word", "given", word, is_spaced)]
    if regex.search(r"[\uff01-\uff5e\ufb00-\ufb06\p{M}\U0001d400-\U0001d7ff]", written):
        written = unicodedata.normalize("NFKC", written)  # Not always: it makes "5²" into "52".
    matches = [it for it in _TOKEN.finditer(written) if it.lastgroup != "joiner"]
    return [
        _Token(match[0], match.lastgroup or "symbol", word, is_spaced and not at)
        for at, match in enumerate(matches)
    ]


def _respellings(word: str) -> list[str]:
    """Without its drawn-out letters, as in "sooo", and without accents that change no vowel."""
    shorter = [_DRAWN_OUT.sub(each, word) for each in (r"\1\1", r"\1")]
    if _NOT_DRAWN_OUT.fullmatch(word):
        shorter = []
    elif word.endswith(word[-1] * 3):
        shorter.reverse()
    plain = regex.sub(r"\p{M}", "", unicodedata.normalize("NFD", word))
    # An accent on a last e, or a tilde, is what tells "rosé" from "rose".
    return shorter if regex.search(r"(?i)[éèë]s?$|ñ", word) else [*shorter, plain]


def _is_letter(written: Sequence[str], at: int) -> bool:
    return 0 <= at < len(written) and len(written[at]) == 1 and written[at].isupper()


def _mark(text: str, is_opening: bool) -> str:
    if text == '"':
        return "“" if is_opening else "”"
    if text[0] in "-–—―":
        return "—"
    return "…" if text.startswith("..") else _MARKS.get(text, text)


def _lightly_stressed(phonemes: str) -> str:
    """A capitalised word has some stress, as it did in training."""
    if PRIMARY in phonemes or SECONDARY in phonemes:
        return phonemes
    at = next((at for at, symbol in enumerate(phonemes) if symbol in VOWELS), None)
    return phonemes if at is None else phonemes[:at] + SECONDARY + phonemes[at:]


def _stressed(phonemes: str) -> str:
    return (
        phonemes
        if PRIMARY in phonemes
        else _lightly_stressed(phonemes).replace(SECONDARY, PRIMARY, 1)
    )


def _join(tokens: Sequence[_Token]) -> list[Phoneme]:
    phonemes: list[Phoneme] = []
    spoken = [token for token in tokens if token.phonemes]
    for before, token in zip([None, *spoken], spoken, strict=False):
        is_attached = token.is_mark or (before and before.phonemes in ("(", "“", "—"))
        if before and (token.is_spaced or not is_attached):
            phonemes.append(Phoneme(" "))
        phonemes += [
            Phoneme(each, None if token.is_mark else token.word) for each in token.phonemes
        ]
    # A last full stop that was read as part of "p.m." still ends the sentence.
    if spoken and spoken[-1].kind in ("initials", "title") and spoken[-1].text.endswith("."):
        phonemes.append(Phoneme("."))
    return phonemes
