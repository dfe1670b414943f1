"""English words' phonemes, from the dictionaries of misaki, which Kokoro was trained with."""

import bisect
import functools
import importlib.resources
import json
import re

import numpy as np

from voxfleet_services.families.kokoro.alphabet import PRIMARY, SECONDARY, VOWELS

Entry = dict[str, str | None]
"""Phonemes by part of speech, with a `DEFAULT`. None means that the word is spelt out."""

_AS_TRAINED = str.maketrans("ɾʔ", "Tt")
_DOUBLED = re.compile(r"([^aeiou])\1$|ck$")


class Dictionary:
    """One sorted buffer, which takes a seventh of the memory of a dict."""

    def __init__(self, name: str) -> None:
        file = importlib.resources.files("misaki") / "data" / f"{name}.json"
        words = json.loads(file.read_bytes())
        self._heteronyms = {word: it for word, it in words.items() if isinstance(it, dict)}
        lines = sorted(
            f"{word}\t{it}\n".encode() for word, it in words.items() if isinstance(it, str)
        )
        self._lines = b"".join(lines)
        self._starts = np.cumsum([0, *map(len, lines)], dtype=np.int32)

    def get(self, word: str) -> Entry | None:
        key = f"{word}\t".encode()
        at = bisect.bisect_left(
            self._starts[:-1], key, key=lambda at: self._lines[at : at + len(key)]
        )
        if self._lines.startswith(key, start := self._starts[at]):
            return {"DEFAULT": self._lines[start + len(key) : self._starts[at + 1] - 1].decode()}
        return self._heteronyms.get(word)


class Lexicon:
    def __init__(self, is_british: bool) -> None:
        accent = "gb" if is_british else "us"
        self._gold, self._silver = Dictionary(f"{accent}_gold"), Dictionary(f"{accent}_silver")
        self._is_british = is_british
        self._weak_vowel = "ɪ" if is_british else "ᵻ"

    def entry(self, word: str) -> Entry | None:
        """Silver entries were made by a program, so gold ones in either case come first."""
        forms = [word] if word.isupper() else [word, word.lower(), word.capitalize()]
        found = (each.get(form) for each in (self._gold, self._silver) for form in forms)
        return next(filter(None, found), None)

    def is_common(self, word: str) -> bool:
        return self._gold.get(word.lower()) is not None

    def look_up(self, word: str, tags: tuple[str, ...] = ()) -> str | None:
        """The word's phonemes, or its stem's with an ending. `tags` are the likeliest first."""
        return self._listed(word, tags) or self._inflected(word, tags)

    def spell(self, letters: str) -> str:
        """Only the last letter has primary stress."""
        names = "".join(self._listed(each.upper(), ()) or "" for each in letters if each.isalpha())
        head, mark, tail = names.rpartition(PRIMARY)
        return head.replace(PRIMARY, SECONDARY) + mark + tail

    def add_ending(self, stem: str, ending: str) -> str:
        """`ending` is as it is written: s, ed, ing, or a clitic such as 'll."""
        last, vowel = stem[-1:], self._weak_vowel
        if ending in ("s", "'s"):
            return stem + ("s" if last in "ptkfθ" else f"{vowel}z" if last in "szʃʒʧʤ" else "z")
        if ending in ("ed", "'d") and last not in "td":
            return stem + ("t" if ending == "ed" and last in "pkfθʃsʧ" else "d")
        if ending in ("'ll", "'ve", "'re"):
            sound = {"'ll": "l", "'ve": "v", "'re": "" if self._is_british else "ɹ"}[ending]
            return stem + ("" if last in VOWELS and ending != "'re" else "ə") + sound
        if not self._is_british and last == "t" and stem[-2:-1] in VOWELS | {"ɹ"}:
            stem = stem[:-1] + "T"
        return stem + ("ɪŋ" if ending == "ing" else f"{vowel}d")

    def _listed(self, word: str, tags: tuple[str, ...]) -> str | None:
        if not (entry := self.entry(word)):
            return None
        phonemes = entry[next(tag for tag in (*tags, "DEFAULT") if tag in entry)]
        return self.spell(word) if phonemes is None else phonemes.translate(_AS_TRAINED)

    def _inflected(self, word: str, tags: tuple[str, ...]) -> str | None:
        for stem, ending in _stems(word):
            if phonemes := self._listed(stem, tags if ending == "s" else ("VERB",)):
                # Before a vowel, a British stem's silent r is spoken.
                is_linked = self._is_british and ending == "ing" and stem.endswith(("r", "re"))
                return self.add_ending(phonemes + "ɹ" * is_linked, ending)
        return None


@functools.cache
def load_lexicon(is_british: bool) -> Lexicon:
    return Lexicon(is_british)


def _stems(word: str) -> list[tuple[str, str]]:
    """The stems that the word may be a regular inflection of, the likeliest first."""
    if word.endswith("s") and not word.endswith("ss"):
        ending, stems = "s", [word[:-1]]
        if word.endswith("ies"):
            stems.append(word[:-3] + "y")
        elif word.endswith(("ses", "xes", "zes", "hes", "oes")):
            stems.append(word[:-2])
    elif word.endswith(("ed", "ing")):
        ending = "ed" if word.endswith("ed") else "ing"
        bare = word.removesuffix(ending)
        # "Hoping" has lost an e, and "hopping" has doubled a letter, but not so "singing".
        stems = (
            [bare + "e", bare]
            if ending == "ed" or re.search("[aeiou].$", bare)
            else [bare, bare + "e"]
        )
        if _DOUBLED.search(bare):
            stems = [bare, bare[:-1]]
        elif ending == "ed" and bare.endswith("i"):
            stems.append(bare[:-1] + "y")
    else:
        return []
    return [(stem, ending) for stem in stems if len(stem) > 2]
